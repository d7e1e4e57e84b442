// Cooperative launches: grids that synchronise, and grids too large to.
#include "check.cuh"
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

const int ROUNDS = 3;

// Each round, every block takes its neighbour's number and adds one.
__global__ void pass_on(unsigned *ring) {
  extern __shared__ unsigned taken[];
  cg::grid_group grid = cg::this_grid();
  bool first = threadIdx.x + threadIdx.y == 0;
  if (first) ring[blockIdx.x] = grid.is_valid() ? 100 * blockIdx.x : 0xBAD;
  if (!grid.is_valid()) return;
  for (int round = 0; round < ROUNDS; round++) {
    grid.sync();
    if (first) *taken = ring[(blockIdx.x + 1) % gridDim.x];
    grid.sync();
    if (first) ring[blockIdx.x] = *taken + 1;
  }
}

static int most_blocks(int threads, size_t shared) {
  int each = 0, units = 0;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, pass_on, threads, shared);
  cudaDeviceGetAttribute(&units, cudaDevAttrMultiProcessorCount, 0);
  return each * units;
}

static cudaError_t launch(unsigned *ring, int blocks, dim3 block, size_t shared, cudaStream_t in) {
  void *arguments[] = {&ring};
  return cudaLaunchCooperativeKernel((void *)pass_on, blocks, block, arguments, shared, in);
}

static bool went_round(unsigned *ring, int blocks) {
  return holds(ring, blocks, [=](int i) { return 100 * ((i + ROUNDS) % blocks) + ROUNDS; });
}

static bool fills_the_device(dim3 block, size_t shared) {
  int blocks = most_blocks(block.x * block.y, shared);
  EXPECT(blocks > 1);
  unsigned *ring = poisoned<unsigned>(blocks);
  EXPECT(launch(ring, blocks + 1, block, shared, 0) == cudaErrorCooperativeLaunchTooLarge);
  cudaGetLastError();
  CUDA(launch(ring, blocks, block, shared, 0));
  return went_round(ring, blocks);
}

static bool the_largest_grid_synchronises() {
  int offered;
  CUDA(cudaDeviceGetAttribute(&offered, cudaDevAttrCooperativeLaunch, 0));
  return offered && fills_the_device(64, 4) && fills_the_device(dim3(8, 8), 4);
}

// 8.6 would hold two such blocks, and 64 KiB of LDS holds one.
static bool lds_limits_the_grid() {
  EXPECT(most_blocks(64, 40 << 10) == most_blocks(64, 4) / 16);
  return fills_the_device(64, 40 << 10);
}

static bool shared_memory_beyond_lds() {
  CUDA(cudaFuncSetAttribute(pass_on, cudaFuncAttributeMaxDynamicSharedMemorySize, 80 << 10));
  return fills_the_device(64, 80 << 10);
}

static bool streams_do_not_mix_barriers() {
  unsigned *rings[] = {poisoned<unsigned>(4), poisoned<unsigned>(5)};
  cudaStream_t streams[2];
  for (cudaStream_t &stream : streams) CUDA(cudaStreamCreate(&stream));
  for (int i = 0; i < 8; i++) CUDA(launch(rings[i % 2], 4 + i % 2, 64, 4, streams[i % 2]));
  return went_round(rings[0], 4) && went_round(rings[1], 5);
}

static bool only_a_cooperative_grid_is_valid() {
  unsigned *ring = poisoned<unsigned>(2);
  pass_on<<<2, 64, 4>>>(ring);
  EXPECT(holds(ring, 2, [](int) { return 0xBAD; }));
  cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
  together.val.cooperative = 1;
  cudaLaunchConfig_t configuration = {2, 64, 4, 0, &together, 1};
  CUDA(cudaLaunchKernelEx(&configuration, pass_on, ring));
  return went_round(ring, 2);
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(the_largest_grid_synchronises), CASE(lds_limits_the_grid),
                    CASE(shared_memory_beyond_lds), CASE(streams_do_not_mix_barriers),
                    CASE(only_a_cooperative_grid_is_valid)});
}
