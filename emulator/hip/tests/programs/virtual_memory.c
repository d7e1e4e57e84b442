// Reservations, physical memory and mappings. Expects two devices.
#include "check.h"

#define CHUNK (2 * MIB)
#define READ_WRITE hipMemAccessFlagsProtReadWrite

static void map_writable(void *start, hipMemGenericAllocationHandle_t handle) {
    OK(hipMemMap(start, CHUNK, 0, handle, 0));
    OK(allow(start, CHUNK, READ_WRITE));
}

static void store(void *address, uint32_t word) { OK(hipMemcpyHtoD(address, &word, 4)); }

CASE(a_hint_is_honoured_only_when_free) {
    void *const hint = (void *)0x200000000000;
    const size_t size = 4096 * GIB;
    void *first, *second;
    OK(hipMemAddressReserve(&first, size, CHUNK, hint, 0));
    CHECK(first == hint);
    OK(hipMemAddressReserve(&second, size, GIB, (char *)hint + size - GIB, 0));
    CHECK((char *)second >= (char *)hint + size || (char *)second + size <= (char *)hint);
    EQUAL((uintptr_t)second % GIB, 0);
    OK(hipMemAddressFree(second, size));
    OK(hipMemAddressFree(first, size));
    OK(hipMemAddressReserve(&first, size, 0, hint, 0));
    CHECK(first == hint);
    EQUAL(hipMemAddressReserve(&second, 100, 0, NULL, 0), hipErrorOutOfMemory);
    EQUAL(hipMemAddressReserve(&second, CHUNK, 3, NULL, 0), hipErrorOutOfMemory);
}

CASE(physical_memory_is_on_a_device_in_whole_granules) {
    size_t granule;
    OK(hipMemGetAllocationGranularity(&granule, &ON_DEVICE_0, hipMemAllocationGranularityMinimum));
    hipMemGenericAllocationHandle_t handle;
    EQUAL(hipMemCreate(&handle, granule + 1, &ON_DEVICE_0, 0), hipErrorInvalidValue);
    EQUAL(hipMemCreate(&handle, free_memory() + granule, &ON_DEVICE_0, 0), hipErrorOutOfMemory);
    hipMemAllocationProp on_host = ON_DEVICE_0;
    on_host.location.type = hipMemLocationTypeHost;
    EQUAL(hipMemCreate(&handle, granule, &on_host, 0), hipErrorInvalidValue);
}

CASE(memory_is_free_once_released_and_unmapped) {
    size_t before = free_memory();
    char *start = reserve(CHUNK);
    OK(hipMemRelease(map_new(start, CHUNK)));
    EQUAL(free_memory(), before - CHUNK);
    EQUAL(hipMemAddressFree(start, CHUNK), hipErrorUnknown);
    OK(hipMemUnmap(start, CHUNK));
    EQUAL(free_memory(), before);
    hipMemGenericAllocationHandle_t handle = map_new(start, CHUNK);
    OK(hipMemUnmap(start, CHUNK));
    EQUAL(free_memory(), before - CHUNK);
    OK(hipMemRelease(handle));
    EQUAL(free_memory(), before);
    OK(hipMemAddressFree(start, CHUNK));
}

CASE(access_is_granted_to_each_device_for_whole_mappings) {
    char *start = reserve(CHUNK);
    map_new(start, CHUNK);
    EQUAL(hipMemset(start, 0, 4), hipErrorUnknown);
    EQUAL(allow(start, CHUNK / 2, READ_WRITE), hipErrorInvalidValue);
    OK(allow(start, CHUNK, hipMemAccessFlagsProtRead));
    CHECK(word_at(start) != 0);
    EQUAL(hipMemset(start, 0, 4), hipErrorUnknown);
    OK(allow(start, CHUNK, READ_WRITE));
    unsigned long long flags;
    OK(hipMemGetAccess(&flags, &ON_DEVICE_0.location, start + 8));
    EQUAL(flags, READ_WRITE);
    OK(hipSetDevice(1));
    EQUAL(hipMemset(start, 0, 4), hipErrorUnknown);
    OK(hipSetDevice(0));
}

CASE(a_failed_mapping_shows_only_when_access_is_set) {
    char *start = reserve(2 * CHUNK);
    hipMemGenericAllocationHandle_t handle = map_new(start, CHUNK);
    EQUAL(hipMemMap(start + CHUNK, 4096, 4096, handle, 0), hipErrorInvalidValue);
    map_new(start + MIB, CHUNK);
    EQUAL(allow(start + MIB, CHUNK, READ_WRITE), hipErrorInvalidValue);
}

CASE(linear_transfers_span_adjacent_mappings) {
    char *start = reserve(2 * CHUNK), *seam = start + CHUNK, host[8];
    map_new(start, CHUNK);
    map_new(seam, CHUNK);
    OK(allow(start, 2 * CHUNK, READ_WRITE));
    OK(hipMemset(seam - 4, 9, 8));
    EQUAL(word_at(seam - 2), 0x09090909);
    EQUAL(hipMemset(seam, 0, CHUNK + 1), hipErrorInvalidValue);
    EQUAL(hipMemcpy2D(host, 4, seam - 4, 4, 4, 2, hipMemcpyDefault), hipErrorInvalidValue);
    EQUAL(hipMemUnmap(start, 2 * CHUNK), hipErrorInvalidValue);
}

CASE(contents_follow_the_handle) {
    char *start = reserve(3 * CHUNK), *second = start + CHUNK, *third = second + CHUNK;
    hipMemGenericAllocationHandle_t a = map_new(start, CHUNK);
    OK(allow(start, CHUNK, READ_WRITE));
    store(start + 8, 1);
    OK(hipMemUnmap(start, CHUNK));

    hipMemGenericAllocationHandle_t b = map_new(start, CHUNK);
    OK(allow(start, CHUNK, READ_WRITE));
    CHECK(word_at(start + 8) > 1);
    store(start + 8, 2);
    map_writable(second, a);
    EQUAL(word_at(second + 8), 1);

    map_writable(third, b);
    EQUAL(word_at(third + 8), 2);
    store(third + 8, 3);
    EQUAL(word_at(start + 8), 3);
}

CASE(contents_outlive_their_reservation) {
    char *old = reserve(CHUNK), *new = reserve(CHUNK);
    hipMemGenericAllocationHandle_t handle = map_new(old, CHUNK);
    OK(allow(old, CHUNK, READ_WRITE));
    store(old + CHUNK - 4, 5);
    OK(hipMemUnmap(old, CHUNK));
    OK(hipMemAddressFree(old, CHUNK));
    map_writable(new, handle);
    EQUAL(word_at(new + CHUNK - 4), 5);
}

CASE(mapping_waits_for_blocking_streams_alone) {
    hipStream_t blocking = new_stream(hipStreamDefault);
    sem_t *gate = hold(new_stream(hipStreamNonBlocking));
    char *start = reserve(CHUNK);
    atomic_int *done = occupy(blocking);
    map_new(start, CHUNK);
    CHECK(*done);
    done = occupy(blocking);
    OK(hipMemUnmap(start, CHUNK));
    CHECK(*done);
    sem_post(gate);
}
