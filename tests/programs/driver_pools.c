// Stream-ordered pools and batches of copies, on two devices of one node or of two.
#include "driver_memory_check.h"

static cuuint64_t gauge(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  return cuMemPoolGetAttribute(pool, attribute, &value) ? 1 : value;
}
#define RESERVED(pool) gauge(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
#define USED(pool) gauge(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT)

static CUresult set(CUmemoryPool pool, CUmemPool_attribute attribute, cuuint64_t value) {
  return cuMemPoolSetAttribute(pool, attribute, &value);
}

static bool default_and_current_pools(void) {
  CUmemoryPool first, own, found;
  CUmemLocation location = ON(0), nowhere = ON(9);
  CUdeviceptr start;
  OK(cuDeviceGetDefaultMemPool(&first, 0));
  OK(cuMemGetDefaultMemPool(&found, &location, CU_MEM_ALLOCATION_TYPE_PINNED));
  EXPECT(found == first);
  INVALID(cuMemPoolDestroy(first));
  INVALID(cuMemPoolCreate(&own, NULL));
  INVALID(cuMemGetMemPool(&found, &location, 0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuDeviceGetDefaultMemPool(&found, 9));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuMemGetDefaultMemPool(&found, &nowhere, 1));
  OK(create_pool(&own, 0, 0));
  INVALID(cuDeviceSetMemPool(1, own));
  OK(cuDeviceSetMemPool(0, own));
  OK(cuMemGetMemPool(&found, &location, CU_MEM_ALLOCATION_TYPE_PINNED));
  EXPECT(found == own);
  OK(cuMemAllocAsync(&start, 100, 0));
  OK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, start + 1));
  EXPECT(found == own);
  OK(cuMemSetMemPool(&location, CU_MEM_ALLOCATION_TYPE_PINNED, own));
  OK(cuMemPoolDestroy(own));
  OK(cuDeviceGetMemPool(&found, 0));
  EXPECT(found == first);
  INVALID(cuMemAllocFromPoolAsync(&start, 1, own, 0));
  INVALID(cuMemSetMemPool(&location, CU_MEM_ALLOCATION_TYPE_PINNED, own));
  OK(cuMemsetD32(start, 3, 1));
  EXPECT(word_at(start) == 3);
  OK(cuMemFree(start));
  INVALID(cuMemFreeAsync(start, 0));
  return true;
}

static bool thresholds_and_accounts(void) {
  CUmemoryPool pool;
  CUdeviceptr a, b;
  size_t before = free_bytes();
  OK(create_pool(&pool, 0, 0));
  OK(set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 6 * MIB));
  OK(cuMemAllocFromPoolAsync(&a, 8 * MIB, pool, 0));
  OK(cuMemAllocFromPoolAsync(&b, 1 * MIB, pool, 0));
  OK(cuMemFreeAsync(a, 0));
  EXPECT(USED(pool) == MIB && RESERVED(pool) == 9 * MIB && free_bytes() == before - 9 * MIB);
  OK(cuStreamSynchronize(0));
  EXPECT(RESERVED(pool) == 6 * MIB && free_bytes() == before - 6 * MIB);
  OK(cuMemPoolTrimTo(pool, 3 * MIB));
  EXPECT(RESERVED(pool) == 3 * MIB && gauge(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH) == 9 * MIB);
  INVALID(set(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 1));
  INVALID(set(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0));
  OK(set(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0));
  EXPECT(gauge(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) == 3 * MIB);
  EXPECT(gauge(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC) == 1);
  OK(set(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 0));
  EXPECT(gauge(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC) == 0);
  INVALID(cuMemPoolGetAttribute(pool, 99, &a));
  INVALID(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NULL));
  OK(cuMemPoolDestroy(pool));
  INVALID(cuMemPoolTrimTo(pool, 0));
  EXPECT(free_bytes() == before - MIB);
  OK(cuMemFreeAsync(b, 0));
  OK(cuCtxSynchronize());
  EXPECT(free_bytes() == before);
  return true;
}

// A stream that is held up keeps its freed memory to itself, and holds up no other.
static bool streams_stay_apart(void) {
  static int open;
  CUstream slow, quick;
  CUdeviceptr first, again, other;
  OK(cuStreamCreate(&slow, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&quick, CU_STREAM_NON_BLOCKING));
  OK(cuMemAllocAsync(&first, MIB, slow));
  OK(cuLaunchHostFunc(slow, gate, &open));
  OK(cuMemFreeAsync(first, slow));
  OK(cuMemAllocAsync(&again, MIB, slow));
  OK(cuMemsetD32Async(again, 1, 1, slow));
  OK(cuMemFreeAsync(again, slow));
  OK(cuStreamDestroy(slow));
  OK(cuMemAllocAsync(&other, MIB, quick));
  OK(cuMemsetD32Async(other, 2, 1, quick));
  OK(cuStreamSynchronize(quick));
  OPEN(open);
  OK(cuCtxSynchronize());
  EXPECT(again == first && other != first && word_at(other) == 2);
  OK(cuMemFreeAsync(other, quick));
  return true;
}

// When there is no other memory, a stream gets what another freed, and waits for that one.
static bool a_full_pool_orders_its_streams(void) {
  static int open;
  CUmemoryPool pool;
  CUstream slow, quick;
  CUdeviceptr first, second;
  OK(create_pool(&pool, 4 * MIB - 1, 0));
  EXPECT(gauge(pool, CU_MEMPOOL_ATTR_MAX_POOL_SIZE) == 4 * MIB);
  OK(cuStreamCreate(&slow, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&quick, CU_STREAM_NON_BLOCKING));
  OK(cuMemAllocFromPoolAsync(&first, 4 * MIB, pool, slow));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocFromPoolAsync(&second, 1, pool, slow));
  OK(cuLaunchHostFunc(slow, gate, &open));
  OK(cuMemsetD32Async(first, 1, 1, slow));
  OK(cuMemFreeAsync(first, slow));
  OK(set(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocFromPoolAsync(&second, MIB, pool, quick));
  OK(set(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 1));
  OK(cuMemAllocFromPoolAsync(&second, 4 * MIB, pool, quick));
  OK(cuMemsetD32Async(second, 2, 1, quick));
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(quick));
  OPEN(open);
  OK(cuCtxSynchronize());
  EXPECT(second == first && word_at(second) == 2);
  OK(cuMemFree(second));
  OK(cuMemPoolDestroy(pool));
  return true;
}

static bool each_allocator_gets_what_the_others_freed(void) {
  CUmemoryPool pool;
  CUdeviceptr start;
  Memory memory;
  size_t before = free_bytes(), most = (before - 64 * MIB) / GRANULE * GRANULE;
  OK(create_pool(&pool, 0, 0));
  OK(set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, -1));
  for (int round = 0; round < 2; round++) {
    OK(cuMemAllocFromPoolAsync(&start, 256 * MIB, pool, 0));
    OK(cuMemFreeAsync(start, 0));
    OK(round ? create(&memory, most, 0, 0) : cuMemAlloc(&start, most));
    EXPECT(RESERVED(pool) == 0 && free_bytes() == before - most);
    GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&(CUdeviceptr){0}, 256 * MIB, 0));
    OK(round ? cuMemRelease(memory) : cuMemFree(start));
  }
  OK(cuMemPoolDestroy(pool));
  EXPECT(free_bytes() == before);
  return true;
}

static bool another_device_uses_a_pool(void) {
  CUmemoryPool pool;
  CUcontext second;
  CUdeviceptr start;
  CUmemAccessDesc access = {ON(1), READ_WRITE}, lock_out = {ON(0), CU_MEM_ACCESS_FLAGS_PROT_NONE};
  CUmemAccess_flags flags;
  int peers;
  OK(cuDeviceCanAccessPeer(&peers, 1, 0));
  OK(create_pool(&pool, 0, 0));
  OK(cuMemPoolGetAccess(&flags, pool, &access.location));
  EXPECT(flags == CU_MEM_ACCESS_FLAGS_PROT_NONE);
  GIVES(peers ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE, cuMemPoolSetAccess(pool, &access, 1));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuMemPoolSetAccess(pool, &lock_out, 1));
  OK(cuMemPoolGetAccess(&flags, pool, &access.location));
  EXPECT(flags == (peers ? READ_WRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE));
  INVALID(cuMemPoolGetAccess(&flags, pool, NULL));
  OK(cuCtxCreate(&second, NULL, 0, 1));
  OK(cuMemAllocFromPoolAsync(&start, 4, pool, 0));
  OK(cuMemsetD32Async(start, 9, 1, 0));
  OK(cuCtxDestroy(second));
  EXPECT(word_at(start) == 9);
  OK(cuCtxCreate(&second, NULL, 0, 1));
  OK(cuMemFreeAsync(start, 0));
  OK(cuCtxDestroy(second));
  EXPECT(RESERVED(pool) == 0);
  OK(cuMemPoolDestroy(pool));
  return true;
}

static bool batches_of_copies(void) {
  unsigned in[3] = {1, 2, 3};
  CUcontext second;
  CUdeviceptr here, there;
  OK(cuCtxCreate(&second, NULL, 0, 1));
  OK(cuMemAlloc(&there, 4));
  OK(cuCtxPopCurrent(NULL));
  OK(cuMemAlloc(&here, 12));
  CUdeviceptr to[] = {here + 4, here, there};
  CUdeviceptr from[] = {(CUdeviceptr)in, (CUdeviceptr)(in + 1), (CUdeviceptr)(in + 2)};
  size_t sizes[] = {4, 4, 4}, firsts[] = {0, 2}, backwards[] = {0, 0};
  CUmemcpyAttributes how[] = {{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM},
                              {CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL}};
  OK(cuMemcpyBatchAsync(to, from, sizes, 3, how, firsts, 2, 0));
  OK(cuMemcpyWithAttributesAsync(here + 8, there, 4, how, 0));
  EXPECT(word_at(here) == 2 && word_at(here + 4) == 1 && word_at(here + 8) == 3);
  INVALID(cuMemcpyBatchAsync(to, from, sizes, 3, how, backwards, 2, 0));
  INVALID(cuMemcpyBatchAsync(to, from, sizes, 2, how, firsts, 2, 0));
  INVALID(cuMemcpyBatchAsync(to, NULL, sizes, 3, how, firsts, 2, 0));
  INVALID(cuMemcpyWithAttributesAsync(here, there, 4, NULL, 0));

  CUresult (*old_form)(void *, void *, void *, size_t, void *, void *, size_t, size_t *, CUstream);
  size_t failed;
  OK(cuGetProcAddress("cuMemcpyBatchAsync", (void **)&old_form, 12080, 0, NULL));
  how[1].srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_INVALID;
  INVALID(old_form(to, from, sizes, 3, how, firsts, 2, &failed, 0));
  EXPECT(failed == 2);
  OK(cuCtxDestroy(second));
  return true;
}

static bool batches_of_boxes(void) {
  char in[] = "abcdefghijklmnopqr", out[9] = {0};
  CUdeviceptr start;
  OK(cuMemAlloc(&start, 8));
  CUmemcpy3DOperand packed = {CU_MEMCPY_OPERAND_TYPE_POINTER, {.ptr = {start}}};
  CUDA_MEMCPY3D_BATCH_OP up = {packed, packed, {2, 2, 2}, CU_MEMCPY_SRC_ACCESS_ORDER_ANY}, down = up;
  up.src.op.ptr.ptr = (CUdeviceptr)in;
  up.src.op.ptr.rowLength = up.src.op.ptr.layerHeight = 3;
  down.dst.op.ptr.ptr = (CUdeviceptr)out;
  OK(cuMemcpy3DBatchAsync(1, &up, 0, 0));
  OK(cuMemcpy3DWithAttributesAsync(&down, 0, 0));
  OK(cuStreamSynchronize(0));
  EXPECT(!strcmp(out, "abdejkmn"));

  // With an array, widths count its elements.
  CUDA_ARRAY_DESCRIPTOR pairs = {4, 2, CU_AD_FORMAT_UNSIGNED_INT16, 1};
  CUmemcpy3DOperand array = {CU_MEMCPY_OPERAND_TYPE_ARRAY, {.array = {NULL, {1, 0, 0}}}};
  OK(cuArrayCreate(&array.op.array.array, &pairs));
  CUDA_MEMCPY3D_BATCH_OP fill = {up.src, array, {2, 2, 1}, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  CUDA_MEMCPY3D_BATCH_OP drain = {array, down.dst, {2, 2, 1}, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  OK(cuMemcpy3DBatchAsync(1, &fill, 0, 0));
  OK(cuMemcpy3DBatchAsync(1, &drain, 0, 0));
  OK(cuStreamSynchronize(0));
  EXPECT(!strcmp(out, "abcdghij"));
  drain.extent.width = 4;
  INVALID(cuMemcpy3DBatchAsync(1, &drain, 0, 0));
  INVALID(cuMemcpy3DBatchAsync(1, &up, 1, 0));
  INVALID(cuMemcpy3DBatchAsync(0, &up, 0, 0));
  up.src.op.ptr.rowLength = 1;
  INVALID(cuMemcpy3DWithAttributesAsync(&up, 0, 0));
  return true;
}

MAIN(CASE(default_and_current_pools), CASE(thresholds_and_accounts), CASE(streams_stay_apart),
     CASE(a_full_pool_orders_its_streams), CASE(each_allocator_gets_what_the_others_freed),
     CASE(another_device_uses_a_pool), CASE(batches_of_copies), CASE(batches_of_boxes))
