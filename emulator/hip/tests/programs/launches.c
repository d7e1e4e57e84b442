// Modules and launches. Expects two devices of 6 compute units.
#include "check.h"

#define LAUNCH hipModuleLaunchKernel

CASE(arguments_come_as_pointers_or_in_a_buffer) {
    hipFunction_t affine = kernel("affine");
    struct {
        char offset;
        int *values;
        int factor;
    } in = {5, device_memory(300 * sizeof(int)), 3};
    void *pointers[] = {&in.offset, &in.values, &in.factor};
    size_t size = sizeof in;
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &in, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     HIP_LAUNCH_PARAM_END};
    sem_t *gate = hold(NULL);
    OK(LAUNCH(affine, 3, 1, 1, 100, 1, 1, 0, NULL, pointers, NULL));
    in.factor = 7;
    OK(LAUNCH(affine, 2, 1, 1, 100, 1, 1, 0, NULL, NULL, extra));
    in.factor = 0;
    sem_post(gate);
    for (int i = 0; i < 300; i++) EQUAL(word_at(in.values + i), i * (i < 200 ? 7 : 3) + 5);

    EQUAL(LAUNCH(affine, 1, 1, 1, 1, 1, 1, 0, NULL, pointers, extra), hipErrorInvalidValue);
    EQUAL(LAUNCH(affine, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), hipErrorInvalidValue);
    size = 16;
    EQUAL(LAUNCH(affine, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra), hipErrorInvalidValue);
}

CASE(launches_are_held_to_the_limits) {
    hipFunction_t f = kernel("increment");
    void *counter = device_memory(4), *in[] = {&counter};
    EQUAL(LAUNCH(f, 0, 1, 1, 1, 1, 1, 0, NULL, in, NULL), hipErrorInvalidValue);
    EQUAL(LAUNCH(f, 1, 65537, 1, 1, 1, 1, 0, NULL, in, NULL), hipErrorInvalidValue);
    EQUAL(LAUNCH(f, 1 << 24, 1, 1, 256, 1, 1, 0, NULL, in, NULL), hipErrorInvalidConfiguration);
    EQUAL(LAUNCH(f, 1, 1, 1, 32, 32, 2, 0, NULL, in, NULL), hipErrorInvalidConfiguration);
    EQUAL(LAUNCH(f, 1, 1, 1, 257, 1, 1, 0, NULL, in, NULL), hipErrorLaunchFailure);
    EQUAL(LAUNCH(f, 1, 1, 1, 1, 1, 1, 64 * KIB + 1, NULL, in, NULL), hipErrorInvalidValue);
    OK(LAUNCH(f, 1, 1, 1, 256, 1, 1, 64 * KIB, NULL, in, NULL));
    OK(hipModuleLaunchCooperativeKernel(f, 6, 1, 1, 64, 1, 1, 64 * KIB, NULL, in));
    EQUAL(hipModuleLaunchCooperativeKernel(f, 7, 1, 1, 64, 1, 1, 64 * KIB, NULL, in),
          hipErrorCooperativeLaunchTooLarge);
    OK(hipSetDevice(1));
    EQUAL(LAUNCH(f, 1, 1, 1, 1, 1, 1, 0, NULL, in, NULL), hipErrorInvalidDevice);
    OK(hipSetDevice(0));
}

CASE(functions_report_their_resources) {
    hipFunction_t f = kernel("use_lds");
    int value;
    OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, f));
    EQUAL(value, 32 * KIB);
    OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, f));
    EQUAL(value, 32 * KIB);
    OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, f));
    EQUAL(value, 256);
    OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_BINARY_VERSION, f));
    EQUAL(value, 94);
    OK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&value, f, 64, 0));
    EQUAL(value, 2);
    OK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&value, f, 64, 1));
    EQUAL(value, 1);
}

CASE(bad_images_and_stale_handles_are_refused) {
    const int machine = 48;  // The low byte of the ELF header's flags.
    hipModule_t module;
    hipFunction_t f;
    EQUAL(hipModuleLoadData(&module, (char[64]){"no ELF file"}), hipErrorInvalidImage);
    char *for_gfx90a = image();
    for_gfx90a[machine] = 0x3f;
    EQUAL(hipModuleLoadData(&module, for_gfx90a), hipErrorNoBinaryForGpu);
    OK(hipModuleLoadData(&module, image()));
    EQUAL(hipModuleGetFunction(&f, module, "absent"), hipErrorNotFound);
    OK(hipModuleGetFunction(&f, module, "trap"));
    OK(hipModuleUnload(module));
    EQUAL(LAUNCH(f, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&f}, NULL), hipErrorInvalidHandle);
}

CASE(more_launches_than_a_queue_holds_all_run) {
    hipFunction_t increment = kernel("increment");
    int *counter = pinned_zeros(4);
    for (int i = 0; i < 5000; i++) run_on(increment, NULL, counter);
    OK(hipDeviceSynchronize());
    EQUAL(*counter, 5000);
}

CASE(kernels_in_two_streams_run_together) {
    hipStream_t first = new_stream(hipStreamNonBlocking), second = new_stream(hipStreamNonBlocking);
    int *flag = pinned_zeros(4);
    run_on(kernel("await_flag"), first, flag);
    run_on(kernel("increment"), second, flag);
    OK(hipStreamSynchronize(first));
    EQUAL(*flag, 1);
}

CASE(a_query_returns_from_a_kernel_that_it_started_and_that_waits) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    hipFunction_t await_flag = kernel("await_flag"), increment = kernel("increment");
    atomic_int *flag = pinned_zeros(4), *counter = pinned_zeros(4);
    for (int round = 0; round < 50; round++) {
        *flag = 0;
        run_on(await_flag, stream, flag);
        run_on(increment, stream, counter);
        for (int i = 0; i < 3; i++) EQUAL(hipStreamQuery(stream), hipErrorNotReady);
        EQUAL(*counter, round);
        *flag = 1;
        while (hipStreamQuery(stream) == hipErrorNotReady) usleep(50);
        EQUAL(*counter, round + 1);
    }
    OK(hipStreamDestroy(stream));
}

CASE(a_kernel_reaches_a_peer_once_allowed) {
    OK(hipSetDevice(1));
    void *remote = device_memory(4);
    OK(hipMemcpyHtoD(remote, &(int){8}, 4));
    OK(hipSetDevice(0));
    OK(hipDeviceEnablePeerAccess(1, 0));
    run_on(kernel("increment"), NULL, remote);
    EQUAL(word_at(remote), 9);
}

CASE(a_masked_stream_runs_on_its_units) {
    hipStream_t stream;
    OK(hipExtStreamCreateWithCUMask(&stream, 1, (uint32_t[]){0x6}));
    int *values = device_memory(64 * 256 * sizeof(int)), factor = 2;
    void *in[] = {&(char){0}, &values, &factor};
    OK(LAUNCH(kernel("affine"), 64, 1, 1, 256, 1, 1, 0, stream, in, NULL));
    EQUAL(word_at(values + 16000), 32000);
}
