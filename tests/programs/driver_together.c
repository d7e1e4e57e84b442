// Where graphs, mirrored memory, pools and virtual memory meet.
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#include "driver_graph.h"

#define GRANULE (2ul << 20)

static CUresult run_mix(CUstream in, CUdeviceptr at, unsigned digit) {
  return cuLaunchKernel(mix, 1, 1, 1, 1, 1, 1, 0, in, mixing(at, digit)->kernelParams, NULL);
}

static CUresult finish_capture(void) {
  CUresult ended = cuStreamEndCapture(stream, &graph);
  return ended ? ended : cuGraphInstantiate(&replay, graph, 0);
}

static void slowly_append_2(void *word) {
  usleep(20000);
  *(unsigned *)word = *(unsigned *)word * 10 + 2;
}

static bool a_launch_sees_the_host_nodes_of_one_in_another_stream(void) {
  CUdeviceptr shared;
  CUstream other;
  EXPECT(set_up());
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuMemAllocManaged(&shared, 4, CU_MEM_ATTACH_GLOBAL));
  *(unsigned *)shared = 0;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(run_mix(stream, shared, 1));
  OK(cuLaunchHostFunc(stream, slowly_append_2, (void *)shared));
  OK(finish_capture());
  OK(cuGraphLaunch(replay, stream));
  OK(cuGraphLaunch(replay, other));
  OK(cuGraphLaunch(replay, stream));
  OK(cuCtxSynchronize());
  EXPECT(*(unsigned *)shared == 121212);
  OK(cuMemFree(shared));
  return true;
}

static sem_t gate;

// Writes 1 if the gate opens, and 2 if it stays shut for ten seconds.
static void pass_the_gate(void *word) {
  struct timespec limit = {.tv_sec = time(NULL) + 10};
  *(unsigned *)word = sem_timedwait(&gate, &limit) ? 2 : 1;
}

static bool a_copy_within_the_host_does_not_hold_up_the_launch(void) {
  static unsigned from, to;
  EXPECT(set_up() && !sem_init(&gate, 0, 0));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuLaunchHostFunc(stream, pass_the_gate, &from));
  OK(cuMemcpyAsync((CUdeviceptr)&to, (CUdeviceptr)&from, sizeof to, stream));
  OK(finish_capture());
  OK(cuGraphLaunch(replay, stream));
  sem_post(&gate);
  OK(cuStreamSynchronize(stream));
  EXPECT(to == 1);
  return true;
}

static bool a_blocked_host_function_holds_only_its_own_stream(void) {
  static unsigned passed;
  CUdeviceptr shared;
  CUstream other;
  EXPECT(set_up() && !sem_init(&gate, 0, 0));
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuMemAllocManaged(&shared, 8, CU_MEM_ATTACH_GLOBAL));
  OK(cuLaunchHostFunc(stream, pass_the_gate, &passed));
  usleep(50000);
  OK(cuMemsetD32Async(shared, 5, 1, other));
  OK(run_mix(other, shared, 6));
  OK(cuMemcpyAsync(shared + 4, shared, 4, other));
  OK(cuStreamSynchronize(other));
  sem_post(&gate);
  OK(cuStreamSynchronize(stream));
  EXPECT(passed == 1 && ((unsigned *)shared)[1] == 56);
  OK(cuMemFree(shared));
  return true;
}

static bool freeing_managed_memory_waits_for_other_devices(void) {
  CUcontext second;
  CUdeviceptr shared, large;
  OK(cuMemAllocManaged(&shared, 4, CU_MEM_ATTACH_GLOBAL));
  OK(cuCtxCreate(&second, NULL, 0, 1));
  EXPECT(set_up());
  OK(cuMemAlloc(&large, 8 * GRANULE));
  OK(run_mix(stream, shared, 1));
  OK(cuStreamSynchronize(stream));
  for (int i = 0; i < 50; i++) OK(cuMemsetD8Async(large, i, 8 * GRANULE, stream));
  OK(run_mix(stream, shared, 1));
  OK(cuMemFree(shared));
  OK(cuStreamQuery(stream));
  OK(cuCtxDestroy(second));
  return true;
}

// Maps new memory and keeps no handle to it, as a pool that only grows does.
static bool grow(CUdeviceptr at) {
  CUmemLocation device = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
  CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
  CUmemAccessDesc access = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory;
  OK(cuMemCreate(&memory, GRANULE, &kind, 0));
  OK(cuMemMap(at, GRANULE, 0, memory, 0));
  OK(cuMemRelease(memory));
  OK(cuMemSetAccess(at, GRANULE, &access, 1));
  return true;
}

static bool virtual_memory_grows_during_a_capture(void) {
  CUdeviceptr start;
  unsigned *pinned;
  EXPECT(set_up());
  OK(cuMemAllocHost((void **)&pinned, 8));
  OK(cuMemAddressReserve(&start, 32ul << 30, 0, 0, 0));
  CUdeviceptr seam = start + GRANULE;
  EXPECT(grow(start));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT(grow(seam));
  OK(cuMemsetD32Async(seam - 4, 3, 2, stream));
  OK(run_mix(stream, seam, 4));
  OK(cuMemcpyDtoHAsync(pinned, seam - 4, 8, stream));
  OK(finish_capture());
  // The graph knows addresses, so it follows them to other memory.
  for (int round = 0; round < 2; round++) {
    pinned[0] = pinned[1] = 0;
    OK(cuGraphLaunch(replay, stream));
    OK(cuStreamSynchronize(stream));
    EXPECT(pinned[0] == 3 && pinned[1] == 34);
    OK(cuMemUnmap(start, 2 * GRANULE));
    EXPECT(round || (grow(start) && grow(seam)));
  }
  OK(cuMemAddressFree(start, 32ul << 30));
  return true;
}

static bool an_update_brings_other_allocations(void) {
  CUgraphExecUpdateResultInfo outcome;
  CUdeviceptr scratch, shared;
  EXPECT(set_up());
  OK(cuMemAllocManaged(&shared, 4, CU_MEM_ATTACH_GLOBAL));
  for (unsigned round = 1; round <= 3; round++) {
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&scratch, 4, stream));
    OK(cuMemcpyAsync(scratch, shared, 4, stream));
    OK(run_mix(stream, scratch, round));
    OK(cuMemcpyAsync(shared, scratch, 4, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));
    if (round == 1) *(unsigned *)shared = 0;
    OK(round == 1 ? cuGraphInstantiate(&replay, graph, 0)
                  : cuGraphExecUpdate(replay, graph, &outcome));
    OK(cuGraphDestroy(graph));
    OK(cuGraphLaunch(replay, stream));
  }
  OK(cuStreamSynchronize(stream));
  EXPECT(*(unsigned *)shared == 123);
  return true;
}

MAIN(CASE(a_launch_sees_the_host_nodes_of_one_in_another_stream),
     CASE(a_copy_within_the_host_does_not_hold_up_the_launch),
     CASE(a_blocked_host_function_holds_only_its_own_stream),
     CASE(freeing_managed_memory_waits_for_other_devices),
     CASE(virtual_memory_grows_during_a_capture),
     CASE(an_update_brings_other_allocations))
