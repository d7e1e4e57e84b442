// A driver API client that does one small thing, for tests that watch it from outside.
//
//   probe init                prints the result of cuInit
//   probe devices             prints each device's UUID and memory
//   probe launches N          loads a kernel, then makes N launches and, if N > 0, one synchronise
//   probe free                prints device 0's free memory, in MiB
//   probe hold MIB            allocates, prints "holding", and launches once per line of input
//   probe spin                starts a kernel that never ends, prints "spinning", and waits
//   probe fault               launches a kernel on a wild pointer, and prints the result
//   probe stack BYTES         sets the limit of a thread's stack
//   probe load FILE KERNEL    loads an image and finds a kernel in it, and prints the result
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry bump(.param .u64 counter) {\n"
                          "  .reg .u64 %p;\n"
                          "  ld.param.u64 %p, [counter];\n"
                          "  red.global.add.u32 [%p], 1;\n"
                          "  ret;\n"
                          "}\n"
                          ".visible .entry spin(.param .u64 counter) {\n"
                          "  .reg .u64 %p;\n"
                          "  ld.param.u64 %p, [counter];\n"
                          "again:\n"
                          "  red.global.add.u32 [%p], 1;\n"
                          "  bra again;\n"
                          "}\n";

// Ends the program with the result's name unless it is success.
static void check(CUresult result) {
  const char *name = "unknown";
  if (result == CUDA_SUCCESS) return;
  cuGetErrorName(result, &name);
  puts(name);
  exit(1);
}

static CUfunction kernel(const void *image, const char *name) {
  CUmodule module;
  CUfunction function;
  check(cuModuleLoadData(&module, image));
  check(cuModuleGetFunction(&function, module, name));
  return function;
}

static void launch(CUfunction function, CUdeviceptr counter) {
  void *arguments[] = {&counter};
  check(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
}

static CUdeviceptr new_counter(size_t bytes) {
  CUdeviceptr counter;
  check(cuMemAlloc(&counter, bytes));
  check(cuMemsetD32(counter, 0, 1));
  return counter;
}

static unsigned count(CUdeviceptr counter) {
  unsigned value;
  check(cuMemcpyDtoH(&value, counter, sizeof value));
  return value;
}

static void list_devices(void) {
  int devices;
  check(cuDeviceGetCount(&devices));
  for (int device = 0; device < devices; device++) {
    CUuuid uuid;
    size_t bytes;
    check(cuDeviceGetUuid(&uuid, device));
    check(cuDeviceTotalMem(&bytes, device));
    for (int i = 0; i < 16; i++) printf("%02x", (unsigned char)uuid.bytes[i]);
    printf(" %zu\n", bytes >> 20);
  }
}

static void make_launches(int launches) {
  CUfunction bump = kernel(PTX, "bump");
  CUdeviceptr counter = new_counter(4);
  launch(bump, counter);
  check(cuCtxSynchronize());
  for (int i = 0; i < launches; i++) launch(bump, counter);
  if (launches > 0) check(cuCtxSynchronize());
  printf("%u\n", count(counter) - 1);
}

static void hold(size_t bytes) {
  CUfunction bump = kernel(PTX, "bump");
  CUdeviceptr counter = new_counter(bytes);
  puts("holding");
  for (char line[64]; fgets(line, sizeof line, stdin);) {
    launch(bump, counter);
    printf("%u\n", count(counter));
  }
}

static void load(const char *path, const char *name) {
  static char image[1 << 20];
  FILE *file = fopen(path, "rb");
  if (!file || !fread(image, 1, sizeof image - 1, file)) exit(2);
  int registers;
  check(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel(image, name)));
  puts("loaded");
}

int main(int argc, char **argv) {
  const char *action = argc > 1 ? argv[1] : "";
  CUcontext context;
  size_t free_bytes, all_bytes;
  setvbuf(stdout, NULL, _IOLBF, 0);
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));

  if (!strcmp(action, "init")) {
    puts("CUDA_SUCCESS");
  } else if (!strcmp(action, "devices")) {
    list_devices();
  } else if (!strcmp(action, "launches") && argc == 3) {
    make_launches(atoi(argv[2]));
  } else if (!strcmp(action, "free")) {
    check(cuMemGetInfo(&free_bytes, &all_bytes));
    printf("%zu\n", free_bytes >> 20);
  } else if (!strcmp(action, "hold") && argc == 3) {
    hold((size_t)atoi(argv[2]) << 20);
  } else if (!strcmp(action, "spin")) {
    launch(kernel(PTX, "spin"), new_counter(4));
    puts("spinning");
    check(cuCtxSynchronize());
  } else if (!strcmp(action, "fault")) {
    launch(kernel(PTX, "bump"), 0x1000);
    check(cuCtxSynchronize());
  } else if (!strcmp(action, "stack") && argc == 3) {
    check(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, atoi(argv[2])));
  } else if (!strcmp(action, "load") && argc == 4) {
    load(argv[2], argv[3]);
  } else {
    fputs("probe: unknown action\n", stderr);
    return 2;
  }
  return 0;
}
