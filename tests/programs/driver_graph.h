// What the tests of graphs share: a stream, some zeroed words, and ways to make and run graphs.
#pragma once
#include "driver_check.h"

// `mix` makes the word at its first argument ten times as large, and adds the second. So a word's
// digits tell which launches ran, and in what order.
static const char MIX[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                          ".visible .entry mix(.param .u64 word, .param .u32 digit) {\n"
                          "  .reg .u64 %p;\n  .reg .u32 %a, %b;\n"
                          "  ld.param.u64 %p, [word];\n  ld.param.u32 %a, [digit];\n"
                          "  ld.global.u32 %b, [%p];\n  mad.lo.u32 %b, %b, 10, %a;\n"
                          "  st.global.u32 [%p], %b;\n  ret;\n}\n";

static CUfunction mix;
static CUstream stream;
static CUdeviceptr words;
static CUgraph graph;
static CUgraphExec replay;

static inline bool set_up(void) {
  CUmodule module;
  OK(cuModuleLoadData(&module, MIX));
  OK(cuModuleGetFunction(&mix, module, "mix"));
  OK(cuStreamCreate(&stream, 0));
  OK(cuMemAlloc(&words, 256));
  OK(cuMemsetD32(words, 0, 64));
  OK(cuGraphCreate(&graph, 0));
  return true;
}

// A launch of `mix`, whose arguments last until the next call.
static inline const CUDA_KERNEL_NODE_PARAMS *mixing(CUdeviceptr at, unsigned value) {
  static CUdeviceptr word;
  static unsigned digit;
  static void *arguments[] = {&word, &digit};
  static CUDA_KERNEL_NODE_PARAMS launch;
  word = at, digit = value;
  launch = (CUDA_KERNEL_NODE_PARAMS){mix, 1, 1, 1, 1, 1, 1, 0, arguments, NULL, NULL, NULL};
  return &launch;
}

static inline CUresult add_mix(CUgraphNode *node, CUgraph to, CUgraphNode *after, unsigned digit) {
  return cuGraphAddKernelNode(node, to, after, after != NULL, mixing(words, digit));
}

// Launches an executable, and gives what that makes of the first word, from zero.
static inline unsigned digits_of(CUgraphExec executable) {
  bool failed = cuMemsetD32(words, 0, 1) || cuGraphLaunch(executable, stream);
  return failed ? 0xBAD : word_at(words);
}

static inline unsigned digits_of_graph(CUgraph source) {
  CUgraphExec executable;
  if (cuGraphInstantiate(&executable, source, 0)) return 0xBAD;
  unsigned digits = digits_of(executable);
  return cuGraphExecDestroy(executable) ? 0xBAD : digits;
}

static inline size_t node_count(CUgraph of) {
  size_t count;
  return cuGraphGetNodes(of, NULL, &count) ? 0xBAD : count;
}
