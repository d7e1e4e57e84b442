// ranks CASE RANKS NODES: runs a case in one process for each rank, spread over the nodes.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "declarations.h"

#define EQUAL(actual, expected) equal(actual, expected, #actual, __LINE__)
#define OK(call) EQUAL(call, 0)
#define EACH(i, count) for (size_t i = 0; i < (size_t)(count); i++)

enum { GUARD = -7, PATIENCE_S = 120 };

static int rank, ranks;
static Comm comm;
static hipStream_t stream;
static struct {
    pthread_barrier_t barrier;
    Id id;
} *shared;

static void equal(long actual, long expected, const char *text, int line) {
    if (actual == expected) return;
    fprintf(stderr, "rank %d, line %d: %s is %ld, not %ld (%s)\n", rank, line, text, actual,
            expected, ncclGetLastError(NULL));
    _exit(1);
}

static void barrier(void) { pthread_barrier_wait(&shared->barrier); }

static Id new_id(void) {
    barrier();
    if (rank == 0) OK(ncclGetUniqueId(&shared->id));
    barrier();
    return shared->id;
}

static void join(void) { OK(ncclCommInitRank(&comm, ranks, new_id(), rank)); }

static int status(Comm which) {
    int result;
    OK(ncclCommGetAsyncError(which, &result));
    return result;
}

static int status_after(Comm which, int passing) {
    while (status(which) == passing) usleep(1000);
    return status(which);
}

static int value(size_t owner, size_t index) { return (owner + 1) * (index % 100003) + owner; }

static int total(size_t index) {
    int sum = 0;
    EACH(owner, ranks) sum += value(owner, index);
    return sum;
}

// Pinned, so that the host can look at it.
static int *buffer(size_t count) {
    int *data;
    OK(hipHostMalloc((void **)&data, (count + 1) * sizeof *data, 0));
    EACH(i, count + 1) data[i] = GUARD;
    return data;
}

// Fills the input, makes the call, and checks each element `i` of the output and the next one.
#define TRY(inputs, input_at, outputs, output_at, call, expected)            \
    do {                                                                     \
        int *in = first + (in_place ? (input_at) : 0);                       \
        int *out = in_place ? first + (output_at) : second;                  \
        EACH(i, count * ranks + 1) first[i] = second[i] = GUARD;             \
        EACH(i, inputs) in[i] = value(rank, i);                              \
        int after = out[outputs];                                            \
        OK(call);                                                            \
        OK(hipStreamSynchronize(stream));                                    \
        EACH(i, outputs) EQUAL(out[i], expected);                            \
        EQUAL(out[outputs], after);                                          \
    } while (0)

static void try_count(size_t count, int in_place, int root) {
    size_t all = count * ranks, mine = count * rank, at_root = rank == root;
    int *first = buffer(all), *second = buffer(all);
    TRY(count, 0, count, 0, ncclAllReduce(in, out, count, INT32, SUM, comm, stream), total(i));
    TRY(count, 0, count, 0,
        ncclBroadcast(at_root ? in : NULL, out, count, INT32, root, comm, stream),
        value(root, i));
    TRY(count, 0, count * at_root, 0,
        ncclReduce(in, at_root ? out : NULL, count, INT32, SUM, root, comm, stream),
        total(i));
    TRY(count, mine, all, 0, ncclAllGather(in, out, count, INT32, comm, stream),
        value(i / count, i % count));
    TRY(all, 0, count, mine, ncclReduceScatter(in, out, count, INT32, SUM, comm, stream),
        total(mine + i));
    TRY(count, mine, all * at_root, 0, ncclGather(in, out, count, INT32, root, comm, stream),
        value(i / count, i % count));
    TRY(all, 0, count, mine, ncclScatter(in, out, count, INT32, root, comm, stream),
        value(root, mine + i));
    if (!in_place)
        TRY(all, 0, all, 0, ncclAllToAll(in, out, count, INT32, comm, stream),
            value(i / count, mine + i % count));
    OK(hipHostFree(first));
    OK(hipHostFree(second));
}

static void collectives(void) {
    const size_t counts[] = {0, 1, 7, 1001, 300007};
    join();
    EACH(i, 5) EACH(in_place, 2) try_count(counts[i], in_place, (i + in_place) % ranks);
    OK(ncclCommFinalize(comm));
    OK(ncclCommDestroy(comm));
}

// Every rank sends first, and more than a link holds, so the sends and receives must move together.
static void transfers(void) {
    const size_t count = 3 << 20;
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    int *in = buffer(count), *out = buffer(count), *sum = buffer(1);
    hipStream_t other;
    OK(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
    join();
    EACH(i, count) in[i] = value(rank, i);
    OK(ncclGroupStart());
    OK(ncclSend(in, 5, INT32, next, comm, stream));
    OK(ncclGroupStart());
    OK(ncclSend(in + 5, count - 5, INT32, next, comm, stream));
    OK(ncclAllReduce(in + 1, sum, 1, INT32, SUM, comm, stream));
    OK(ncclGroupEnd());
    OK(ncclRecv(out, 5, INT32, previous, comm, other));
    OK(ncclRecv(out + 5, count - 5, INT32, previous, comm, other));
    OK(ncclGroupEnd());
    OK(hipStreamSynchronize(other));
    EACH(i, count) EQUAL(out[i], value(previous, i));
    EQUAL(*sum, total(1));

    size_t sent[ranks], from[ranks], received[ranks], to[ranks];
    EACH(peer, ranks) sent[peer] = peer, from[peer] = 3 * peer;
    EACH(peer, ranks) received[peer] = rank, to[peer] = 20 * peer;
    OK(ncclAllToAllv(in, sent, from, out, received, to, INT32, comm, stream));
    OK(hipStreamSynchronize(stream));
    EACH(peer, ranks) EACH(i, rank) EQUAL(out[20 * peer + i], value(peer, 3 * rank + i));
}

static void split(void) {
    Comm part;
    int color = rank == 0 ? NO_COLOR : rank % 2, count = 0, place = 0, sum = 0, got;
    int *data = buffer(1);
    join();
    OK(ncclCommSplit(comm, color, -rank, &part, NULL));
    OK(ncclCommDestroy(comm));
    EQUAL(part == NULL, rank == 0);
    if (!part) return;
    for (int other = 2 - color; other < ranks; other += 2)
        count++, place += other > rank, sum += other;
    OK(ncclCommCount(part, &got));
    EQUAL(got, count);
    OK(ncclCommUserRank(part, &got));
    EQUAL(got, place);
    *data = rank;
    OK(ncclAllReduce(data, data, 1, INT32, SUM, part, stream));
    OK(ncclCommDestroy(part));
    EQUAL(*data, sum);
}

static void non_blocking(void) {
    Id id = new_id();
    Comm part;
    int count, *data = buffer(1);
    if (rank != 0) barrier();
    EQUAL(ncclCommInitRankConfig(&comm, ranks, id, rank, NON_BLOCKING), IN_PROGRESS);
    if (rank == 0) {
        EQUAL(status(comm), IN_PROGRESS);
        EQUAL(ncclCommCount(comm, &count), BAD_ARGUMENT);
        barrier();
    }
    OK(status_after(comm, IN_PROGRESS));
    *data = 1;
    EQUAL(ncclAllReduce(data, data, 1, INT32, SUM, comm, stream), IN_PROGRESS);
    OK(status_after(comm, IN_PROGRESS));
    OK(ncclAllReduce(data, data, 1, INT32, SUM, comm, stream));
    EQUAL(ncclCommSplit(comm, 0, 0, &part, NULL), IN_PROGRESS);
    OK(status_after(comm, IN_PROGRESS));
    OK(ncclCommCount(part, &count));
    EQUAL(count, ranks);
    EQUAL(ncclCommFinalize(comm), IN_PROGRESS);
    OK(status_after(comm, IN_PROGRESS));
    EQUAL(*data, ranks * ranks);

    // Nobody else comes to this one.
    OK(ncclGetUniqueId(&id));
    EQUAL(ncclCommInitRankConfig(&comm, 2, id, 0, NON_BLOCKING), IN_PROGRESS);
    OK(ncclCommAbort(comm));
}

static void hold(void *released) {
    while (!atomic_load((atomic_int *)released)) usleep(1000);
}

// Operands, and a scalar on the device, are read when the stream gets there.
static void stream_order(void) {
    atomic_int released = 0;
    int op, *data = buffer(2);
    hipStream_t other;
    OK(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
    join();
    OK(ncclAllReduce(data, data, 1, INT32, SUM, comm, stream));
    OK(hipStreamSynchronize(stream));
    OK(ncclRedOpCreatePreMulSum(&op, data + 1, INT32, ON_DEVICE, comm));
    OK(hipLaunchHostFunc(stream, hold, &released));
    OK(ncclAllReduce(data, data, 1, INT32, op, comm, stream));
    OK(ncclRedOpDestroy(op, comm));
    OK(ncclAllReduce(data, data, 1, INT32, SUM, comm, other));
    EQUAL(hipStreamQuery(other), hipErrorNotReady);
    data[0] = 10, data[1] = rank + 1;
    released = 1;
    OK(hipStreamSynchronize(other));
    EQUAL(*data, 10 * ranks * (ranks + 1) / 2 * ranks);
}

static void death(void) {
    int *data = buffer(1 << 20);
    join();
    OK(ncclAllReduce(data, data, 1, INT32, SUM, comm, stream));
    OK(hipStreamSynchronize(stream));
    if (rank != 0) OK(ncclAllReduce(data, data, 1 << 20, INT32, SUM, comm, stream));
    barrier();
    if (rank == 0) _exit(0);
    EQUAL(status_after(comm, SUCCESS), REMOTE_ERROR);
    EQUAL(hipStreamQuery(stream), hipErrorNotReady);
    OK(ncclCommAbort(comm));
    OK(hipStreamSynchronize(stream));
}

static void death_before_first_use(void) {
    join();
    if (rank == 0) _exit(0);
    EQUAL(ncclRecv(buffer(1), 1, INT32, 0, comm, stream), REMOTE_ERROR);
}

static void disagreements(void) {
    EQUAL(ncclCommInitRank(&comm, 2 + rank, new_id(), rank), BAD_USAGE);
    EQUAL(comm == NULL, 1);
    EQUAL(ncclCommInitRank(&comm, 2, new_id(), 0), BAD_USAGE);
    OK(hipSetDevice(0));
    EQUAL(ncclCommInitRank(&comm, 2, new_id(), rank), BAD_USAGE);
    OK(hipSetDevice(rank));

    // A wrong secret is turned away, and the id still serves its own ranks.
    Id id = new_id(), forged = id;
    forged.bytes[0] ^= 1;
    EQUAL(ncclCommInitRank(&comm, 2, forged, rank), REMOTE_ERROR);
    OK(ncclCommInitRank(&comm, 2, id, rank));

    int *data = buffer(2);
    OK(ncclAllReduce(data, data, 1 + rank, INT32, SUM, comm, stream));
    EQUAL(status_after(comm, SUCCESS), BAD_USAGE);
    barrier();
    OK(ncclCommAbort(comm));
}

static void bad_arguments(void) {
    void *data, *registration;
    int op, count;
    Comm two[2];
    EQUAL(ncclCommInitRank(&comm, 2, new_id(), 2), BAD_ARGUMENT);
    EQUAL(ncclCommInitRank(&comm, 0, new_id(), 0), BAD_ARGUMENT);
    EQUAL(ncclCommInitRank(&comm, 1, (Id){0}, 0), BAD_ARGUMENT);
    EQUAL(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &(Config){0}), BAD_ARGUMENT);
    EQUAL(ncclCommInitAll(two, 2, (int[]){1, 1}), BAD_USAGE);
    EQUAL(ncclCommInitAll(two, 2, (int[]){0, 99}), HIP_ERROR);
    EQUAL(ncclGroupEnd(), BAD_USAGE);
    join();
    OK(ncclMemAlloc(&data, 64));
    OK(ncclCommRegister(comm, data, 64, &registration));
    OK(ncclCommDeregister(comm, registration));
    EQUAL(ncclCommDeregister(comm, registration), BAD_USAGE);
    OK(ncclRedOpCreatePreMulSum(&op, data, FLOAT, ON_DEVICE, comm));
    EQUAL(ncclAllReduce(data, data, 1, INT32, op, comm, stream), BAD_ARGUMENT);
    EQUAL(ncclAllReduce(data, data, 1, FLOAT, op + 1, comm, stream), BAD_ARGUMENT);
    EQUAL(ncclAllReduce(data, data, 1, TYPES, SUM, comm, stream), BAD_ARGUMENT);
    EQUAL(ncclAllReduce(data, data, -1, INT32, SUM, comm, stream), BAD_ARGUMENT);
    EQUAL(ncclRedOpDestroy(SUM, comm), BAD_ARGUMENT);
    EQUAL(ncclSend(data, 1, INT32, 0, comm, stream), BAD_USAGE);
    OK(ncclGroupStart());
    EQUAL(ncclBroadcast(data, data, 1, INT32, 1, comm, stream), BAD_ARGUMENT);
    EQUAL(ncclGroupEnd(), BAD_ARGUMENT);
    OK(strcmp(ncclGetLastError(comm), "there is no rank 1 among 1"));
    OK(ncclMemFree(data));
    OK(ncclCommDestroy(comm));
    EQUAL(ncclCommCount(comm, &count), BAD_ARGUMENT);
}

static atomic_int aborting;

static void *abort_later(void *slot) {
    while (!atomic_load((Comm _Atomic *)slot)) usleep(1000);
    usleep(100000);
    aborting = 1;
    OK(ncclCommAbort(*(Comm *)slot));
    return NULL;
}

// Without a group, the call for the first rank returns only because it is aborted.
static void one_thread(void) {
    Comm two[2] = {0};
    pthread_t thread;
    int *data = buffer(1);
    EACH(initialized, 2) {
        aborting = 0;
        if (initialized) OK(ncclCommInitAll(two, 2, NULL));
        OK(pthread_create(&thread, NULL, abort_later, two));
        EQUAL(initialized ? ncclAllReduce(data, data, 1, INT32, SUM, two[0], stream)
                          : ncclCommInitRank(two, 2, new_id(), 0),
              INTERNAL_ERROR);
        EQUAL(aborting, 1);
        OK(pthread_join(thread, NULL));
    }
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void bounded_memory(void) {
    const size_t count = 8 << 20;
    int *data = buffer(count);
    join();
    long before = peak_kib();
    OK(ncclAllReduce(data, data, count, INT32, SUM, comm, stream));
    OK(hipStreamSynchronize(stream));
    EQUAL(data[count - 1], GUARD * ranks);
    EQUAL(peak_kib() - before < 6 << 10, 1);
}

static void pageable_operand(void) {
    int pageable = 0;
    join();
    OK(ncclAllReduce(&pageable, buffer(1), 1, INT32, SUM, comm, stream));
    OK(hipStreamSynchronize(stream));
}

#define CASE(function) {#function, function}
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(collectives),   CASE(transfers),  CASE(split),          CASE(non_blocking),
    CASE(stream_order),  CASE(death),      CASE(disagreements),  CASE(death_before_first_use),
    CASE(bad_arguments), CASE(one_thread), CASE(bounded_memory), CASE(pageable_operand),
};

static int run_rank(const char *name, int nodes) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("NCCL_HOSTID", (char[]){'a' + rank * nodes / ranks, 0}, 1);
    OK(hipSetDevice(rank));
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    EACH(i, sizeof cases / sizeof *cases) {
        if (strcmp(cases[i].name, name)) continue;
        cases[i].run();
        return 0;
    }
    return 2;
}

int main(int count, char **arguments) {
    EQUAL(count, 4);
    ranks = atoi(arguments[2]);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between_processes, ranks);
    for (rank = 0; rank < ranks; rank++)
        if (fork() == 0) return run_rank(arguments[1], atoi(arguments[3]));
    alarm(PATIENCE_S);
    for (int outcome; wait(&outcome) > 0;)
        if (outcome) return 1;
    return 0;
}
