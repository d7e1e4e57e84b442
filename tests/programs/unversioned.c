// Linked with -lcuda. Opens the library whose names it is given, in that order, and checks that
// they all lead to one copy of it: `unversioned SYMBOL NAME...`.

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  void *first = NULL;
  for (int i = 2; i < argc; i++) {
    void *library = dlopen(argv[i], RTLD_NOW);
    void *symbol = library ? dlsym(library, argv[1]) : NULL;
    if (!symbol || (first && symbol != first)) {
      fprintf(stderr, "%s: %s\n", argv[i], symbol ? "a second copy" : dlerror());
      return 1;
    }
    first = symbol;
  }
  int version = 0;
  Dl_info found;
  if (cuDriverGetVersion(&version) != CUDA_SUCCESS || !dladdr(first, &found)) return 1;
  puts(found.dli_fname);
  return 0;
}
