// Devices, contexts, symbol look-up, threads, fork, and recovery from a dead worker.
#define _GNU_SOURCE
#include "driver_check.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static bool device_facts(void) {
  int value, count;
  char text[32];
  const char *name;
  for (int a = 1; a < CU_DEVICE_ATTRIBUTE_MAX; a++) OK(cuDeviceGetAttribute(&value, a, 0));
  OK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0));
  EXPECT(value == 99 << 10);
  OK(cuDeviceGetCount(&count));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuDeviceGet(&value, count));
  INVALID(cuDeviceGetCount(NULL));
  INVALID(cuDeviceGetAttribute(&value, 0, 0));
  OK(cuDeviceGetName(text, 4, 0));
  EXPECT(strlen(text) == 3);
  OK(cuDeviceGetPCIBusId(text, sizeof text, count - 1));
  OK(cuDeviceGetByPCIBusId(&value, text));
  EXPECT(value == count - 1);
  OK(cuGetErrorName(CUDA_ERROR_INVALID_PTX, &name));
  EXPECT(!strcmp(name, "CUDA_ERROR_INVALID_PTX"));
  INVALID(cuGetErrorString(12345, &name));
  return true;
}

static bool finds(const char *name, int version, int flags, const char *symbol) {
  void *found;
  OK(cuGetProcAddress(name, &found, version, flags, NULL));
  EXPECT(found && found == dlsym(RTLD_DEFAULT, symbol));
  return true;
}

static bool symbols_by_version(void) {
  const int per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  EXPECT(finds("cuCtxCreate", 11030, 0, "cuCtxCreate_v2"));
  EXPECT(finds("cuCtxCreate", 13000, per_thread, "cuCtxCreate_v4"));
  EXPECT(finds("cuMemcpyHtoD", 12000, 0, "cuMemcpyHtoD_v2"));
  EXPECT(finds("cuMemcpyHtoD", 12000, per_thread, "cuMemcpyHtoD_v2_ptds"));
  void *found;
  CUdriverProcAddressQueryResult why;
  OK(cuGetProcAddress("cuNothing", &found, 12000, 0, &why));
  EXPECT(!found && why == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  OK(cuGetProcAddress("cuLibraryUnload", &found, 11080, 0, &why));
  EXPECT(!found && why == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  const void *table;
  INVALID(cuGetExportTable(&table, &(CUuuid){{1}}));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuGraphicsUnregisterResource(NULL));
  return true;
}

static bool stack_and_stale_handles(void) {
  CUcontext inner, top;
  CUstream stream;
  CUevent event;
  CUdeviceptr memory;
  OK(cuCtxCreate(&inner, NULL, 0, 0));
  OK(cuStreamCreate(&stream, 0));
  OK(cuEventCreate(&event, 0));
  OK(cuMemAlloc(&memory, 1));
  OK(cuCtxDestroy(inner));
  OK(cuCtxGetCurrent(&top));
  EXPECT(top == context);
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxPushCurrent(inner));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuStreamSynchronize(stream));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuEventRecord(event, NULL));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuStreamDestroy((CUstream)0x1234));
  INVALID(cuMemFree(memory));
  OK(cuCtxPopCurrent(&top));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&memory, 1));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxPopCurrent(&top));
  OK(cuCtxPushCurrent(context));
  return true;
}

static bool primary_context(void) {
  CUcontext first, second;
  unsigned flags;
  int active;
  size_t limit;
  OK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD));
  OK(cuDevicePrimaryCtxRetain(&first, 0));
  OK(cuDevicePrimaryCtxRetain(&second, 0));
  EXPECT(first == second);
  OK(cuDevicePrimaryCtxRelease(0));
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT(active && flags == CU_CTX_SCHED_YIELD);
  OK(cuCtxPushCurrent(first));
  OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4096));
  OK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
  EXPECT(limit == 4096);
  OK(cuDevicePrimaryCtxRelease(0));
  GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuCtxSynchronize());
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuDevicePrimaryCtxRelease(0));
  OK(cuCtxPopCurrent(NULL));
  return true;
}

static bool count_in_own_stream(CUfunction add) {
  OK(cuCtxSetCurrent(context));
  for (unsigned round = 0; round < 20; round++) {
    CUdeviceptr word;
    unsigned got;
    OK(cuMemAlloc(&word, 4));
    OK(cuMemcpyHtoD(word, &round, 4));
    OK(launch_add(add, word, 1, CU_STREAM_PER_THREAD));
    OK(cuMemcpyDtoHAsync(&got, word, 4, CU_STREAM_PER_THREAD));
    OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    EXPECT(got == round + 101);
    OK(cuMemFree(word));
  }
  return true;
}

static void *count_thread(void *add) { return count_in_own_stream(add) ? add : NULL; }

static bool many_threads(void) {
  CUmodule module;
  CUfunction add;
  pthread_t threads[8];
  OK(load_add(&module, &add));
  for (int i = 0; i < 8; i++) EXPECT(!pthread_create(&threads[i], NULL, count_thread, add));
  for (int i = 0; i < 8; i++) {
    void *result;
    EXPECT(!pthread_join(threads[i], &result) && result);
  }
  return true;
}

static bool forked_child_is_refused(void) {
  OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
  pid_t child = fork();
  if (!child)
    exit(cuInit(0) != CUDA_ERROR_NOT_INITIALIZED || cuCtxSynchronize() != CUDA_ERROR_NOT_INITIALIZED);
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  OK(cuCtxSynchronize());
  return true;
}

static bool fault_sticks_until_contexts_are_gone(void) {
  CUmodule module;
  CUfunction add;
  CUdeviceptr word;
  OK(load_add(&module, &add));
  OK(launch_add(add, 0x1000, 1, NULL));
  GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuCtxSynchronize());
  GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemAlloc(&word, 4));
  OK(cuCtxDestroy(context));
  OK(cuCtxCreate(&context, NULL, 0, 0));
  OK(load_add(&module, &add));
  OK(cuMemAlloc(&word, 4));
  OK(cuMemsetD32(word, 1, 1));
  OK(launch_add(add, word, 2, NULL));
  EXPECT(word_at(word) == 103);
  return true;
}

MAIN(CASE(device_facts), CASE(symbols_by_version), CASE(stack_and_stale_handles),
     CASE(primary_context), CASE(many_threads), CASE(forked_child_is_refused),
     CASE(fault_sticks_until_contexts_are_gone))
