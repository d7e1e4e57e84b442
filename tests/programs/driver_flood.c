// More work behind a held stream than a worker's lanes take. All of it must run once, and in order.
#include <unistd.h>

#include "driver_check.h"

// `fold` makes the word at its first argument 31 times as large, and adds the last word of the
// second, which is large so that few launches fill the lanes.
enum { BALLAST_WORDS = 1000, FACTOR = 31 };
static const char FOLD[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                           ".visible .entry fold(.param .u64 word, .param .align 4 .b8 all[4000]) {\n"
                           "  .reg .u64 %p;\n  .reg .u32 %a, %b;\n"
                           "  ld.param.u64 %p, [word];\n  ld.param.u32 %a, [all+3996];\n"
                           "  ld.global.u32 %b, [%p];\n  mad.lo.u32 %b, %b, 31, %a;\n"
                           "  st.global.u32 [%p], %b;\n  ret;\n}\n";

static CUfunction fold;
static CUstream stream;
static CUdeviceptr word;
static unsigned turns;

static void linger(void *unused) { (void)unused, usleep(300000); }
static void take_turn(void *unused) { (void)unused, turns++; }

static CUresult launch_fold(unsigned value) {
  unsigned ballast[BALLAST_WORDS] = {[BALLAST_WORDS - 1] = value};
  return cuLaunchKernel(fold, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, ballast}, NULL);
}

static bool set_up(void) {
  CUmodule module;
  OK(cuModuleLoadData(&module, FOLD));
  OK(cuModuleGetFunction(&fold, module, "fold"));
  OK(cuStreamCreate(&stream, 0));
  OK(cuMemAlloc(&word, sizeof(unsigned)));
  OK(cuMemsetD32(word, 0, 1));
  OK(launch_fold(0));
  return true;
}

static bool launches(void) {
  EXPECT(set_up());
  OK(cuLaunchHostFunc(stream, linger, NULL));
  unsigned expected = 0;
  for (unsigned i = 0; i < 20000; i++) {
    OK(launch_fold(i));
    expected = expected * FACTOR + i;
  }
  EXPECT(word_at(word) == expected);
  return true;
}

// These are all under way before the client hears that it should pause.
static bool graphs_between_host_functions(void) {
  enum { NODES = 200, ROUNDS = 200 };
  CUgraph graph;
  CUgraphExec replay;
  EXPECT(set_up());
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (unsigned node = 0; node < NODES; node++) OK(launch_fold(node));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiate(&replay, graph, 0));
  OK(cuLaunchHostFunc(stream, linger, NULL));
  unsigned expected = 0;
  for (unsigned round = 0; round < ROUNDS; round++) {
    OK(cuGraphLaunch(replay, stream));
    OK(launch_fold(round));
    OK(cuLaunchHostFunc(stream, take_turn, NULL));
    for (unsigned node = 0; node < NODES; node++) expected = expected * FACTOR + node;
    expected = expected * FACTOR + round;
  }
  EXPECT(word_at(word) == expected && turns == ROUNDS);
  return true;
}

MAIN(CASE(launches), CASE(graphs_between_host_functions))
