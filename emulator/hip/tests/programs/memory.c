// Allocations, copies and fills. Expects two devices of 1 GiB.
#include "check.h"

CASE(memory_is_counted_and_runs_out) {
    size_t before = free_memory();
    void *all = device_memory(before), *more;
    EQUAL(free_memory(), 0);
    EQUAL(hipMalloc(&more, 1), hipErrorOutOfMemory);
    OK(hipSetDevice(1));
    OK(hipFree(device_memory(MIB)));
    OK(hipSetDevice(0));
    EQUAL(hipFree((char *)all + 4096), hipErrorInvalidValue);
    OK(hipFree(all));
    EQUAL(hipFree(all), hipErrorInvalidValue);
    EQUAL(free_memory(), before);
    EQUAL(hipMalloc(&more, SIZE_MAX), hipErrorOutOfMemory);
    EQUAL(hipHostMalloc(&more, GIB << 12, 0), hipErrorOutOfMemory);
    CHECK(!device_memory(0));
}

static size_t resident_bytes(void) {
    size_t total, resident;
    FILE *file = fopen("/proc/self/statm", "r");
    EQUAL(fscanf(file, "%zu %zu", &total, &resident), 2);
    fclose(file);
    return resident * getpagesize();
}

CASE(new_memory_is_garbage_and_not_yet_committed) {
    size_t before = resident_bytes();
    for (int round = 0; round < 2; round++) {
        char *memory = device_memory(900 * MIB);
        for (size_t at = 0; at < 900 * MIB; at += 299 * MIB) {
            CHECK(word_at(memory + at) != 0 && word_at(memory + at) != word_at(memory + at + 4));
            OK(hipMemset(memory + at, 0, 8));
        }
        CHECK(resident_bytes() < before + 100 * MIB);
        OK(hipFree(memory));
    }
}

CASE(transfers_are_checked_against_the_allocation) {
    char *memory = device_memory(100), host[101] = {0};
    OK(hipMemcpyHtoD(memory, host, 100));
    EQUAL(hipMemcpyHtoD(memory, host, 101), hipErrorInvalidValue);
    EQUAL(hipMemcpyDtoH(host, memory + 1, 100), hipErrorInvalidValue);
    EQUAL(hipMemcpyDtoH(host, memory, SIZE_MAX), hipErrorInvalidValue);
    EQUAL(hipMemsetD32(memory, 0, 26), hipErrorInvalidValue);
    EQUAL(hipMemsetD32(memory, 0, SIZE_MAX / 4 + 2), hipErrorInvalidValue);
    EQUAL(hipMemset(host, 0, 1), hipErrorInvalidValue);
    EQUAL(hipMemcpy(memory, NULL, 1, hipMemcpyDefault), hipErrorInvalidValue);
    EQUAL(hipMemcpy(host, host + 1, 1, hipMemcpyDeviceToHost), hipErrorInvalidValue);
    EQUAL(hipMemcpy(memory, host, 1, 5), hipErrorInvalidMemcpyDirection);
    EQUAL(hipMemcpy2D(memory, 4, host, 8, 5, 2, hipMemcpyDefault), hipErrorInvalidPitchValue);
    EQUAL(hipMemcpy2D(memory, 50, host, 1, 1, 3, hipMemcpyDefault), hipErrorInvalidValue);
    OK(hipMemcpy(NULL, NULL, 0, hipMemcpyDefault));
}

CASE(fills_and_pitched_copies_move_the_right_bytes) {
    char *first = device_memory(16), *second = device_memory(16), host[17] = {0};
    OK(hipMemsetD32(first, 0x64636261, 4));
    OK(hipMemsetD16(first + 2, 0x7978, 2));
    OK(hipMemsetD8Async(first + 15, '!', 1, NULL));
    OK(hipMemcpyDtoD(second, first, 16));
    OK(hipMemcpy2D(second + 8, 4, "12.34", 3, 2, 2, hipMemcpyHostToDevice));
    OK(hipMemset2D(second + 3, 4, '_', 1, 2));
    OK(hipMemcpyDtoH(host, second, 16));
    CHECK(!strcmp(host, "abx_xyc_12cd34c!"));
}

CASE(only_pinned_copies_and_small_uploads_return_early) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    uint32_t *memory = device_memory(4), *pinned = pinned_zeros(4), pageable = 7;
    sem_t *gate = hold(stream);
    OK(hipMemcpyHtoDAsync(memory, &pageable, 4, stream));
    pageable = 0;
    OK(hipMemcpyDtoHAsync(pinned, memory, 4, stream));
    EQUAL(*pinned, 0);
    sem_post(gate);
    OK(hipMemcpyDtoHAsync(&pageable, memory, 4, stream));
    EQUAL(pageable, 7);
    EQUAL(*pinned, 7);
}

CASE(a_plain_fill_or_device_copy_may_be_unfinished) {
    char *memory = device_memory(8);
    sem_t *gate = hold(NULL);
    OK(hipMemset(memory, 1, 4));
    OK(hipMemcpyDtoD(memory + 4, memory, 4));
    EQUAL(hipStreamQuery(NULL), hipErrorNotReady);
    sem_post(gate);
    EQUAL(word_at(memory + 4), 0x01010101);
}

CASE(freeing_waits_for_every_stream) {
    void *memory = device_memory(4);
    atomic_int *done = occupy(new_stream(hipStreamNonBlocking));
    OK(hipFree(memory));
    CHECK(*done);
}

CASE(registered_memory_is_known_until_it_is_unregistered) {
    char *host = calloc(1, 100);
    void *device;
    EQUAL(hipHostGetDevicePointer(&device, host, 0), hipErrorInvalidValue);
    OK(hipHostRegister(host, 100, hipHostRegisterMapped));
    EQUAL(hipHostRegister(host + 99, 1, 0), hipErrorHostMemoryAlreadyRegistered);
    EQUAL(hipHostRegister((void *)4096, 1, 0), hipErrorInvalidValue);
    OK(hipHostGetDevicePointer(&device, host + 10, 0));
    OK(hipMemset(device, 3, 1));
    EQUAL(host[10], 3);
    EQUAL(hipHostFree(host), hipErrorInvalidValue);
    OK(hipHostUnregister(host));
    EQUAL(hipHostUnregister(host), hipErrorHostMemoryNotRegistered);
}

CASE(copies_between_devices_need_no_peer_access) {
    void *first = device_memory(4);
    OK(hipSetDevice(1));
    void *second = device_memory(4);
    OK(hipMemsetD32(second, 42, 1));
    OK(hipMemcpyPeer(first, 0, second, 1, 4));
    EQUAL(word_at(first), 42);
    EQUAL(hipMemcpyPeer(first, 0, second, 2, 4), hipErrorInvalidDevice);
    EQUAL(hipDeviceDisablePeerAccess(0), hipErrorPeerAccessNotEnabled);
    EQUAL(hipDeviceEnablePeerAccess(1, 0), hipErrorInvalidDevice);
    OK(hipDeviceEnablePeerAccess(0, 0));
    EQUAL(hipDeviceEnablePeerAccess(0, 0), hipErrorPeerAccessAlreadyEnabled);
    OK(hipSetDevice(0));
}
