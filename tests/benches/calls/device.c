// What the device itself takes for callbench's kernel, with HIP called directly.
//
//   cc -O2 device.c -o device -ldl
//   device LIBAMDHIP64 CODE_OBJECT SYMBOL [ARGUMENT_BYTES]
//
// The kernel adds one to the counter whose address starts its argument; the rest of the argument is
// zero. Each line is `name median unit`, under callbench's name for the same pattern of calls.
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BURST = 100000, DECODE_LAUNCHES = 300, MAX_SAMPLES = 5000, NON_BLOCKING = 1 };

#define HIP_API(X)                                                                               \
    X(hipModuleLoadData, void **, const void *)                                                  \
    X(hipModuleGetFunction, void **, void *, const char *)                                       \
    X(hipStreamCreateWithFlags, void **, unsigned)                                               \
    X(hipStreamSynchronize, void *)                                                              \
    X(hipMalloc, void **, size_t)                                                                \
    X(hipHostMalloc, void **, size_t, unsigned)                                                  \
    X(hipMemcpyHtoDAsync, void *, void *, size_t, void *)                                        \
    X(hipMemcpyDtoHAsync, void *, void *, size_t, void *)                                        \
    X(hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, void *, void **, void **)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
HIP_API(DECLARE)

#define FAIL(...) (fprintf(stderr, "device: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define CHECK(call)                                        \
    do {                                                   \
        int status = (call);                               \
        if (status) FAIL("%s returned %d", #call, status); \
    } while (0)

static void *kernel, *stream, *counter, *argument[512];
static size_t argument_bytes = sizeof argument;
static uint32_t *pinned, expected;

static void launch(int times) {
    // HIP's markers for the buffer, its size and the end of the list.
    void *extra[] = {(void *)1, argument, (void *)2, &argument_bytes, (void *)3};
    for (int i = 0; i < times; i++)
        CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, extra));
    expected += times;
}

static void write_counter(void) {
    pinned[0] = expected += 0x9e3779b9;
    CHECK(hipMemcpyHtoDAsync(counter, &pinned[0], sizeof *pinned, stream));
}

static void check_counter(void) {
    CHECK(hipMemcpyDtoHAsync(&pinned[1], counter, sizeof *pinned, stream));
    CHECK(hipStreamSynchronize(stream));
    if (pinned[1] != expected) FAIL("the counter is %u, not %u", pinned[1], expected);
}

static void launch_burst(void) {
    launch(BURST);
    CHECK(hipStreamSynchronize(stream));
}

static void launch_sync(void) {
    launch(1);
    CHECK(hipStreamSynchronize(stream));
}

static void decode_step(void) {
    write_counter();
    launch(DECODE_LAUNCHES);
    check_counter();
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int compare(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

// The median seconds of `count` calls, after one that warms up.
static double median(void (*pattern)(void), int count) {
    static double samples[MAX_SAMPLES];
    pattern();
    for (int i = 0; i < count; i++) {
        double start = now();
        pattern();
        samples[i] = now() - start;
    }
    check_counter();
    qsort(samples, count, sizeof *samples, compare);
    return samples[count / 2];
}

static void *read_image(const char *path) {
    static char image[1 << 20];
    FILE *file = fopen(path, "rb");
    if (!file || !fread(image, 1, sizeof image, file) || !feof(file))
        FAIL("%s is not a readable file of under 1 MiB", path);
    fclose(file);
    return image;
}

int main(int argc, char **argv) {
    if (argc == 5) argument_bytes = strtoul(argv[4], NULL, 10);
    if (argc < 4 || argc > 5 || !argument_bytes || argument_bytes > sizeof argument)
        FAIL("usage: device LIBAMDHIP64 CODE_OBJECT SYMBOL [ARGUMENT_BYTES, 1 to 4096]");
    void *library = dlopen(argv[1], RTLD_NOW), *module;
    if (!library) FAIL("%s", dlerror());
#define LOAD(name, ...) \
    if (!(*(void **)&name = dlsym(library, #name))) FAIL("%s lacks %s", argv[1], #name);
    HIP_API(LOAD)

    CHECK(hipModuleLoadData(&module, read_image(argv[2])));
    CHECK(hipModuleGetFunction(&kernel, module, argv[3]));
    CHECK(hipStreamCreateWithFlags(&stream, NON_BLOCKING));
    CHECK(hipMalloc(&counter, sizeof *pinned));
    CHECK(hipHostMalloc((void **)&pinned, 2 * sizeof *pinned, 0));
    argument[0] = counter;
    write_counter();

    printf("launch_async %.3f us\n", median(launch_burst, 3) / BURST * 1e6);
    printf("launch_sync_median %.3f us\n", median(launch_sync, MAX_SAMPLES) * 1e6);
    printf("decode_step %.3f ms\n", median(decode_step, 200) * 1e3);
    return 0;
}
