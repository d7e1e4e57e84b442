// Allocation, copies, fills, and their order among streams and host functions.
#define _GNU_SOURCE
#include "driver_check.h"
#include <semaphore.h>
#include <unistd.h>

static bool allocation_is_accounted(void) {
  size_t before, during, after, total, bytes;
  CUdeviceptr memory, base;
  OK(cuMemGetInfo(&before, &total));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&memory, total + 1));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&memory, -1));
  INVALID(cuMemAlloc(&memory, 0));
  INVALID(cuMemAlloc(NULL, 1));
  OK(cuMemAlloc(&memory, 3 << 20));
  OK(cuMemGetInfo(&during, &total));
  OK(cuMemGetAddressRange(&base, &bytes, memory + 77));
  EXPECT(base == memory && bytes == 3 << 20 && memory % 256 == 0);
  INVALID(cuMemFree(memory + 512));
  OK(cuMemFree(memory));
  INVALID(cuMemFree(memory));
  OK(cuMemGetInfo(&after, &total));
  EXPECT(during == before - (3 << 20) && after == before);
  return true;
}

static bool copies_stay_inside_allocations(void) {
  char host[101] = {0};
  CUdeviceptr memory;
  OK(cuMemAlloc(&memory, 100));
  OK(cuMemcpyHtoD(memory, host, 100));
  OK(cuMemcpyHtoD(memory, NULL, 0));
  INVALID(cuMemcpyHtoD(memory, host, 101));
  INVALID(cuMemcpyHtoD(memory, NULL, 1));
  INVALID(cuMemcpyDtoH(host, memory + 99, 2));
  INVALID(cuMemcpyDtoH(host, (CUdeviceptr)host, 2));
  INVALID(cuMemsetD32(memory + 2, 0, 1));
  INVALID(cuMemsetD16(memory, 0, 51));
  INVALID(cuMemsetD2D8(memory, 4, 0, 5, 2));
  OK(cuMemFree(memory));
  INVALID(cuMemcpy((CUdeviceptr)host, memory, 1));
  OK(cuCtxSynchronize());
  return true;
}

static bool pitched_copies(void) {
  unsigned char in[3][4][5], out[2][2][3];
  for (size_t i = 0; i < sizeof in; i++) ((unsigned char *)in)[i] = i;
  CUdeviceptr a, b;
  size_t pitch;
  OK(cuMemAllocPitch(&a, &pitch, 5, 12, 4));
  OK(cuMemAlloc(&b, sizeof in));
  OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = in, .srcPitch = 5,
                                 .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = a,
                                 .dstPitch = pitch, .WidthInBytes = 5, .Height = 12}));
  OK(cuMemsetD2D16(a + 2, pitch, 0xEEFF, 1, 12));
  CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = a, .srcPitch = pitch,
                        .srcHeight = 4, .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = b,
                        .dstPitch = 5, .dstHeight = 4, .WidthInBytes = 5, .Height = 4, .Depth = 3};
  OK(cuMemcpy3D(&copy));
  copy = (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = b, .srcPitch = 5,
                         .srcHeight = 4, .srcXInBytes = 1, .srcY = 2, .srcZ = 1,
                         .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = out, .dstPitch = 3,
                         .dstHeight = 2, .WidthInBytes = 3, .Height = 2, .Depth = 2};
  OK(cuMemcpy3D(&copy));
  for (int z = 0; z < 2; z++)
    for (int y = 0; y < 2; y++)
      EXPECT(!memcmp(out[z][y], (unsigned char[]){in[z + 1][y + 2][1], 0xFF, 0xEE}, 3));
  copy.Depth = 3;
  INVALID(cuMemcpy3D(&copy));
  return true;
}

static bool pointer_attributes(void) {
  static char buffer[8192];
  CUdeviceptr memory;
  unsigned type = 9;
  CUcontext owner;
  CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT};
  void *values[] = {&type, &owner};
  INVALID(cuPointerGetAttribute(&type, which[0], (CUdeviceptr)buffer));
  OK(cuPointerGetAttributes(2, which, values, (CUdeviceptr)buffer));
  EXPECT(type == 0 && !owner);
  OK(cuMemHostRegister(buffer, sizeof buffer, 0));
  GIVES(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(buffer + 8, 8, 0));
  OK(cuPointerGetAttributes(2, which, values, (CUdeviceptr)buffer + 5));
  EXPECT(type == CU_MEMORYTYPE_HOST && owner == context);
  OK(cuMemHostUnregister(buffer));
  GIVES(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(buffer));
  OK(cuMemAllocAsync(&memory, 8, NULL));
  OK(cuPointerGetAttribute(&type, which[0], memory + 7));
  EXPECT(type == CU_MEMORYTYPE_DEVICE);
  OK(cuMemFreeAsync(memory, NULL));
  return true;
}

static size_t word_count;
static void add_one(void *words) {
  for (size_t i = 0; i < word_count; i++) ((unsigned *)words)[i]++;
}

// Each copy must read or write the buffer when its turn comes, not when it is asked for.
static bool pinned_copies_follow_the_stream(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (word_count = 4; word_count <= 1 << 20; word_count <<= 9) {
    unsigned *host;
    CUdeviceptr memory;
    OK(cuMemAllocHost((void **)&host, word_count * 4));
    OK(cuMemAlloc(&memory, word_count * 4));
    OK(cuMemsetD32Async(memory, 7, word_count, stream));
    for (int round = 0; round < 3; round++) {
      OK(cuMemcpyDtoHAsync(host, memory, word_count * 4, stream));
      OK(cuLaunchHostFunc(stream, add_one, host));
      OK(cuMemcpyHtoDAsync(memory, host, word_count * 4, stream));
    }
    OK(cuMemcpyDtoHAsync(host, memory, word_count * 4, stream));
    OK(cuMemFree(memory)); // waits, as CUDA's does
    for (size_t i = 0; i < word_count; i++) EXPECT(host[i] == 10);
    OK(cuMemFreeHost(host));
  }
  return true;
}

static void wait_at(void *gate) { sem_wait(gate); }

static bool a_held_stream_holds_only_its_followers(void) {
  static sem_t gate;
  CUstream held, other;
  CUevent event;
  CUdeviceptr word;
  unsigned got = 0;
  float ms;
  sem_init(&gate, 0, 0);
  OK(cuStreamCreate(&held, 0));
  OK(cuStreamCreateWithPriority(&other, CU_STREAM_NON_BLOCKING, -100));
  OK(cuEventCreate(&event, 0));
  OK(cuEventQuery(event));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuEventElapsedTime(&ms, event, event));
  OK(cuMemAlloc(&word, 4));
  OK(cuMemsetD32(word, 1, 1));
  OK(cuLaunchHostFunc(held, wait_at, &gate));
  OK(cuMemsetD32Async(word, 2, 1, held));
  OK(cuEventRecord(event, NULL));
  OK(cuMemcpyDtoHAsync(&got, word, 4, other));
  CUresult stream_state = cuStreamQuery(held), event_state = cuEventQuery(event);
  sem_post(&gate);
  EXPECT(got == 1 && stream_state == CUDA_ERROR_NOT_READY && event_state == CUDA_ERROR_NOT_READY);
  OK(cuStreamWaitEvent(other, event, 0));
  OK(cuMemcpyDtoHAsync(&got, word, 4, other));
  EXPECT(got == 2);
  return true;
}

static bool a_finished_upload_is_seen_by_every_stream(void) {
  static unsigned words[2 << 20];
  CUstream stream;
  CUdeviceptr memory;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuMemAlloc(&memory, sizeof words));
  for (unsigned round = 1; round <= 4; round++) {
    unsigned got;
    words[(2 << 20) - 1] = round;
    OK(cuMemcpyHtoD(memory, words, sizeof words));
    OK(cuMemcpyDtoHAsync(&got, memory + sizeof words - 4, 4, stream));
    EXPECT(got == round);
  }
  return true;
}

static void pause_briefly(void *unused) { (void)unused, usleep(20000); }

// The pool may hand out other memory, or the same after a wait, but not the same at once.
static bool reused_memory_follows_earlier_work(void) {
  CUstream first, second;
  CUdeviceptr old, new;
  OK(cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
  OK(cuMemAllocAsync(&old, 4, first));
  OK(cuLaunchHostFunc(first, pause_briefly, NULL));
  OK(cuMemsetD32Async(old, 1, 1, first));
  OK(cuMemFreeAsync(old, first));
  OK(cuMemAllocAsync(&new, 4, second));
  OK(cuMemsetD32Async(new, 2, 1, second));
  OK(cuCtxSynchronize());
  EXPECT(word_at(new) == 2);
  return true;
}

// The last device is on another node, on the same one, or the first itself, as the session has it.
static bool copies_and_events_between_contexts(void) {
  int count;
  CUcontext far;
  CUevent filled;
  CUdeviceptr here, there;
  OK(cuDeviceGetCount(&count));
  OK(cuMemAlloc(&here, 8));
  OK(cuEventCreate(&filled, CU_EVENT_DISABLE_TIMING));
  OK(cuLaunchHostFunc(NULL, pause_briefly, NULL));
  OK(cuMemsetD32Async(here, 5, 2, NULL));
  OK(cuEventRecord(filled, NULL));
  OK(cuCtxCreate(&far, NULL, 0, count - 1));
  OK(cuMemAlloc(&there, 8));
  OK(cuStreamWaitEvent(NULL, filled, 0));
  OK(cuMemcpyPeerAsync(there, far, here, context, 8, NULL));
  OK(cuMemsetD32(there + 4, 6, 1));
  OK(cuMemcpyPeer(here, context, there, far, 8));
  OK(cuCtxDestroy(far));
  EXPECT(word_at(here) == 5 && word_at(here + 4) == 6);
  return true;
}

MAIN(CASE(allocation_is_accounted), CASE(copies_stay_inside_allocations), CASE(pitched_copies),
     CASE(pointer_attributes), CASE(pinned_copies_follow_the_stream),
     CASE(a_held_stream_holds_only_its_followers), CASE(a_finished_upload_is_seen_by_every_stream),
     CASE(reused_memory_follows_earlier_work), CASE(copies_and_events_between_contexts))
