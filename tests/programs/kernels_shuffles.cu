// Shuffles get different instructions when their operands are constants. All must agree with the
// programming guide, in both warps of a wave and with only one active.
#include "check.cuh"

constexpr int THREADS = 96, WARP = 32;
constexpr unsigned ALL = 0xffffffff;
enum Mode { INDEX, UP, DOWN, XOR, MODES };

__host__ __device__ int value_of(int thread) { return 1000 + 7 * thread; }

int source(int mode, int thread, int distance, int width) {
  int own = thread % width, start = thread - own;
  switch (mode) {
  case INDEX: return start + distance % width;
  case UP: return own >= distance ? thread - distance : thread;
  case DOWN: return own + distance < width ? thread + distance : thread;
  default: return (thread ^ distance) < start + width ? thread ^ distance : thread;
  }
}

__device__ __forceinline__ void each_mode(int *out, int distance, int width) {
  int value = value_of(threadIdx.x);
  out += distance * MODES * THREADS + threadIdx.x;
  out[INDEX * THREADS] = __shfl_sync(ALL, value, distance, width);
  out[UP * THREADS] = __shfl_up_sync(ALL, value, distance, width);
  out[DOWN * THREADS] = __shfl_down_sync(ALL, value, distance, width);
  out[XOR * THREADS] = __shfl_xor_sync(ALL, value, distance, width);
}

template <int WIDTH> __global__ void literal(int *out) {
#pragma unroll
  for (int distance = 0; distance < WARP; distance++) each_mode(out, distance, WIDTH);
}

__global__ void variable(int *out, int distances, int width) {
  for (int distance = 0; distance < distances; distance++) each_mode(out, distance, width);
}

__global__ void variable_distance(int *out, int distances) {
  for (int distance = 0; distance < distances; distance++) each_mode(out, distance, WARP);
}

// `warpSize` is no constant to nvcc. The sum is weighted, so that the order of the steps shows.
__global__ void over_warp_size(int *out) {
  int value = value_of(threadIdx.x);
  for (int distance = warpSize / 2; distance > 0; distance /= 2)
    value += 2 * distance * __shfl_xor_sync(ALL, value, distance);
  out[threadIdx.x] = value;
}

template <class Launch> bool shuffles(int width, Launch launch) {
  int *out = poisoned<int>(WARP * MODES * THREADS);
  launch(out);
  return holds(out, WARP * MODES * THREADS, [=](int i) {
    return value_of(source(i / THREADS % MODES, i % THREADS, i / THREADS / MODES, width));
  });
}

template <int WIDTH> bool constant_operands() {
  return shuffles(WIDTH, [](int *out) { literal<WIDTH><<<1, THREADS>>>(out); });
}

bool variable_operands() {
  for (int width = 1; width <= WARP; width *= 2)
    EXPECT(shuffles(width, [=](int *out) { variable<<<1, THREADS>>>(out, WARP, width); }));
  return shuffles(WARP, [](int *out) { variable_distance<<<1, THREADS>>>(out, WARP); });
}

bool loop_over_warp_size() {
  int *out = poisoned<int>(THREADS);
  over_warp_size<<<1, THREADS>>>(out);
  return holds(out, THREADS, [](int thread) {
    int sum = 0;
    for (int bits = 0; bits < WARP; bits++) {
      int weight = 1;
      for (int distance = 1; distance < WARP; distance *= 2)
        if (bits & distance) weight *= 2 * distance;
      sum += weight * value_of(thread ^ bits);
    }
    return sum;
  });
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(constant_operands<32>), CASE(constant_operands<16>),
                    CASE(constant_operands<4>), CASE(variable_operands), CASE(loop_over_warp_size)});
}
