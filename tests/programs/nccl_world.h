// The ranks of an NCCL job, in each way that jobs are launched. A program's command line is
//   WAY RANKS FOLDER CASE...
// and its processes meet through files in FOLDER. WAY is one of
//   devices    one thread drives every GPU
//   threads    one thread for each GPU
//   processes  one child process for each GPU
//   member     this process is the rank TELEWARP_MEMBER, and has one GPU
//   rank-N     this process is the rank N, and has one GPU
#pragma once
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver_check.h"

#define NCCL_GIVES(wanted, call)                                                \
  do {                                                                          \
    ncclResult_t got_ = (call);                                                 \
    if (got_ != (wanted)) {                                                     \
      printf("  line %d: %s gave %d, not %s (%s)\n", __LINE__, #call, (int)got_, \
             #wanted, ncclGetLastError(NULL));                                  \
      return false;                                                             \
    }                                                                           \
  } while (0)
#define NCCL(call) NCCL_GIVES(ncclSuccess, call)
// A call on a non-blocking communicator may return before it has done its work.
#define NCCL_BEGUN(call) NCCL(begun(call))

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define MIB ((size_t)1 << 20)
#define LARGE_BYTES (64 * MIB)
// A rank's memory has room for a large input and a large output.
#define ARENA_BYTES (2 * LARGE_BYTES + 2 * MIB)
enum { MOST_RANKS = 8, POLL_MICROSECONDS = 2000 };

struct Rank {
  int rank, device;
  CUcontext context;
  CUstream stream;
  CUdeviceptr arena;
  ncclComm_t comm;
};

// The ranks of one communicator that one thread drives.
struct Team {
  int size, local;
  bool non_blocking;
  struct Rank ranks[MOST_RANKS];
};

// Visits a team's ranks, each with its context current.
#define EACH(r, team)                                                           \
  for (struct Rank *r = (team)->ranks; r < (team)->ranks + (team)->local && enter(r); r++)

static const char *meeting_folder;

static inline bool enter(const struct Rank *rank) {
  if (cuCtxSetCurrent(rank->context)) abort();
  return true;
}

static inline ncclResult_t begun(ncclResult_t result) {
  return result == ncclInProgress ? ncclSuccess : result;
}

// A communicator's state, once it is no longer `passing`.
static inline ncclResult_t state_after(ncclComm_t comm, ncclResult_t passing) {
  for (ncclResult_t state;; usleep(POLL_MICROSECONDS)) {
    if (ncclCommGetAsyncError(comm, &state)) abort();
    if (state != passing) return state;
  }
}

static inline bool settle(struct Team *team) {
  EACH(r, team) NCCL(state_after(r->comm, ncclInProgress));
  return true;
}

static inline bool end_group(struct Team *team) {
  ncclResult_t result = ncclGroupEnd();
  NCCL(team->non_blocking ? begun(result) : result);
  return settle(team);
}

// Sums the first words of the ranks' arenas, in place.
static inline ncclResult_t sum(const struct Rank *r, size_t count) {
  void *words = (void *)r->arena;
  return ncclAllReduce(words, words, count, ncclUint32, ncclSum, r->comm, r->stream);
}

// Leaves bytes for other processes, who never see a part of them.
static inline bool publish(const char *name, const void *bytes, size_t size) {
  char path[PATH_MAX], partial[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", meeting_folder, name);
  snprintf(partial, sizeof partial, "%s/%s.partial", meeting_folder, name);
  FILE *file = fopen(partial, "w");
  EXPECT(file && fwrite(bytes, 1, size, file) == size && !fclose(file) && !rename(partial, path));
  return true;
}

static inline bool await(const char *name, void *bytes, size_t size) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", meeting_folder, name);
  FILE *file;
  while (!(file = fopen(path, "r"))) usleep(POLL_MICROSECONDS);
  EXPECT(fread(bytes, 1, size, file) == size && !fclose(file));
  return true;
}

// A new id from rank 0. Every thread of the job calls this equally often.
static inline bool share_id(const struct Team *team, ncclUniqueId *id) {
  static _Thread_local int serial;
  char name[32];
  snprintf(name, sizeof name, "id-%d", serial++);
  if (team->ranks[0].rank != 0) return await(name, id, sizeof *id);
  NCCL(ncclGetUniqueId(id));
  return publish(name, id, sizeof *id);
}

// Gives each rank a new communicator, with a configuration if there is one.
static inline bool join(struct Team *team, ncclConfig_t *config) {
  ncclUniqueId id;
  EXPECT(share_id(team, &id));
  team->non_blocking = config && config->blocking == 0;
  if (team->local > 1) NCCL(ncclGroupStart());
  EACH(r, team) {
    if (config) NCCL_BEGUN(ncclCommInitRankConfig(&r->comm, team->size, id, r->rank, config));
    else NCCL(ncclCommInitRank(&r->comm, team->size, id, r->rank));
  }
  return team->local > 1 ? end_group(team) : settle(team);
}

static inline bool join_all_devices(struct Team *team) {
  ncclComm_t comms[MOST_RANKS];
  NCCL(ncclCommInitAll(comms, team->size, NULL));
  EACH(r, team) r->comm = comms[r->rank];
  return true;
}

static inline bool leave(struct Team *team) {
  EACH(r, team) if (r->comm) NCCL(ncclCommDestroy(r->comm));
  return true;
}

struct TeamCase {
  const char *name;
  bool (*run)(struct Team *);
  // Whether the case starts with no communicator.
  bool alone;
};
#define JOINED(function) {#function, function, false}
#define ALONE(function) {#function, function, true}

// One thread's share of a job.
struct Part {
  int size, first_rank, first_device, local;
  const struct TeamCase *cases;
  char **names;
};

static inline bool run_part(const struct Part *part) {
  struct Team world = {.size = part->size, .local = part->local};
  OK(cuInit(0));
  for (int i = 0; i < part->local; i++) {
    struct Rank *r = &world.ranks[i];
    *r = (struct Rank){.rank = part->first_rank + i, .device = part->first_device + i};
    OK(cuDevicePrimaryCtxRetain(&r->context, r->device));
    OK(cuCtxSetCurrent(r->context));
    OK(cuStreamCreate(&r->stream, CU_STREAM_NON_BLOCKING));
    OK(cuMemAlloc(&r->arena, ARENA_BYTES));
  }
  for (char **name = part->names; *name; name++) {
    const struct TeamCase *c = part->cases;
    while (c->name && strcmp(c->name, *name)) c++;
    EXPECT(c->name);
    if (!c->alone && !world.ranks[0].comm)
      EXPECT(world.local == world.size ? join_all_devices(&world) : join(&world, NULL));
    bool ok = c->run(&world);
    for (int i = 0; i < world.local; i++)
      printf("%s %s %d\n", ok ? "ok" : "FAIL", c->name, world.ranks[i].rank);
    if (!ok) return false;
  }
  return leave(&world);
}

// A failure ends the process, because the other ranks would wait for this one.
static inline void *run_part_or_exit(void *part) {
  if (!run_part(part)) _exit(1);
  return NULL;
}

static inline int run_processes(struct Part *parts, int count) {
  pid_t children[MOST_RANKS];
  for (int i = 0; i < count; i++)
    if (!(children[i] = fork())) exit(!run_part(&parts[i]));
  int failed = 0, status;
  for (pid_t ended; (ended = wait(&status)) > 0;) {
    failed |= status != 0;
    for (int i = 0; i < count; i++) {
      if (children[i] == ended) children[i] = 0;
      if (failed && children[i] > 0) kill(children[i], SIGKILL);
    }
  }
  return failed;
}

// `cases` ends with one that has no name.
static inline int run_job(int argc, char **argv, const struct TeamCase *cases) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  int size = argc > 4 ? atoi(argv[2]) : 0;
  if (size < 1 || size > MOST_RANKS) return puts("usage: WAY RANKS FOLDER CASE..."), 2;
  const char *way = argv[1], *member = getenv("TELEWARP_MEMBER");
  meeting_folder = argv[3];
  struct Part parts[MOST_RANKS];
  for (int i = 0; i < size; i++) parts[i] = (struct Part){size, i, i, 1, cases, argv + 4};
  if (!strcmp(way, "processes")) return run_processes(parts, size);
  if (!strcmp(way, "threads")) {
    pthread_t threads[MOST_RANKS];
    for (int i = 0; i < size; i++) pthread_create(&threads[i], NULL, run_part_or_exit, &parts[i]);
    for (int i = 0; i < size; i++) pthread_join(threads[i], NULL);
    return 0;
  }
  if (!strcmp(way, "devices")) parts[0].local = size;
  else if (!strcmp(way, "member") && member) parts[0].first_rank = atoi(member);
  else if (sscanf(way, "rank-%d", &parts[0].first_rank) != 1) return puts("unknown WAY"), 2;
  return !run_part(parts);
}

#define JOB_MAIN(...)                                                           \
  int main(int argc, char **argv) {                                             \
    const struct TeamCase cases[] = {__VA_ARGS__, {0}};                         \
    return run_job(argc, argv, cases);                                          \
  }
