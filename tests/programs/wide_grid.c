// Runs one grid that is wide enough to use every compute unit that it may, prints the device's
// count of multiprocessors, and keeps its session until its input ends.
#include <cuda.h>
#include <stdio.h>

static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry wide() { ret; }\n";

int main(void) {
  CUcontext context;
  CUmodule module;
  CUfunction wide;
  int count;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuModuleLoadData(&module, PTX) || cuModuleGetFunction(&wide, module, "wide") ||
      cuLaunchKernel(wide, 1024, 1, 1, 256, 1, 1, 0, NULL, NULL, NULL) || cuCtxSynchronize() ||
      cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0))
    return 1;
  printf("%d\n", count);
  fflush(stdout);
  while (getchar() != EOF) continue;
  return 0;
}
