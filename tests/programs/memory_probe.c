// Does one thing with device memory, for tests that look on from outside.
//
//   offer        prints an IPC handle, and keeps its memory until a line comes in
//   open HANDLE  prints the result of opening it
//   reuse N      allocates and frees N times in a stream, and then waits
//   relay        copies between two devices while uploads to the second are held up
#include "driver_memory_check.h"

static const char *argument;

static bool offer(void) {
  CUdeviceptr start;
  CUipcMemHandle handle;
  OK(cuMemAlloc(&start, 4));
  OK(cuIpcGetMemHandle(&handle, start));
  for (size_t i = 0; i < sizeof handle; i++) printf("%02hhx", handle.reserved[i]);
  puts("");
  fflush(stdout);
  getchar();
  return true;
}

static bool open_handle(void) {
  CUdeviceptr start;
  CUipcMemHandle handle;
  const char *name;
  for (size_t i = 0; i < sizeof handle; i++) sscanf(argument + 2 * i, "%2hhx", handle.reserved + i);
  OK(cuGetErrorName(cuIpcOpenMemHandle(&start, handle, 1), &name));
  puts(name);
  return true;
}

static bool reuse(void) {
  CUdeviceptr start;
  for (int i = atoi(argument); i > 0; i--) {
    OK(cuMemAllocAsync(&start, 4096, 0));
    OK(cuMemFreeAsync(start, 0));
  }
  OK(cuStreamSynchronize(0));
  return true;
}

static bool relay(void) {
  enum { STREAMS = 24, BYTES = 20 << 20 };
  static int open;
  CUcontext second;
  CUdeviceptr from, to, sink;
  void *pinned;
  OK(cuMemAlloc(&from, BYTES));
  OK(cuMemsetD32(from + BYTES - 4, 9, 1));
  OK(cuCtxCreate(&second, NULL, 0, 1));
  OK(cuMemAlloc(&to, BYTES));
  OK(cuMemAlloc(&sink, MIB));
  OK(cuMemAllocHost(&pinned, MIB));
  for (int i = 0; i < STREAMS; i++) {
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuLaunchHostFunc(stream, gate, &open));
    OK(cuMemcpyHtoDAsync(sink, pinned, MIB, stream));
  }
  OK(cuMemcpyPeer(to, second, from, context, BYTES));
  OPEN(open);
  EXPECT(word_at(to + BYTES - 4) == 9);
  OK(cuCtxDestroy(second));
  return true;
}

int main(int argc, char **argv) {
  const struct Case modes[] = {CASE(offer), {"open", open_handle}, CASE(reuse), CASE(relay)};
  argument = argv[argc - 1];
  for (size_t i = 0; argc > 1 && i < sizeof modes / sizeof *modes; i++)
    if (!strcmp(argv[1], modes[i].name)) return !run_case(modes[i].run);
  return 2;
}
