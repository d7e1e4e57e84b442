// Virtual memory management, on two devices of one node or of two.
#include "driver_memory_check.h"

static bool reservations(void) {
  CUdeviceptr start, next, huge;
  OK(cuMemAddressReserve(&huge, (size_t)1 << 40, (size_t)1 << 36, 0, 0));
  EXPECT(huge % ((size_t)1 << 36) == 0);
  OK(cuMemAddressFree(huge, (size_t)1 << 40));
  OK(cuMemAddressReserve(&start, 4096, 0, huge + GRANULE, 0));
  OK(cuMemAddressReserve(&next, GRANULE, 0, start, 0));
  EXPECT(start == huge + GRANULE && next != start);
  INVALID(cuMemAddressFree(start, GRANULE));
  INVALID(cuMemsetD8(next, 0, 1));
  INVALID(cuMemcpy(next, (CUdeviceptr)&start, 1));
  OK(cuMemAddressFree(start, 4096));
  OK(cuMemAddressFree(next, GRANULE));
  INVALID(cuMemAddressFree(next, GRANULE));
  INVALID(cuMemAddressReserve(NULL, GRANULE, 0, 0, 0));
  INVALID(cuMemAddressReserve(&start, 0, 0, 0, 0));
  INVALID(cuMemAddressReserve(&start, 100, 0, 0, 0));
  INVALID(cuMemAddressReserve(&start, GRANULE, 3, 0, 0));
  INVALID(cuMemAddressReserve(&start, GRANULE, 0, 0, 1));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAddressReserve(&start, -4096, 0, 0, 0));
  return true;
}

static bool handles(void) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, ON(0)};
  size_t granule;
  Memory memory, again;
  CUdeviceptr start;
  int file;
  OK(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  EXPECT(granule == GRANULE);
  INVALID(cuMemGetAllocationGranularity(&granule, NULL, 0));
  INVALID(cuMemGetAllocationGranularity(&granule, &properties, 2));
  INVALID(create(&memory, GRANULE / 2, 0, 0));
  INVALID(create(NULL, GRANULE, 0, 0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, create(&memory, GRANULE, 9, 0));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, create(&memory, GRANULE, 0, CU_MEM_HANDLE_TYPE_FABRIC));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, create(&memory, (size_t)1 << 50, 0, 0));
  OK(create(&memory, GRANULE, 1, 0));
  OK(cuMemGetAllocationPropertiesFromHandle(&properties, memory));
  EXPECT(properties.location.id == 1 && properties.requestedHandleTypes == 0);
  INVALID(cuMemExportToShareableHandle(&file, memory, AS_FILE, 0));
  OK(cuMemAddressReserve(&start, GRANULE, 0, 0, 0));
  INVALID(cuMemRetainAllocationHandle(&again, (void *)start));
  OK(cuMemMap(start, GRANULE, 0, memory, 0));
  OK(cuMemRelease(memory));
  INVALID(cuMemRelease(memory));
  INVALID(cuMemGetAllocationPropertiesFromHandle(&properties, memory));
  OK(cuMemRetainAllocationHandle(&again, (void *)(start + 5)));
  EXPECT(again == memory);
  OK(cuMemRelease(again));
  return displace(start, GRANULE);
}

static bool neighbours_act_as_one(void) {
  CUmodule module;
  CUfunction add;
  CUdeviceptr start, found;
  OK(load_add(&module, &add));
  OK(cuModuleGetGlobal(&found, NULL, module, "bias"));
  size_t before = free_bytes();
  OK(cuMemAddressReserve(&start, 8 * GRANULE, 0, 0, 0));
  for (size_t size = 1, at = 0; size <= 2; at += size++) {
    Memory memory;
    OK(create(&memory, size * GRANULE, 0, 0));
    INVALID(cuMemMap(start + at * GRANULE, 4 * GRANULE, 0, memory, 0));
    INVALID(cuMemMap(start + 8 * GRANULE, size * GRANULE, 0, memory, 0));
    OK(cuMemMap(start + at * GRANULE, size * GRANULE, 0, memory, 0));
    INVALID(cuMemMap(start + at * GRANULE, size * GRANULE, 0, memory, 0));
    OK(cuMemRelease(memory));
  }
  EXPECT(free_bytes() == before - 3 * GRANULE);
  INVALID(grant(start, 2 * GRANULE, 0, READ_WRITE));
  INVALID(grant(start, 4 * GRANULE, 0, READ_WRITE));
  OK(grant(start, 3 * GRANULE, 0, READ_WRITE));
  EXPECT(word_at(start + 2 * GRANULE) == 0);
  unsigned in[2] = {1, 2}, out[2];
  OK(cuMemsetD32(start, 7, 3 * GRANULE / 4));
  OK(cuMemcpyHtoD(start + GRANULE - 4, in, 8));
  OK(launch_add(add, start + GRANULE, 20, 0));
  OK(cuMemcpyDtoH(out, start + GRANULE - 4, 8));
  EXPECT(out[0] == 1 && out[1] == 122 && word_at(start + 3 * GRANULE - 4) == 7);
  INVALID(cuMemcpyDtoH(out, start + 3 * GRANULE - 4, 8));
  OK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start + GRANULE));
  EXPECT(found == start);
  OK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, start + GRANULE + 1));
  EXPECT(found == start + GRANULE);
  INVALID(cuMemFree(start));
  INVALID(cuMemUnmap(start, 2 * GRANULE));
  INVALID(cuMemAddressFree(start, 8 * GRANULE));
  OK(cuMemUnmap(start, 3 * GRANULE));
  INVALID(cuMemUnmap(start, GRANULE));
  OK(cuMemAddressFree(start, 8 * GRANULE));
  EXPECT(free_bytes() == before);
  return true;
}

static bool one_handle_in_two_places(void) {
  Memory memory;
  CUdeviceptr part, whole, later;
  size_t before = free_bytes();
  OK(create(&memory, 2 * GRANULE, 0, 0));
  EXPECT(place(&part, memory, GRANULE) && place(&whole, memory, 2 * GRANULE));
  OK(cuMemsetD32(part + 8, 41, 1));
  EXPECT(word_at(whole + 8) == 41 && word_at(whole + GRANULE) == 0);
  EXPECT(displace(part, GRANULE) && displace(whole, 2 * GRANULE));
  EXPECT(free_bytes() == before - 2 * GRANULE);
  EXPECT(place(&later, memory, 2 * GRANULE) && word_at(later + 8) == 41);
  OK(cuMemRelease(memory));
  EXPECT(displace(later, 2 * GRANULE) && free_bytes() == before);
  return true;
}

static bool access_is_checked(void) {
  Memory memory;
  CUdeviceptr start;
  CUmemLocation first = ON(0), second = ON(1);
  unsigned long long flags;
  int peers;
  OK(create(&memory, GRANULE, 0, 0));
  OK(cuMemAddressReserve(&start, GRANULE, 0, 0, 0));
  INVALID(cuMemGetAccess(&flags, &first, start));
  OK(cuMemMap(start, GRANULE, 0, memory, 0));
  OK(cuMemRelease(memory));
  EXPECT(word_at(start) == 0xBAD);
  INVALID(grant(start, GRANULE, 0, 2));
  INVALID(cuMemSetAccess(start, GRANULE, NULL, 1));
  OK(grant(start, GRANULE, 0, READ_WRITE));
  OK(cuMemsetD32Async(start, 5, 1, 0));
  OK(grant(start, GRANULE, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
  EXPECT(word_at(start) == 5);
  INVALID(cuMemsetD32(start, 6, 1));
  INVALID(cuMemcpyHtoD(start, &peers, 4));
  CUgraph graph;
  CUgraphNode node;
  CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = start + 4,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = start,
                        .WidthInBytes = 4, .Height = 1, .Depth = 1};
  OK(cuGraphCreate(&graph, 0));
  INVALID(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, context));
  OK(grant(start, GRANULE, 0, READ_WRITE));
  OK(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, context));
  OK(cuGraphDestroy(graph));
  OK(grant(start, GRANULE, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
  OK(cuMemGetAccess(&flags, &first, start + 1));
  EXPECT(flags == CU_MEM_ACCESS_FLAGS_PROT_READ);
  OK(cuMemGetAccess(&flags, &second, start));
  EXPECT(flags == CU_MEM_ACCESS_FLAGS_PROT_NONE);
  OK(cuDeviceCanAccessPeer(&peers, 1, 0));
  GIVES(peers ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE, grant(start, GRANULE, 1, READ_WRITE));
  return displace(start, GRANULE);
}

// The fault kills the worker, so this also shows that its mappings can be cleared away.
static bool a_kernel_faults_on_what_it_may_only_read(void) {
  Memory memory;
  CUmodule module;
  CUfunction add;
  CUdeviceptr start;
  OK(create(&memory, GRANULE, 0, 0));
  EXPECT(place(&start, memory, GRANULE));
  OK(grant(start, GRANULE, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
  OK(load_add(&module, &add));
  OK(launch_add(add, start, 1, 0));
  GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuCtxSynchronize());
  OK(cuMemRelease(memory));
  return displace(start, GRANULE);
}

static bool memory_outlives_contexts(void) {
  Memory memory;
  CUdeviceptr start;
  CUcontext owner = context;
  OK(cuCtxDestroy(context));
  OK(create(&memory, GRANULE, 0, 0));
  EXPECT(place(&start, memory, GRANULE));
  for (unsigned round = 0; round < 2; round++) {
    if (round) OK(cuCtxDestroy(context));
    OK(cuCtxCreate(&context, NULL, 0, 1));
    EXPECT(word_at(start) == round);
    OK(cuMemsetD32(start, 1, 1));
  }
  OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, start));
  EXPECT(owner == NULL);
  OK(cuMemRelease(memory));
  return displace(start, GRANULE);
}

MAIN(CASE(reservations), CASE(handles), CASE(neighbours_act_as_one), CASE(one_handle_in_two_places),
     CASE(access_is_checked), CASE(a_kernel_faults_on_what_it_may_only_read),
     CASE(memory_outlives_contexts))
