// What the test programs share. Each is a list of CASEs, compiled against AMD's headers, and runs
// the case that its argument names, or all of them.
#pragma once

#include <hip/hip_runtime_api.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define EQUAL(actual, expected) equal((long long)(actual), (long long)(expected), #actual, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, hipSuccess)

static inline void equal(long long actual, long long expected, const char *text, int line) {
    if (actual == expected) return;
    fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, actual, expected);
    exit(1);
}

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static int case_count;

#define CASE(function)                                              \
    static void function(void);                                     \
    __attribute__((constructor)) static void add_##function(void) { \
        cases[case_count].name = #function;                         \
        cases[case_count++].run = function;                         \
    }                                                               \
    static void function(void)

int main(int argc, char **argv) {
    alarm(120);  // A deadlock fails the test.
    int ran = 0;
    for (int i = 0; i < case_count; i++) {
        if (argc > 1 && strcmp(argv[1], cases[i].name)) continue;
        cases[i].run();
        ran++;
    }
    return ran == 0;
}

static inline void *device_memory(size_t bytes) {
    void *address;
    OK(hipMalloc(&address, bytes));
    return address;
}

static inline void *pinned_zeros(size_t bytes) {
    void *address;
    OK(hipHostMalloc(&address, bytes, 0));
    return memset(address, 0, bytes);
}

static inline size_t free_memory(void) {
    size_t available, total;
    OK(hipMemGetInfo(&available, &total));
    return available;
}

static inline uint32_t word_at(const void *address) {
    uint32_t word;
    OK(hipMemcpy(&word, address, sizeof word, hipMemcpyDeviceToHost));
    return word;
}

static inline hipStream_t new_stream(unsigned flags) {
    hipStream_t stream;
    OK(hipStreamCreateWithFlags(&stream, flags));
    return stream;
}

static inline void wait_at(void *gate) { sem_wait(gate); }

// Holds `stream` until the result is passed to sem_post.
static inline sem_t *hold(hipStream_t stream) {
    sem_t *gate = malloc(sizeof *gate);
    sem_init(gate, 0, 0);
    OK(hipLaunchHostFunc(stream, wait_at, gate));
    return gate;
}

static inline void set_slowly(void *flag) {
    usleep(30000);
    *(atomic_int *)flag = 1;
}

// Keeps `stream` busy for a while, and then sets the result.
static inline atomic_int *occupy(hipStream_t stream) {
    atomic_int *done = calloc(1, sizeof *done);
    OK(hipLaunchHostFunc(stream, set_slowly, done));
    return done;
}

static const hipMemAllocationProp ON_DEVICE_0 = {
    .type = hipMemAllocationTypePinned,
    .location = {hipMemLocationTypeDevice, 0},
};

static inline char *reserve(size_t bytes) {
    void *start;
    OK(hipMemAddressReserve(&start, bytes, 0, NULL, 0));
    return start;
}

static inline hipMemGenericAllocationHandle_t map_new(void *start, size_t bytes) {
    hipMemGenericAllocationHandle_t handle;
    OK(hipMemCreate(&handle, bytes, &ON_DEVICE_0, 0));
    OK(hipMemMap(start, bytes, 0, handle, 0));
    return handle;
}

static inline hipError_t allow(void *start, size_t bytes, hipMemAccessFlags flags) {
    hipMemAccessDesc access = {ON_DEVICE_0.location, flags};
    return hipMemSetAccess(start, bytes, &access, 1);
}

// The code object built from kernels.cl, in the working directory.
static inline char *image(void) {
    static char bytes[1 << 20];
    FILE *file = fopen("kernels.hsaco", "rb");
    CHECK(file && fread(bytes, 1, sizeof bytes, file) > 0);
    fclose(file);
    return bytes;
}

static inline hipFunction_t kernel(const char *name) {
    hipModule_t module;
    hipFunction_t function;
    OK(hipModuleLoadData(&module, image()));
    OK(hipModuleGetFunction(&function, module, name));
    return function;
}

// Launches one lane of a kernel whose one argument is an address.
static inline void run_on(hipFunction_t function, hipStream_t stream, void *address) {
    OK(hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&address}, NULL));
}
