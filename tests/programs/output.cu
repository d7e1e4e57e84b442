// Kernels that print, fail assertions and trap. The argument says which to run.
#include "check.cuh"

#include <cassert>
#include <string>

// Each line is printed by a kernel and then by the host, whose printf is the reference.
#define LINES(global, constant, local, shared)                                                     \
  printf("plain, 100%%\n");                                                                        \
  printf("%d %i %u %x %X %#o %c\n", -1, 2, -3, 255, 255, 8, 'z');                                  \
  printf("[%5d] [%-5d] [%05d] [%+d] [% d] [%.3d] [%hd] [%hhu]\n", 1, 2, 3, 4, 5, 6, 70000, 300);   \
  printf("%d %lld %d %lu %zx\n", 1, -(1ll << 40), 2, ~0ul, size_t(1) << 36);                       \
  printf("%f %.2e %10.3G %a %lf %f\n", 1.5f, 12345.678, 1e-9, 0.1, -0.0, 1 / 0.0);                 \
  printf("[%*d] [%*d] [%.*f] [%*.*s] [%.*s]\n", 6, 1, -6, 2, 3, 3.14159, 5, 2, global, -1, local); \
  printf("%s %s %s %-9s| %.3s %p %p\n", global, constant, local, shared, "abcdef", (void *)0x1234, (void *)0); \
  printf("%d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %g\n", \
         1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32.5);

__device__ char in_global[] = "global";
__constant__ char in_constant[] = "constant";
__global__ void formats() {
  __shared__ char in_shared[8];
  char in_local[] = "local";
  memcpy(in_shared, "shared", 7);
  LINES(in_global, in_constant, in_local, in_shared)
}

__global__ void odd(const char *format, const char *text) { printf(format, text, 7); }
__global__ void count(int round) { printf("round %d thread %d\n", round, blockIdx.x * blockDim.x + threadIdx.x); }
__global__ void insist(int limit) {
  if (threadIdx.x == 0) printf("before\n");
  assert(threadIdx.x + blockIdx.y < limit);
}
__global__ void stop() { printf("before\n"), __trap(); }
__global__ void allocate() { printf("allocated %d\n", malloc(8) != nullptr); }

void report() {
  std::printf("%s", cudaGetErrorName(cudaDeviceSynchronize()));
  std::printf(" %s\n", cudaGetErrorName(cudaMemset(poisoned<int>(1), 0, 0) ?: cudaDeviceSynchronize()));
}

int main(int argc, char **argv) {
  std::string what = argv[1];
  if (what == "formats") {
    formats<<<1, 1>>>();
    cudaDeviceSynchronize();
    std::printf("==\n");
    LINES("global", "constant", "local", "shared")
  } else if (what == "odd") {
    char *format = poisoned<char>(4096);
    for (int i = 2; i < argc; i++) {
      std::string line = argv[i] + std::string("\n");
      cudaMemcpy(format, line.c_str(), line.size() + 1, cudaMemcpyHostToDevice);
      odd<<<1, 1>>>(format, nullptr);
    }
    report();
  } else if (what == "waits") {
    std::vector<char> host(4 << 20);
    char *device = poisoned<char>(host.size());
    cudaEvent_t event;
    cudaEventCreate(&event);
    for (int round = 0; round < 5; round++) {
      count<<<1, 1>>>(round);
      if (round == 0) cudaDeviceSynchronize();
      if (round == 1) cudaStreamSynchronize(0);
      if (round == 2) cudaEventRecord(event), cudaEventSynchronize(event);
      if (round >= 3) cudaMemcpy(host.data(), device, round == 3 ? 1 : host.size(), cudaMemcpyDeviceToHost);
      std::printf("host %d\n", round);
    }
    count<<<1, 1>>>(5);
    cudaDeviceReset();
  } else if (what == "many") {
    cudaDeviceSetLimit(cudaLimitPrintfFifoSize, std::atoi(argv[2]));
    for (int round = 0; round < std::atoi(argv[3]); round++) {
      count<<<std::atoi(argv[4]), 100>>>(round);
      cudaDeviceSynchronize();
    }
  } else if (what == "assert") {
    insist<<<1, 32>>>(32);
    report();
    insist<<<1, 32>>>(30);
    report();
  } else if (what == "greedy") {
    cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 30);
    allocate<<<1, 1>>>();
    std::printf("%s\n", cudaGetErrorName(cudaGetLastError()));
    cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 20);
    allocate<<<1, 1>>>();
    report();
  } else if (what == "trap") {
    stop<<<1, 1>>>();
    report();
  }
}
