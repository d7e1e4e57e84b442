// Warps leave a barrier close together, which programs count on although CUDA does not promise it.
#include "driver_check.h"

// Two reductions through one buffer: every thread reads the first result straight after the
// barrier, and thread 0 overwrites it some shuffles later, with no barrier between.
#define SHUFFLE(lanes) "shfl.sync.bfly.b32 %other, %sum, " #lanes ", 31, -1;\nadd.u32 %sum, %sum, %other;\n"
static const char REUSE[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry reuse(.param .u64 total) {\n"
    ".shared .align 4 .u32 slot;\n.reg .u64 %total;\n.reg .u32 %id, %sum, %other;\n"
    ".reg .pred %first;\nld.param.u64 %total, [total];\n"
    "mov.u32 %id, %tid.x;\nsetp.eq.u32 %first, %id, 0;\n"
    "@%first st.volatile.shared.u32 [slot], 1;\nbar.sync 0;\n"
    "ld.volatile.shared.u32 %sum, [slot];\nadd.u32 %sum, %sum, %id;\n"
    SHUFFLE(16) SHUFFLE(8) SHUFFLE(4) SHUFFLE(2) SHUFFLE(1)
    SHUFFLE(16) SHUFFLE(8) SHUFFLE(4) SHUFFLE(2) SHUFFLE(1)
    "@%first st.volatile.shared.u32 [slot], %sum;\n"
    "red.global.add.u32 [%total], %sum;\nret;\n}\n";

static bool a_read_after_a_barrier_precedes_a_later_write(void) {
  enum { THREADS = 256 };
  CUmodule module;
  CUfunction reuse;
  CUdeviceptr total;
  OK(cuModuleLoadData(&module, REUSE));
  OK(cuModuleGetFunction(&reuse, module, "reuse"));
  OK(cuMemAlloc(&total, 4));
  OK(cuMemsetD32(total, 0, 1));
  OK(cuLaunchKernel(reuse, 1, 1, 1, THREADS, 1, 1, 0, 0, (void *[]){&total}, NULL));
  EXPECT(word_at(total) == 32 * 32 * (THREADS * (THREADS + 1) / 2));
  return true;
}

MAIN(CASE(a_read_after_a_barrier_precedes_a_later_write))
