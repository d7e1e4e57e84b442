// Does each thing that a trace has a span for, and times its launches.
//   traced BURST PAIRS    prints the microseconds of a launch in a burst of BURST, of which the
//                         synchronise is part, and then of a launch and its synchronise, over PAIRS
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BYTES = 1 << 20, ROUNDS = 5 };

static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry add(.param .u64 counter) {\n"
                          "  .reg .u64 %p;\n"
                          "  ld.param.u64 %p, [counter];\n"
                          "  red.global.add.u32 [%p], 1;\n"
                          "  ret;\n"
                          "}\n";

#define CHECK(call) \
  if (call) fputs(#call " failed\n", stderr), exit(1)

static CUfunction add;
static CUdeviceptr memory;
static unsigned launched, words[BYTES / sizeof(unsigned)];

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec * 1e-3;
}

// The time of a launch, in the fastest of some rounds: other work on the machine only adds to it.
static double time_launches(int bursts, int burst) {
  void *arguments[] = {&memory};
  double best = 0;
  for (int round = 0; round < ROUNDS; round++) {
    double start = microseconds();
    for (int i = 0; i < bursts; i++) {
      for (int j = 0; j < burst; j++, launched++)
        CHECK(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
      CHECK(cuCtxSynchronize());
    }
    double time = (microseconds() - start) / bursts / burst;
    if (round == 0 || time < best) best = time;
  }
  return best;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  CUcontext context;
  CUmodule module;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoadData(&module, PTX));
  CHECK(cuModuleGetFunction(&add, module, "add"));
  CHECK(cuMemAlloc(&memory, BYTES));
  CHECK(cuMemcpyHtoD(memory, words, BYTES));
  double in_burst = time_launches(1, atoi(argv[1])), in_pair = time_launches(atoi(argv[2]), 1);
  CHECK(cuMemcpyDtoH(words, memory, BYTES));
  printf("%f %f\n", in_burst, in_pair);
  return words[0] != launched;
}
