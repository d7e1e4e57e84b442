// Makes arrays, and runs single texture and surface instructions on many operands at once.
#pragma once
#include "driver_check.h"
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

typedef union {
  float f;
  int i;
  unsigned u;
} Word;

// One thread's registers: %r0 to %r11 before the instruction, and %o0 to %o3 after it.
typedef struct {
  Word r[12], o[4];
} Thread;

static CUmodule module;

// Loads a kernel around some instructions. They find a handle in %h, and the references `image`
// and `canvas` in the module.
static inline CUfunction around(const char *instructions) {
  static const char FORM[] =
      ".version 7.0\n.target sm_75\n.address_size 64\n"
      ".global .texref image;\n.global .surfref canvas;\n"
      ".visible .entry run(.param .u64 handle, .param .u64 threads) {\n"
      "  .reg .b64 %%h, %%t, %%d;\n  .reg .b32 %%r<12>, %%o<4>;\n  .reg .b16 %%s<4>;\n"
      "  .reg .pred %%p;\n  ld.param.u64 %%h, [handle];\n  ld.param.u64 %%t, [threads];\n"
      "  mov.u32 %%r0, %%tid.x;\n  mad.wide.u32 %%t, %%r0, 64, %%t;\n"
      "  ld.global.v4.b32 {%%r0, %%r1, %%r2, %%r3}, [%%t];\n"
      "  ld.global.v4.b32 {%%r4, %%r5, %%r6, %%r7}, [%%t+16];\n"
      "  ld.global.v4.b32 {%%r8, %%r9, %%r10, %%r11}, [%%t+32];\n"
      "  ld.global.v4.b32 {%%o0, %%o1, %%o2, %%o3}, [%%t+48];\n"
      "  %s;\n  st.global.v4.b32 [%%t+48], {%%o0, %%o1, %%o2, %%o3};\n  ret;\n}\n";
  char text[4096];
  CUfunction run = NULL;
  snprintf(text, sizeof text, FORM, instructions);
  if (!cuModuleLoadData(&module, text)) cuModuleGetFunction(&run, module, "run");
  return run;
}

static inline CUresult run_on(CUfunction run, CUtexObject handle, Thread *threads, int count) {
  CUdeviceptr copy;
  void *arguments[] = {&handle, &copy};
  CUresult result = cuMemAlloc(&copy, count * sizeof *threads);
  if (!result) result = cuMemcpyHtoD(copy, threads, count * sizeof *threads);
  if (!result) result = cuLaunchKernel(run, 1, 1, 1, count, 1, 1, 0, NULL, arguments, NULL);
  if (!result) result = cuMemcpyDtoH(threads, copy, count * sizeof *threads);
  return result ? result : cuMemFree(copy);
}

// Copies a whole array, whose elements have so many bytes, from the host or to it.
static inline CUresult copy_whole(CUarray array, void *host, size_t element, bool to_host) {
  CUDA_ARRAY3D_DESCRIPTOR shape;
  CUresult result = cuArray3DGetDescriptor(&shape, array);
  size_t row = shape.Width * element, rows = shape.Height ?: 1;
  CUDA_MEMCPY3D copy = {
      .srcMemoryType = to_host ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_HOST,
      .dstMemoryType = to_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_ARRAY,
      .srcHost = host, .srcArray = array, .srcPitch = row, .srcHeight = rows,
      .dstHost = host, .dstArray = array, .dstPitch = row, .dstHeight = rows,
      .WidthInBytes = row, .Height = rows, .Depth = shape.Depth ?: 1};
  return result ? result : cuMemcpy3D(&copy);
}

// An array that holds these elements, or NULL.
static inline CUarray array_of(CUDA_ARRAY3D_DESCRIPTOR shape, const void *host, size_t element) {
  CUarray array;
  return cuArray3DCreate(&array, &shape) || copy_whole(array, (void *)host, element, false) ? NULL : array;
}

static inline CUDA_RESOURCE_DESC resource_of(CUarray array) {
  return (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_ARRAY, {.array = {array}}};
}

#define SHAPE(width, height, depth, format, channels, flags)                    \
  ((CUDA_ARRAY3D_DESCRIPTOR){width, height, depth, CU_AD_FORMAT_##format, channels, flags})
#define OUT "{%o0, %o1, %o2, %o3}"
