// Asynchronous copies, barriers in shared memory, allocation on the stack, and tests of address spaces.
#include "check.cuh"
#include <alloca.h>
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline_primitives.h>

constexpr int THREADS = 128, ROUNDS = 6, VALUES = THREADS * ROUNDS * 4;
__host__ __device__ int value(int i) { return (i + 1) * 0x00010203 | 0x01010101; }
__device__ unsigned shared_address(const void *p) { return __cvta_generic_to_shared(p); }

template <class Want> bool runs(void (*kernel)(int *, const int *), int threads, int count, Want want) {
  std::vector<int> values(VALUES);
  for (int i = 0; i < VALUES; i++) values[i] = value(i);
  int *in = poisoned<int>(VALUES), *out = poisoned<int>(count);
  CUDA(cudaMemcpy(in, values.data(), VALUES * sizeof(int), cudaMemcpyHostToDevice));
  kernel<<<1, threads>>>(out, in);
  return holds(out, count, want);
}

// Three stages are in flight, and each thread reads what another warp copied.
template <int WORDS> __global__ void staging(int *out, const int *in) {
  __shared__ alignas(16) int stages[3][THREADS * WORDS];
  int t = threadIdx.x, sum = 0;
  for (int round = 0; round < ROUNDS + 2; round++) {
    if (round < ROUNDS)
      __pipeline_memcpy_async(&stages[round % 3][t * WORDS], in + (round * THREADS + t) * WORDS, 4 * WORDS);
    __pipeline_commit();
    __pipeline_wait_prior(2);
    __syncthreads();
    if (round >= 2) sum += stages[(round - 2) % 3][(THREADS - t) * WORDS - 1];
    __syncthreads();
  }
  out[t] = sum;
}
template <int WORDS> bool stages() {
  return runs(staging<WORDS>, THREADS, THREADS, [](int t) {
    int sum = 0;
    for (int round = 1; round <= ROUNDS; round++) sum += value((round * THREADS - t) * WORDS - 1);
    return sum;
  });
}
bool pipelines() { return stages<1>() && stages<2>() && stages<4>(); }

// Thread t copies t % 17 bytes. A source from which nothing is read may be null.
template <bool BY_PREDICATE> __global__ void filling(int *out, const int *in) {
  __shared__ int4 cells[THREADS];
  int t = threadIdx.x, bytes = t % 17;
  const int *source = bytes ? in + 4 * t : nullptr;
  cells[t] = {-1, -1, -1, -1};
  if (BY_PREDICATE)
    asm volatile("{ .reg .pred ignore; .reg .b64 policy; setp.eq.u32 ignore, %2, 0;\n"
                 "createpolicy.fractional.L2::evict_first.b64 policy, 0.5;\n"
                 "cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 16, ignore, policy; }" ::"r"(
                     shared_address(cells + t)),
                 "l"(source), "r"(bytes)
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(cells + t)),
                 "l"(source), "r"(bytes)
                 : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
  reinterpret_cast<int4 *>(out)[t] = cells[t];
}
bool source_size() {
  return runs(filling<false>, THREADS, 4 * THREADS, [](int i) {
    int bytes = i / 4 % 17 - i % 4 * 4;
    return bytes <= 0 ? 0 : bytes >= 4 ? value(i) : value(i) & ((1 << 8 * bytes) - 1);
  });
}
bool ignored_source() {
  return runs(filling<true>, THREADS, 4 * THREADS, [](int i) { return i / 4 % 17 ? value(i) : 0; });
}

// The copy's 16 bytes reach past the end of an allocation, and its source size does not.
__global__ void ending(int *out) {
  __shared__ int4 cell;
  out[4] = 7;
  __pipeline_memcpy_async(&cell, out + 4, 16, 12);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  *reinterpret_cast<int4 *>(out) = cell;
}
bool end_of_allocation() {
  int *out = poisoned<int>(5);
  ending<<<1, 1>>>(out);
  return holds(out, 5, [](int i) { return i % 4 ? 0 : 7; });
}

__device__ void wait_for_parity(__mbarrier_t *barrier, int parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
               "@!done bra again; }" ::"r"(shared_address(barrier)),
               "r"(parity)
               : "memory");
}

// One group of threads fills a buffer and another empties it, in turns.
template <int PRODUCERS, int CONSUMERS, int GROUP> __global__ void handing(int *out, const int *in) {
  __shared__ __mbarrier_t full, empty;
  __shared__ int buffer[GROUP];
  int t = threadIdx.x, member = t % GROUP, sum = 0;
  if (t == 0) __mbarrier_init(&full, GROUP), __mbarrier_init(&empty, GROUP);
  __syncthreads();
  if (t / GROUP == PRODUCERS)
    for (int round = 0; round < ROUNDS; round++) {
      if (round) wait_for_parity(&empty, (round - 1) % 2);
      __pipeline_memcpy_async(buffer + member, in + round * GROUP + member, 4);
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&full)) : "memory");
    }
  if (t / GROUP == CONSUMERS) {
    for (int round = 0; round < ROUNDS; round++) {
      wait_for_parity(&full, round % 2);
      sum += buffer[GROUP - 1 - member] % 1000 * (round + 1);
      __mbarrier_arrive(&empty);
    }
    out[member] = sum;
  }
}
template <int PRODUCERS, int CONSUMERS, int GROUP> bool hands() {
  return runs(handing<PRODUCERS, CONSUMERS, GROUP>, THREADS, GROUP, [](int t) {
    int sum = 0;
    for (int round = 1; round <= ROUNDS; round++) sum += value(round * GROUP - 1 - t) % 1000 * round;
    return sum;
  });
}
bool within_a_warp() { return hands<1, 0, 16>(); }
bool within_a_wave() { return hands<0, 1, 32>() && hands<1, 0, 32>(); }
bool between_waves() { return hands<3, 0, 32>() && hands<0, 1, 64>(); }

// One warp of a wave arrives and exits while the other waits.
template <int PRODUCER> __global__ void leaving(int *out, const int *in) {
  __shared__ __mbarrier_t full;
  __shared__ int buffer[32];
  int lane = threadIdx.x % 32;
  if (threadIdx.x == 0) __mbarrier_init(&full, 32);
  __syncthreads();
  if (threadIdx.x / 32 == PRODUCER) {
    buffer[lane] = in[lane];
    __mbarrier_arrive(&full);
    return;
  }
  wait_for_parity(&full, 0);
  out[lane] = buffer[lane];
}
bool producer_exits() { return runs(leaving<0>, 64, 32, value) && runs(leaving<1>, 64, 32, value); }

// A sixth of the threads drop out in each round, and the others count who took part in it.
__global__ void dropping(int *out, const int *) {
  __shared__ __mbarrier_t barrier;
  __shared__ int present[ROUNDS];
  int t = threadIdx.x;
  if (t == 0) __mbarrier_init(&barrier, blockDim.x);
  if (t < ROUNDS) present[t] = 0;
  __syncthreads();
  out[t] = 0;
  for (int round = 0; round < t % ROUNDS; round++) {
    atomicAdd(present + round, 1);
    __mbarrier_token_t token = __mbarrier_arrive(&barrier);
    while (!__mbarrier_test_wait(&barrier, token)) {
    }
    out[t] += present[round];
  }
  __mbarrier_arrive_and_drop(&barrier);
}
bool drops() {
  return runs(dropping, 96, 96, [](int t) {
    int sum = 0;
    for (int round = 0; round < t % ROUNDS; round++) sum += 16 * (ROUNDS - 1 - round);
    return sum;
  });
}

__global__ void counting(int *out, const int *) {
  __shared__ __mbarrier_t barrier;
  auto arrive = [](int count) {
    __mbarrier_token_t token;
    asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], %2;"
                 : "=l"(token)
                 : "r"(shared_address(&barrier)), "r"(count)
                 : "memory");
    return token;
  };
  __mbarrier_init(&barrier, (1 << 20) - 1);
  __mbarrier_token_t first = arrive((1 << 20) - 8), second = arrive(6);
  __pipeline_arrive_on(&barrier);
  out[0] = __mbarrier_token_pending_count(first), out[1] = __mbarrier_token_pending_count(second);
  out[2] = __mbarrier_test_wait(&barrier, first);
  __mbarrier_arrive(&barrier);
  while (!__mbarrier_test_wait(&barrier, first)) {
  }
  out[3] = __mbarrier_token_pending_count(arrive(1));
  __mbarrier_inval(&barrier);
}
bool pending_counts() {
  return runs(counting, 1, 4, [](int i) { return i == 1 ? 7 : i == 2 ? 0 : (1 << 20) - 1; });
}

__device__ __noinline__ int sum_on_stack(const int *in, int count) {
  volatile int *first = (int *)alloca(count * sizeof(int)), *second = (int *)alloca(count * sizeof(int));
  for (int i = 0; i < count; i++) first[i] = in[i] % 1000, second[i] = i;
  int sum = 0;
  for (int i = 0; i < count; i++) sum += first[i] * second[count - 1 - i];
  return sum;
}
__global__ void allocating(int *out, const int *in) {
  for (int round = 0; round < 40; round++) out[threadIdx.x] = sum_on_stack(in, 1 + threadIdx.x % 20);
}
bool stack_allocation() {
  return runs(allocating, 64, 64, [](int t) {
    int sum = 0;
    for (int i = 0; i <= t % 20; i++) sum += value(i) % 1000 * (t % 20 - i);
    return sum;
  });
}

__constant__ int before[3];
__device__ int between[3];
__constant__ int after[3];
__device__ __noinline__ int space_of(const void *p) { return __isConstant(p) + 2 * __isGridConstant(p) + 4 * __isGlobal(p); }
__global__ void classifying(int *out, const __grid_constant__ int4 parameter) {
  const void *pointers[] = {before, before + 2, after + 2, between, out, &parameter.w};
  out[threadIdx.x] = space_of(pointers[threadIdx.x]);
}
bool spaces() {
  int *out = poisoned<int>(6);
  classifying<<<1, 6>>>(out, {});
  return holds(out, 6, [](int i) { return i < 3 ? 1 : i < 5 ? 4 : 6; });
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(pipelines), CASE(source_size), CASE(ignored_source), CASE(end_of_allocation),
                    CASE(within_a_warp), CASE(within_a_wave), CASE(between_waves), CASE(producer_exits),
                    CASE(drops), CASE(pending_counts), CASE(stack_allocation), CASE(spaces)});
}
