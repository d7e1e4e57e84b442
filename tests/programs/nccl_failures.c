// NCCL given bad input, and ranks that die, stall or never come. See nccl_world.h for the command.
#include "nccl_trial.h"

#define REFUSED(call) NCCL_GIVES(ncclInvalidArgument, call)

static bool is_error(ncclResult_t result) { return begun(result) != ncclSuccess; }

static bool abort_communicator(struct Rank *r) {
  NCCL(ncclCommAbort(r->comm));
  r->comm = NULL;
  return true;
}

// The cases from here to `unmapped_buffer` are for one thread that drives every GPU.
static bool bad_initialisation(struct Team *team) {
  ncclUniqueId id;
  ncclComm_t comms[MOST_RANKS + 1];
  REFUSED(ncclGetUniqueId(NULL));
  NCCL(ncclGetUniqueId(&id));
  REFUSED(ncclCommInitRank(comms, 2, id, 2));
  EXPECT(*ncclGetLastError(NULL));
  REFUSED(ncclCommInitRank(comms, 2, id, -1));
  REFUSED(ncclCommInitRank(comms, 0, id, 0));
  REFUSED(ncclCommInitRank(NULL, 1, id, 0));
  ncclConfig_t blank = {0}, senseless = NCCL_CONFIG_INITIALIZER;
  senseless.blocking = 2;
  REFUSED(ncclCommInitRankConfig(comms, 1, id, 0, &blank));
  REFUSED(ncclCommInitRankConfig(comms, 1, id, 0, &senseless));
  REFUSED(ncclCommInitAll(comms, -1, NULL));
  REFUSED(ncclCommInitAll(NULL, 1, NULL));
  EXPECT(is_error(ncclCommInitAll(comms, team->size + 1, NULL)));
  EXPECT(is_error(ncclCommInitAll(comms, 2, (int[]){0, team->size})));
  NCCL_GIVES(ncclInvalidUsage, ncclCommInitAll(comms, 2, (int[]){1, 1}));

  NCCL(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++) NCCL(ncclCommInitRank(&comms[rank], 2, id, rank));
  // Both are on the current device.
  NCCL_GIVES(ncclInvalidUsage, ncclGroupEnd());
  return true;
}

static bool damaged_ids(struct Team *team) {
  ncclUniqueId id, blank = {0};
  ncclComm_t comm;
  EXPECT(is_error(ncclCommInitRank(&comm, team->size, blank, 0)));
  NCCL(ncclGetUniqueId(&id));
  for (int byte = 0; byte < NCCL_UNIQUE_ID_BYTES; byte += 9) {
    ncclUniqueId damaged = id;
    damaged.internal[byte] ^= 1;
    EXPECT(is_error(ncclCommInitRank(&comm, 1, damaged, 0)));
  }
  NCCL(ncclCommInitRank(&comm, 1, id, 0));
  NCCL(ncclCommDestroy(comm));
  return true;
}

static bool bad_arguments(struct Team *team) {
  struct Rank *r = team->ranks;
  enter(r);
  void *data = (void *)r->arena;
  int number;
  REFUSED(ncclCommCount(NULL, &number));
  REFUSED(ncclCommUserRank(r->comm, NULL));
  REFUSED(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, NULL, r->stream));
  REFUSED(ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, r->comm, r->stream));
  REFUSED(ncclAllReduce(data, data, 1, ncclFloat, ncclNumOps, r->comm, r->stream));
  const int outside[] = {-1, team->size};
  for (size_t i = 0; i < LENGTH(outside); i++) {
    REFUSED(ncclBroadcast(data, data, 1, ncclFloat, outside[i], r->comm, r->stream));
    REFUSED(ncclReduce(data, data, 1, ncclFloat, ncclSum, outside[i], r->comm, r->stream));
    REFUSED(ncclSend(data, 1, ncclFloat, outside[i], r->comm, r->stream));
    REFUSED(ncclRecv(data, 1, ncclFloat, outside[i], r->comm, r->stream));
  }
  ncclRedOp_t op;
  float scalar = 2;
  NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, ncclScalarHostImmediate, r->comm));
  REFUSED(ncclAllReduce(data, data, 1, ncclDouble, op, r->comm, r->stream));
  NCCL(ncclRedOpDestroy(op, r->comm));
  REFUSED(ncclAllReduce(data, data, 1, ncclFloat, op, r->comm, r->stream));
  REFUSED(ncclRedOpDestroy(op, r->comm));
  REFUSED(ncclRedOpDestroy(ncclSum, r->comm));
  NCCL_GIVES(ncclInvalidUsage, ncclGroupEnd());
  NCCL(ncclCommDestroy(NULL));
  NCCL(ncclCommAbort(NULL));

  // A bad call fails its whole group, so the sum, which no other rank joins, never starts.
  NCCL(ncclGroupStart());
  NCCL(sum(r, 1));
  REFUSED(ncclSend(data, 1, ncclFloat, team->size, r->comm, r->stream));
  REFUSED(ncclGroupEnd());
  return works(team);
}

// The error may come from the call or from the stream, but it must come.
static bool unmapped_buffer(struct Team *team) {
  NCCL(ncclGroupStart());
  EACH(r, team) sum(r, 1024 * ARENA_BYTES);
  bool refused = is_error(ncclGroupEnd());
  EACH(r, team) EXPECT(refused || cuStreamSynchronize(r->stream) != CUDA_SUCCESS);
  EACH(r, team) EXPECT(abort_communicator(r));
  return true;
}

// The remaining cases are for one rank to a thread.
static bool initialisation_fails(struct Team *team, int size, int rank) {
  ncclUniqueId id;
  ncclComm_t comm;
  EXPECT(share_id(team, &id));
  ncclResult_t result = ncclCommInitRank(&comm, size, id, rank);
  printf("  %s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
  EXPECT(is_error(result));
  return true;
}

static bool counts_disagree(struct Team *team) {
  int rank = team->ranks->rank;
  return initialisation_fails(team, team->size + (rank == 1), rank);
}

static bool rank_taken_twice(struct Team *team) {
  return initialisation_fails(team, team->size, team->ranks->rank / 2);
}

static bool rank_never_comes(struct Team *team) {
  return initialisation_fails(team, team->size + 1, team->ranks->rank);
}

static bool begin_without_a_rank(struct Team *team, struct Rank *r) {
  ncclUniqueId id;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  EXPECT(share_id(team, &id));
  NCCL_BEGUN(ncclCommInitRankConfig(&r->comm, team->size + 1, id, r->rank, &config));
  return true;
}

static bool rank_never_comes_non_blocking(struct Team *team) {
  struct Rank rank = *team->ranks;
  EXPECT(begin_without_a_rank(team, &rank));
  EXPECT(is_error(state_after(rank.comm, ncclInProgress)));
  return abort_communicator(&rank);
}

static bool abort_ends_initialisation(struct Team *team) {
  struct Rank rank = *team->ranks;
  return begin_without_a_rank(team, &rank) && abort_communicator(&rank);
}

// Rank 0 gives up a sum that nobody joins. Its stream drains, and a new communicator works.
static bool abort_ends_collective(struct Team *team) {
  struct Rank *r = team->ranks;
  if (r->rank == 0) {
    NCCL(sum(r, 1));
    GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(r->stream));
    EXPECT(abort_communicator(r));
    OK(cuStreamSynchronize(r->stream));
    EXPECT(publish("aborted", "", 0));
  } else {
    EXPECT(await("aborted", &(char){0}, 0) && abort_communicator(r));
  }
  return join(team, NULL) && works(team);
}

// Rank 0 watches its communicator, as frameworks do. The others only wait for their streams.
static bool survive(struct Rank *r) {
  if (r->rank != 0) EXPECT(cuStreamSynchronize(r->stream) != CUDA_SUCCESS);
  EXPECT(is_error(state_after(r->comm, ncclSuccess)));
  return abort_communicator(r);
}

// The last rank stays alive, and takes no part in a sum.
static bool rank_stalls(struct Team *team) {
  struct Rank *r = team->ranks;
  if (r->rank == team->size - 1) return await("noticed", &(char){0}, 0) && abort_communicator(r);
  NCCL(sum(r, 1));
  return survive(r) && (r->rank != 0 || publish("noticed", "", 0));
}

// Destroying drops a sum that the last rank never joins, so it must say so. That rank loses nothing.
static bool destroy_reports_lost_work(struct Team *team) {
  struct Rank *r = team->ranks;
  bool is_last = r->rank == team->size - 1;
  if (is_last) EXPECT(await("destroyed", &(char){0}, 0));
  if (!is_last) NCCL(sum(r, 1));
  EXPECT(is_error(ncclCommDestroy(r->comm)) != is_last);
  r->comm = NULL;
  return r->rank != 0 || publish("destroyed", "", 0);
}

// The last rank is killed when the first of many sums is over, and the rest are under way.
static bool rank_is_killed(struct Team *team) {
  enum { SUMS = 200 };
  struct Rank *r = team->ranks;
  CUevent first;
  OK(cuEventCreate(&first, CU_EVENT_DISABLE_TIMING));
  NCCL(sum(r, 1));
  OK(cuEventRecord(first, r->stream));
  // A survivor that is slow to enqueue hears of the death here.
  for (int i = 0; i < SUMS; i++)
    if (sum(r, LARGE_BYTES / 4)) break;
  if (r->rank != team->size - 1) return survive(r);
  OK(cuEventSynchronize(first));
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(r->stream));
  puts("dying in mid-collective");
  return raise(SIGKILL);
}

// A stranger asks for rank 1 with the id that rank 0 published, which waits for the real one.
static bool intrude(struct Team *team) {
  ncclUniqueId id;
  ncclComm_t comm;
  EXPECT(await("id-0", &id, sizeof id));
  EXPECT(is_error(ncclCommInitRank(&comm, team->size, id, 1)));
  EXPECT(*ncclGetLastError(NULL));
  return true;
}

JOB_MAIN(JOINED(works), ALONE(bad_initialisation), ALONE(damaged_ids), JOINED(bad_arguments),
         JOINED(unmapped_buffer), ALONE(counts_disagree), ALONE(rank_taken_twice),
         ALONE(rank_never_comes), ALONE(rank_never_comes_non_blocking),
         ALONE(abort_ends_initialisation), JOINED(abort_ends_collective), JOINED(rank_stalls),
         JOINED(destroy_reports_lost_work), JOINED(rank_is_killed), ALONE(intrude))
