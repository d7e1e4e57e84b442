// What the driver provides to kernels: the heap, printf's result, special registers and the stack.
#include "check.cuh"

#include <cstdint>

constexpr size_t MIB = 1 << 20;

__device__ int length_of(int thread) { return 1 + thread * 37 % 700; }
__global__ void allocate_each(unsigned char **blocks) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned char *block = blocks[t] = (unsigned char *)malloc(length_of(t));
  for (int i = 0; block && i < length_of(t); i++) block[i] = t + i;
}
__global__ void check_and_free(unsigned char **blocks, int *out) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  bool intact = blocks[t] && (uintptr_t)blocks[t] % 16 == 0;
  for (int i = 0; intact && i < length_of(t); i++) intact = blocks[t][i] == (unsigned char)(t + i);
  out[t] = intact;
  free(blocks[t]);
}
// Thirty rounds take more than the heap holds.
bool blocks_outlive_kernels_and_are_reused() {
  auto blocks = poisoned<unsigned char *>(1024);
  int *out = poisoned<int>(1024);
  for (int round = 0; round < 30; round++) {
    allocate_each<<<8, 128>>>(blocks);
    check_and_free<<<4, 256>>>(blocks, out);
    EXPECT(holds(out, 1024, [](int) { return 1; }));
  }
  return true;
}

__global__ void grab(void **blocks, size_t bytes, int *count) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  if ((blocks[t] = malloc(bytes))) atomicAdd(count, 1);
}
__global__ void release(void **blocks) { free(blocks[blockIdx.x * blockDim.x + threadIdx.x]); }
// How many of `threads` get a block at once. It frees them again.
int winners(int threads, size_t bytes) {
  void **blocks = poisoned<void *>(threads);
  int *count = poisoned<int>(1), found = -1;
  cudaMemset(count, 0, sizeof(int));
  grab<<<threads / 2, 2>>>(blocks, bytes, count);
  release<<<threads / 2, 2>>>(blocks);
  cudaMemcpy(&found, count, sizeof(int), cudaMemcpyDeviceToHost);
  return found;
}
bool a_full_heap_gives_null() {
  EXPECT(winners(32, MIB - 1024) == 8);
  EXPECT(winners(2, 7 * MIB) == 1);
  EXPECT(winners(2, 9 * MIB) == 0);
  EXPECT(winners(2, SIZE_MAX) == 0);
  return true;
}

bool the_heap_has_the_size_asked_for_until_it_is_used() {
  CUDA(cudaDeviceReset());
  size_t before, after, total;
  CUDA(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 40 * MIB));
  cudaFree(poisoned<int>(1));
  CUDA(cudaMemGetInfo(&before, &total));
  EXPECT(winners(8, 9 * MIB) == 4);
  CUDA(cudaMemGetInfo(&after, &total));
  EXPECT(before - after >= 40 * MIB);
  EXPECT(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 50 * MIB) == cudaErrorInvalidValue);
  CUDA(cudaDeviceReset());
  cudaGetLastError();
  return true;
}

__global__ void aligned(int *out) {
  size_t alignment = size_t(1) << threadIdx.x;
  void *block = __nv_aligned_device_malloc(100, alignment);
  out[threadIdx.x] = block && (uintptr_t)block % alignment == 0;
  free(block);
}
bool aligned_blocks() {
  int *out = poisoned<int>(16);
  aligned<<<1, 16>>>(out);
  return holds(out, 16, [](int) { return 1; });
}

__global__ void count_arguments(int *out, const char *no_format) {
  out[0] = printf(no_format, 1);
  out[1] = printf("");
  out[2] = printf("%.0s", "unseen");
  out[3] = printf("%.0s%.*s", "", 0, "unseen");
}
bool printf_counts_its_arguments() {
  int *out = poisoned<int>(4);
  count_arguments<<<1, 1>>>(out, nullptr);
  return holds(out, 4, [](int i) { return (int[]){-1, 0, 1, 3}[i]; });
}

#define SPECIAL(name) ({ unsigned value; asm volatile("mov.u32 %0, %%" name ";" : "=r"(value)); value; })
__global__ void specials(int *out, unsigned long long *grid_id, int multiprocessors) {
  asm volatile("mov.u64 %0, %%gridid;" : "=l"(*grid_id));
  out[blockIdx.x] = SPECIAL("smid") < SPECIAL("nsmid") && SPECIAL("nsmid") >= multiprocessors &&
                    SPECIAL("warpid") < SPECIAL("nwarpid") && SPECIAL("total_smem_size") >= 512 &&
                    SPECIAL("envreg1") == 0;
}
bool special_registers() {
  int *out = poisoned<int>(400), multiprocessors;
  unsigned long long *ids = poisoned<unsigned long long>(2), got[2];
  CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  for (int i = 0; i < 2; i++) specials<<<400, 64, 512>>>(out, ids + i, multiprocessors);
  CUDA(cudaMemcpy(got, ids, sizeof got, cudaMemcpyDeviceToHost));
  EXPECT(got[0] != got[1]);
  return holds(out, 400, [](int) { return 1; });
}

__device__ __noinline__ int descend(int depth) {
  volatile int frame[16];
  for (int i = 0; i < 16; i++) frame[i] = depth;
  return depth ? descend(depth - 1) + frame[depth % 16] : 0;
}
__global__ void recurse(int *out, int depth) { out[threadIdx.x] = descend(depth); }
bool recursion_gets_the_stack_asked_for() {
  int *out = poisoned<int>(64);
  for (int depth : {8, 120}) {
    CUDA(cudaDeviceSetLimit(cudaLimitStackSize, 128 * depth));
    recurse<<<1, 64>>>(out, depth);
    EXPECT(holds(out, 64, [=](int) { return depth * (depth + 1) / 2; }));
  }
  return true;
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(blocks_outlive_kernels_and_are_reused), CASE(a_full_heap_gives_null),
                    CASE(the_heap_has_the_size_asked_for_until_it_is_used), CASE(aligned_blocks),
                    CASE(printf_counts_its_arguments), CASE(special_registers),
                    CASE(recursion_gets_the_stack_asked_for)});
}
