// NVIDIA's runtime on top of the shim: the calls that ordinary programs make around their kernels.
#include "check.cuh"
#include <thread>
#include <unistd.h>

__device__ int seed = 5;
__global__ void __launch_bounds__(256) number(int *values, int plus) {
  __shared__ int staged[256];
  staged[threadIdx.x] = threadIdx.x + plus;
  __syncthreads();
  values[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x] + seed;
}

bool properties_and_attributes() {
  cudaDeviceProp device;
  cudaFuncAttributes kernel;
  int grid, block;
  CUDA(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  CUDA(cudaGetDeviceProperties(&device, 0));
  EXPECT(device.major == 8 && device.minor == 6 && device.warpSize == 32 && device.totalGlobalMem);
  CUDA(cudaFuncGetAttributes(&kernel, number));
  EXPECT(kernel.maxThreadsPerBlock == 256 && kernel.sharedSizeBytes == 1024 && kernel.numRegs > 0);
  CUDA(cudaFuncSetAttribute(number, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
  CUDA(cudaFuncGetAttributes(&kernel, number));
  EXPECT(kernel.maxDynamicSharedSizeBytes == 60000);
  CUDA(cudaOccupancyMaxPotentialBlockSize(&grid, &block, number));
  EXPECT(block == 256 && grid == 6 * device.multiProcessorCount);
  return true;
}

bool kinds_of_pointer() {
  int *device = poisoned<int>(4), *pinned, plain[4] = {1, 2, 3, 4};
  CUDA(cudaMallocHost(&pinned, sizeof plain));
  cudaPointerAttributes found;
  CUDA(cudaPointerGetAttributes(&found, device + 1));
  EXPECT(found.type == cudaMemoryTypeDevice && found.devicePointer == device + 1);
  CUDA(cudaPointerGetAttributes(&found, pinned));
  EXPECT(found.type == cudaMemoryTypeHost && found.hostPointer == pinned);
  CUDA(cudaPointerGetAttributes(&found, plain));
  EXPECT(found.type == cudaMemoryTypeUnregistered);
  CUDA(cudaMemcpy(pinned, plain, sizeof plain, cudaMemcpyHostToHost));
  CUDA(cudaMemcpy2D(device, 4, pinned, 4, 4, 4, cudaMemcpyDefault));
  CUDA(cudaFreeHost(pinned));
  return holds(device, 4, [](int i) { return i + 1; });
}

bool threads_with_their_own_streams() {
  int *values = poisoned<int>(4 * 64);
  std::vector<std::thread> threads;
  for (int t = 0; t < 4; t++)
    threads.emplace_back([=] { number<<<1, 64, 0, cudaStreamPerThread>>>(values + t * 64, t); });
  for (auto &thread : threads) thread.join();
  return holds(values, 4 * 64, [](int i) { return 63 - i % 64 + i / 64 + 5; });
}

bool callback_and_capture_status() {
  cudaStream_t stream;
  cudaStreamCaptureStatus status;
  cudaError_t seen = cudaErrorUnknown;
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaStreamIsCapturing(stream, &status));
  auto note = [](cudaStream_t, cudaError_t error, void *to) { *(cudaError_t *)to = error; };
  CUDA(cudaStreamAddCallback(stream, note, &seen, 0));
  CUDA(cudaStreamDestroy(stream));
  CUDA(cudaDeviceSynchronize());
  EXPECT(status == cudaStreamCaptureStatusNone && seen == cudaSuccess);
  return true;
}

bool reset_starts_afresh() {
  int changed = 9, *old = poisoned<int>(1);
  CUDA(cudaMemcpyToSymbol(seed, &changed, 4));
  CUDA(cudaDeviceReset());
  EXPECT(cudaMemcpy(old, &changed, 4, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  number<<<1, 1>>>(reinterpret_cast<int *>(0x1000), 0);
  EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
  CUDA(cudaDeviceReset());
  cudaGetLastError();
  int *values = poisoned<int>(1);
  number<<<1, 1>>>(values, 1);
  return holds(values, 1, [](int) { return 6; });
}

// Last: the process exits while these are queued, behind a host function that never returns.
bool exit_with_work_in_flight() {
  int *values = poisoned<int>(256);
  number<<<1, 256>>>(values, 0);
  CUDA(cudaLaunchHostFunc(0, [](void *) { pause(); }, nullptr));
  for (int i = 0; i < 2000; i++) number<<<1, 256>>>(values, i);
  CUDA(cudaGetLastError());
  return true;
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(properties_and_attributes), CASE(kinds_of_pointer),
                    CASE(threads_with_their_own_streams), CASE(callback_and_capture_status),
                    CASE(reset_starts_afresh), CASE(exit_with_work_in_flight)});
}
