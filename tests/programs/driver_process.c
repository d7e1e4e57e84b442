// Threads, fork, exec and exit while work is in flight. Some cases run this program again.
#include "driver_check.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, SECONDS_BEFORE_A_HANG = 30 };

static CUmodule module;
static CUfunction add;

// Everything that a thread can make for itself, used once and destroyed.
static bool one_round(unsigned round) {
  CUstream stream;
  CUevent event;
  CUdeviceptr word;
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, round % 2));
  OK(cuEventCreate(&event, 0));
  OK(cuMemAlloc(&word, 4));
  OK(cuStreamWriteValue32(stream, word, round, 0));
  OK(launch_add(add, word, 1, stream));
  OK(round % 3 ? cuEventRecord(event, stream) : cuCtxRecordEvent(context, event));
  OK(cuStreamDestroy(stream));
  OK(cuEventSynchronize(event));
  EXPECT(word_at(word) == round + 101);
  OK(cuEventDestroy(event));
  OK(cuMemFree(word));
  return true;
}

static void *ten_rounds(void *unused) {
  for (unsigned round = 0; round < 10; round++)
    if (!one_round(round)) return "failed";
  return NULL;
}

static pthread_t threads[THREADS];

static bool start_threads(void *(*work)(void *)) {
  OK(load_add(&module, &add));
  for (int i = 0; i < THREADS; i++) EXPECT(!pthread_create(&threads[i], NULL, work, NULL));
  return true;
}

static bool succeeds(pid_t child) {
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  return true;
}

// Whatever locks the threads hold at a fork, the child is refused and can exit.
static bool forks_among_busy_threads(void) {
  EXPECT(start_threads(ten_rounds));
  for (int i = 0; i < 20; i++) {
    CUdeviceptr word;
    pid_t child = fork();
    if (!child) {
      alarm(SECONDS_BEFORE_A_HANG);
      exit(cuMemAlloc(&word, 4) != CUDA_ERROR_NOT_INITIALIZED);
    }
    EXPECT(succeeds(child));
  }
  for (int i = 0; i < THREADS; i++) {
    void *failed;
    EXPECT(!pthread_join(threads[i], &failed) && !failed);
  }
  return true;
}

static void never_return(void *unused) {
  for (;;) pause();
}

// Leaves one stream waiting for a value and one for the host, with a download behind each.
static bool leave_work_in_flight(void) {
  CUstream streams[2];
  CUdeviceptr flag;
  void *pinned;
  OK(cuMemAlloc(&flag, 4));
  OK(cuMemAllocHost(&pinned, 4));
  OK(cuMemsetD32(flag, 0, 1));
  for (int i = 0; i < 2; i++) {
    OK(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    OK(i ? cuStreamWaitValue32(streams[i], flag, 1, 0) : cuLaunchHostFunc(streams[i], never_return, 0));
    OK(cuMemcpyDtoHAsync(pinned, flag, 4, streams[i]));
  }
  return true;
}

static void *call_for_ever(void *unused) {
  CUstream stream;
  cuCtxSetCurrent(context);
  for (;;)
    if (!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)) cuStreamSynchronize(stream), cuStreamDestroy(stream);
}

static void become(const char *role) {
  execl("/proc/self/exe", "driver_process", "--role", role, NULL);
  _exit(1);
}

static bool play(const char *role) {
  alarm(SECONDS_BEFORE_A_HANG);
  OK(cuInit(0));
  OK(cuCtxCreate(&context, NULL, 0, 0));
  OK(load_add(&module, &add));
  EXPECT(one_round(1) && leave_work_in_flight());
  if (!strcmp(role, "exec")) become("exit");
  if (!strcmp(role, "exit among threads")) EXPECT(start_threads(call_for_ever) && !usleep(20000));
  return true;
}

static bool child_plays(const char *role) {
  pid_t child = fork();
  if (!child) become(role);
  EXPECT(succeeds(child));
  OK(load_add(&module, &add));
  return one_round(1);
}

static bool exit_with_work_in_flight(void) { return child_plays("exit"); }
static bool exit_among_threads(void) { return child_plays("exit among threads"); }
static bool exec_with_work_in_flight(void) { return child_plays("exec"); }

static bool copy_after_reset(void) {
  CUcontext primary;
  CUdeviceptr stale;
  unsigned word = 1;
  OK(cuDevicePrimaryCtxRetain(&primary, 0));
  OK(cuCtxPushCurrent(primary));
  OK(cuMemAlloc(&stale, 4));
  OK(cuDevicePrimaryCtxReset(0));
  GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuMemcpyHtoD(stale, &word, 4));
  OK(cuCtxPopCurrent(NULL));
  INVALID(cuMemcpyHtoD(stale, &word, 4));
  OK(cuDevicePrimaryCtxRelease(0));
  OK(load_add(&module, &add));
  return one_round(1);
}

int main(int argc, char **argv) {
  if (argc == 3 && !strcmp(argv[1], "--role")) return !play(argv[2]);
  const struct Case cases[] = {CASE(forks_among_busy_threads), CASE(exit_with_work_in_flight),
                               CASE(exit_among_threads), CASE(exec_with_work_in_flight),
                               CASE(copy_after_reset)};
  return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
