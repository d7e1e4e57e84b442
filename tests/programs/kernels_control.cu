// Calls, generic pointers, atomics, and lanes that meet from different places.
#include "check.cuh"

template <class Want> bool runs(void (*kernel)(int *), int threads, Want want) {
  int *out = poisoned<int>(threads);
  kernel<<<1, threads, threads * sizeof(int)>>>(out);
  return holds(out, threads, want);
}

__host__ __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
struct Triple {
  char a;
  double b;
  short c;
};
__device__ __noinline__ Triple rotate(Triple t) { return {char(t.c), double(t.a), short(t.b)}; }
__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int (*operations[])(int) = {twice, square};
__global__ void calling(int *out) {
  int t = threadIdx.x;
  Triple r = rotate({char(t), 2.0 * t, 3});
  out[t] = fibonacci(t % 7) + operations[t % 2](t) + r.a + 10 * int(r.b) + 100 * r.c;
}
bool calls() {
  return runs(calling, 96, [](int t) { return fibonacci(t % 7) + (t % 2 ? t * t : 2 * t) + 3 + 210 * t; });
}

__device__ __noinline__ void add_kind(int *p) { *p += __isShared(p) + 2 * __isLocal(p) + 4 * __isGlobal(p); }
__global__ void pointing(int *out) {
  extern __shared__ int cells[];
  int t = threadIdx.x, own[8];
  for (int i = 0; i < 8; i++) own[i] = i * t;
  cells[t] = out[t] = 0;
  add_kind(t % 3 == 0 ? cells + t : t % 3 == 1 ? own + t % 8 : out + t);
  out[t] += cells[t] + own[t % 8];
}
bool generic_pointers() {
  return runs(pointing, 100, [](int t) { return t % 8 * t + (1 << t % 3); });
}

__global__ void counting(int *out) {
  __shared__ unsigned product, wrapped;
  __shared__ float sum;
  if (threadIdx.x == 0) product = 1, wrapped = 0, sum = 0;
  __syncthreads();
  unsigned seen = product, expected;
  do seen = atomicCAS(&product, expected = seen, seen * 3);
  while (seen != expected);
  atomicInc(&wrapped, 6), atomicAdd(&sum, 0.5f);
  int thirds = __syncthreads_count(threadIdx.x % 3 == 0);
  out[threadIdx.x] = product + wrapped + int(sum) + thirds + __syncthreads_and(threadIdx.x < 99);
}
bool atomics_and_counts() {
  unsigned product = 1;
  for (int i = 0; i < 100; i++) product *= 3;
  return runs(counting, 100, [=](int) { return product + 100 % 7 + 50 + 34; });
}

// The two arms are one shuffle, since Volta. Then the halves of a warp loop different times.
__global__ void meeting(int *out) {
  int t = threadIdx.x, value;
  if (t % 2)
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(value) : "r"(t));
  else
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // even" : "=r"(value) : "r"(-t));
  unsigned half = t & 16 ? 0xffff0000 : 0xffff;
  for (int i = 0; i < t / 16 % 5; i++) value += __popc(__ballot_sync(half, t % 2));
  out[t] = value + __popc(__ballot_sync(~0u, 1)) + __popc(__match_any_sync(~0u, t % 4));
}
bool lanes_meet_from_two_branches() {
  auto want = [](int t) { return (t % 2 ? 1 - t : t + 1) + t / 16 % 5 * 8 + 32 + 8; };
  return runs(meeting, 96, want) && runs(meeting, 1024, want);
}

// The last warp leaves, and the barrier for the whole block must notice.
__global__ void leaving(int *out) {
  extern __shared__ int cells[];
  int t = threadIdx.x;
  cells[t] = t;
  if (t >= blockDim.x - 32) {
    out[t] = -1;
    return;
  }
  if (t < 64) asm volatile("bar.sync 3, 64;" ::: "memory");
  out[t] = __syncthreads_count(t % 2) + cells[t + 32];
}
bool counted_barriers_and_exits() {
  for (int n : {96, 1024}) EXPECT(runs(leaving, n, [=](int t) { return t >= n - 32 ? -1 : n / 2 + 16 + t; }));
  return true;
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(calls), CASE(generic_pointers), CASE(atomics_and_counts), CASE(lanes_meet_from_two_branches),
                    CASE(counted_barriers_and_exits)});
}
