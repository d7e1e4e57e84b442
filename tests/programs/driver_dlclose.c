// A program that is not linked with the driver opens it, and closes it with work in flight.
#include "driver_check.h"
#include <dlfcn.h>
#include <semaphore.h>

#define CALL(name, ...) ((__typeof__(name) *)dlsym(driver, SYMBOL(name)))(__VA_ARGS__)
#define SYMBOL(name) #name

static sem_t closed, finished;

static void outlast_the_library(void *unused) {
  sem_wait(&closed);
  sem_post(&finished);
}

static bool open_use_and_close(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT(driver);
  OK(CALL(cuInit, 0));
  OK(CALL(cuDevicePrimaryCtxRetain, &context, 0));
  OK(CALL(cuCtxSetCurrent, context));
  OK(CALL(cuStreamSynchronize, CU_STREAM_PER_THREAD));
  OK(CALL(cuLaunchHostFunc, CU_STREAM_PER_THREAD, outlast_the_library, NULL));
  EXPECT(!dlclose(driver));
  EXPECT(!sem_post(&closed) && !sem_wait(&finished));
  return true;
}

int main(void) {
  sem_init(&closed, 0, 0);
  sem_init(&finished, 0, 0);
  bool ok = !dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) && open_use_and_close() && open_use_and_close();
  printf("%d passed, %d failed\n", ok, !ok);
  return !ok;
}
