// link_files (TYPE FILE)...: links the files, each of a CUjitInputType, and prints the word that
// the kernel `combine` of parts_main.cu stores.
#include "driver_check.h"

static char **words;

static bool link_and_run(void) {
  CUlinkState link;
  CUmodule module;
  CUfunction combine;
  CUdeviceptr word;
  void *image, *arguments[] = {&word};
  OK(cuLinkCreate(0, NULL, NULL, &link));
  for (; *words; words += 2) OK(cuLinkAddFile(link, atoi(words[0]), words[1], 0, NULL, NULL));
  OK(cuLinkComplete(link, &image, NULL));
  OK(cuModuleLoadData(&module, image));
  OK(cuLinkDestroy(link));
  OK(cuModuleGetFunction(&combine, module, "combine"));
  OK(cuMemAlloc(&word, 4));
  OK(cuLaunchKernel(combine, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  printf("%u\n", word_at(word));
  return true;
}

int main(int argc, char **argv) {
  words = argv + 1;
  return argc % 2 == 0 || !run_case(link_and_run);
}
