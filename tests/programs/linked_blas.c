// Prints the files that cuBLAS and cuBLASLt come from, and the dot product that they compute.
// It declares what it calls, so that it builds against either version.

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

enum { F32 };

int cublasCreate_v2(void **handle);
int cublasDotEx(void *handle, int n, CUdeviceptr x, int x_type, int incx, CUdeviceptr y, int y_type,
                int incy, void *result, int result_type, int execution);
int cublasLtCreate(void **handle);

static const char *file_of(void *function) {
    Dl_info info;
    return dladdr(function, &info) ? info.dli_fname : "nowhere";
}

int main(void) {
    printf("%s\n%s\n", file_of(cublasCreate_v2), file_of(cublasLtCreate));
    CUcontext context;
    CUdeviceptr x;
    float values[] = {1, 2, 3}, sum = 0;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemAlloc(&x, sizeof values) || cuMemcpyHtoD(x, values, sizeof values))
        return 1;
    void *handle;
    int status = cublasCreate_v2(&handle);
    if (status == 0)
        status = cublasDotEx(handle, 3, x, F32, 1, x, F32, 1, &sum, F32, F32);
    printf("status %d, sum %g, then %d\n", status, sum, cuCtxSynchronize());
    return 0;
}
