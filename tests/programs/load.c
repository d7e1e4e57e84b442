// Heavy uses of the link, each checked: `load MODE AMOUNT`.
//
// A mode sets up, prints "ready" and waits for a line; then it works, prints its report, and
// pauses so again. In the pauses a test can read the memory of both sides.
#include "driver_check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

enum { BIAS = 100 };

static CUfunction add;
static CUstream own;
static CUdeviceptr counter;
static size_t amount;

static void pause_for_test(void) {
  puts("ready");
  for (int c; (c = getchar()) != EOF && c != '\n';) {}
}

static bool set_up(void) {
  CUmodule module;
  OK(load_add(&module, &add));
  OK(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
  OK(cuMemAlloc(&counter, 4));
  OK(launch_add(add, counter, 0, own));
  OK(cuMemsetD32Async(counter, 0, 1, own));
  OK(cuStreamSynchronize(own));
  return true;
}

static uint64_t pattern(uint64_t seed, size_t index) {
  return (index + (seed << 40)) * 0x9e3779b97f4a7c15;
}

static void fill(uint64_t *words, size_t bytes, uint64_t seed) {
  for (size_t i = 0; i < bytes / 8; i++) words[i] = pattern(seed, i);
}

static bool there_and_back(CUdeviceptr buffer, uint64_t *words, size_t bytes, uint64_t seed) {
  fill(words, bytes, seed);
  OK(cuMemcpyHtoD(buffer, words, bytes));
  memset(words, 0, bytes);
  OK(cuMemcpyDtoH(words, buffer, bytes));
  for (size_t i = 0; i < bytes / 8; i++) EXPECT(words[i] == pattern(seed, i));
  return true;
}

// Touches both buffers, so that their pages do not count as the copy's cost.
static bool allocate(CUdeviceptr *buffer, uint64_t **words) {
  EXPECT((*words = malloc(amount)));
  fill(*words, amount, 0);
  OK(cuMemAlloc(buffer, amount));
  OK(cuMemsetD32(*buffer, 1, amount / 4));
  OK(cuCtxSynchronize());
  return true;
}

// Copies AMOUNT bytes up and back.
static bool copy(void) {
  CUdeviceptr buffer;
  uint64_t *words;
  EXPECT(set_up() && allocate(&buffer, &words));
  pause_for_test();
  EXPECT(there_and_back(buffer, words, amount, getpid()));
  puts("right");
  pause_for_test();
  return true;
}

static atomic_size_t queued;
static size_t queued_when_released;

// Holds its stream until the launching thread has stopped, having finished or been stopped.
static void hold_stream(void *unused) {
  size_t before;
  do {
    before = queued;
    sleep(1);
  } while (queued != before);
  queued_when_released = before;
}

// Queues AMOUNT launches behind a held stream, and reports how many got in while it was held.
static bool queue(void) {
  EXPECT(set_up());
  pause_for_test();
  OK(cuLaunchHostFunc(own, hold_stream, NULL));
  for (; queued < amount; queued++) OK(launch_add(add, counter, 1, own));
  OK(cuStreamSynchronize(own));
  EXPECT(word_at(counter) == (unsigned)(amount * (BIAS + 1)));
  printf("%zu\n", queued_when_released);
  pause_for_test();
  return true;
}

// Launches and copies, with data that depend on AMOUNT, before and after the pause.
static bool session(void) {
  enum { BYTES = 1 << 20, LAUNCHES = 300 };
  static uint64_t words[BYTES / 8];
  CUdeviceptr buffer;
  EXPECT(set_up());
  OK(cuMemAlloc(&buffer, BYTES));
  for (unsigned round = 1; round <= 2; round++) {
    for (int i = 0; i < LAUNCHES; i++) OK(launch_add(add, counter, amount, own));
    EXPECT(there_and_back(buffer, words, BYTES, 2 * amount + round));
    OK(cuStreamSynchronize(own));
    EXPECT(word_at(counter) == round * LAUNCHES * (BIAS + amount));
    if (round == 1) pause_for_test();
  }
  puts("right");
  return true;
}

static double microseconds(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e6 + t.tv_nsec * 1e-3;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

enum Background { NOTHING, UPLOAD, DOWNLOAD };
static struct {
  enum Background kind;
  CUdeviceptr buffer;
  uint64_t *words;
  CUstream stream;
  CUresult result;
  atomic_bool done;
} bulk;

static void *run_background(void *unused) {
  CUresult result = cuCtxSetCurrent(context);
  if (bulk.kind == NOTHING) usleep(500000);
  if (!result && bulk.kind == UPLOAD)
    result = cuMemcpyHtoDAsync(bulk.buffer, bulk.words, amount, bulk.stream);
  if (!result && bulk.kind == DOWNLOAD)
    result = cuMemcpyDtoHAsync(bulk.words, bulk.buffer, amount, bulk.stream);
  bulk.result = result ? result : cuStreamSynchronize(bulk.stream);
  bulk.done = true;
  return NULL;
}

// Times a launch and synchronise every millisecond, while another stream copies AMOUNT bytes.
static bool beside(void) {
  static const char *const names[] = {"nothing", "upload", "download"};
  static double times[100000];
  EXPECT(set_up() && allocate(&bulk.buffer, &bulk.words));
  OK(cuStreamCreate(&bulk.stream, CU_STREAM_NON_BLOCKING));
  // The first upload to a buffer is the upload cache's.
  OK(cuMemcpyHtoD(bulk.buffer, bulk.words, amount));
  OK(cuCtxSynchronize());
  fill(bulk.words, amount, getpid());
  for (bulk.kind = NOTHING; bulk.kind <= DOWNLOAD; bulk.kind++) {
    pthread_t thread;
    size_t count = 0;
    bulk.done = false;
    double began = microseconds();
    EXPECT(!pthread_create(&thread, NULL, run_background, NULL));
    do {
      usleep(1000);
      double start = microseconds();
      OK(launch_add(add, counter, 1, own));
      OK(cuStreamSynchronize(own));
      times[count++] = microseconds() - start;
    } while (!bulk.done && count < sizeof times / sizeof *times);
    EXPECT(!pthread_join(thread, NULL) && !bulk.result);
    double whole = microseconds() - began;
    qsort(times, count, sizeof *times, ascending);
    printf("%s_median %.1f us\n", names[bulk.kind], times[count / 2]);
    printf("%s_worst %.1f us\n", names[bulk.kind], times[count - 1]);
    printf("%s_whole %.1f us\n", names[bulk.kind], whole);
  }
  return true;
}

int main(int argc, char **argv) {
  const struct Case modes[] = {CASE(copy), CASE(queue), CASE(session), CASE(beside)};
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (size_t i = 0; argc == 3 && i < sizeof modes / sizeof *modes; i++) {
    amount = strtoull(argv[2], NULL, 10);
    if (!strcmp(argv[1], modes[i].name)) return !run_case(modes[i].run);
  }
  fputs("usage: load copy|queue|session|beside AMOUNT\n", stderr);
  return 2;
}
