// CUDA's limits where they are wider than AMD's: shared memory beyond LDS, and grids beyond HIP's.
#include "check.cuh"

constexpr int FIXED = 4096, THREADS = 96;
constexpr int MOST_WORDS = 99 * 1024 / 4 - FIXED;

// Reached through a pointer that may be in any space.
__device__ __noinline__ int bump(int *cell) { return atomicAdd(cell, 1), __isShared(cell) - __isGlobal(cell); }

__global__ void roomy(int *out, int words) {
  __shared__ int fixed[FIXED];
  extern __shared__ int room[];
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, t = threadIdx.x;
  int *last = room + words - THREADS;
  last[t] = block + t, room[t] = 0, fixed[FIXED - 1 - t] = block - t;
  if (t == 0) out[block] = 0;
  __syncthreads();
  bool right = last[THREADS - 1 - t] == block + THREADS - 1 - t && fixed[FIXED - 1 - (t ^ 1)] == block - (t ^ 1);
  atomicAdd(&room[0], t);
  right &= bump(&room[1]) == 1 && bump(&out[block]) == -1;
  int *volatile generic = last + t, seen;
  unsigned address = __cvta_generic_to_shared(generic);
  asm volatile("ld.shared.s32 %0, [%1];" : "=r"(seen) : "r"(address));
  right &= seen == block + t && address < 100 * 1024 && __cvta_shared_to_generic(address) == generic;
  int count = __syncthreads_count(right);
  if (t == 0) out[block] += count + room[0] + room[1];
}
int roomy_result(int) { return 3 * THREADS + THREADS * (THREADS - 1) / 2; }

bool allow_most() {
  return !cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 4 * MOST_WORDS);
}

// In LDS; over it only with the static part; over it; and in LDS again.
bool shared_memory_of_every_size() {
  EXPECT(allow_most());
  for (int words : {1024, 15 * 1024, MOST_WORDS, 1024}) {
    int *out = poisoned<int>(5);
    roomy<<<5, THREADS, 4 * words>>>(out, words);
    EXPECT(holds(out, 5, roomy_result));
  }
  roomy<<<1, THREADS, 4 * MOST_WORDS + 4>>>(nullptr, 0);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  return true;
}

bool large_grids_share_a_bounded_buffer() {
  EXPECT(allow_most());
  int *out = poisoned<int>(2400);
  size_t before, after, total;
  CUDA(cudaMemGetInfo(&before, &total));
  for (dim3 grid : {dim3(2400), dim3(30, 40, 2), dim3(3, 8, 100)}) {
    CUDA(cudaMemset(out, 0xA5, 2400 * sizeof(int)));
    roomy<<<grid, THREADS, 4 * MOST_WORDS>>>(out, MOST_WORDS);
    EXPECT(holds(out, 2400, roomy_result));
  }
  CUDA(cudaMemGetInfo(&after, &total));
  EXPECT(before - after <= 64 << 20);
  return true;
}

bool streams_do_not_share_shared_memory() {
  constexpr int STREAMS = 7, BLOCKS = 100;
  EXPECT(allow_most());
  int *out = poisoned<int>(STREAMS * BLOCKS);
  for (int i = 0; i < STREAMS; i++) {
    cudaStream_t stream;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int round = 0; round < 3; round++) roomy<<<BLOCKS, THREADS, 4 * MOST_WORDS, stream>>>(out + i * BLOCKS, MOST_WORDS);
    CUDA(cudaStreamDestroy(stream));
  }
  CUDA(cudaDeviceSynchronize());
  return holds(out, STREAMS * BLOCKS, roomy_result);
}

// A barrier for part of the block keeps its counters in shared memory too.
__global__ void partners(int *out, int words) {
  extern __shared__ int room[];
  int t = threadIdx.x, pair = t / 64;
  room[words - 1 - t] = blockIdx.x + t;
  asm volatile("bar.sync %0, 64;" ::"r"(pair + 1) : "memory");
  out[blockIdx.x * 128 + t] = room[words - 1 - (t ^ 32)];
}
bool named_barriers_beyond_lds() {
  CUDA(cudaFuncSetAttribute(partners, cudaFuncAttributeMaxDynamicSharedMemorySize, 99 * 1024));
  // The first size fills LDS exactly, and leaves the counters no room there.
  for (int words : {16 * 1024, 99 * 256}) {
    int *out = poisoned<int>(400 * 128);
    partners<<<400, 128, 4 * words>>>(out, words);
    EXPECT(holds(out, 400 * 128, [](int i) { return i / 128 + (i % 128 ^ 32); }));
  }
  return true;
}

__global__ void edges(unsigned *out) {
  unsigned from_end = gridDim.x - 1 - blockIdx.x;
  if (from_end < 8 && threadIdx.x == 0) out[from_end] = blockIdx.x;
}
// Over 2^32 threads take the emulator 20 s of processor time, so this runs only by name.
bool a_grid_of_over_four_billion_threads() {
  constexpr unsigned BLOCKS = (1 << 22) + 4;
  unsigned *out = poisoned<unsigned>(8);
  edges<<<BLOCKS, 1024>>>(out);
  return holds(out, 8, [](int i) { return BLOCKS - 1 - i; });
}

int main(int argc, char **argv) {
  if (argc > 1 && !std::strcmp(argv[1], "a_grid_of_over_four_billion_threads"))
    return run_cases(argc, argv, {CASE(a_grid_of_over_four_billion_threads)});
  return run_cases(argc, argv,
                   {CASE(shared_memory_of_every_size), CASE(large_grids_share_a_bounded_buffer),
                    CASE(streams_do_not_share_shared_memory), CASE(named_barriers_beyond_lds)});
}
