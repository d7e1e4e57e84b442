// Memory and events that two processes share. The second is this program again, as `--peer CASE`.
#include <sys/socket.h>
#include <sys/wait.h>

#include "driver_memory_check.h"

// The descriptors that a peer inherits.
enum { LINE = 200, SHARED = 201 };

static int line = LINE;
static pid_t peer;

#define TELL(value) EXPECT(write(line, &(value), sizeof(value)) == sizeof(value))
#define HEAR(value) EXPECT(recv(line, &(value), sizeof(value), MSG_WAITALL) == sizeof(value))
static char turn;

static bool start(const char *name, int shared) {
  int ends[2];
  EXPECT(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) && (peer = fork()) >= 0);
  if (!peer) {
    dup2(ends[1], LINE);
    dup2(shared, SHARED);
    execl("/proc/self/exe", "peer", "--peer", name, NULL);
    _exit(1);
  }
  close(ends[1]);
  close(shared);
  line = ends[0];
  return true;
}

static bool finish(void) {
  int status;
  close(line);
  return waitpid(peer, &status, 0) == peer && status == 0;
}

static bool allocation_peer(void) {
  CUipcMemHandle handle;
  CUdeviceptr start, again;
  size_t bytes;
  HEAR(handle);
  OK(cuIpcOpenMemHandle(&start, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  OK(cuIpcOpenMemHandle(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  OK(cuMemGetAddressRange(NULL, &bytes, start));
  EXPECT(again == start && bytes == 4 * MIB && word_at(start + bytes - 4) == 0x05050505);
  INVALID(cuMemFree(start));
  OK(cuIpcCloseMemHandle(again));
  OK(cuMemcpyHtoD(start, &(unsigned){6}, 4));
  TELL(turn);
  HEAR(turn);
  OK(cuIpcCloseMemHandle(start));
  INVALID(cuIpcCloseMemHandle(start));
  // A byte of the key.
  handle.reserved[30] ^= 1;
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuIpcOpenMemHandle(&start, handle, 1));
  return true;
}

static bool allocation(void) {
  static char data[4 * MIB];
  CUipcMemHandle handle = {0};
  CUdeviceptr first, shared;
  INVALID(cuIpcOpenMemHandle(&first, handle, 1));
  INVALID(cuIpcGetMemHandle(&handle, (CUdeviceptr)data));
  EXPECT(start("allocation_peer", -1));
  OK(cuMemAlloc(&first, 100));
  OK(cuMemAlloc(&shared, sizeof data));
  OK(cuMemcpyHtoD(shared, memset(data, 5, sizeof data), sizeof data));
  OK(cuIpcGetMemHandle(&handle, shared));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuIpcOpenMemHandle(&first, handle, 1));
  size_t before = free_bytes();
  TELL(handle);
  HEAR(turn);
  EXPECT(word_at(shared) == 6 && free_bytes() == before);
  TELL(turn);
  return finish();
}

static bool events_peer(void) {
  CUipcEventHandle handles[2];
  CUipcMemHandle memory;
  CUevent theirs, ours;
  CUdeviceptr start;
  HEAR(handles);
  HEAR(memory);
  OK(cuIpcOpenMemHandle(&start, memory, 1));
  OK(cuIpcOpenEventHandle(&theirs, handles[0]));
  OK(cuIpcOpenEventHandle(&ours, handles[1]));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(theirs));
  OK(cuStreamWaitEvent(0, theirs, 0));
  OK(cuMemcpyDtoDAsync(start + 4, start, 4, 0));
  OK(cuEventRecord(ours, 0));
  TELL(turn);
  OK(cuEventSynchronize(theirs));
  OK(cuEventQuery(theirs));
  OK(cuEventDestroy(theirs));
  return true;
}

static bool events(void) {
  static int open;
  CUipcEventHandle handles[2] = {0};
  CUipcMemHandle memory;
  CUevent both[2], plain;
  CUdeviceptr words;
  INVALID(cuIpcOpenEventHandle(&plain, handles[0]));
  OK(cuEventCreate(&plain, CU_EVENT_DISABLE_TIMING));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuIpcGetEventHandle(handles, plain));
  for (int i = 0; i < 2; i++) {
    OK(cuEventCreate(both + i, CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS));
    OK(cuIpcGetEventHandle(handles + i, both[i]));
    OK(cuEventQuery(both[i]));
  }
  CUstream capturing;
  CUgraph graph;
  OK(cuStreamCreate(&capturing, CU_STREAM_NON_BLOCKING));
  for (int waits = 0; waits < 2; waits++) {
    OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuEventRecord(both[0], capturing));
    GIVES(CUDA_ERROR_CAPTURED_EVENT, waits ? cuEventSynchronize(both[0]) : cuEventQuery(both[0]));
    GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(capturing, &graph));
  }
  OK(cuStreamDestroy(capturing));
  OK(cuMemAlloc(&words, 8));
  OK(cuIpcGetMemHandle(&memory, words));
  OK(cuLaunchHostFunc(0, gate, &open));
  OK(cuMemsetD32Async(words, 77, 1, 0));
  for (int i = 0; i < 40; i++) OK(cuEventRecord(both[0], 0));
  EXPECT(start("events_peer", -1));
  TELL(handles);
  TELL(memory);
  bool heard = read(line, &turn, 1) == 1, early = cuEventQuery(both[1]) != CUDA_ERROR_NOT_READY;
  OPEN(open);
  OK(cuEventSynchronize(both[1]));
  EXPECT(heard && !early && word_at(words + 4) == 77);
  return finish();
}

static bool stuck_peer(void) {
  static int open;
  CUipcEventHandle handle;
  CUevent event;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS));
  OK(cuIpcGetEventHandle(&handle, event));
  OK(cuLaunchHostFunc(0, gate, &open));
  OK(cuEventRecord(event, 0));
  TELL(handle);
  HEAR(turn);
  exit(0);
}

static bool nobody_waits_for_a_process_that_has_ended(void) {
  CUipcEventHandle handle;
  CUevent event;
  EXPECT(start("stuck_peer", -1));
  HEAR(handle);
  OK(cuIpcOpenEventHandle(&event, handle));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(event));
  OK(cuStreamWaitEvent(0, event, 0));
  TELL(turn);
  OK(cuStreamSynchronize(0));
  return finish();
}

static bool descriptor_peer(void) {
  Memory memory;
  CUdeviceptr start;
  HEAR(turn);
  OK(cuMemImportFromShareableHandle(&memory, (void *)SHARED, AS_FILE));
  close(SHARED);
  EXPECT(place(&start, memory, GRANULE) && word_at(start) == 0);
  OK(cuMemRelease(memory));
  TELL(turn);
  HEAR(turn);
  return displace(start, GRANULE);
}

// Whether the free memory becomes `bytes`, which other workers bring about in their own time.
static bool settles_at(size_t bytes) {
  for (int i = 0; i < 5000 && free_bytes() != bytes; i++) usleep(2000);
  return free_bytes() == bytes;
}

static bool a_descriptor_and_then_its_importer_keep_memory(void) {
  Memory memory;
  int file;
  size_t before = free_bytes();
  INVALID(cuMemImportFromShareableHandle(&memory, (void *)STDOUT_FILENO, AS_FILE));
  OK(create(&memory, GRANULE, 0, AS_FILE));
  INVALID(cuMemExportToShareableHandle(NULL, memory, AS_FILE, 0));
  OK(cuMemExportToShareableHandle(&file, memory, AS_FILE, 0));
  OK(cuMemRelease(memory));
  EXPECT(start("descriptor_peer", file) && free_bytes() == before - GRANULE);
  TELL(turn);
  HEAR(turn);
  EXPECT(free_bytes() == before - GRANULE);
  TELL(turn);
  return finish() && settles_at(before);
}

static bool exporting_peer(void) {
  CUipcMemHandle handle;
  CUdeviceptr small, large;
  OK(cuMemAlloc(&small, 32 * MIB));
  OK(cuMemAlloc(&large, 64 * MIB));
  OK(cuMemcpyHtoD(large, &(unsigned){8}, 4));
  OK(cuIpcGetMemHandle(&handle, large));
  TELL(handle);
  HEAR(turn);
  exit(0);
}

static bool an_importer_pays_when_the_exporter_has_ended(void) {
  CUipcMemHandle handle;
  CUdeviceptr shared;
  size_t before = free_bytes();
  EXPECT(start("exporting_peer", -1));
  HEAR(handle);
  OK(cuIpcOpenMemHandle(&shared, handle, 1));
  TELL(turn);
  EXPECT(finish() && settles_at(before - 64 * MIB) && word_at(shared) == 8);
  OK(cuIpcCloseMemHandle(shared));
  return settles_at(before);
}

static bool pool_peer(void) {
  CUmemoryPool pool, other;
  CUmemPoolPtrExportData data;
  CUmodule module;
  CUfunction add;
  CUdeviceptr start;
  Memory memory;
  INVALID(cuMemImportFromShareableHandle(&memory, (void *)SHARED, AS_FILE));
  OK(cuMemPoolImportFromShareableHandle(&pool, (void *)SHARED, AS_FILE, 0));
  INVALID(cuMemAllocFromPoolAsync(&start, 4, pool, 0));
  INVALID(cuDeviceSetMemPool(0, pool));
  HEAR(data);
  OK(cuDeviceGetDefaultMemPool(&other, 0));
  INVALID(cuMemPoolImportPointer(&start, other, &data));
  OK(cuMemPoolImportPointer(&start, pool, &data));
  OK(load_add(&module, &add));
  OK(launch_add(add, start, 10, 0));
  OK(cuMemFreeAsync(start, 0));
  OK(cuMemPoolDestroy(pool));
  return true;
}

static bool pool(void) {
  CUmemoryPool pool;
  CUmemPoolPtrExportData data;
  CUdeviceptr shared;
  int file;
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  INVALID(cuMemPoolExportToShareableHandle(&file, pool, AS_FILE, 0));
  OK(cuMemAllocAsync(&shared, 4, 0));
  INVALID(cuMemPoolExportPointer(&data, shared));
  OK(cuMemFree(shared));
  OK(create_pool(&pool, 0, AS_FILE));
  OK(cuMemPoolExportToShareableHandle(&file, pool, AS_FILE, 0));
  EXPECT(start("pool_peer", file));
  OK(cuMemAllocFromPoolAsync(&shared, 4, pool, 0));
  OK(cuMemsetD32Async(shared, 1, 1, 0));
  OK(cuMemPoolExportPointer(&data, shared));
  OK(cuStreamSynchronize(0));
  TELL(data);
  EXPECT(finish() && word_at(shared) == 111);
  OK(cuMemFree(shared));
  OK(cuMemPoolDestroy(pool));
  return true;
}

int main(int argc, char **argv) {
  const struct Case peers[] = {CASE(allocation_peer), CASE(events_peer),    CASE(stuck_peer),
                               CASE(descriptor_peer), CASE(exporting_peer), CASE(pool_peer)};
  const struct Case cases[] = {CASE(a_descriptor_and_then_its_importer_keep_memory),
                               CASE(an_importer_pays_when_the_exporter_has_ended),
                               CASE(allocation),
                               CASE(events),
                               CASE(nobody_waits_for_a_process_that_has_ended),
                               CASE(pool)};
  if (argc == 3 && !strcmp(argv[1], "--peer"))
    for (size_t i = 0; i < sizeof peers / sizeof *peers; i++)
      if (!strcmp(argv[2], peers[i].name)) return !run_case(peers[i].run);
  return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
