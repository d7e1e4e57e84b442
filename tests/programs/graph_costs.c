// graph_costs LAUNCHES UPDATES: instantiates a graph of 1,000 kernels, launches it, and updates it
// from new captures in which one kernel differs. Prints the word that the launches add to.
#include "driver_graph.h"

static CUfunction add;

static bool capture(unsigned first_amount) {
  OK(cuGraphDestroy(graph));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  for (int i = 0; i < 1000; i++) OK(launch_add(add, words, i ? 0 : first_amount, stream));
  OK(cuStreamEndCapture(stream, &graph));
  return true;
}

static int launches, updates;

static bool run(void) {
  CUmodule module;
  CUgraphExecUpdateResultInfo why;
  OK(load_add(&module, &add));
  EXPECT(set_up() && capture(0));
  OK(cuGraphInstantiate(&replay, graph, 0));
  for (int i = 1; i <= updates; i++) {
    EXPECT(capture(i));
    OK(cuGraphExecUpdate(replay, graph, &why));
    OK(cuGraphUpload(replay, stream));
  }
  for (int i = 0; i < launches; i++) OK(cuGraphLaunch(replay, stream));
  printf("%u\n", word_at(words));
  return true;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  launches = atoi(argv[1]), updates = atoi(argv[2]);
  return !run_case(run);
}
