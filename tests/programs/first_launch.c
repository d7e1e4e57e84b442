// Times the way from a module's image to the end of one of its kernels: first_launch FILE KERNEL.
// The kernel takes a buffer and a count, and must store 42 in the buffer's first word.
#include <cuda.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                        \
  if (!(condition)) return fprintf(stderr, "line %d failed\n", __LINE__), 1

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  struct stat file;
  CHECK(argc == 3 && !stat(argv[1], &file));
  char *image = calloc(file.st_size + 1, 1);
  CHECK(image && read(open(argv[1], O_RDONLY), image, file.st_size) == file.st_size);

  CUcontext context;
  CUdeviceptr buffer;
  CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
  CHECK(!cuMemAlloc(&buffer, 1 << 20) && !cuMemsetD8(buffer, 0, 1 << 20) && !cuCtxSynchronize());

  CUmodule module;
  CUfunction kernel;
  unsigned count = 1, result = 0;
  void *arguments[] = {&buffer, &count};
  double start = now();
  CHECK(!cuModuleLoadData(&module, image) && !cuModuleGetFunction(&kernel, module, argv[2]));
  CHECK(!cuLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, NULL, arguments, NULL));
  CHECK(!cuMemcpyDtoH(&result, buffer, sizeof result) && result == 42);
  printf("%f\n", now() - start);
  return 0;
}
