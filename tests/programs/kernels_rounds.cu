// Loops that the lanes of a wave go round different numbers of times.
#include "check.cuh"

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

int main(int argc, char **argv) {
  return run_cases(argc, argv, {CASE(last_rounds_differ), CASE(flags_are_relayed)});
}
