// Uploads as a model's loader or a training loop does, and checks what arrives.
//   uploads model SEED    tensors of many sizes and a large module; SEED changes a byte of each tensor
//   uploads batches N     N batches that never repeat, into one buffer
// It prints how many bytes it uploaded.
#include "driver_check.h"

enum { KIB = 1024, MIB = 1024 * KIB, PADDING = 4 * MIB + 100 };

static size_t uploaded;

static void noise(unsigned char *data, size_t bytes, unsigned long state) {
  for (size_t i = 0; i < bytes; i++) {
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    data[i] = state >> 56;
  }
}

static bool arrived(CUdeviceptr device, const unsigned char *data, size_t bytes) {
  unsigned char *back = malloc(bytes);
  OK(cuMemcpyDtoH(back, device, bytes));
  EXPECT(!memcmp(back, data, bytes));
  free(back);
  return true;
}

// The kernel's text lies across the end of the module's first 4 MiB.
static bool large_module(void) {
  char *text = calloc(PADDING + sizeof PTX, 1);
  size_t padding = PADDING - sizeof PTX / 2;
  memset(text, ' ', padding);
  strcpy(text + padding, PTX);
  CUmodule module;
  CUfunction add;
  CUdeviceptr word;
  unsigned sum = 105;
  OK(cuModuleLoadData(&module, text));
  OK(cuModuleGetFunction(&add, module, "add"));
  OK(cuMemAlloc(&word, sizeof sum));
  OK(cuMemsetD32(word, 0, 1));
  OK(launch_add(add, word, 5, NULL));
  uploaded += strlen(text);
  return arrived(word, (unsigned char *)&sum, sizeof sum);
}

static bool model(int seed) {
  static const size_t SIZES[] = {62 * KIB, 2 * KIB, 32 * KIB,      5 * MIB + 1,
                                 300 * KIB, 62 * KIB, 4 * MIB + 7, 256 * KIB};
  enum { TENSORS = sizeof SIZES / sizeof *SIZES };
  unsigned char *all = malloc(10 * MIB), *scratch = malloc(10 * MIB);
  CUdeviceptr device;
  size_t at = 0;
  OK(cuMemAlloc(&device, 10 * MIB));
  for (int i = 0; i < TENSORS; at += SIZES[i++]) {
    noise(all + at, SIZES[i], i);
    // No sample of a mark has this byte, so only the digest tells two seeds apart.
    all[at + 200] = seed;
    memcpy(scratch, all + at, SIZES[i]);
    OK(cuMemcpyHtoDAsync(device + at, scratch, SIZES[i], NULL));
    // Pageable memory is the program's again when the call returns.
    memset(scratch, 0, SIZES[i]);
  }
  uploaded += at;
  return arrived(device, all, at) && large_module();
}

static bool batches(int count) {
  enum { BYTES = 300 * KIB };
  static unsigned char data[BYTES];
  CUdeviceptr device;
  OK(cuMemAlloc(&device, BYTES));
  for (int i = 0; i < count; i++, uploaded += BYTES) {
    noise(data, BYTES, 1000 * count + i);
    OK(cuMemcpyHtoDAsync(device, data, BYTES, NULL));
  }
  return arrived(device, data, BYTES);
}

int main(int count, char **arguments) {
  if (count != 3 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
    return 2;
  if (!(strcmp(arguments[1], "model") ? batches : model)(atoi(arguments[2]))) return 1;
  printf("%zu\n", uploaded);
}
