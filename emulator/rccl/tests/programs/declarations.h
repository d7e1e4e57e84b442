// The part of RCCL's interface that the tests call. bindings.py holds the library to AMD's own.
#pragma once

#include <hip/hip_runtime_api.h>
#include <limits.h>

enum { SUCCESS, HIP_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, BAD_ARGUMENT, BAD_USAGE,
       REMOTE_ERROR, IN_PROGRESS };
enum { SUM = 0, INT32 = 2, FLOAT = 7, TYPES = 12, NO_COLOR = -1, ON_DEVICE = 0 };

typedef struct Comm *Comm;
typedef struct {
    char bytes[128];
} Id;
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cluster, fewest_blocks, most_blocks;
    const char *network;
    int share;
} Config;
#define NON_BLOCKING \
    (&(Config){sizeof(Config), 0xcafebeef, 22105, 0, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN})

int ncclGetUniqueId(Id *);
const char *ncclGetLastError(Comm);
int ncclCommInitRank(Comm *, int ranks, Id, int rank);
int ncclCommInitRankConfig(Comm *, int ranks, Id, int rank, Config *);
int ncclCommInitAll(Comm *, int ranks, const int *devices);
int ncclCommSplit(Comm, int color, int key, Comm *, Config *);
int ncclCommFinalize(Comm);
int ncclCommDestroy(Comm);
int ncclCommAbort(Comm);
int ncclCommGetAsyncError(Comm, int *);
int ncclCommCount(Comm, int *);
int ncclCommUserRank(Comm, int *);
int ncclCommRegister(Comm, void *, size_t, void **);
int ncclCommDeregister(Comm, void *);
int ncclMemAlloc(void **, size_t);
int ncclMemFree(void *);
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclRedOpCreatePreMulSum(int *op, void *scalar, int type, int residence, Comm);
int ncclRedOpDestroy(int op, Comm);
int ncclAllReduce(const void *, void *, size_t, int type, int op, Comm, hipStream_t);
int ncclReduceScatter(const void *, void *, size_t, int type, int op, Comm, hipStream_t);
int ncclReduce(const void *, void *, size_t, int type, int op, int root, Comm, hipStream_t);
int ncclAllGather(const void *, void *, size_t, int type, Comm, hipStream_t);
int ncclBroadcast(const void *, void *, size_t, int type, int root, Comm, hipStream_t);
int ncclGather(const void *, void *, size_t, int type, int root, Comm, hipStream_t);
int ncclScatter(const void *, void *, size_t, int type, int root, Comm, hipStream_t);
int ncclAllToAll(const void *, void *, size_t, int type, Comm, hipStream_t);
int ncclAllToAllv(const void *, const size_t *counts, const size_t *offsets, void *, const size_t *,
                  const size_t *, int type, Comm, hipStream_t);
int ncclSend(const void *, size_t, int type, int peer, Comm, hipStream_t);
int ncclRecv(void *, size_t, int type, int peer, Comm, hipStream_t);
