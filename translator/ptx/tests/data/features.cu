// Makes nvcc emit every kind of declaration. It is compiled and read, never run.
#include <cstdio>

__device__ int table[4] = {1, 2, 3, 4};
__device__ int *second = &table[1];
__constant__ float scale[2] = {1.5f, -2.0f};
__managed__ int counter;
__device__ char big[1 << 24];

struct __attribute__((packed)) Packed {
  char tag;
  int *pointer;
};
__device__ Packed packed = {7, &table[2]};

extern "C" __device__ __noinline__ int twice(int x) { return 2 * x; }
extern "C" __device__ __noinline__ int exchange(int x) {
  __shared__ int slots[10];
  slots[x] = x;
  __syncthreads();
  return slots[0];
}
__device__ int (*pick[2])(int) = {twice, exchange};

struct Pair {
  char c;
  double d;
};

extern "C" __global__ void __launch_bounds__(128)
    everything(char c, Pair pair, int *out, cudaTextureObject_t texture) {
  __shared__ float tile[64];
  tile[threadIdx.x] = scale[c] + tex2D<float>(texture, 1.0f, 2.0f);
  __syncthreads();
  *out = pick[c](*second) + tile[c] + pair.d + big[c] + *packed.pointer;
  printf("%d\n", __shfl_xor_sync(~0u, counter, 1));
}

extern "C" __global__ void nothing() {}
