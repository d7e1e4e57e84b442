// Compiles kernels at run time with default options, as Python's libraries do, and runs the cubins.
//
// It loads the libraries that $NVRTC and $NVJITLINK name, unless it is built with -DLINKED.
// -DCREATE_LINK names the function that creates a link, of which each release adds one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>

#include "driver_check.h"

enum { INPUT_CUBIN = 1, INPUT_PTX = 2, INPUT_LTOIR = 3 };
enum { NVRTC_INVALID_OPTION = 5 };

// The functions are declared here so that one source serves both major versions.
#define NVRTC(X)                                                                       \
  X(nvrtcCreateProgram, void **, const char *, const char *, int, void *, void *)      \
  X(nvrtcCompileProgram, void *, int, const char **)                                   \
  X(nvrtcGetProgramLogSize, void *, size_t *)                                          \
  X(nvrtcGetCUBINSize, void *, size_t *)                                               \
  X(nvrtcGetCUBIN, void *, char *)                                                     \
  X(nvrtcGetPTXSize, void *, size_t *)                                                 \
  X(nvrtcGetPTX, void *, char *)                                                       \
  X(nvrtcGetLTOIRSize, void *, size_t *)                                               \
  X(nvrtcGetLTOIR, void *, char *)
#define NVJITLINK(X)                                                                   \
  X(CREATE_LINK, void **, unsigned, const char **)                                     \
  X(nvJitLinkAddData, void *, int, const void *, size_t, const char *)                 \
  X(nvJitLinkComplete, void *)                                                         \
  X(nvJitLinkGetLinkedCubinSize, void *, size_t *)                                     \
  X(nvJitLinkGetLinkedCubin, void *, char *)

#define QUOTED(name) #name
#ifdef LINKED
#define DECLARE(name, ...) int name(__VA_ARGS__);
#define FIND(name, ...)
#else
#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
#define FIND(name, ...) name = dlsym(library, QUOTED(name));
#endif
NVRTC(DECLARE)
NVJITLINK(DECLARE)

static const char WHOLE[] = "extern \"C\" __global__ void fill(int *out) {"
                            "  out[threadIdx.x] = 3 * threadIdx.x; }";
static const char CALLER[] = "__device__ int triple(int);"
                             "extern \"C\" __global__ void fill(int *out) {"
                             "  out[threadIdx.x] = triple(threadIdx.x); }";
static const char CALLEE[] = "__device__ int triple(int x) { return 3 * x; }";

typedef struct {
  char *bytes;
  size_t size;
} Image;

static bool fetch(Image *image, void *from, int size(void *, size_t *), int get(void *, char *)) {
  EXPECT(size(from, &image->size) == 0);
  image->bytes = calloc(image->size + 1, 1);
  EXPECT(get(from, image->bytes) == 0);
  return true;
}

// Compiles with one or two options, and expects not a word in the log.
static bool compile(Image *image, const char *source, int kind, const char *target,
                    const char *option) {
  void *program;
  size_t log_size;
  EXPECT(nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL) == 0);
  EXPECT(nvrtcCompileProgram(program, option ? 2 : 1, (const char *[]){target, option}) == 0);
  EXPECT(nvrtcGetProgramLogSize(program, &log_size) == 0 && log_size <= 1);
  if (kind == INPUT_PTX) return fetch(image, program, nvrtcGetPTXSize, nvrtcGetPTX);
  if (kind == INPUT_LTOIR) return fetch(image, program, nvrtcGetLTOIRSize, nvrtcGetLTOIR);
  return fetch(image, program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

static bool runs(Image cubin) {
  enum { THREADS = 40 };
  CUmodule module;
  CUfunction fill;
  CUdeviceptr out;
  int values[THREADS];
  EXPECT(memcmp(cubin.bytes, "\177ELF", 4) == 0);
  OK(cuModuleLoadData(&module, cubin.bytes));
  OK(cuModuleGetFunction(&fill, module, "fill"));
  OK(cuMemAlloc(&out, sizeof values));
  OK(cuLaunchKernel(fill, 1, 1, 1, THREADS, 1, 1, 0, NULL, (void *[]){&out}, NULL));
  OK(cuMemcpyDtoH(values, out, sizeof values));
  for (int i = 0; i < THREADS; i++) EXPECT(values[i] == 3 * i);
  return true;
}

static bool compiles(const char *target, const char *option) {
  Image cubin;
  return compile(&cubin, WHOLE, INPUT_CUBIN, target, option) && runs(cubin);
}

static bool links(int kind, const char *target, const char *option) {
  void *link;
  Image image;
  const char *options[] = {"-arch=sm_86", "-lto"}, *sources[] = {CALLER, CALLEE};
  EXPECT(CREATE_LINK(&link, kind == INPUT_LTOIR ? 2 : 1, options) == 0);
  for (int i = 0; i < 2; i++) {
    EXPECT(compile(&image, sources[i], kind, target, option));
    EXPECT(nvJitLinkAddData(link, kind, image.bytes, image.size, i ? "callee" : "caller") == 0);
  }
  EXPECT(nvJitLinkComplete(link) == 0);
  return fetch(&image, link, nvJitLinkGetLinkedCubinSize, nvJitLinkGetLinkedCubin) && runs(image);
}

static bool cubin(void) { return compiles("-arch=sm_86", NULL); }
static bool cubin_for_debugging(void) { return compiles("--gpu-architecture=sm_86", "-G"); }
static bool linked_ptx(void) { return links(INPUT_PTX, "-arch=compute_86", "-rdc=true"); }
static bool linked_cubins(void) { return links(INPUT_CUBIN, "-arch=sm_86", "-rdc=true"); }
static bool optimised_link(void) { return links(INPUT_LTOIR, "-arch=compute_86", "-dlto"); }

static bool ptx_is_left_alone(void) {
  Image ptx;
  EXPECT(compile(&ptx, WHOLE, INPUT_PTX, "-arch=compute_86", NULL));
  EXPECT(strstr(ptx.bytes, ".entry fill") && !strstr(ptx.bytes, ".loc"));
  return true;
}

static bool bad_options_and_none(void) {
  void *program;
  const char *options[] = {"-arch=sm_86", "--no-such-option"};
  EXPECT(nvrtcCreateProgram(&program, WHOLE, "kernel.cu", 0, NULL, NULL) == 0);
  EXPECT(nvrtcCompileProgram(program, 2, options) == NVRTC_INVALID_OPTION);
  EXPECT(nvrtcCreateProgram(&program, WHOLE, "kernel.cu", 0, NULL, NULL) == 0);
  EXPECT(nvrtcCompileProgram(program, 0, NULL) == 0);
  return true;
}

#ifndef LINKED
static void *load(const char *variable) {
  void *library = dlopen(getenv(variable), RTLD_NOW);
  if (!library) errx(1, "%s", dlerror());
  return library;
}

__attribute__((constructor)) static void load_compilers(void) {
  // Python's bindings ask this first, to learn whether a compiler is loaded.
  if (dlsym(RTLD_DEFAULT, "nvrtcCompileProgram")) errx(1, "NVRTC is found before it is loaded");
  if (dlsym(RTLD_NEXT, "dlsym") != dlsym) errx(1, "dlsym has lost track of its caller");
  void *library = load("NVRTC");
  NVRTC(FIND)
  library = load("NVJITLINK");
  NVJITLINK(FIND)
}
#endif

MAIN(CASE(cubin), CASE(cubin_for_debugging), CASE(linked_ptx), CASE(linked_cubins),
     CASE(optimised_link), CASE(ptx_is_left_alone), CASE(bad_options_and_none))
