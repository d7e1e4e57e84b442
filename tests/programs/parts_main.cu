// With parts_other.cu, a program of relocatable device code (-rdc=true).
#include <cstdio>
#include <cstring>

static __device__ int own = 5;
extern __device__ int shared;
extern __device__ int (*step_pointer)(int);
__device__ int step(int);
cudaError_t set_others_own(int);

template <class T> __noinline__ __device__ T count() {
  static T calls;
  return ++calls;
}

static __noinline__ __device__ int letter(int at) { return "main!"[at]; }

// The first launch gives (5 * 7 + 'o' + 1) + 1000 + 'm' + 2.
extern "C" __global__ void combine(int *out) {
  int stepped = step(own);
  *out = stepped + shared + letter(own % 5) + count<int>();
}

static __global__ void indirect(int *out) { *out = step_pointer(1); }

#ifdef DEVICE_RUNTIME
__global__ void parent(int *out) { combine<<<1, 1>>>(out); }

__global__ void ask(int *out) {
  int *block, unused;
  cudaGetDevice(&out[0]);
  cudaGetDeviceCount(&out[1]);
  cudaDeviceGetAttribute(&out[2], cudaDevAttrPciBusId, 1);
  out[3] = cudaDeviceGetAttribute(&unused, cudaDevAttrWarpSize, 2);
  out[4] = cudaDeviceGetAttribute(&unused, cudaDeviceAttr(999), 0);
  out[5] = cudaMalloc(&block, 4) + cudaFree(block);
  out[6] = cudaGetErrorName(cudaError_t(out[3]))[9];
}
#endif

#define EXPECT(condition) \
  if (!(condition)) return printf("line %d: %s is false\n", __LINE__, #condition), 1

static int *out, got[7];

static bool fetch() {
  return !cudaGetLastError() && !cudaMemcpy(got, out, sizeof got, cudaMemcpyDeviceToHost);
}

int main() {
  EXPECT(!cudaSetDevice(1) && !cudaMalloc(&out, sizeof got));
  combine<<<1, 1>>>(out);
  EXPECT(fetch() && got[0] == 1258);

  int six = 6, zero = 0;
  EXPECT(!cudaMemcpyToSymbol(own, &six, 4) && !cudaMemcpyToSymbol(shared, &zero, 4));
  EXPECT(!set_others_own(10));
  combine<<<1, 1>>>(out);
  EXPECT(fetch() && got[0] == 60 + 't' + 3 + 'a' + 4);

#ifdef DEVICE_RUNTIME
  parent<<<1, 1>>>(out);
  EXPECT(cudaGetLastError() == cudaErrorNotSupported);
  int wanted[] = {1, 2, -1, cudaErrorInvalidDevice, cudaErrorInvalidValue, cudaSuccess, 'I'};
  EXPECT(!cudaDeviceGetAttribute(&wanted[2], cudaDevAttrPciBusId, 1));
  ask<<<1, 1>>>(out);
  EXPECT(fetch() && !memcmp(got, wanted, sizeof got));
#endif

  indirect<<<1, 1>>>(out);
  EXPECT(fetch() && got[0] == 10 + 't' + 5);
  puts("right");
}
