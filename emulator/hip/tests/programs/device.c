// Devices, their properties and errors. Expects two devices of 1 GiB and 6 compute units.
#include <dlfcn.h>
#include <pthread.h>

#include "check.h"

CASE(properties_have_the_layout_of_the_header) {
    struct {
        hipDeviceProp_t p;
        int after;
    } out;
    memset(&out, 0x55, sizeof out);
    OK(hipGetDeviceProperties(&out.p, 1));
    EQUAL(out.after, 0x55555555);
    EQUAL(out.p.asicRevision, 0);
    CHECK(!strcmp(out.p.name, "AMD Instinct MI300X (emulated)"));
    CHECK(!strcmp(out.p.gcnArchName, "gfx942:sramecc+:xnack-"));
    EQUAL(out.p.totalGlobalMem, GIB);
    EQUAL(out.p.multiProcessorCount, 6);
    EQUAL(out.p.warpSize, 64);
    EQUAL(out.p.sharedMemPerBlock, 64 * KIB);
    EQUAL(out.p.maxThreadsPerBlock, 1024);
    CHECK(out.p.arch.hasDoubles && out.p.arch.has3dGrid && !out.p.arch.hasDynamicParallelism);

    char text[64], expected[64];
    OK(hipDeviceGetName(text, 4, 1));
    CHECK(!strcmp(text, "AMD"));
    OK(hipDeviceGetPCIBusId(text, sizeof text, 1));
    sprintf(expected, "%04x:%02x:%02x.0", out.p.pciDomainID, out.p.pciBusID, out.p.pciDeviceID);
    CHECK(!strcmp(text, expected));
    hipUUID first, second;
    OK(hipDeviceGetUuid(&first, 0));
    OK(hipDeviceGetUuid(&second, 1));
    CHECK(!memcmp(&second, &out.p.uuid, sizeof second) && memcmp(&first, &second, sizeof first));
}

CASE(attributes_have_the_numbers_of_the_header) {
    hipDeviceProp_t p;
    OK(hipGetDeviceProperties(&p, 1));
    int value;
#define SAME(attribute, expected)                                        \
    OK(hipDeviceGetAttribute(&value, hipDeviceAttribute##attribute, 1)); \
    EQUAL(value, expected)
    SAME(EccEnabled, p.ECCEnabled);
    SAME(AsyncEngineCount, p.asyncEngineCount);
    SAME(CanMapHostMemory, p.canMapHostMemory);
    SAME(CanUseHostPointerForRegisteredMem, p.canUseHostPointerForRegisteredMem);
    SAME(ClockRate, p.clockRate);
    SAME(ConcurrentKernels, p.concurrentKernels);
    SAME(CooperativeLaunch, p.cooperativeLaunch);
    SAME(DeviceOverlap, p.deviceOverlap);
    SAME(GlobalL1CacheSupported, p.globalL1CacheSupported);
    SAME(LocalL1CacheSupported, p.localL1CacheSupported);
    SAME(HostNativeAtomicSupported, p.hostNativeAtomicSupported);
    SAME(L2CacheSize, p.l2CacheSize);
    SAME(ComputeCapabilityMajor, p.major);
    SAME(ComputeCapabilityMinor, p.minor);
    SAME(ManagedMemory, p.managedMemory);
    SAME(MaxBlocksPerMultiProcessor, p.maxBlocksPerMultiProcessor);
    SAME(MaxBlockDimZ, p.maxThreadsDim[2]);
    SAME(MaxGridDimX, p.maxGridSize[0]);
    SAME(MaxGridDimZ, p.maxGridSize[2]);
    SAME(MaxThreadsPerBlock, p.maxThreadsPerBlock);
    SAME(MaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor);
    SAME(MaxPitch, p.memPitch);
    SAME(MemoryBusWidth, p.memoryBusWidth);
    SAME(MemoryClockRate, p.memoryClockRate);
    SAME(MultiprocessorCount, p.multiProcessorCount);
    SAME(PhysicalMultiProcessorCount, p.multiProcessorCount);
    SAME(PciBusId, p.pciBusID);
    SAME(MaxRegistersPerBlock, p.regsPerBlock);
    SAME(MaxRegistersPerMultiprocessor, p.regsPerMultiprocessor);
    SAME(MaxSharedMemoryPerBlock, p.sharedMemPerBlock);
    SAME(SharedMemPerBlockOptin, p.sharedMemPerBlockOptin);
    SAME(SharedMemPerMultiprocessor, p.sharedMemPerMultiprocessor);
    SAME(MaxSharedMemoryPerMultiprocessor, p.maxSharedMemoryPerMultiProcessor);
    SAME(StreamPrioritiesSupported, p.streamPrioritiesSupported);
    SAME(TotalConstantMemory, p.totalConstMem);
    SAME(TotalGlobalMem, p.totalGlobalMem);
    SAME(UnifiedAddressing, p.unifiedAddressing);
    SAME(WarpSize, p.warpSize);
    SAME(HostRegisterSupported, p.hostRegisterSupported);
    SAME(ClockInstructionRate, p.clockInstructionRate);
    SAME(IsLargeBar, p.isLargeBar);
    SAME(MemoryPoolsSupported, 0);
    SAME(VirtualMemoryManagementSupported, 1);
    SAME(WallClockRate, 100000);
    EQUAL(hipDeviceGetAttribute(&value, hipDeviceAttributeCudaCompatibleEnd, 0),
          hipErrorInvalidValue);
    EQUAL(hipDeviceGetAttribute(&value, hipDeviceAttributeWarpSize, 2), hipErrorInvalidDevice);
}

CASE(errors_have_the_names_and_texts_of_the_real_library) {
    void *real = dlopen(getenv("REAL_HIP"), RTLD_LAZY | RTLD_DEEPBIND);
    CHECK(real);
    const char *(*name)(hipError_t) = dlsym(real, "hipGetErrorName");
    const char *(*text)(hipError_t) = dlsym(real, "hipGetErrorString");
    CHECK(name != hipGetErrorName);
    int known = 0;
    for (hipError_t code = 0; code <= hipErrorUnknown; code++) {
        if (code != hipErrorUnknown && !strcmp(hipGetErrorName(code), "hipErrorUnknown")) continue;
        CHECK(!strcmp(hipGetErrorName(code), name(code)));
        CHECK(!strcmp(hipGetErrorString(code), text(code)));
        known++;
    }
    CHECK(known > 20);
}

static void *on_a_new_thread(void *unused) {
    int device;
    OK(hipGetDevice(&device));
    EQUAL(device, 0);
    OK(hipGetLastError());
    return unused;
}

CASE(the_device_and_the_last_error_belong_to_the_thread) {
    int count;
    OK(hipGetDeviceCount(&count));
    EQUAL(hipSetDevice(count), hipErrorInvalidDevice);
    OK(hipSetDevice(1));
    pthread_t thread;
    pthread_create(&thread, NULL, on_a_new_thread, NULL);
    pthread_join(thread, NULL);
    EQUAL(hipPeekAtLastError(), hipErrorInvalidDevice);
    EQUAL(hipGetLastError(), hipErrorInvalidDevice);
    OK(hipGetLastError());
    OK(hipSetDevice(0));
}

CASE(neighbours_are_one_xgmi_hop_apart) {
    uint32_t kind, hops;
    OK(hipExtGetLinkTypeAndHopCount(0, 1, &kind, &hops));
    EQUAL(kind, 4);
    EQUAL(hops, 1);
    EQUAL(hipExtGetLinkTypeAndHopCount(1, 1, &kind, &hops), hipErrorInvalidValue);
    EQUAL(hipExtGetLinkTypeAndHopCount(0, 1, NULL, &hops), hipErrorInvalidValue);
}

CASE(the_stack_limit_is_rounded_and_bounded) {
    size_t bytes;
    OK(hipDeviceGetLimit(&bytes, hipLimitStackSize));
    EQUAL(bytes, KIB);
    OK(hipDeviceSetLimit(hipLimitStackSize, 4001));
    EQUAL(hipDeviceSetLimit(hipLimitStackSize, 128 * KIB), hipErrorInvalidValue);
    OK(hipDeviceGetLimit(&bytes, hipLimitStackSize));
    EQUAL(bytes, 4016);
    EQUAL(hipDeviceSetLimit(hipLimitPrintfFifoSize, MIB), hipErrorUnsupportedLimit);
}
