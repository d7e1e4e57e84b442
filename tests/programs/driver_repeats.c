// Calls that a thread repeats: they allocate nothing, yet notice every change since the last time.
#include "driver_check.h"
#include <pthread.h>

static __thread unsigned allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

static CUmodule module;
static CUfunction add;
static CUstream own;
static CUdeviceptr word;

// Leaves 100 in `word`, from one launch.
static bool set_up(void) {
  OK(load_add(&module, &add));
  OK(cuStreamCreate(&own, 0));
  OK(cuMemAlloc(&word, 4));
  OK(cuMemsetD32(word, 0, 1));
  OK(launch_add(add, word, 0, own));
  return true;
}

static bool launches_do_not_allocate(void) {
  enum { LAUNCHES = 3000 };
  allocations = 0;
  EXPECT(set_up());
  EXPECT(allocations > 0); // The driver's are seen.
  CUstream streams[] = {own, NULL, CU_STREAM_PER_THREAD};
  for (int i = 0; i < 3; i++) {
    allocations = 0;
    for (int launch = 0; launch < LAUNCHES; launch++) OK(launch_add(add, word, 1, streams[i]));
    // What is left is for buffers that grow, and for packets.
    EXPECT(allocations < LAUNCHES / 10);
  }
  EXPECT(word_at(word) == 100 + 3 * LAUNCHES * 101);
  return true;
}

static void *destroy_stream(void *stream) { return (void *)cuStreamDestroy(stream); }
static void *unload_module(void *loaded) { return (void *)cuModuleUnload(loaded); }

static bool in_another_thread(void *(*work)(void *), void *argument) {
  pthread_t thread;
  void *result;
  return !pthread_create(&thread, NULL, work, argument) && !pthread_join(thread, &result) && !result;
}

static bool what_another_thread_destroys_is_gone(void) {
  EXPECT(set_up());
  EXPECT(in_another_thread(destroy_stream, own));
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_add(add, word, 0, own));
  OK(launch_add(add, word, 0, NULL));
  EXPECT(in_another_thread(unload_module, module));
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_add(add, word, 0, NULL));
  EXPECT(word_at(word) == 200);
  return true;
}

static bool the_default_stream_follows_the_context(void) {
  CUcontext other;
  EXPECT(set_up());
  OK(launch_add(add, word, 0, NULL));
  OK(cuCtxCreate(&other, NULL, 0, 0));
  GIVES(CUDA_ERROR_INVALID_HANDLE, launch_add(add, word, 0, NULL));
  OK(cuStreamSynchronize(NULL));
  OK(cuCtxPushCurrent(other));
  OK(cuCtxDestroy(other));
  GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuStreamSynchronize(NULL));
  OK(cuCtxSetCurrent(NULL));
  OK(launch_add(add, word, 0, NULL));
  EXPECT(word_at(word) == 300);
  return true;
}

static CUresult launch_in_shape(unsigned threads, unsigned shared_bytes) {
  unsigned amount = 0;
  void *arguments[] = {&word, &amount};
  return cuLaunchKernel(add, 1, 1, 1, threads, 1, 1, shared_bytes, own, arguments, NULL);
}

static bool limits_hold_for_a_launch_like_the_last(void) {
  EXPECT(set_up());
  OK(launch_in_shape(128, 1024));
  INVALID(launch_in_shape(160, 1024));
  OK(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 512));
  INVALID(launch_in_shape(128, 1024));
  INVALID(launch_in_shape(128, 1024));
  OK(launch_in_shape(128, 512));
  EXPECT(word_at(word) == 100 + 2 * 128 * 100);
  return true;
}

MAIN(CASE(launches_do_not_allocate), CASE(what_another_thread_destroys_is_gone),
     CASE(the_default_stream_follows_the_context), CASE(limits_hold_for_a_launch_like_the_last))
