// Runs self-checking driver API cases, each in a fresh context: all, or those named as arguments.
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIVES(wanted, call)                                                     \
  do {                                                                          \
    CUresult got_ = (call);                                                     \
    if (got_ != (wanted)) {                                                     \
      printf("  line %d: got %d, not %s\n", __LINE__, (int)got_, #wanted);      \
      return false;                                                             \
    }                                                                           \
  } while (0)
#define OK(call) GIVES(CUDA_SUCCESS, call)
#define INVALID(call) GIVES(CUDA_ERROR_INVALID_VALUE, call)

#define EXPECT(condition)                                                       \
  do {                                                                          \
    if (!(condition)) {                                                         \
      printf("  line %d: %s is false\n", __LINE__, #condition);                 \
      return false;                                                             \
    }                                                                           \
  } while (0)

// `add` adds its second argument and the variable `bias` to the word at its first.
static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                          ".visible .global .align 4 .u32 bias = 100;\n"
                          ".visible .entry add(.param .u64 word, .param .u32 amount)\n"
                          ".maxntid 128, 1, 1 {\n"
                          "  .reg .u64 %p;\n  .reg .u32 %a, %b;\n"
                          "  ld.param.u64 %p, [word];\n  ld.param.u32 %a, [amount];\n"
                          "  ld.global.u32 %b, [bias];\n  add.u32 %a, %a, %b;\n"
                          "  red.global.add.u32 [%p], %a;\n  ret;\n}\n";

static CUcontext context;

static inline CUresult load_add(CUmodule *module, CUfunction *add) {
  CUresult result = cuModuleLoadData(module, PTX);
  return result ? result : cuModuleGetFunction(add, *module, "add");
}

static inline CUresult launch_add(CUfunction add, CUdeviceptr word, unsigned amount, CUstream in) {
  void *arguments[] = {&word, &amount};
  return cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, in, arguments, NULL);
}

// The word at a device address, or 0xBAD if it cannot be read.
static inline unsigned word_at(CUdeviceptr address) {
  unsigned word;
  return cuMemcpyDtoH(&word, address, sizeof word) ? 0xBAD : word;
}

struct Case {
  const char *name;
  bool (*run)(void);
};
#define CASE(function) {#function, function}

static inline bool run_case(bool (*run)(void)) {
  OK(cuInit(0));
  OK(cuCtxCreate(&context, NULL, 0, 0));
  bool ok = run();
  OK(cuCtxDestroy(context));
  return ok;
}

static inline int run_cases(int argc, char **argv, const struct Case *cases, size_t count) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  int passed = 0, failed = 0;
  for (const struct Case *c = cases; c < cases + count; c++) {
    bool chosen = argc == 1;
    for (int i = 1; i < argc; i++) chosen |= !strcmp(argv[i], c->name);
    if (!chosen) continue;
    bool ok = run_case(c->run);
    printf("%s %s\n", ok ? "ok  " : "FAIL", c->name);
    ok ? passed++ : failed++;
  }
  printf("%d passed, %d failed\n", passed, failed);
  return failed || !passed;
}

#define MAIN(...)                                                               \
  int main(int argc, char **argv) {                                             \
    const struct Case cases[] = {__VA_ARGS__};                                  \
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);          \
  }
