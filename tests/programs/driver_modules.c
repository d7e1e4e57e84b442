// Modules, libraries, launches, and what bad images and bad launches give.
#define _GNU_SOURCE
#include "driver_check.h"
#include <stdint.h>
#include <sys/mman.h>

static bool three_ways_to_launch(void) {
  CUmodule module;
  CUfunction add;
  CUdeviceptr bias;
  size_t bytes, used = 12;
  struct { CUdeviceptr word; unsigned amount; } packed = {0, 20};
  OK(load_add(&module, &add));
  OK(cuMemAlloc(&packed.word, 4));
  OK(cuMemsetD32(packed.word, 0, 1));
  OK(launch_add(add, packed.word, 1, NULL));
  OK(cuModuleGetGlobal(&bias, &bytes, module, "bias"));
  EXPECT(bytes == 4 && word_at(bias) == 100);
  INVALID(cuMemFree(bias));
  OK(cuMemsetD32(bias, 1000, 1));
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &used, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed,
                   CU_LAUNCH_PARAM_END};
  OK(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
  CUlaunchAttribute hint = {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY};
  CUlaunchConfig config = {2, 1, 1, 1, 3, 1, 0, NULL, &hint, 1};
  OK(cuLaunchKernelEx(&config, add, NULL, extra));
  used = 11;
  INVALID(cuLaunchKernelEx(&config, add, NULL, extra));
  OK(cuModuleUnload(module));
  EXPECT(word_at(packed.word) == 101 + 7 * 1020);
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_add(add, packed.word, 1, NULL));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuModuleUnload(module));
  return true;
}

static bool bad_launches(void) {
  CUmodule module;
  CUfunction add;
  CUdeviceptr word;
  int loaded;
  OK(load_add(&module, &add));
  OK(cuMemAlloc(&word, 4));
  void *arguments[] = {&word, &word};
  INVALID(cuLaunchKernel(add, 0, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  INVALID(cuLaunchKernel(add, 1, 65536, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  INVALID(cuLaunchKernel(add, 1, 1, 1, 1, 1, 65, 0, NULL, arguments, NULL));
  INVALID(cuLaunchKernel(add, 1, 1, 1, 129, 1, 1, 0, NULL, arguments, NULL));
  INVALID(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 49 << 10, NULL, arguments, NULL));
  INVALID(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_add(NULL, word, 1, NULL));
  GIVES(CUDA_ERROR_NOT_FOUND, cuModuleGetFunction(&add, module, "absent"));
  OK(cuFuncIsLoaded((CUfunctionLoadingState *)&loaded, add));
  EXPECT(loaded == CU_FUNCTION_LOADING_STATE_UNLOADED);
  INVALID(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 100 << 10));
  OK(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49 << 10));
  OK(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 49 << 10, NULL, arguments, NULL));
  OK(cuCtxSynchronize());
  return true;
}

static bool a_library_has_variables_in_each_context(void) {
  CUlibrary library;
  CUkernel kernel;
  CUcontext other;
  CUdeviceptr first, second;
  size_t offset, bytes;
  int threads, grid;
  char *text = strdup(PTX);
  OK(cuLibraryLoadData(&library, text, NULL, NULL, 0, NULL, NULL, 0));
  free(memset(text, '?', sizeof PTX));
  OK(cuLibraryEnumerateKernels(&kernel, 1, library));
  OK(cuKernelGetParamInfo(kernel, 1, &offset, &bytes));
  OK(cuOccupancyMaxPotentialBlockSize(&grid, &threads, (CUfunction)kernel, NULL, 0, 0));
  EXPECT(offset == 8 && bytes == 4 && threads == 128 && grid % 12 == 0);
  OK(cuLibraryGetGlobal(&first, NULL, library, "bias"));
  OK(launch_add((CUfunction)kernel, first, 1, NULL));
  OK(cuCtxCreate(&other, NULL, 0, 0));
  OK(cuLibraryGetGlobal(&second, NULL, library, "bias"));
  OK(launch_add((CUfunction)kernel, second, 2, NULL));
  EXPECT(word_at(second) == 202);
  OK(cuCtxDestroy(other));
  EXPECT(word_at(first) == 201);
  OK(cuLibraryUnload(library));
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_add((CUfunction)kernel, first, 1, NULL));
  return true;
}

static char error_log[256];

static CUresult load_logged(const void *image) {
  CUmodule module;
  CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {error_log, (void *)sizeof error_log};
  return cuModuleLoadDataEx(&module, image, 2, keys, values);
}

static bool broken_ptx_has_a_position(void) {
  char *text = strdup(PTX);
  memcpy(strstr(text, "[bias]"), "[bias)", 6);
  GIVES(CUDA_ERROR_INVALID_PTX, load_logged(text));
  EXPECT(strstr(error_log, "line 11"));
  OK(load_logged(PTX));
  EXPECT(!*error_log);
  INVALID(load_logged(NULL));
  CUmodule module;
  GIVES(CUDA_ERROR_FILE_NOT_FOUND, cuModuleLoad(&module, "/no/such/file.ptx"));
  return true;
}

static bool images_that_end_at_an_unreadable_page(void) {
  char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(pages != MAP_FAILED && !mprotect(pages + 4096, 4096, PROT_NONE));
  // A fatbin's header, and one entry that is not PTX, with 64 bytes of header and 16 of contents.
  uint32_t fatbin[24] = {0xBA55ED50, 1 | 16 << 16, 80, 0, 8 | 0x101 << 16, 64, 16, [11] = 80};
  for (size_t kept = 4; kept < sizeof fatbin; kept += 23)
    GIVES(CUDA_ERROR_INVALID_IMAGE, load_logged(memcpy(pages + 4096 - kept, fatbin, kept)));
  GIVES(CUDA_ERROR_NO_BINARY_FOR_GPU, load_logged(fatbin));
  GIVES(CUDA_ERROR_INVALID_PTX, load_logged(memcpy(pages + 4096 - 200, PTX, 200)));
  return true;
}

MAIN(CASE(three_ways_to_launch), CASE(bad_launches), CASE(a_library_has_variables_in_each_context),
     CASE(broken_ptx_has_a_position), CASE(images_that_end_at_an_unreadable_page))
