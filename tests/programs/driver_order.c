// What a program may conclude from a call's return, and host threads that share a stream.
#include "driver_check.h"
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

enum { BUSY_BYTES = 64 << 20, ROUNDS = 4, ROWS = 2000, WORDS = ROWS * 2 };
enum { BULK_BYTES = 300 << 10, BULK_ROUNDS = 20 };

static CUdeviceptr memory;
static CUevent start, end;

// Leaves a stream with far more work than a round trip takes, between two events.
static bool make_busy(CUstream stream) {
  CUmodule module;
  CUfunction add;
  OK(load_add(&module, &add));
  OK(cuMemAlloc(&memory, BUSY_BYTES));
  OK(cuEventCreate(&start, 0));
  OK(cuEventCreate(&end, 0));
  OK(cuEventRecord(start, stream));
  OK(launch_add(add, memory, 1, stream));
  for (int i = 0; i < 8; i++) OK(cuMemsetD8Async(memory, i, BUSY_BYTES, stream));
  OK(cuEventRecord(end, stream));
  return true;
}

static bool events_are_done_after_an_upload(void) {
  float milliseconds = 0;
  EXPECT(make_busy(NULL));
  OK(cuMemcpyHtoD(memory, &milliseconds, sizeof milliseconds));
  OK(cuEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds > 0);
  return true;
}

static bool streams_are_done_after_a_free(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  EXPECT(make_busy(stream));
  OK(cuMemFree(memory));
  OK(cuStreamQuery(stream));
  OK(cuEventQuery(end));
  return true;
}

static void wait_for(void *gate) { sem_wait(gate); }

static bool a_query_does_not_wait_for_a_memset(void) {
  static sem_t gate;
  sem_init(&gate, 0, 0);
  OK(cuMemAlloc(&memory, sizeof gate));
  OK(cuMemcpyHtoD(memory, &gate, sizeof gate));
  OK(cuLaunchHostFunc(NULL, wait_for, &gate));
  OK(cuMemsetD32(memory, 7, 1));
  CUresult early = cuStreamQuery(NULL);
  sem_post(&gate);
  GIVES(CUDA_ERROR_NOT_READY, early);
  EXPECT(word_at(memory) == 7);
  return true;
}

static pthread_barrier_t together;

// Downloads a word and then uploads it with many others, a row each, in the legacy stream.
static bool upload_rows(void) {
  CUdeviceptr device;
  unsigned *host;
  OK(cuCtxSetCurrent(context));
  OK(cuMemAlloc(&device, WORDS * sizeof *host));
  OK(cuMemAllocHost((void **)&host, WORDS * sizeof *host));
  CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = host, .srcPitch = 8,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = device, .dstPitch = 8,
                        .WidthInBytes = 4, .Height = ROWS};
  for (unsigned round = 1; round <= ROUNDS; round++) {
    OK(cuMemsetD32(device + 4, round, 1));
    pthread_barrier_wait(&together);
    OK(cuMemcpyDtoHAsync(host + WORDS - 2, device + 4, 4, NULL));
    OK(cuMemcpy2DAsync(&rows, NULL));
    EXPECT(word_at(device + (WORDS - 2) * sizeof *host) == round);
  }
  return true;
}

// More threads than a link has room for send bulk data, while some uploads wait for their turn.
static bool upload_bulk(void) {
  CUdeviceptr device;
  unsigned *host;
  OK(cuCtxSetCurrent(context));
  OK(cuMemAlloc(&device, BULK_BYTES));
  OK(cuMemAllocHost((void **)&host, BULK_BYTES));
  for (unsigned round = 1; round <= BULK_ROUNDS; round++) {
    host[1] = round;
    pthread_barrier_wait(&together);
    if ((device / BULK_BYTES + round) % 5 == 0) {
      OK(cuMemcpyDtoHAsync(host, device, 4, NULL));
      OK(cuMemcpyHtoDAsync(device, host, BULK_BYTES, NULL));
    } else {
      OK(cuMemcpyHtoD(device, host, BULK_BYTES));
      OK(cuMemcpyHtoD(device, host, BULK_BYTES));
    }
    EXPECT(word_at(device + 4) == round);
  }
  return true;
}

static void *run_or_exit(void *work) {
  if (!((bool (*)(void))work)()) _exit(1);  // The others would wait at the barrier for ever.
  return NULL;
}

static bool in_threads(int count, bool (*work)(void)) {
  pthread_t threads[count];
  pthread_barrier_init(&together, NULL, count);
  for (int i = 0; i < count; i++) EXPECT(!pthread_create(&threads[i], NULL, run_or_exit, work));
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&together);
  return true;
}

static bool threads_upload_rows(void) { return in_threads(4, upload_rows); }
static bool threads_upload_bulk(void) { return in_threads(20, upload_bulk); }

MAIN(CASE(events_are_done_after_an_upload), CASE(streams_are_done_after_a_free),
     CASE(a_query_does_not_wait_for_a_memset), CASE(threads_upload_rows), CASE(threads_upload_bulk))
