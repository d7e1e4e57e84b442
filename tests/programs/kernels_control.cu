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

// A recursion that waits, through two functions, with a local array whose address escapes.
__device__ int ascend(int *cells, int *above, int depth);
__device__ __noinline__ int descend(int *cells, int *above, int depth) {
  int t = threadIdx.x, own[3] = {t, depth, above[depth % 3]};
  if (depth == 0) return own[2];
  int left = ascend(cells, own, depth - 1);
  __syncthreads();
  cells[t] = left + own[t % 3];
  __syncthreads();
  int next = cells[(t + 33) % blockDim.x];
  return next + descend(cells, own, depth - 1);
}
__device__ __noinline__ int ascend(int *cells, int *above, int depth) {
  return __shfl_xor_sync(~0u, descend(cells, above, depth), 1) * 3;
}
__global__ void recursing(int *out) {
  extern __shared__ int cells[];
  int first[3] = {5, 6, 7};
  out[threadIdx.x] = descend(cells, first, 3);
}
int descended(int t, int threads, const int *above, int depth) {
  if (depth == 0) return above[t];
  std::vector<int> all(3 * threads);
  for (int i = 0; i < threads; i++)
    all[i] = i, all[threads + i] = depth, all[2 * threads + i] = above[depth % 3 * threads + i];
  int other = (t + 33) % threads;
  return 3 * descended(other ^ 1, threads, all.data(), depth - 1) + all[other % 3 * threads + other] +
         descended(t, threads, all.data(), depth - 1);
}
__device__ __noinline__ int dive(int *out, int depth) {
  if (depth == 0 && threadIdx.x % 3 == 0) {
    *out = -1;
    asm volatile("exit;");
  }
  return depth ? dive(out, depth - 1) * 2 % 1000 + depth : 1;
}
__global__ void diving(int *out) { out[threadIdx.x] = dive(out + threadIdx.x, threadIdx.x % 7); }
bool waits_and_exits_in_recursion() {
  const int n = 96;
  std::vector<int> first(3 * n);
  for (int i = 0; i < 3 * n; i++) first[i] = 5 + i / n;
  EXPECT(runs(recursing, n, [&](int t) { return descended(t, n, first.data(), 3); }));
  return runs(diving, n, [](int t) {
    int value = 1;
    for (int depth = 1; depth <= t % 7; depth++) value = value * 2 % 1000 + depth;
    return t % 3 ? value : -1;
  });
}

// In each round some lanes store and leave, and the barrier shows their stores to the rest.
__global__ void retiring(int *out) {
  extern __shared__ int cells[];
  int t = threadIdx.x, sum = 0;
  cells[t] = 0;
  __syncthreads();
#pragma unroll 1
  for (int round = 0;; round++) {
    if (t % 4 == round) {
      out[t] = cells[t] = sum + t;
      return;
    }
    __syncthreads();
    sum += cells[t / 4 * 4 + round];
  }
}
bool leavers_store_first() {
  auto want = [](int t) {
    int sum = 0, value = 0;
    for (int i = t / 4 * 4; i <= t; i++) value = sum + i, sum += value;
    return value;
  };
  return runs(retiring, 96, want);
}

// The lanes that skip the shuffles are not named in them, and wait at the barrier.
__global__ void skipping(int *out) {
  extern __shared__ int cells[];
  int t = threadIdx.x, value = t;
  for (int i = t & 16; i < 48; i += 32) value += __shfl_xor_sync(t & 16 ? 0xffff0000 : 0xffff, value, 1);
  cells[t] = value;
  __syncthreads();
  out[t] = cells[t ^ 16];
}
bool half_warps_loop_apart() {
  return runs(skipping, 96, [](int t) { return (((t ^ 16) | 1) * 2 - 1) * (t & 16 ? 2 : 1); });
}

// Warps take different barriers, a different number of shuffles, and part and join in between.
// A barrier's number is in a register, so that the two cannot be merged.
__global__ void alternating(int *out) {
  extern __shared__ int cells[];
  int t = threadIdx.x, value = t;
#pragma unroll 1
  for (int round = 0; round < 3; round++) {
    if ((t / 32 + round) % 2) {
      cells[t] = value = __shfl_xor_sync(~0u, value, 1);
      asm volatile("bar.sync %0;" ::"r"(blockIdx.x) : "memory");
    } else {
      cells[t] = value;
      asm volatile("bar.sync 0;" ::: "memory");
    }
    if (t % 3) value += *(volatile int *)&cells[t ^ 32];
    value = __shfl_xor_sync(~0u, value, 2);
    __syncthreads();
  }
  out[t] = value;
}
int alternated(int t, int rounds) {
  if (rounds == 0) return t;
  auto cell = [=](int i) { return alternated(i ^ (i / 32 + rounds - 1) % 2, rounds - 1); };
  return cell(t ^ 2) + ((t ^ 2) % 3 ? cell(t ^ 34) : 0);
}
bool whole_warps_at_different_barriers() {
  return runs(alternating, 128, [](int t) { return alternated(t, 3); });
}

// Each arm of a branch has two barriers, with work before, between and after them.
template <int GROUP> __global__ void forking(int *out) {
  extern __shared__ int cells[];
  int t = threadIdx.x, value = t;
#pragma unroll 1
  for (int round = 0; round < 2; round++) {
    if (t / GROUP % 2) {
      cells[t] = value + 1;
      asm volatile("barrier.sync 0; // odd, first" ::: "memory");
      value = 2 * cells[t ^ GROUP];
      asm volatile("barrier.sync 0; // odd, second" ::: "memory");
      out[t] = value;
    } else {
      cells[t] = 3 * value;
      asm volatile("barrier.sync 0; // even, first" ::: "memory");
      value = cells[t ^ GROUP];
      asm volatile("barrier.sync 0; // even, second" ::: "memory");
      out[t] = -value;
    }
  }
}
bool barriers_in_both_arms() {
  return runs(forking<32>, 128, [](int t) { return t & 32 ? 6 * (t + 1) : -6 * t - 1; }) &&
         runs(forking<1>, 128, [](int t) { return t & 1 ? 6 * (t + 1) : -6 * t - 1; });
}

// The first thread spins until the last has stored, while the rest go on to the barrier.
__global__ void watching(int *out) {
  __shared__ volatile int flag, seen;
  int t = threadIdx.x;
  if (t == 0) flag = 0;
  __syncthreads();
  if (t == blockDim.x - 1) flag = 7;
  if (t == 0)
    while (flag == 0) {}
  __syncthreads();
  if (t == 0) seen = flag;
  __syncthreads();
  out[t] = seen + t;
}
bool one_thread_spins() {
  for (int n : {32, 256}) EXPECT(runs(watching, n, [](int t) { return 7 + t; }));
  return true;
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(calls), CASE(generic_pointers), CASE(atomics_and_counts), CASE(lanes_meet_from_two_branches),
                    CASE(counted_barriers_and_exits), CASE(waits_and_exits_in_recursion), CASE(leavers_store_first),
                    CASE(half_warps_loop_apart), CASE(whole_warps_at_different_barriers), CASE(barriers_in_both_arms),
                    CASE(one_thread_spins)});
}
