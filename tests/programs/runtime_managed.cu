// Managed and mapped memory, as NVIDIA's runtime sets them up.
#include "check.cuh"

__managed__ int total = 3;
__managed__ int *where;
__constant__ int step;

__global__ void count() { atomicAdd(where, step); }
__global__ void twice(int *values) { values[threadIdx.x] *= 2; }

bool managed_variables() {
  EXPECT(total == 3);
  where = &total;
  int two = 2;
  CUDA(cudaMemcpyToSymbol(step, &two, sizeof two));
  total += 10;
  count<<<2, 64>>>();
  CUDA(cudaDeviceSynchronize());
  EXPECT(total == 13 + 2 * 128);
  return true;
}

bool registered_memory() {
  std::vector<int> values(64, 21);
  int *device;
  CUDA(cudaHostRegister(values.data(), 64 * sizeof(int), cudaHostRegisterMapped));
  CUDA(cudaHostGetDevicePointer(&device, values.data(), 0));
  twice<<<1, 64>>>(device);
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaHostUnregister(values.data()));
  EXPECT(values == std::vector<int>(64, 42));
  return true;
}

bool pointers_tell_their_kind() {
  int *managed, *pinned;
  cudaPointerAttributes of;
  CUDA(cudaMallocManaged(&managed, 4));
  CUDA(cudaMallocHost(&pinned, 4));
  CUDA(cudaPointerGetAttributes(&of, managed));
  EXPECT(of.type == cudaMemoryTypeManaged && of.hostPointer == managed);
  CUDA(cudaPointerGetAttributes(&of, pinned));
  EXPECT(of.type == cudaMemoryTypeHost && of.devicePointer == pinned);
  CUDA(cudaFree(managed));
  CUDA(cudaFreeHost(pinned));
  return true;
}

bool managed_variables_work_after_a_reset() {
  CUDA(cudaDeviceReset());
  int one = 1;
  CUDA(cudaMemcpyToSymbol(step, &one, sizeof one));
  total = 0, where = &total;
  count<<<1, 32>>>();
  CUDA(cudaDeviceSynchronize());
  EXPECT(total == 32);
  return true;
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(managed_variables), CASE(registered_memory), CASE(pointers_tell_their_kind),
                    CASE(managed_variables_work_after_a_reset)});
}
