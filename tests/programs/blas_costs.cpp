// Repeats one kind of cuBLAS call, for a count of what it sends: `blas_costs KIND COUNT`.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIVES(wanted, call)                                  \
  do {                                                       \
    if (int got = (call); got != (wanted)) {                 \
      fprintf(stderr, "line %d: got %d\n", __LINE__, got);   \
      exit(1);                                               \
    }                                                        \
  } while (0)
#define OK(call) GIVES(0, call)

static cublasHandle_t handle;
// Two numbers on the device: a one, and the sum that is printed at the end.
static float *one, *sum;

static cublasStatus_t add_one(int m, int lda) {
  const float scale = 1;
  return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, 1, 1, &scale, one, lda, one, 1, &scale,
                     sum, 1);
}

static void handles() {
  cublasHandle_t other;
  int version;
  OK(cublasCreate(&other));
  OK(cublasSetStream(other, cudaStreamPerThread));
  OK(cublasSetPointerMode(other, CUBLAS_POINTER_MODE_DEVICE));
  OK(cublasSetMathMode(other, CUBLAS_TF32_TENSOR_OP_MATH));
  OK(cublasSetAtomicsMode(other, CUBLAS_ATOMICS_ALLOWED));
  OK(cublasSetWorkspace(other, nullptr, 0));
  OK(cublasGetVersion(other, &version));
  OK(cublasDestroy(other));
}

static void refused() {
  GIVES(CUBLAS_STATUS_INVALID_VALUE, add_one(-1, 1));
  GIVES(CUBLAS_STATUS_INVALID_VALUE, add_one(1, 0));
}

static void unsupported() {
  GIVES(CUBLAS_STATUS_NOT_SUPPORTED,
        cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, one, one, CUDA_R_32F, 1, one,
                     CUDA_R_64F, 1, one, sum, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT));
}

static void gemm() { OK(add_one(1, 1)); }

static void device_result() {
  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
  OK(cublasSdot(handle, 1, one, 1, one, 1, sum));
}

static void host_result() {
  float result = 0;
  OK(cublasSdot(handle, 1, one, 1, one, 1, &result));
  GIVES(1, result);
}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)();
  } kinds[] = {{"handles", handles},         {"refused", refused},
               {"unsupported", unsupported}, {"gemm", gemm},
               {"device_result", device_result}, {"host_result", host_result}};
  GIVES(3, argc);
  float numbers[] = {1, 0};
  OK(cublasCreate(&handle));
  OK(cudaMalloc(&one, sizeof numbers));
  sum = one + 1;
  OK(cublasSetVector(2, sizeof(float), numbers, 1, one, 1));
  for (auto kind : kinds) {
    if (strcmp(kind.name, argv[1])) continue;
    for (int i = 0; i < atoi(argv[2]); i++) kind.run();
    OK(cudaMemcpy(numbers, sum, sizeof(float), cudaMemcpyDeviceToHost));
    printf("%g\n", numbers[0]);
    return 0;
  }
  return 1;
}
