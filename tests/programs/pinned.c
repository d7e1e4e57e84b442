// Times a launch and a synchronise beside host memory: pinned ROUNDS KIND MIB.
// "idle" memory is pinned and only copied from. In "managed" memory, the host and the kernel each
// change one word a round. Prints the median, in microseconds.
#include "driver_check.h"
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

static int ascending(const void *left, const void *right) {
  return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

static unsigned rounds;
static bool is_managed;
static size_t bytes;

static bool measure(void) {
  CUmodule module;
  CUfunction add;
  CUdeviceptr word;
  unsigned *host = NULL, zero = 0;
  OK(load_add(&module, &add));
  OK(is_managed ? cuMemAllocManaged(&word, bytes, CU_MEM_ATTACH_GLOBAL) : cuMemAlloc(&word, 4));
  if (is_managed) host = (unsigned *)word;
  else OK(cuMemHostAlloc((void **)&host, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
  if (host) memset(host + 1, 1, bytes - 4);
  OK(cuMemcpyHtoD(word, host ? host : &zero, 4));

  double *times = calloc(rounds, sizeof *times);
  for (unsigned round = 0; round < rounds; round++) {
    double start = now();
    if (host) host[bytes / 8] = round;
    OK(launch_add(add, word, 1, 0));
    OK(cuCtxSynchronize());
    times[round] = now() - start;
  }
  EXPECT(word_at(word) == rounds * 101);
  qsort(times, rounds, sizeof *times, ascending);
  printf("%.1f\n", times[rounds / 2]);
  return true;
}

int main(int argc, char **argv) {
  if (argc != 4) return fprintf(stderr, "usage: pinned ROUNDS idle|managed MIB\n"), 2;
  rounds = atoi(argv[1]), is_managed = !strcmp(argv[2], "managed"), bytes = atol(argv[3]) << 20;
  return !run_case(measure);
}
