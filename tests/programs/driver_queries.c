// The small getters and setters of devices, contexts, streams and functions, and the error log.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include "driver_check.h"
#include <unistd.h>

// Their header is not part of the compiler's package.
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);

static int attribute(CUdevice_attribute which) {
  int value = -1;
  cuDeviceGetAttribute(&value, which, 0);
  return value;
}

static bool device_queries(void) {
  CUdevprop properties;
  CUuuid first, second;
  int major, minor, version, can, access;
  size_t total, free_bytes, also_total;
  OK(cuDriverGetVersion(&version));
  OK(cuDeviceComputeCapability(&major, &minor, 0));
  EXPECT(version >= CUDA_VERSION && major == 8 && minor == 6);
  OK(cuDeviceGetProperties(&properties, 0));
  EXPECT(properties.maxThreadsDim[2] == 64 && properties.SIMDWidth == 32);
  EXPECT(properties.clockRate == attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
  EXPECT(properties.textureAlign == attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT));
  INVALID(cuDeviceGetProperties(NULL, 0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuDeviceGetProperties(&properties, 99));
  OK(cuDeviceGetUuid(&first, 0));
  OK(cuDeviceGetUuid(&second, 1));
  EXPECT(memcmp(&first, &second, sizeof first));
  OK(cuDeviceTotalMem(&total, 0));
  OK(cuMemGetInfo(&free_bytes, &also_total));
  EXPECT(total == also_total && free_bytes <= total);
  OK(cuDeviceCanAccessPeer(&can, 0, 1));
  OK(cuDeviceGetP2PAttribute(&access, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 0, 1));
  EXPECT(can == 1 && access == 1);
  return true;
}

static bool no_native_atomics(void) {
  const CUatomicOperation asked[] = {CU_ATOMIC_OPERATION_CAS, CU_ATOMIC_OPERATION_MAX};
  unsigned with_host = 1, with_peer = 1;
  OK(cuDeviceGetHostAtomicCapabilities(&with_host, asked, 1, 0));
  OK(cuDeviceGetP2PAtomicCapabilities(&with_peer, asked, 1, 0, 1));
  EXPECT(!with_host && !with_peer);
  INVALID(cuDeviceGetHostAtomicCapabilities(&with_host, asked + 1, 1, 0));
  INVALID(cuDeviceGetHostAtomicCapabilities(&with_host, asked, 0, 0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuDeviceGetP2PAtomicCapabilities(&with_peer, asked, 1, 0, 0));
  return true;
}

static bool all_have_the_whole_device(void) {
  CUdevResource of[3];
  CUexecAffinityParam affinity;
  CUgreenCtx green = (CUgreenCtx)1;
  int supported = 1;
  unsigned units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  OK(cuDeviceGetDevResource(0, &of[0], CU_DEV_RESOURCE_TYPE_SM));
  OK(cuCtxGetDevResource(context, &of[1], CU_DEV_RESOURCE_TYPE_SM));
  OK(cuStreamGetDevResource(NULL, &of[2], CU_DEV_RESOURCE_TYPE_SM));
  for (int i = 0; i < 3; i++) EXPECT(of[i].type == CU_DEV_RESOURCE_TYPE_SM && of[i].sm.smCount == units);
  GIVES(CUDA_ERROR_INVALID_RESOURCE_TYPE, cuDeviceGetDevResource(0, of, CU_DEV_RESOURCE_TYPE_INVALID));
  INVALID(cuCtxGetDevResource(context, NULL, CU_DEV_RESOURCE_TYPE_SM));
  OK(cuStreamGetGreenCtx(NULL, &green));
  OK(cuDeviceGetExecAffinitySupport(&supported, CU_EXEC_AFFINITY_TYPE_SM_COUNT, 0));
  OK(cuCtxGetExecAffinity(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT));
  EXPECT(!green && !supported && affinity.param.smCount.val == units);
  GIVES(CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY, cuCtxGetExecAffinity(&affinity, 7));
  return true;
}

static bool context_settings(void) {
  CUfunc_cache preference;
  CUsharedconfig banks;
  CUdevice device;
  unsigned flags, version;
  size_t value;
  OK(cuCtxSetFlags(CU_CTX_SCHED_BLOCKING_SYNC));
  OK(cuCtxGetFlags(&flags));
  OK(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_L1));
  OK(cuCtxGetCacheConfig(&preference));
  EXPECT(flags == CU_CTX_SCHED_BLOCKING_SYNC && preference == CU_FUNC_CACHE_PREFER_L1);
  OK(cuCtxSetSharedMemConfig(CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE));
  OK(cuCtxGetSharedMemConfig(&banks));
  OK(cuCtxGetApiVersion(context, &version));
  OK(cuCtxGetDevice(&device));
  EXPECT(banks == CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE && version >= 3020 && device == 0);
  INVALID(cuCtxSetFlags(CU_CTX_SCHED_SPIN | CU_CTX_SCHED_YIELD));
  INVALID(cuCtxSetCacheConfig(9));
  INVALID(cuCtxSetSharedMemConfig(9));
  for (CUlimit limit = 0; limit <= CU_LIMIT_PERSISTING_L2_CACHE_SIZE; limit++) {
    OK(cuCtxGetLimit(&value, limit));
    OK(cuCtxSetLimit(limit, value));
  }
  INVALID(cuCtxGetLimit(&value, 99));
  return true;
}

static bool calls_that_need_a_context(void) {
  OK(cuCtxResetPersistingL2Cache());
  OK(cuProfilerStart());
  OK(cuProfilerStop());
  OK(cuCtxPopCurrent(NULL));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxResetPersistingL2Cache());
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuProfilerStart());
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuProfilerStop());
  return true;
}

static bool the_last_to_detach_destroys(void) {
  CUcontext made, attached;
  unsigned long long id, outer_id;
  OK(cuCtxCreate(&made, NULL, 0, 0));
  INVALID(cuCtxAttach(&attached, 1));
  OK(cuCtxAttach(&attached, 0));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxDetach(context));
  OK(cuCtxDetach(attached));
  OK(cuCtxGetId(made, &id));
  OK(cuCtxDetach(made));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxGetId(made, &id));
  OK(cuCtxGetId(NULL, &outer_id));
  EXPECT(attached == made && id != outer_id);
  return true;
}

static bool stream_queries(void) {
  CUstream stream;
  CUcontext owner;
  CUdevice device;
  unsigned flags;
  unsigned long long id, legacy_id;
  int least, greatest, priority;
  OK(cuCtxGetStreamPriorityRange(&least, &greatest));
  OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest - 5));
  OK(cuStreamGetPriority(stream, &priority));
  OK(cuStreamGetFlags(stream, &flags));
  EXPECT(greatest < least && priority == greatest && flags == CU_STREAM_NON_BLOCKING);
  OK(cuStreamGetCtx(stream, &owner));
  OK(cuStreamGetDevice(stream, &device));
  OK(cuStreamGetId(stream, &id));
  OK(cuStreamGetId(NULL, &legacy_id));
  EXPECT(owner == context && device == 0 && id != legacy_id);
  INVALID(cuStreamGetFlags(stream, NULL));
  return true;
}

static bool function_queries(void) {
  CUmodule module, owner;
  CUfunction add;
  CUfunctionLoadingState state;
  const char *name;
  size_t count, offset, size;
  int value;
  OK(load_add(&module, &add));
  OK(cuFuncIsLoaded(&state, add));
  EXPECT(state == CU_FUNCTION_LOADING_STATE_UNLOADED);
  OK(cuFuncLoad(add));
  OK(cuFuncIsLoaded(&state, add));
  OK(cuFuncGetModule(&owner, add));
  OK(cuFuncGetName(&name, add));
  EXPECT(state == CU_FUNCTION_LOADING_STATE_LOADED && owner == module && !strcmp(name, "add"));
  OK(cuFuncGetParamCount(add, &count));
  OK(cuFuncGetParamInfo(add, 1, &offset, &size));
  EXPECT(count == 2 && offset == 8 && size == 4);
  INVALID(cuFuncGetParamInfo(add, 2, &offset, &size));
  for (int a = 0; a < CU_FUNC_ATTRIBUTE_MAX; a++) OK(cuFuncGetAttribute(&value, a, add));
  INVALID(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_MAX, add));
  OK(cuFuncSetCacheConfig(add, CU_FUNC_CACHE_PREFER_SHARED));
  OK(cuFuncSetSharedMemConfig(add, CU_SHARED_MEM_CONFIG_DEFAULT_BANK_SIZE));
  INVALID(cuFuncSetCacheConfig(add, 9));
  INVALID(cuFuncSetSharedMemConfig(add, 9));
  return true;
}

static bool kernel_queries(void) {
  const CUfunction_attribute carveout = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
  CUlibrary library, owner;
  CUkernel kernel;
  CUfunction function;
  const char *name;
  size_t count, offset, size;
  int of_kernel, of_function;
  OK(cuLibraryLoadData(&library, PTX, NULL, NULL, 0, NULL, NULL, 0));
  OK(cuLibraryGetKernel(&kernel, library, "add"));
  OK(cuKernelGetLibrary(&owner, kernel));
  OK(cuKernelGetName(&name, kernel));
  OK(cuKernelGetParamCount(kernel, &count));
  OK(cuKernelGetParamInfo(kernel, 0, &offset, &size));
  EXPECT(owner == library && !strcmp(name, "add") && count == 2 && offset == 0 && size == 8);
  OK(cuKernelSetAttribute(carveout, 25, kernel, 0));
  OK(cuKernelGetAttribute(&of_kernel, carveout, kernel, 0));
  OK(cuKernelGetFunction(&function, kernel));
  OK(cuFuncGetAttribute(&of_function, carveout, function));
  EXPECT(of_kernel == 25 && of_function == 25);
  OK(cuKernelSetCacheConfig(kernel, CU_FUNC_CACHE_PREFER_L1, 0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuKernelSetCacheConfig(kernel, CU_FUNC_CACHE_PREFER_L1, 99));
  OK(cuLibraryUnload(library));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuKernelGetName(&name, kernel));
  return true;
}

static bool module_queries(void) {
  CUlibrary library;
  CUmodule module, other;
  CUfunction add, listed;
  CUmoduleLoadingMode mode;
  unsigned kernels, functions;
  char path[] = "/tmp/module-XXXXXX";
  EXPECT(write(mkstemp(path), PTX, sizeof PTX - 1) == sizeof PTX - 1);
  OK(cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0));
  EXPECT(!unlink(path));
  OK(cuLibraryGetKernelCount(&kernels, library));
  OK(cuLibraryGetModule(&module, library));
  OK(cuModuleGetFunctionCount(&functions, module));
  OK(cuModuleEnumerateFunctions(&listed, 1, module));
  OK(cuModuleGetFunction(&add, module, "add"));
  OK(cuModuleGetLoadingMode(&mode));
  EXPECT(kernels == 1 && functions == 1 && listed == add && mode == CU_MODULE_LAZY_LOADING);
  OK(cuModuleLoadFatBinary(&other, PTX));
  OK(cuModuleGetFunction(&listed, other, "add"));
  EXPECT(listed != add);
  INVALID(cuModuleLoadFatBinary(&other, NULL));
  GIVES(CUDA_ERROR_FILE_NOT_FOUND, cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0));
  return true;
}

static void count_failures(void *count, CUlogLevel level, char *message, size_t length) {
  cuDeviceGetCount(NULL); // A failure in here does not call this again.
  *(int *)count += level == CU_LOG_LEVEL_ERROR && length == strlen(message);
}

static bool the_error_log(void) {
  CUlogIterator at, for_file;
  CUlogsCallbackHandle listener;
  char text[512], path[] = "/tmp/error-log-XXXXXX";
  size_t size = sizeof text;
  int count = 0;
  OK(cuLogsCurrent(&at, 0));
  for_file = at;
  INVALID(cuStreamCreate(NULL, 0));
  OK(cuLogsDumpToMemory(&at, text, &size, 0));
  EXPECT(size == strlen(text) && strstr(text, "cuStreamCreate") && text[size - 1] == '\n');
  int file = mkstemp(path);
  OK(cuLogsDumpToFile(&for_file, path, 0));
  EXPECT(for_file == at && read(file, text, sizeof text) == (ssize_t)size && !unlink(path));
  OK(cuLogsDumpToMemory(&at, text, &size, 0));
  EXPECT(size == 0);
  size = 4;
  INVALID(cuLogsDumpToMemory(NULL, text, &size, 0));
  EXPECT(size == 0);

  OK(cuLogsRegisterCallback(count_failures, &count, &listener));
  INVALID(cuLogsCurrent(&at, 1));
  OK(cuLogsUnregisterCallback(listener));
  INVALID(cuLogsUnregisterCallback(listener));
  EXPECT(count == 1);
  return true;
}

MAIN(CASE(device_queries), CASE(no_native_atomics), CASE(all_have_the_whole_device),
     CASE(context_settings), CASE(calls_that_need_a_context), CASE(the_last_to_detach_destroys),
     CASE(stream_queries), CASE(function_queries), CASE(kernel_queries), CASE(module_queries),
     CASE(the_error_log))
