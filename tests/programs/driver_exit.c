// The driver still works in an exit handler, after the main thread's own storage is destroyed.
#include "driver_check.h"
#include <unistd.h>

static CUdeviceptr memory;
static unsigned words[1 << 18];

static bool copy_and_free(void) {
  words[(1 << 18) - 1] = 7;
  OK(cuMemcpyHtoD(memory, words, sizeof words));
  memset(words, 0, sizeof words);
  OK(cuMemcpyDtoH(words, memory, sizeof words));
  OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
  OK(cuMemFree(memory));
  return words[(1 << 18) - 1] == 7;
}

static void at_exit(void) {
  bool ok = copy_and_free();
  printf("%d passed, %d failed\n", ok, !ok);
  fflush(stdout);
  if (!ok) _exit(1);
}

int main(void) {
  atexit(at_exit);
  return cuInit(0) || cuCtxCreate(&context, NULL, 0, 0) || cuMemAlloc(&memory, sizeof words) ||
         !copy_and_free() || cuMemAlloc(&memory, sizeof words);
}
