// Streams, hardware queues and events. Expects two devices of 6 compute units.
#include <pthread.h>

#include "check.h"

static hipEvent_t recorded(hipStream_t stream, unsigned flags) {
    hipEvent_t event;
    OK(hipEventCreateWithFlags(&event, flags));
    OK(hipEventRecord(event, stream));
    return event;
}

CASE(the_null_stream_and_blocking_streams_wait_for_each_other) {
    hipStream_t blocking = new_stream(hipStreamDefault), apart = new_stream(hipStreamNonBlocking);
    hipStream_t pairs[][2] = {{blocking, NULL}, {NULL, blocking}, {hipStreamPerThread, NULL}};
    for (int i = 0; i < 3; i++) {
        atomic_int *done = occupy(pairs[i][0]);
        OK(hipEventSynchronize(recorded(pairs[i][1], 0)));
        CHECK(*done);
    }
    sem_t *gate = hold(apart);
    OK(hipEventSynchronize(recorded(NULL, 0)));
    EQUAL(hipStreamQuery(apart), hipErrorNotReady);
    sem_post(gate);
    OK(hipStreamDestroy(apart));
    OK(hipStreamDestroy(blocking));
    EQUAL(hipStreamQuery(apart), hipErrorContextIsDestroyed);
}

CASE(the_fifth_stream_shares_a_queue_unless_it_has_a_mask) {
    OK(hipSetDevice(1));
    hipStream_t streams[5], masked;
    for (int i = 0; i < 5; i++) streams[i] = new_stream(hipStreamNonBlocking);
    sem_t *gates[4];
    for (int i = 0; i < 4; i++) {
        OK(hipEventSynchronize(recorded(streams[i], 0)));
        gates[i] = hold(streams[i]);
    }
    hipEvent_t behind = recorded(streams[4], 0);
    EQUAL(hipExtStreamCreateWithCUMask(&masked, 1, (uint32_t[]){0xc0}), hipErrorInvalidValue);
    OK(hipExtStreamCreateWithCUMask(&masked, 1, (uint32_t[]){0xf5}));
    OK(hipEventSynchronize(recorded(masked, 0)));
    usleep(30000);
    EQUAL(hipEventQuery(behind), hipErrorNotReady);
    for (int i = 0; i < 4; i++) sem_post(gates[i]);
    OK(hipEventSynchronize(behind));

    uint32_t mask, flags;
    OK(hipExtStreamGetCUMask(masked, 1, &mask));
    EQUAL(mask, 0x35);
    OK(hipStreamGetFlags(masked, &flags));
    EQUAL(flags, hipStreamDefault);
    OK(hipStreamDestroy(masked));
    OK(hipSetDevice(0));
    hipEvent_t elsewhere = recorded(NULL, 0);
    EQUAL(hipEventRecord(elsewhere, streams[0]), hipErrorInvalidHandle);
}

CASE(priorities_are_clamped) {
    int least, greatest, priority;
    hipStream_t stream;
    OK(hipDeviceGetStreamPriorityRange(&least, &greatest));
    CHECK(greatest < least);
    OK(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, -100));
    OK(hipStreamGetPriority(stream, &priority));
    EQUAL(priority, greatest);
    EQUAL(hipStreamCreateWithFlags(&stream, 2), hipErrorInvalidValue);
}

CASE(a_wait_keeps_the_recording_that_it_saw) {
    hipStream_t first = new_stream(hipStreamNonBlocking), second = new_stream(hipStreamNonBlocking);
    atomic_int *done = occupy(first);
    hipEvent_t event = recorded(first, hipEventDisableTiming);
    OK(hipStreamWaitEvent(second, event, 0));
    OK(hipEventRecord(event, NULL));
    OK(hipEventDestroy(event));
    OK(hipStreamSynchronize(second));
    CHECK(*done);
}

CASE(events_measure_time_once_both_are_reached) {
    float ms;
    hipEvent_t start = recorded(NULL, 0), unrecorded;
    occupy(NULL);
    sem_t *gate = hold(NULL);
    hipEvent_t stop = recorded(NULL, 0), untimed = recorded(NULL, hipEventDisableTiming);
    (void)hipGetLastError();
    EQUAL(hipEventElapsedTime(&ms, start, stop), hipErrorNotReady);
    OK(hipGetLastError());
    sem_post(gate);
    while (hipEventQuery(untimed) == hipErrorNotReady) usleep(100);
    OK(hipEventElapsedTime(&ms, start, stop));
    CHECK(ms >= 30);
    OK(hipEventElapsedTime(&ms, stop, start));
    CHECK(ms <= -30);
    EQUAL(hipEventElapsedTime(&ms, start, untimed), hipErrorInvalidHandle);
    OK(hipEventCreate(&unrecorded));
    OK(hipEventQuery(unrecorded));
    EQUAL(hipEventElapsedTime(&ms, start, unrecorded), hipErrorInvalidHandle);
    EQUAL(hipEventCreateWithFlags(&unrecorded, hipEventInterprocess), hipErrorInvalidValue);
}

static void note_thread(hipStream_t stream, hipError_t status, void *thread) {
    CHECK(!stream);
    OK(status);
    *(pthread_t *)thread = pthread_self();
}

CASE(callbacks_run_on_another_thread) {
    for (int i = 0; i < 100; i++) {
        pthread_t thread = pthread_self();
        OK(hipStreamAddCallback(NULL, note_thread, &thread, 0));
        OK(hipStreamSynchronize(NULL));
        CHECK(!pthread_equal(thread, pthread_self()));
    }
}
