// The other ways to launch: deprecated, cooperative and with attributes; and occupancy.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include "driver_check.h"

static CUmodule module;
static CUfunction add;
static CUdeviceptr word;
static int units;

static bool set_up(void) {
  OK(load_add(&module, &add));
  OK(cuMemAlloc(&word, 4));
  OK(cuMemsetD32(word, 0, 1));
  OK(cuDeviceGetAttribute(&units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  return true;
}

static bool staged_launches(void) {
  CUstream stream;
  EXPECT(set_up());
  OK(cuStreamCreate(&stream, 0));
  OK(cuParamSetv(add, 0, &word, sizeof word));
  OK(cuParamSeti(add, 8, 1));
  OK(cuParamSetSize(add, 12));
  INVALID(cuLaunch(add)); // It has no block yet.
  OK(cuFuncSetBlockShape(add, 2, 1, 1));
  OK(cuFuncSetSharedSize(add, 16));
  OK(cuLaunch(add));
  EXPECT(word_at(word) == 2 * 101);
  OK(cuLaunchGrid(add, 2, 3));
  EXPECT(word_at(word) == 14 * 101);
  OK(cuParamSetf(add, 8, 0x1p-149f * 5));
  OK(cuLaunchGridAsync(add, 1, 1, stream));
  EXPECT(word_at(word) == 14 * 101 + 2 * 105);

  INVALID(cuLaunchGrid(add, 0, 1));
  INVALID(cuFuncSetBlockShape(add, 64, 64, 1));
  INVALID(cuFuncSetBlockShape(add, -1, 1, 1));
  INVALID(cuParamSeti(add, -4, 0));
  INVALID(cuParamSetv(add, 0, NULL, 4));
  INVALID(cuParamSetv(add, 1 << 20, &word, 4));
  INVALID(cuParamSetSize(add, 1 << 20));
  OK(cuFuncSetSharedSize(add, 1 << 20));
  INVALID(cuLaunch(add));
  OK(cuFuncSetSharedSize(add, 0));
  OK(cuParamSetSize(add, 8));
  INVALID(cuLaunch(add));
  OK(cuModuleUnload(module));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuFuncSetSharedSize(add, 0));
  return true;
}

static bool cooperative_grids_must_fit(void) {
  int each;
  unsigned amount = 1;
  void *arguments[] = {&word, &amount};
  EXPECT(set_up());
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, add, 32, 0));
  OK(cuLaunchCooperativeKernel(add, each, units, 1, 32, 1, 1, 0, NULL, arguments));
  GIVES(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        cuLaunchCooperativeKernel(add, each * units + 1, 1, 1, 32, 1, 1, 0, NULL, arguments));
  INVALID(cuLaunchCooperativeKernel(add, 0, 1, 1, 32, 1, 1, 0, NULL, arguments));
  INVALID(cuLaunchCooperativeKernel(add, 1, 1, 1, 2048, 1, 1, 0, NULL, arguments));
  EXPECT(word_at(word) == each * units * 32 * 101u);
  return true;
}

static CUresult launch_with(CUlaunchAttributeID id, CUlaunchAttributeValue value, unsigned shared) {
  unsigned amount = 1;
  void *arguments[] = {&word, &amount};
  CUlaunchAttribute attribute = {.id = id, .value = value};
  CUlaunchConfig configuration = {1, 1, 1, 1, 1, 1, shared, NULL, &attribute, 1};
  return cuLaunchKernelEx(&configuration, add, arguments, NULL);
}
#define WITH(id, ...) CU_LAUNCH_ATTRIBUTE_##id, (CUlaunchAttributeValue){__VA_ARGS__}

static bool launch_attributes(void) {
  CUevent start, done;
  float milliseconds;
  EXPECT(set_up());
  OK(cuEventCreate(&start, 0));
  OK(cuEventCreate(&done, 0));
  OK(cuEventRecord(start, NULL));
  OK(launch_with(WITH(LAUNCH_COMPLETION_EVENT, .launchCompletionEvent = {done}), 0));
  OK(cuEventSynchronize(done));
  OK(cuEventElapsedTime(&milliseconds, start, done)); // It fails if `done` was never recorded.
  OK(launch_with(WITH(PRIORITY, .priority = -100), 0));
  OK(launch_with(WITH(CLUSTER_DIMENSION, .clusterDim = {1, 1, 1}), 0));
  GIVES(CUDA_ERROR_INVALID_CLUSTER_SIZE,
        launch_with(WITH(CLUSTER_DIMENSION, .clusterDim = {2, 1, 1}), 0));
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_with(WITH(PROGRAMMATIC_EVENT, .programmaticEvent = {}), 0));
  INVALID(launch_with(WITH(PREFERRED_SHARED_MEMORY_CARVEOUT, .sharedMemCarveout = 101), 0));
  INVALID(launch_with(99, (CUlaunchAttributeValue){}, 0));
  EXPECT(word_at(word) == 3 * 101);
  return true;
}

static bool shared_memory_modes(void) {
  const unsigned much = 50 << 10;
  const CUsharedMemoryMode opt_in = CU_SHARED_MEMORY_MODE_ALLOW_NON_PORTABLE;
  int mode;
  EXPECT(set_up());
  INVALID(launch_with(WITH(IGNORE), much));
  OK(launch_with(WITH(SHARED_MEMORY_MODE, .sharedMemoryMode = opt_in), much));
  OK(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_SHARED_MEMORY_MODE, opt_in));
  OK(cuFuncGetAttribute(&mode, CU_FUNC_ATTRIBUTE_SHARED_MEMORY_MODE, add));
  OK(launch_with(WITH(IGNORE), much));
  INVALID(launch_with(
      WITH(SHARED_MEMORY_MODE, .sharedMemoryMode = CU_SHARED_MEMORY_MODE_REQUIRE_PORTABLE), much));
  EXPECT(mode == opt_in && word_at(word) == 2 * 101);
  return true;
}

static bool occupancy(void) {
  int blocks, again, grid, threads;
  size_t spare;
  EXPECT(set_up());
  OK(cuOccupancyAvailableDynamicSMemPerBlock(&spare, add, 4, 64));
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 64, spare));
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&again, add, 64, spare + 1, 0));
  EXPECT(blocks == 4 && again == 3);
  INVALID(cuOccupancyAvailableDynamicSMemPerBlock(&spare, add, 1000, 64));
  INVALID(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, add, 64, 0, 2));
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 129, 0));
  EXPECT(blocks == 0);

  OK(cuOccupancyMaxPotentialBlockSizeWithFlags(&grid, &threads, add, NULL, 0, 0, 0));
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, threads, 0));
  EXPECT(threads == 128 && grid == blocks * units);
  CUlaunchAttribute size = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {1, 1, 1}};
  CUlaunchConfig configuration = {1, 1, 1, threads, 1, 1, 0, NULL, &size, 1};
  OK(cuOccupancyMaxActiveClusters(&again, add, &configuration));
  OK(cuOccupancyMaxPotentialClusterSize(&blocks, add, &configuration));
  EXPECT(again == grid && blocks == 1);
  configuration.numAttrs = 0;
  GIVES(CUDA_ERROR_INVALID_CLUSTER_SIZE, cuOccupancyMaxActiveClusters(&again, add, &configuration));
  INVALID(cuOccupancyMaxPotentialClusterSize(&blocks, add, NULL));
  return true;
}

// The header has given this name to a later function.
#undef cuGraphInstantiate
CUresult cuGraphInstantiate(CUgraphExec *, CUgraph, CUgraphNode *culprit, char *log, size_t room);

static bool graphs_as_cuda_10_instantiates_them(void) {
  CUgraph graph;
  CUgraphExec instance;
  EXPECT(set_up());
  OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(launch_add(add, word, 1, CU_STREAM_PER_THREAD));
  OK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
  INVALID(cuGraphInstantiate(NULL, graph, NULL, NULL, 0));
  OK(cuGraphInstantiate(&instance, graph, NULL, NULL, 0));
  OK(cuGraphLaunch(instance, NULL));
  EXPECT(word_at(word) == 101);
  return true;
}

MAIN(CASE(staged_launches), CASE(cooperative_grids_must_fit), CASE(launch_attributes),
     CASE(shared_memory_modes), CASE(occupancy), CASE(graphs_as_cuda_10_instantiates_them))
