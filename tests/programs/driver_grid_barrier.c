// The device runtime's grid barrier, as Numba calls it: from PTX that does not define it.
#include "driver_check.h"

// Every thread counts itself in, waits, and counts itself again if it sees that all have. Twice.
static const char COUNT[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".extern .func (.param .b64 r) cudaCGGetIntrinsicHandle(.param .b32 s);\n"
    ".extern .func (.param .b32 r) cudaCGSynchronize(.param .b64 h, .param .b32 f);\n"
    ".visible .entry count(.param .u64 words, .param .u32 threads) {\n"
    "  .reg .u64 %p, %grid;\n  .reg .u32 %all, %seen, %round;\n  .reg .pred %q;\n"
    "  .param .b32 number, result;\n  .param .b64 handle, grid;\n"
    "  ld.param.u64 %p, [words];\n  ld.param.u32 %all, [threads];\n  mov.u32 %round, 2;\n"
    "  st.param.b32 [number], 1;\n  call (handle), cudaCGGetIntrinsicHandle, (number);\n"
    "  ld.param.b64 %grid, [handle];\n"
    "again:\n"
    "  red.global.add.u32 [%p], 1;\n"
    "  st.param.b64 [grid], %grid;\n  st.param.b32 [number], 0;\n"
    "  call (result), cudaCGSynchronize, (grid, number);\n"
    "  ld.volatile.global.u32 %seen, [%p];\n  setp.eq.u32 %q, %seen, %all;\n"
    "  @%q red.global.add.u32 [%p+4], 1;\n"
    "  add.u64 %p, %p, 8;\n  sub.u32 %round, %round, 1;\n  setp.ne.u32 %q, %round, 0;\n"
    "  @%q bra again;\n  ret;\n}\n";

static bool every_thread_sees_the_whole_grid(void) {
  CUmodule module;
  CUfunction count;
  CUdeviceptr words;
  unsigned threads = 3 * 2 * 20 * 4;
  OK(cuModuleLoadData(&module, COUNT));
  OK(cuModuleGetFunction(&count, module, "count"));
  OK(cuMemAlloc(&words, 16));
  OK(cuMemsetD32(words, 0, 4));
  OK(cuLaunchCooperativeKernel(count, 3, 2, 1, 20, 4, 1, 0, NULL, (void *[]){&words, &threads}));
  for (int i = 0; i < 4; i++) EXPECT(word_at(words + 4 * i) == threads);
  return true;
}

MAIN(CASE(every_thread_sees_the_whole_grid))
