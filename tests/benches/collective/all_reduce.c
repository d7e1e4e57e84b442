// Times all-reduce with a process for each rank: `all_reduce NODES GPUS_ON_EACH`.
//
// Each line of input is `BYTES REPEATS`. The answer is the seconds that one sum of floats took, when
// so many were queued and then waited for. The first result at each size is checked.
// With -DDIRECT the calls go to HIP and RCCL, whose interface is NCCL's; otherwise to CUDA and NCCL.
#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OK(call)                                                                \
  do {                                                                          \
    int status_ = (call);                                                       \
    if (status_) {                                                              \
      fprintf(stderr, "%s gave %d\n", #call, status_);                          \
      _exit(1);                                                                 \
    }                                                                           \
  } while (0)

enum { MOST_RANKS = 64 };

typedef unsigned long long Address;

#ifdef DIRECT
// HIP's headers cannot be included beside nccl.h, which brings CUDA's.
int hipSetDevice(int);
int hipStreamCreateWithFlags(cudaStream_t *, unsigned);
int hipStreamSynchronize(cudaStream_t);
int hipMalloc(Address *, size_t);
int hipFree(Address);
int hipMemsetD32Async(Address, int, size_t, cudaStream_t);
int hipMemcpyDtoH(void *, Address, size_t);
#define GPU(cuda, hip) hip

static void choose_device(int rank, int gpus_on_each) {
  char node[32];
  snprintf(node, sizeof node, "node-%d", rank / gpus_on_each);
  OK(setenv("NCCL_HOSTID", node, 1));
  OK(setenv("TELEWARP_EMULATOR_SEED", node, 1));
  OK(hipSetDevice(rank % gpus_on_each));
}
#else
#include <cuda.h>
#define GPU(cuda, hip) cuda

static void choose_device(int rank, int gpus_on_each) {
  (void)gpus_on_each;
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, rank));
  OK(cuCtxSetCurrent(context));
}
#endif

// What the ranks and their parent share. A request for no bytes ends the ranks.
static struct {
  pthread_barrier_t barrier;
  ncclUniqueId id;
  size_t bytes;
  int repeats;
  struct { double start, end; } times[MOST_RANKS];
} *shared;

static void meet(void) { pthread_barrier_wait(&shared->barrier); }

struct Rank {
  int number, of;
  ncclComm_t comm;
  cudaStream_t stream;
  Address input, output;
  size_t bytes;
};

static void all_reduce(const struct Rank *r, int repeats) {
  for (int i = 0; i < repeats; i++)
    OK(ncclAllReduce((void *)r->input, (void *)r->output, r->bytes / sizeof(float), ncclFloat,
                     ncclSum, r->comm, r->stream));
  OK(GPU(cuStreamSynchronize, hipStreamSynchronize)(r->stream));
}

// Reads in pieces, so that the check adds little to the memory that is measured.
static void check_output(const struct Rank *r) {
  static float piece[1 << 16];
  float wanted = r->of * (r->of + 1) / 2;
  for (size_t at = 0; at < r->bytes; at += sizeof piece) {
    size_t bytes = r->bytes - at < sizeof piece ? r->bytes - at : sizeof piece;
    OK(GPU(cuMemcpyDtoH, hipMemcpyDtoH)(piece, r->output + at, bytes));
    for (size_t i = 0; i < bytes / sizeof *piece; i++) OK(piece[i] != wanted);
  }
}

static void resize(struct Rank *r, size_t bytes) {
  if (r->bytes) {
    OK(GPU(cuMemFree, hipFree)(r->input));
    OK(GPU(cuMemFree, hipFree)(r->output));
  }
  r->bytes = bytes;
  OK(GPU(cuMemAlloc, hipMalloc)(&r->input, bytes));
  OK(GPU(cuMemAlloc, hipMalloc)(&r->output, bytes));
  union { float value; unsigned bits; } term = {r->number + 1};
  size_t count = bytes / sizeof(float);
  OK(GPU(cuMemsetD32Async, hipMemsetD32Async)(r->input, term.bits, count, r->stream));
  OK(GPU(cuMemsetD32Async, hipMemsetD32Async)(r->output, 0, count, r->stream));
  all_reduce(r, 1);
  check_output(r);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void serve(struct Rank r, int gpus_on_each) {
  choose_device(r.number, gpus_on_each);
  OK(GPU(cuStreamCreate, hipStreamCreateWithFlags)(&r.stream, cudaStreamNonBlocking));
  if (r.number == 0) OK(ncclGetUniqueId(&shared->id));
  meet();
  OK(ncclCommInitRank(&r.comm, r.of, shared->id, r.number));
  for (meet(); shared->bytes; meet()) {
    if (shared->bytes != r.bytes) resize(&r, shared->bytes);
    meet();
    shared->times[r.number].start = now();
    all_reduce(&r, shared->repeats);
    shared->times[r.number].end = now();
    meet();
  }
  OK(ncclCommDestroy(r.comm));
}

// From the first rank's start to the last one's end.
static double seconds_taken(int ranks) {
  double start = INFINITY, end = 0;
  for (int rank = 0; rank < ranks; rank++) {
    start = fmin(start, shared->times[rank].start);
    end = fmax(end, shared->times[rank].end);
  }
  return end - start;
}

// Without this, a rank that failed would leave the others at the barrier.
static void rank_ended(int signal) {
  (void)signal;
  _exit(1);
}

int main(int argc, char **argv) {
  OK(argc != 3);
  int gpus_on_each = atoi(argv[2]), ranks = atoi(argv[1]) * gpus_on_each;
  OK(ranks < 1 || ranks > MOST_RANKS);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  OK(shared == MAP_FAILED);
  pthread_barrierattr_t attributes;
  OK(pthread_barrierattr_init(&attributes));
  OK(pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
  OK(pthread_barrier_init(&shared->barrier, &attributes, ranks + 1));

  signal(SIGCHLD, rank_ended);
  for (int rank = 0; rank < ranks; rank++) {
    pid_t child = fork();
    OK(child < 0);
    if (child) continue;
    OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    serve((struct Rank){.number = rank, .of = ranks}, gpus_on_each);
    return 0;
  }

  meet();
  while (scanf("%zu %d", &shared->bytes, &shared->repeats) == 2 && shared->bytes) {
    meet(); // The request is there.
    meet(); // The buffers are ready.
    meet(); // The times are there.
    printf("%.9f\n", seconds_taken(ranks) / shared->repeats);
    fflush(stdout);
  }
  signal(SIGCHLD, SIG_DFL);
  shared->bytes = 0;
  meet();
  for (int status; wait(&status) > 0;) OK(status);
  return 0;
}
