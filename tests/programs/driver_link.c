// The just-in-time linker, on PTX. tests/e2e/linking.rs gives it compiled files.
#include "driver_check.h"
#include <unistd.h>

#define HEAD ".version 7.0\n.target sm_75\n.address_size 64\n"
#define STEP "(.param .u32 out) step(.param .u32 in)"

// Stores step(own) + shared. Its `own` and its `min` are private, and so are those of STEPS.
static const char CALLER[] =
    HEAD ".extern .func " STEP ";\n.extern .global .u32 shared;\n"
         ".extern .func never_defined();\n.func dead() { call never_defined, (); ret; }\n"
         ".global .u32 own = 5;\n.global .u32 min = 900;\n"
         ".visible .entry run(.param .u64 word) {\n"
         "  .reg .u64 %p;\n  .reg .u32 %a, %b;\n  .param .u32 x;\n  .param .u32 y;\n"
         "  ld.global.u32 %a, [own];\n  st.param.u32 [x], %a;\n  call (y), step, (x);\n"
         "  ld.param.u32 %a, [y];\n  ld.global.u32 %b, [shared];\n  add.u32 %a, %a, %b;\n"
         "  ld.param.u64 %p, [word];\n  st.global.u32 [%p], %a;\n  ret;\n}\n";
// step(x) is min(x * 7, 30).
static const char STEPS[] =
    HEAD ".visible .global .u32 shared = 1000;\n.global .u32 own = 7;\n.global .u32 min = 30;\n"
         ".visible .func " STEP " {\n  .reg .u32 %a, %b;\n  ld.param.u32 %a, [in];\n"
         "  ld.global.u32 %b, [own];\n  mul.lo.u32 %a, %a, %b;\n  ld.global.u32 %b, [min];\n"
         "  min.u32 %a, %a, %b;\n  st.param.u32 [out], %a;\n  ret;\n}\n";
static const char WEAK[] = HEAD ".weak .global .u32 shared = 2000;\n"
                                ".weak .func " STEP " { st.param.u32 [out], 1; ret; }\n";

static CUresult add(CUlinkState link, const char *ptx, const char *name) {
  return cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)ptx, strlen(ptx) + 1, name, 0, NULL, NULL);
}

// What the kernel of an image stores.
static unsigned result_of(const void *image) {
  CUmodule module;
  CUfunction run;
  CUdeviceptr word;
  void *arguments[] = {&word};
  OK(cuModuleLoadData(&module, image));
  OK(cuModuleGetFunction(&run, module, "run"));
  OK(cuMemAlloc(&word, 4));
  OK(cuLaunchKernel(run, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  return word_at(word);
}

static bool strong_beats_weak_and_statics_stay_apart(void) {
  CUlinkState link, again;
  void *weak, *strong, *relinked;
  size_t bytes;
  OK(cuLinkCreate(0, NULL, NULL, &link));
  OK(add(link, CALLER, NULL));
  OK(add(link, WEAK, NULL));
  OK(cuLinkComplete(link, &weak, NULL));
  OK(add(link, STEPS, NULL));
  OK(add(link, WEAK, NULL));
  OK(cuLinkComplete(link, &strong, &bytes));
  EXPECT(result_of(weak) == 2001 && result_of(strong) == 1030);

  EXPECT(!memcmp(strong, "\177ELF", 4));
  OK(cuLinkCreate(0, NULL, NULL, &again));
  OK(cuLinkAddData(again, CU_JIT_INPUT_CUBIN, strong, bytes, "first", 0, NULL, NULL));
  OK(cuLinkDestroy(link));
  OK(cuLinkComplete(again, &relinked, NULL));
  EXPECT(result_of(relinked) == 1030);
  OK(cuLinkDestroy(again));
  return true;
}

static bool files_as_people_save_them(void) {
  char path[] = "/tmp/telewarp-link-XXXXXX";
  FILE *file = fdopen(mkstemp(path), "w");
  fputs("\xEF\xBB\xBF", file);
  for (const char *c = STEPS; *c; c++) *c == '\n' ? fputs("\r\n", file) : fputc(*c, file);
  fclose(file);
  CUlinkState link;
  void *image;
  OK(cuLinkCreate(0, NULL, NULL, &link));
  OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)CALLER, strlen(CALLER), NULL, 0, NULL, NULL));
  OK(cuLinkAddFile(link, CU_JIT_INPUT_PTX, path, 0, NULL, NULL));
  unlink(path);
  GIVES(CUDA_ERROR_FILE_NOT_FOUND, cuLinkAddFile(link, CU_JIT_INPUT_PTX, path, 0, NULL, NULL));
  OK(cuLinkComplete(link, &image, NULL));
  EXPECT(result_of(image) == 1030);
  OK(cuLinkDestroy(link));
  return true;
}

static bool errors_gather_in_the_log_and_spoil_nothing(void) {
  char errors[1024] = "stale", notes[8] = "stale";
  CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                         CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                         CU_JIT_WALL_TIME};
  void *values[] = {errors, (void *)sizeof errors, notes, (void *)sizeof notes, NULL}, *image;
  CUlinkState link;
  OK(cuLinkCreate(5, keys, values, &link));
  EXPECT(!*errors && !*notes);
  OK(add(link, CALLER, "caller.ptx"));
  GIVES(CUDA_ERROR_INVALID_PTX, cuLinkComplete(link, &image, NULL));
  GIVES(CUDA_ERROR_INVALID_PTX, add(link, HEAD ".func f() {\n ret }", "broken.ptx"));
  GIVES(CUDA_ERROR_INVALID_PTX, add(link, HEAD ".visible .global .u64 shared;", "wide.ptx"));
  OK(add(link, STEPS, "steps.ptx"));
  GIVES(CUDA_ERROR_INVALID_PTX, add(link, STEPS, "copy.ptx"));
  OK(cuLinkComplete(link, &image, NULL));
  EXPECT(result_of(image) == 1030);
  EXPECT(strstr(errors, "undefined reference to `s") && strstr(errors, "` in caller.ptx"));
  EXPECT(strstr(errors, "broken.ptx: line 5") && strstr(errors, "of 8 bytes in wide.ptx"));
  EXPECT(strstr(errors, "in both steps.ptx and copy.ptx"));
  float milliseconds;
  memcpy(&milliseconds, &values[4], sizeof milliseconds);
  EXPECT((size_t)values[1] == strlen(errors) && milliseconds > 0);
  OK(cuLinkDestroy(link));
  return true;
}

static bool bad_arguments(void) {
  CUlinkState link;
  void *image, *ptx = (void *)STEPS, *value = NULL;
  CUjit_option unknown = CU_JIT_NUM_OPTIONS, of_the_link = CU_JIT_WALL_TIME;
  INVALID(cuLinkCreate(0, NULL, NULL, NULL));
  INVALID(cuLinkCreate(1, NULL, NULL, &link));
  INVALID(cuLinkCreate(1, &unknown, &value, &link));
  OK(cuLinkCreate(0, NULL, NULL, &link));
  GIVES(CUDA_ERROR_INVALID_PTX, cuLinkComplete(link, &image, NULL));
  INVALID(cuLinkComplete(link, NULL, NULL));
  INVALID(cuLinkAddData(link, CU_JIT_INPUT_PTX, NULL, 10, NULL, 0, NULL, NULL));
  INVALID(cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx, 0, NULL, 0, NULL, NULL));
  INVALID(cuLinkAddData(link, CU_JIT_NUM_INPUT_TYPES, ptx, sizeof STEPS, NULL, 0, NULL, NULL));
  INVALID(cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx, sizeof STEPS, NULL, 1, &of_the_link, &value));
  INVALID(cuLinkAddFile(link, CU_JIT_INPUT_PTX, NULL, 0, NULL, NULL));
  for (CUjitInputType type = 0; type < CU_JIT_INPUT_NVVM; type++)
    if (type != CU_JIT_INPUT_PTX)
      GIVES(CUDA_ERROR_INVALID_IMAGE, cuLinkAddData(link, type, ptx, 9, NULL, 0, NULL, NULL));
  GIVES(CUDA_ERROR_NOT_SUPPORTED,
        cuLinkAddData(link, CU_JIT_INPUT_NVVM, ptx, 9, NULL, 0, NULL, NULL));
  OK(cuLinkDestroy(link));
  GIVES(CUDA_ERROR_INVALID_HANDLE, add(link, STEPS, NULL));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuLinkComplete(link, &image, NULL));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuLinkDestroy(link));
  return true;
}

MAIN(CASE(strong_beats_weak_and_statics_stay_apart), CASE(files_as_people_save_them),
     CASE(errors_gather_in_the_log_and_spoil_nothing), CASE(bad_arguments))
