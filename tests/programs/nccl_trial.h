// One collective, from filling its buffers to comparing every byte of its result with the host's.
#pragma once
#include "nccl_reference.h"
#include "nccl_world.h"

enum Collective {
  ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, BCAST, ALL_GATHER, ALL_TO_ALL, GATHER, SCATTER,
  // Made of ncclSend and ncclRecv: to the next rank, and to every rank including oneself.
  SHIFT, EXCHANGE,
  COLLECTIVES
};

// Where a block of a result comes from.
enum Origin { ALL_REDUCED, THE_ROOT, RANK_OF_BLOCK, PREVIOUS_RANK };

static const struct Shape {
  const char *name;
  enum Origin origin;
  // Whether the input, and the output, have a block for each rank.
  bool wide_input, wide_output;
  bool only_root_receives, never_in_place, always_in_place;
} SHAPES[COLLECTIVES] = {
    [ALL_REDUCE] = {"AllReduce", ALL_REDUCED},
    [REDUCE] = {"Reduce", ALL_REDUCED, .only_root_receives = true},
    [REDUCE_SCATTER] = {"ReduceScatter", ALL_REDUCED, .wide_input = true},
    [BROADCAST] = {"Broadcast", THE_ROOT},
    [BCAST] = {"Bcast", THE_ROOT, .always_in_place = true},
    [ALL_GATHER] = {"AllGather", RANK_OF_BLOCK, .wide_output = true},
    [ALL_TO_ALL] = {"AlltoAll", RANK_OF_BLOCK, true, true, .never_in_place = true},
    [GATHER] = {"Gather", RANK_OF_BLOCK, .wide_output = true, .only_root_receives = true},
    [SCATTER] = {"Scatter", THE_ROOT, .wide_input = true},
    [SHIFT] = {"Send and Recv in a ring", PREVIOUS_RANK, .never_in_place = true},
    [EXCHANGE] = {"Send and Recv in pairs", RANK_OF_BLOCK, true, true, .never_in_place = true},
};

// Inputs repeat after PERIOD elements, so that large ones are made by copies on the device. It is
// prime, so a chunk that lands in the wrong place does not match there.
enum { PERIOD = 8191, GUARD_BYTES = 64, POISON = 0xA5, REDUCED = -1 };

struct Trial {
  enum Collective collective;
  const struct Type *type;
  // The elements in one block.
  size_t count;
  enum Reduction reduction;
  int root;
  bool in_place;
  // Where its buffers start in each rank's arena, for trials that are in flight together.
  size_t offset;
  uint64_t seed;
};

struct Buffers {
  CUdeviceptr scalar, input, output, end;
  size_t block_bytes, input_blocks, output_blocks;
  bool in_place, receives;
};

// The scalar, a guard, the input, a guard, the output and a guard. In place, one buffer lies
// within the other. Nothing is aligned to more than its element.
static inline struct Buffers buffers_of(const struct Team *team, const struct Rank *r,
                                        const struct Trial *t) {
  const struct Shape *shape = &SHAPES[t->collective];
  struct Buffers b = {
      .scalar = r->arena + t->offset,
      .block_bytes = t->count * t->type->bytes,
      .input_blocks = shape->wide_input ? team->size : 1,
      .output_blocks = shape->wide_output ? team->size : 1,
      .in_place = shape->always_in_place || (t->in_place && !shape->never_in_place),
      .receives = !shape->only_root_receives || r->rank == t->root,
  };
  b.input = b.output = b.scalar + sizeof(uint64_t) + GUARD_BYTES;
  if (!b.in_place) b.output += b.input_blocks * b.block_bytes + GUARD_BYTES;
  else if (shape->wide_input) b.output += r->rank * b.block_bytes;
  else if (shape->wide_output) b.input += r->rank * b.block_bytes;
  CUdeviceptr input_end = b.input + b.input_blocks * b.block_bytes;
  CUdeviceptr output_end = b.output + b.output_blocks * b.block_bytes;
  b.end = (input_end > output_end ? input_end : output_end) + GUARD_BYTES;
  return b;
}

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static inline struct Inputs inputs_of(const struct Team *team, const struct Trial *t) {
  return (struct Inputs){t->type, t->reduction, team->size, t->seed};
}

// Writes at most one period of a rank's input, or of the REDUCED inputs, from an element on.
static inline size_t write_period(char *bytes, const struct Inputs *in, int rank, size_t first,
                                  size_t count) {
  count = smaller(count, PERIOD);
  for (size_t i = 0; i < count; i++) {
    size_t index = (first + i) % PERIOD;
    uint64_t bits = rank == REDUCED ? reduced(in, index) : input(in, rank, index);
    memcpy(bytes + i * in->type->bytes, &bits, in->type->bytes);
  }
  return count * in->type->bytes;
}

// Gives the trial new inputs, and poisons everything around them.
static inline bool fill(struct Team *team, struct Trial *t) {
  // Unlike a counter, this agrees between processes that took part in different trials.
  t->seed = t->seed * 31 + t->count + 16 * t->collective + 256 * t->reduction + t->offset + 1;
  struct Inputs in = inputs_of(team, t);
  EACH(r, team) {
    struct Buffers b = buffers_of(team, r, t);
    EXPECT(b.end <= r->arena + ARENA_BYTES);
    OK(cuMemsetD8Async(b.scalar, POISON, b.end - b.scalar, r->stream));
    char period[PERIOD * sizeof(uint64_t)];
    size_t done = write_period(period, &in, r->rank, 0, b.input_blocks * t->count);
    if (done) OK(cuMemcpyHtoDAsync(b.input, period, done, r->stream));
    for (size_t all = b.input_blocks * b.block_bytes; done < all; done *= 2)
      OK(cuMemcpyDtoDAsync(b.input + done, b.input, smaller(done, all - done), r->stream));
  }
  return true;
}

static inline ncclResult_t send_and_receive(const struct Team *team, const struct Rank *r,
                                            const struct Trial *t, const struct Buffers *b) {
  ncclResult_t result = ncclGroupStart();
  for (size_t block = 0; block < b->input_blocks && !result; block++) {
    int to = t->collective == SHIFT ? (r->rank + 1) % team->size : (int)block;
    int from = t->collective == SHIFT ? (r->rank + team->size - 1) % team->size : (int)block;
    size_t at = block * b->block_bytes;
    result = ncclSend((void *)(b->input + at), t->count, t->type->id, to, r->comm, r->stream);
    if (result) break;
    result = ncclRecv((void *)(b->output + at), t->count, t->type->id, from, r->comm, r->stream);
  }
  return result ? result : ncclGroupEnd();
}

static inline ncclResult_t call(const struct Team *team, const struct Rank *r,
                                const struct Trial *t, ncclRedOp_t op) {
  struct Buffers b = buffers_of(team, r, t);
  // A rank need not have a buffer that the collective does not use there.
  bool sends = SHAPES[t->collective].origin != THE_ROOT || r->rank == t->root;
  void *in = sends ? (void *)b.input : NULL, *out = b.receives ? (void *)b.output : NULL;
  ncclDataType_t type = t->type->id;
  switch (t->collective) {
  case ALL_REDUCE: return ncclAllReduce(in, out, t->count, type, op, r->comm, r->stream);
  case REDUCE: return ncclReduce(in, out, t->count, type, op, t->root, r->comm, r->stream);
  case REDUCE_SCATTER: return ncclReduceScatter(in, out, t->count, type, op, r->comm, r->stream);
  case BROADCAST: return ncclBroadcast(in, out, t->count, type, t->root, r->comm, r->stream);
  case BCAST: return ncclBcast(out, t->count, type, t->root, r->comm, r->stream);
  case ALL_GATHER: return ncclAllGather(in, out, t->count, type, r->comm, r->stream);
  case ALL_TO_ALL: return ncclAlltoAll(in, out, t->count, type, r->comm, r->stream);
  case GATHER: return ncclGather(in, out, t->count, type, t->root, r->comm, r->stream);
  case SCATTER: return ncclScatter(in, out, t->count, type, t->root, r->comm, r->stream);
  default: return send_and_receive(team, r, t, &b);
  }
}

static inline bool enqueue_on(const struct Team *team, const struct Rank *r,
                              const struct Trial *t) {
  ncclRedOp_t op = (ncclRedOp_t)t->reduction;
  uint64_t scalar = scalar_of(t->type, r->rank);
  if (t->reduction == HOST_SCALED) {
    NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, t->type->id, ncclScalarHostImmediate, r->comm));
    // It has been read by now.
    *(volatile uint64_t *)&scalar = 0;
  } else if (t->reduction == DEVICE_SCALED) {
    CUdeviceptr address = r->arena + t->offset;
    NCCL(ncclRedOpCreatePreMulSum(&op, (void *)address, t->type->id, ncclScalarDevice, r->comm));
    // It is read when the collective runs.
    OK(cuMemcpyHtoDAsync(address, &scalar, sizeof scalar, r->stream));
  }
  if (team->non_blocking) NCCL_BEGUN(call(team, r, t, op));
  else NCCL(call(team, r, t, op));
  if (t->reduction >= HOST_SCALED) NCCL(ncclRedOpDestroy(op, r->comm));
  return true;
}

static inline bool enqueue(struct Team *team, const struct Trial *t) {
  if (team->local > 1) NCCL(ncclGroupStart());
  EACH(r, team) EXPECT(enqueue_on(team, r, t));
  return team->local > 1 ? end_group(team) : settle(team);
}

// Compares device memory with what `write_period` gives, period after period.
static inline bool holds(const struct Rank *r, CUdeviceptr address, const struct Inputs *in,
                         int origin, size_t first, size_t count) {
  enum { PIECE_ELEMENTS = 128 * PERIOD };
  char wanted[PERIOD * sizeof(uint64_t)];
  size_t width = in->type->bytes, period = write_period(wanted, in, origin, first, count);
  static _Thread_local char *got;
  if (!got) got = malloc(PIECE_ELEMENTS * sizeof(uint64_t));
  for (size_t done = 0; done < count; done += PIECE_ELEMENTS) {
    size_t bytes = smaller(PIECE_ELEMENTS, count - done) * width;
    OK(cuMemcpyDtoHAsync(got, address + done * width, bytes, r->stream));
    OK(cuStreamSynchronize(r->stream));
    for (size_t start = 0; start < bytes; start += period) {
      size_t length = smaller(period, bytes - start);
      if (!memcmp(got + start, wanted, length)) continue;
      for (size_t at = 0; at < length; at += width) {
        uint64_t is = 0, should = 0;
        memcpy(&is, got + start + at, width);
        memcpy(&should, wanted + at, width);
        if (is == should || (origin == REDUCED && within_rounding(in, is, should))) continue;
        printf("  element %zu is %#lx, not %#lx\n", done + (start + at) / width, is, should);
        return false;
      }
    }
  }
  return true;
}

static inline bool verify_on(const struct Team *team, const struct Rank *r, const struct Trial *t) {
  const struct Shape *shape = &SHAPES[t->collective];
  struct Buffers b = buffers_of(team, r, t);
  struct Inputs in = inputs_of(team, t);
  unsigned char guards[2][GUARD_BYTES];
  CUdeviceptr lowest = b.in_place ? smaller(b.input, b.output) : b.output;
  OK(cuMemcpyDtoHAsync(guards[0], lowest - GUARD_BYTES, GUARD_BYTES, r->stream));
  OK(cuMemcpyDtoHAsync(guards[1], b.end - GUARD_BYTES, GUARD_BYTES, r->stream));
  OK(cuStreamSynchronize(r->stream));
  for (int i = 0; i < GUARD_BYTES; i++) EXPECT(guards[0][i] == POISON && guards[1][i] == POISON);

  for (size_t block = 0; b.receives && block < b.output_blocks; block++) {
    int origins[] = {[ALL_REDUCED] = REDUCED, [THE_ROOT] = t->root, [RANK_OF_BLOCK] = block,
                     [PREVIOUS_RANK] = (r->rank + team->size - 1) % team->size};
    size_t first = shape->wide_input ? r->rank * t->count : 0;
    CUdeviceptr start = b.output + block * b.block_bytes;
    EXPECT(holds(r, start, &in, origins[shape->origin], first, t->count));
  }
  // The input is left alone. Of a large one, only the start is read back.
  size_t kept = smaller(b.input_blocks * t->count, 8 * PERIOD);
  if (!b.in_place) EXPECT(holds(r, b.input, &in, r->rank, 0, kept));
  return true;
}

static inline bool describe_failure(const struct Trial *t) {
  printf("  in %s of %zu %s, reduction %d, root %d%s\n", SHAPES[t->collective].name, t->count,
         t->type->name, t->reduction, t->root, t->in_place ? ", in place" : "");
  return false;
}

static inline bool verify(struct Team *team, const struct Trial *t) {
  EACH(r, team) if (!verify_on(team, r, t)) return describe_failure(t);
  return true;
}

static inline bool passes(struct Team *team, struct Trial t) {
  return fill(team, &t) && (enqueue(team, &t) || describe_failure(&t)) && verify(team, &t);
}

// A quick proof that a communicator works, and that its ranks are in the right order.
static inline bool works(struct Team *team) {
  EACH(r, team) {
    int size, rank, device;
    NCCL(ncclCommCount(r->comm, &size));
    NCCL(ncclCommUserRank(r->comm, &rank));
    NCCL(ncclCommCuDevice(r->comm, &device));
    EXPECT(size == team->size && rank == r->rank && device == r->device);
  }
  EXPECT(passes(team, (struct Trial){ALL_GATHER, &TYPES[ncclInt32], 5}));
  return passes(team, (struct Trial){ALL_REDUCE, &TYPES[ncclFloat32], 33});
}
