// Loops that the lanes of a wave go round different numbers of times.
#include "check.cuh"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

// Odd lanes go round once more than even ones, whose last round is still one with their neighbours'.
__global__ void outlasting(int *out) {
  __shared__ int cells[96];
  int t = threadIdx.x, sum = 0, round = 0;
  cells[t] = 1;
#pragma unroll 1
  do {
    __syncwarp();
    sum += cells[t ^ 1];
    __syncwarp();
  } while (++round < 2 + t % 2);
  out[t] = sum, cells[t] = 100;
}
bool last_rounds_differ() {
  int *out = poisoned<int>(96);
  outlasting<<<1, 96>>>(out);
  return holds(out, 96, [](int t) { return t % 2 ? 102 : 2; });
}

// Two warps wait for each other, and learn of a flag through an atomic and a plain load.
__device__ int relayed(volatile int *flag, int *seen) {
  do {
    __syncwarp();
    if (threadIdx.x % 32 == 0) atomicOr(seen, *flag);
    __syncwarp();
  } while (!*seen);
  return *seen;
}
__global__ void relaying(int *out) {
  __shared__ volatile int ping, pong;
  __shared__ int seen[2];
  int t = threadIdx.x;
  if (t == 0) ping = 0, pong = 0, seen[0] = seen[1] = 0;
  __syncthreads();
  if (t < 32)
    ping = 7, out[t] = relayed(&pong, seen);
  else
    pong = (out[t] = relayed(&ping, seen + 1)) + 1;
}
bool flags_are_relayed() {
  int *out = poisoned<int>(64);
  relaying<<<1, 64>>>(out);
  return holds(out, 64, [](int t) { return t < 32 ? 8 : 7; });
}

// Tiles of several warps meet in reserved shared memory, which must not be the kernel's own.
template <int size> __global__ void tiling(int *out) {
  __shared__ int fixed[256];
  extern __shared__ int cells[];
  auto tile = cg::tiled_partition<size>(cg::this_thread_block());
  int t = threadIdx.x, sum = 0;
  fixed[t] = t, cells[t] = 2 * t;
  for (int i = 0; i <= t / size; i++) sum += cg::reduce(tile, 1, cg::plus<int>());
  tile.sync();
  out[t] = sum + fixed[t ^ 33] + cells[t ^ 33];
}
template <int size> bool tiles_of() {
  int *out = poisoned<int>(256);
  tiling<size><<<2, 256, 256 * sizeof(int)>>>(out);
  return holds(out, 256, [](int t) { return size * (t / size + 1) + 3 * (t ^ 33); });
}
bool tiles_of_several_warps() { return tiles_of<64>() && tiles_of<128>(); }

int main(int argc, char **argv) {
  return run_cases(argc, argv, {CASE(last_rounds_differ), CASE(flags_are_relayed), CASE(tiles_of_several_warps)});
}
