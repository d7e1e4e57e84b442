// Keeps a running checksum on the device, in which a launch or copy that is lost, repeated or out
// of order shows. It prints each round's number once the host has checked it, until its input ends.
// After an error it prints that error's name, and then the next call's.
#include <cuda.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 1 << 17, LAUNCHES = 24, HEAD_BYTES = 32 << 10 };

// sum = sum * 31 + (*word ^ tag), and *word = sum.
static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry mix(.param .u64 sum, .param .u64 word, .param .u32 tag) {\n"
                          "  .reg .u64 %s, %w;\n  .reg .u32 %a, %b, %t;\n"
                          "  ld.param.u64 %s, [sum];\n  ld.param.u64 %w, [word];\n"
                          "  ld.param.u32 %t, [tag];\n"
                          "  ld.global.u32 %a, [%s];\n  ld.global.u32 %b, [%w];\n"
                          "  xor.b32 %b, %b, %t;\n  mad.lo.u32 %a, %a, 31, %b;\n"
                          "  st.global.u32 [%s], %a;\n  st.global.u32 [%w], %a;\n"
                          "  ret;\n}\n";

static CUfunction mix;
static CUdeviceptr device_sum, device_words;
static uint32_t sum, expected[WORDS];
static void *head;

static void print_name(CUresult result) {
  const char *name = "unknown";
  cuGetErrorName(result, &name);
  puts(name);
}

static void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  print_name(result);
  print_name(cuCtxSynchronize());
  exit(1);
}

static uint32_t draw(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return state >> 32;
}

// Sends fresh words through `host`, mixes some of them, and reads everything back.
static int round_is_right(uint32_t *host) {
  size_t words = WORDS / 2 + draw() % (WORDS / 2), bytes = words * sizeof *host;
  for (size_t i = 0; i < words; i++) host[i] = expected[i] = draw();
  check(cuMemcpyHtoDAsync(device_words, host, bytes, NULL));
  for (int i = 0; i < LAUNCHES; i++) {
    uint32_t index = draw() % words, tag = draw();
    CUdeviceptr word = device_words + index * sizeof *host;
    void *arguments[] = {&device_sum, &word, &tag};
    check(cuLaunchKernel(mix, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    expected[index] = sum = sum * 31 + (expected[index] ^ tag);
    if (i % 4 == 3) check(cuStreamSynchronize(NULL));
  }
  uint32_t found;
  check(cuMemcpyDtoH(&found, device_sum, sizeof found));
  memset(host, 0, bytes);
  // The small copy travels among the answers and the large one beside them, but it must land first.
  check(cuMemcpyDtoHAsync(head, device_words, HEAD_BYTES, NULL));
  check(cuMemcpyDtoH(host, device_words, bytes));
  return !memcmp(head, expected, HEAD_BYTES) && found == sum && !memcmp(host, expected, bytes);
}

int main(void) {
  static uint32_t pageable[WORDS];
  void *pinned;
  CUcontext context;
  CUmodule module;
  setvbuf(stdout, NULL, _IOLBF, 0);
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuModuleLoadData(&module, PTX));
  check(cuModuleGetFunction(&mix, module, "mix"));
  check(cuMemAllocHost(&pinned, sizeof pageable));
  check(cuMemAllocHost(&head, HEAD_BYTES));
  check(cuMemAlloc(&device_words, sizeof pageable));
  check(cuMemAlloc(&device_sum, sizeof sum));
  check(cuMemsetD32(device_sum, 0, 1));

  struct pollfd input = {.fd = 0, .events = POLLIN};
  for (int round = 1; poll(&input, 1, 0) == 0; round++) {
    if (!round_is_right(round % 2 ? pageable : pinned)) {
      printf("round %d is wrong\n", round);
      return 1;
    }
    printf("%d\n", round);
  }
  puts("right");
  return 0;
}
