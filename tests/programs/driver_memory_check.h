// What the tests of virtual memory, pools and IPC have in common.
#pragma once
#include <unistd.h>

#include "driver_check.h"

#define MIB ((size_t)1 << 20)
#define GRANULE (2 * MIB)
#define AS_FILE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE
#define ON(device) {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (device)}

typedef CUmemGenericAllocationHandle Memory;

static inline size_t free_bytes(void) {
  size_t free, total;
  return cuMemGetInfo(&free, &total) ? 1 : free;
}

static inline CUresult create(Memory *memory, size_t bytes, int device, int handle_types) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, handle_types, ON(device)};
  return cuMemCreate(memory, bytes, &properties, 0);
}

static inline CUresult grant(CUdeviceptr start, size_t bytes, int device, CUmemAccess_flags flags) {
  CUmemAccessDesc access = {ON(device), flags};
  return cuMemSetAccess(start, bytes, &access, 1);
}

// Maps memory at fresh addresses, for device 0.
static inline bool place(CUdeviceptr *start, Memory memory, size_t bytes) {
  OK(cuMemAddressReserve(start, bytes, 0, 0, 0));
  OK(cuMemMap(*start, bytes, 0, memory, 0));
  OK(grant(*start, bytes, 0, READ_WRITE));
  return true;
}

static inline bool displace(CUdeviceptr start, size_t bytes) {
  OK(cuMemUnmap(start, bytes));
  OK(cuMemAddressFree(start, bytes));
  return true;
}

static inline CUresult create_pool(CUmemoryPool *pool, size_t most_bytes, int handle_types) {
  CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, handle_types, ON(0)};
  properties.maxSize = most_bytes;
  return cuMemPoolCreate(pool, &properties);
}

// Holds a stream up until `*open` is set.
static inline void gate(void *open) {
  while (!__atomic_load_n((int *)open, __ATOMIC_ACQUIRE)) usleep(200);
}
#define OPEN(gate) __atomic_store_n(&(gate), 1, __ATOMIC_RELEASE)
