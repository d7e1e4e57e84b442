// Host memory that kernels use. All cases run twice: first in a child that may not use userfaultfd,
// so that the host's writes are found by comparison.
#include "driver_check.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20 };
#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

// `chase` adds `counter`, and 1, to the word that the pointer at its argument points to, and then
// adds 1 to `counter`. `stripe` sets every second byte, and then waits until a word is not zero.
static const char KERNELS[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .global .attribute(.managed) .align 4 .u32 counter = 5;\n"
    ".visible .global .align 4 .u32 one = 1;\n"
    ".visible .entry chase(.param .u64 link) {\n"
    "  .reg .u64 %p;\n  .reg .u32 %a, %b;\n"
    "  ld.param.u64 %p, [link];\n  ld.global.u64 %p, [%p];\n  ld.global.u32 %b, [one];\n"
    "  atom.global.add.u32 %a, [counter], 1;\n  add.u32 %a, %a, %b;\n"
    "  red.global.add.u32 [%p], %a;\n  ret;\n}\n"
    ".visible .entry stripe(.param .u64 bytes, .param .u64 flag) {\n"
    "  .reg .u64 %p;\n  .reg .u32 %a;\n  .reg .pred %z;\n"
    "  ld.param.u64 %p, [bytes];\n  mov.u32 %a, %tid.x;\n  mad.wide.u32 %p, %a, 2, %p;\n"
    "  st.global.u8 [%p], 238;\n  ld.param.u64 %p, [flag];\n"
    "wait:\n  ld.volatile.global.u32 %a, [%p];\n  setp.eq.u32 %z, %a, 0;\n  @%z bra wait;\n"
    "  ret;\n}\n";

static CUmodule module;
static CUfunction add;

static CUresult managed(void *pointer, size_t bytes) {
  return cuMemAllocManaged(pointer, bytes, CU_MEM_ATTACH_GLOBAL);
}

static CUresult launch(CUmodule in, const char *name, int threads, CUdeviceptr first,
                       CUdeviceptr second, CUstream stream) {
  CUfunction function;
  CUresult result = cuModuleGetFunction(&function, in, name);
  void *arguments[] = {&first, &second};
  return result ? result : cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, arguments, 0);
}

static void slowly_store_7(void *word) {
  usleep(30000);
  *(unsigned *)word = 7;
}

static void copy_to_next_word(void *words) { ((unsigned *)words)[1] = *(unsigned *)words; }

static bool every_wait_shows_a_kernels_writes(void) {
  enum { STREAM, EVENT, CONTEXT, STREAM_QUERY, EVENT_QUERY, READ, BULK_READ, UPLOAD, FREE, WAYS };
  static char buffer[MIB];
  unsigned *word;
  CUevent event;
  OK(load_add(&module, &add));
  OK(cuMemAllocHost((void **)&word, 8));
  OK(cuEventCreate(&event, 0));
  for (unsigned way = 0; way < WAYS; way++) {
    CUdeviceptr device;
    OK(cuMemAlloc(&device, MIB));
    *word = way;
    OK(launch_add(add, ADDRESS(word), 1, 0));
    OK(cuEventRecord(event, 0));
    if (way == STREAM) OK(cuStreamSynchronize(0));
    if (way == EVENT) OK(cuEventSynchronize(event));
    if (way == CONTEXT) OK(cuCtxSynchronize());
    while (way == STREAM_QUERY && cuStreamQuery(0) == CUDA_ERROR_NOT_READY) {}
    while (way == EVENT_QUERY && cuEventQuery(event) == CUDA_ERROR_NOT_READY) {}
    if (way == READ) OK(cuMemcpyDtoH(buffer, device, 4));
    if (way == BULK_READ) OK(cuMemcpyDtoH(buffer, device, MIB));
    if (way == UPLOAD) OK(cuMemcpyHtoD(device, buffer, 4));
    if (way == FREE) OK(cuMemFree(device));
    EXPECT(*word == way + 101);
  }
  OK(cuMemFreeHost(word));
  return true;
}

static bool host_functions_and_kernels_take_turns(void) {
  unsigned *words;
  OK(load_add(&module, &add));
  OK(managed(&words, 8));
  OK(launch_add(add, ADDRESS(words), 0, 0));
  OK(cuLaunchHostFunc(0, slowly_store_7, words));
  OK(launch_add(add, ADDRESS(words), 1, 0));
  OK(cuLaunchHostFunc(0, copy_to_next_word, words));
  OK(launch_add(add, ADDRESS(words + 1), 2, 0));
  OK(cuStreamSynchronize(0));
  EXPECT(words[0] == 108 && words[1] == 210);
  return true;
}

static bool copies_and_fills_keep_their_place(void) {
  for (size_t bytes = 8; bytes <= MIB; bytes *= MIB / 8) {
    unsigned *first, *second, plain;
    CUdeviceptr device;
    OK(load_add(&module, &add));
    OK(managed(&first, bytes));
    OK(managed(&second, bytes));
    OK(cuMemAlloc(&device, bytes));
    OK(cuMemsetD32Async(ADDRESS(first), 3, bytes / 4, 0));
    OK(launch_add(add, ADDRESS(first), 0, 0));
    OK(cuMemcpyAsync(device, ADDRESS(first), bytes, 0));
    OK(launch_add(add, device, 0, 0));
    OK(cuMemcpyAsync(ADDRESS(second), device, bytes, 0));
    OK(launch_add(add, ADDRESS(second), 0, 0));
    OK(cuMemcpyAsync(ADDRESS(first), ADDRESS(second), bytes, 0));
    OK(launch_add(add, ADDRESS(first), 0, 0));
    OK(cuMemcpyDtoH(&plain, ADDRESS(first), 4));
    EXPECT(plain == 403 && *second == 303 && first[bytes / 4 - 1] == 3);
    OK(launch_add(add, ADDRESS(first), 0, 0));
    OK(cuMemcpyDtoD(device, ADDRESS(first), bytes));
    EXPECT(word_at(device) == 503);
    INVALID(cuMemcpyDtoD(device, ADDRESS(first + 1), bytes));
    OK(cuMemFree(ADDRESS(first)));
    OK(cuMemFree(ADDRESS(second)));
  }
  return true;
}

static bool host_and_running_kernel_share_words(void) {
  enum { THREADS = 256 };
  unsigned char *bytes;
  CUdeviceptr flag;
  CUmodule kernels;
  CUstream other;
  OK(load_add(&module, &add));
  OK(cuModuleLoadData(&kernels, KERNELS));
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuMemAlloc(&flag, 4));
  OK(cuMemsetD32(flag, 0, 1));
  OK(managed(&bytes, 2 * THREADS));
  OK(launch(kernels, "stripe", THREADS, ADDRESS(bytes), flag, 0));
  for (int i = 0; i < THREADS; i++) bytes[2 * i + 1] = i;
  OK(launch_add(add, flag, 0, other));
  OK(cuCtxSynchronize());
  for (int i = 0; i < THREADS; i++) EXPECT(bytes[2 * i] == 238 && bytes[2 * i + 1] == i);
  // A kernel's sums show what the device has.
  for (int i = 0; i < THREADS / 2; i++) OK(launch_add(add, ADDRESS(bytes + 4 * i), 0xFF00 - 100, 0));
  OK(cuCtxSynchronize());
  for (unsigned i = 0; i < THREADS / 2; i++)
    EXPECT(((unsigned *)bytes)[i] == 0xEE00EE + (2 * i << 8) + ((2 * i + 1) << 24) + 0xFF00);
  return true;
}

static bool graphs_see_and_show_writes(void) {
  unsigned *word;
  CUstream stream;
  CUgraph graph;
  CUgraphExec replay;
  OK(load_add(&module, &add));
  OK(cuMemAllocHost((void **)&word, 8));
  OK(cuStreamCreate(&stream, 0));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(launch_add(add, ADDRESS(word), 1, stream));
  OK(cuLaunchHostFunc(stream, copy_to_next_word, word));
  OK(launch_add(add, ADDRESS(word + 1), 2, stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiate(&replay, graph, 0));
  for (unsigned round = 0; round < 3; round++) {
    *word = round;
    OK(cuGraphLaunch(replay, stream));
    OK(cuStreamSynchronize(stream));
    EXPECT(word[0] == round + 101 && word[1] == round + 203);
  }
  return true;
}

static bool pointers_are_found_in_uploads_and_in_mirrors(void) {
  unsigned *uploaded, *stored, **holder;
  CUdeviceptr device;
  OK(cuModuleLoadData(&module, KERNELS));
  OK(cuMemAllocHost((void **)&uploaded, MIB));
  OK(cuMemAllocHost((void **)&stored, MIB));
  OK(cuMemAllocHost((void **)&holder, MIB));
  OK(cuMemAlloc(&device, 8));
  *uploaded = 10, stored[9] = 20, *holder = stored + 9;
  OK(cuMemcpyHtoD(device, &uploaded, 8));
  OK(launch(module, "chase", 1, device, 0, 0));
  OK(launch(module, "chase", 1, ADDRESS(holder), 0, 0));
  OK(cuCtxSynchronize());
  EXPECT(*uploaded == 16 && stored[9] == 27);
  return true;
}

static bool registered_memory_has_an_address_of_its_own(void) {
  static unsigned words[3000];
  unsigned *start = words + 1;
  CUdeviceptr device, same;
  void *host;
  int can_use_host_pointer;
  OK(load_add(&module, &add));
  OK(cuDeviceGetAttribute(&can_use_host_pointer,
                          CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 0));
  INVALID(cuMemHostGetDevicePointer(&device, start, 0));
  OK(cuMemHostRegister(start, 2001 * 4, CU_MEMHOSTREGISTER_DEVICEMAP));
  INVALID(cuMemHostGetDevicePointer(&device, start, 1));
  INVALID(cuMemHostGetDevicePointer(NULL, start, 0));
  OK(cuMemHostGetDevicePointer(&device, start + 2000, 0));
  EXPECT(!can_use_host_pointer && device != ADDRESS(start + 2000));
  OK(cuPointerGetAttribute(&same, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, ADDRESS(start + 2000)));
  OK(cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, device));
  EXPECT(same == device && host == start + 2000);
  start[2000] = 1, start[2001] = 2;
  OK(launch_add(add, device, 0, 0));
  OK(cuMemsetD32(device - 4, 9, 1));
  EXPECT(word_at(device) == 101 && start[1999] == 9 && start[2000] == 101 && start[2001] == 2);
  OK(cuMemHostUnregister(start));
  EXPECT(word_at(device) == 0xBAD);

  // What a kernel does to memory that it may only read must not reach the host, which would crash.
  unsigned *constant = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), access;
  OK(cuMemHostRegister(constant, PAGE, CU_MEMHOSTREGISTER_READ_ONLY));
  OK(cuMemHostGetDevicePointer(&device, constant, 0));
  OK(cuPointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, device));
  OK(launch_add(add, device, 0, 0));
  OK(cuMemHostUnregister(constant));
  EXPECT(access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ && *constant == 0);

  // Programs free memory that they have not unregistered, and go on.
  OK(cuMemHostRegister(constant, PAGE, CU_MEMHOSTREGISTER_READ_ONLY));
  OK(cuMemHostGetDevicePointer(&device, constant, 0));
  EXPECT(!mprotect(constant, PAGE, PROT_NONE));
  OK(launch_add(add, device, 0, 0));
  OK(cuCtxSynchronize());
  return true;
}

static bool devices_take_turns(void) {
  int count;
  unsigned *word;
  CUcontext last;
  CUmodule there;
  CUfunction add_there;
  CUevent event;
  OK(cuDeviceGetCount(&count));
  OK(load_add(&module, &add));
  OK(cuEventCreate(&event, 0));
  OK(managed(&word, 4));
  OK(cuCtxCreate(&last, NULL, 0, count - 1));
  OK(load_add(&there, &add_there));
  for (unsigned round = 0; round < 3; round++) {
    *word = round;
    OK(cuCtxSetCurrent(context));
    OK(launch_add(add, ADDRESS(word), 1, 0));
    OK(cuEventRecord(event, 0));
    OK(cuCtxSetCurrent(last));
    OK(cuStreamWaitEvent(0, event, 0));
    OK(launch_add(add_there, ADDRESS(word), 2, 0));
    OK(cuCtxSynchronize());
    EXPECT(*word == round + 203);
  }
  OK(cuCtxDestroy(last));
  return true;
}

static bool managed_memory_is_counted_and_checked(void) {
  size_t before, during, after, total;
  unsigned *big, *small[1000], type, is_managed, flags;
  OK(cuMemGetInfo(&before, &total));
  OK(managed(&big, 8 * MIB));
  for (int i = 0; i < 1000; i++) OK(managed(&small[i], 100));
  OK(cuMemGetInfo(&during, &total));
  EXPECT(before - during == 10 * MIB);
  OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ADDRESS(big)));
  OK(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, ADDRESS(big + 1)));
  EXPECT(type == CU_MEMORYTYPE_DEVICE && is_managed == 1);
  INVALID(cuMemHostGetFlags(&flags, big));
  INVALID(cuMemFreeHost(big));
  INVALID(cuMemFree(ADDRESS(big + 1)));
  OK(cuMemFree(ADDRESS(big)));
  INVALID(cuMemFree(ADDRESS(big)));
  for (int i = 0; i < 1000; i++) OK(cuMemFree(ADDRESS(small[i])));
  OK(cuMemGetInfo(&after, &total));
  EXPECT(after == before);
  INVALID(managed(&big, 0));
  INVALID(managed(NULL, 4));
  INVALID(cuMemAllocManaged((CUdeviceptr *)&big, 4, CU_MEM_ATTACH_SINGLE));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, managed(&big, total + 1));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, managed(&big, SIZE_MAX));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocHost((void **)&big, SIZE_MAX));
  return true;
}

static bool managed_variables_belong_to_their_library(void) {
  CUlibrary library;
  CUdeviceptr at, again;
  size_t bytes;
  unsigned **link;
  OK(cuLibraryLoadData(&library, KERNELS, NULL, NULL, 0, NULL, NULL, 0));
  OK(cuCtxSetCurrent(NULL));
  OK(cuLibraryGetManaged(&at, &bytes, library, "counter"));
  OK(cuCtxSetCurrent(context));
  EXPECT(word_at(at) == 5);
  unsigned *counter = (unsigned *)at;
  EXPECT(bytes == 4 && *counter == 5);
  GIVES(CUDA_ERROR_NOT_FOUND, cuLibraryGetManaged(&at, &bytes, library, "one"));
  INVALID(cuLibraryGetManaged(NULL, NULL, library, "counter"));
  INVALID(cuMemFree(at));
  OK(cuLibraryGetModule(&module, library));
  OK(cuModuleGetGlobal(&again, NULL, module, "counter"));
  OK(managed(&link, 8));
  *link = counter, *counter = 20;
  OK(launch(module, "chase", 1, ADDRESS(link), 0, 0));
  OK(cuCtxSynchronize());
  EXPECT(again == at && *counter == 42);
  OK(cuLibraryUnload(library));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuLibraryGetManaged(&at, &bytes, library, "counter"));
  EXPECT(word_at(at) == 0xBAD);
  return true;
}

static int range_attribute(CUmem_range_attribute attribute, CUdeviceptr start, size_t bytes) {
  int value;
  return cuMemRangeGetAttribute(&value, 4, attribute, start, bytes) ? 0xBAD : value;
}
#define RANGE(name, start, bytes) range_attribute(CU_MEM_RANGE_ATTRIBUTE_##name, start, bytes)

static const CUmemLocation GPU = {.type = CU_MEM_LOCATION_TYPE_DEVICE},
                           CPU = {.type = CU_MEM_LOCATION_TYPE_HOST},
                           MISSING = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 99};

static bool advice_is_kept_by_page(void) {
  CUdeviceptr at, device;
  OK(managed(&at, 4 * PAGE));
  OK(cuMemAlloc(&device, PAGE));
  OK(cuMemAdvise(at + 1, 2 * PAGE, CU_MEM_ADVISE_SET_READ_MOSTLY, MISSING));
  EXPECT(RANGE(READ_MOSTLY, at, 3 * PAGE) == 1 && RANGE(READ_MOSTLY, at, 3 * PAGE + 1) == 0);
  OK(cuMemAdvise(at + PAGE, 1, CU_MEM_ADVISE_UNSET_READ_MOSTLY, GPU));
  EXPECT(RANGE(READ_MOSTLY, at, 3 * PAGE) == 0 && RANGE(READ_MOSTLY, at + 2 * PAGE, 1) == 1);
  OK(cuMemAdvise(at, 4 * PAGE, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, GPU));
  OK(cuMemAdvise(at, PAGE, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CPU));
  EXPECT(RANGE(PREFERRED_LOCATION, at, 1) == CU_DEVICE_CPU);
  EXPECT(RANGE(PREFERRED_LOCATION, at, 2 * PAGE) == CU_DEVICE_INVALID);
  EXPECT(RANGE(PREFERRED_LOCATION_TYPE, at + PAGE, 1) == CU_MEM_LOCATION_TYPE_DEVICE);
  OK(cuMemAdvise(at, 4 * PAGE, CU_MEM_ADVISE_SET_ACCESSED_BY, GPU));
  OK(cuMemAdvise(at, PAGE, CU_MEM_ADVISE_SET_ACCESSED_BY, CPU));
  int users[3], id;
  void *values[] = {users, &id};
  size_t sizes[] = {sizeof users, sizeof id};
  CUmem_range_attribute which[] = {CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY,
                                   CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID};
  OK(cuMemRangeGetAttributes(values, sizes, which, 2, at + PAGE, PAGE));
  EXPECT(users[0] == 0 && users[1] == CU_DEVICE_INVALID && users[2] == users[1] && id == 0);

  INVALID(cuMemRangeGetAttributes(NULL, sizes, which, 2, at, PAGE));
  INVALID(cuMemRangeGetAttribute(users, 8, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, at, 1));
  INVALID(cuMemRangeGetAttribute(users, 4, 99, at, 1));
  INVALID(cuMemAdvise(at, 4 * PAGE + 1, CU_MEM_ADVISE_SET_READ_MOSTLY, GPU));
  INVALID(cuMemAdvise(device, 1, CU_MEM_ADVISE_SET_READ_MOSTLY, GPU));
  INVALID(cuMemAdvise(at, 1, 99, GPU));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuMemAdvise(at, 1, CU_MEM_ADVISE_SET_ACCESSED_BY, MISSING));
  return true;
}

static bool prefetches_and_attachments_are_checked(void) {
  CUdeviceptr at;
  CUstream stream;
  OK(managed(&at, 3 * PAGE));
  OK(cuStreamCreate(&stream, 0));
  *(unsigned *)at = 7;
  EXPECT(RANGE(LAST_PREFETCH_LOCATION, at, 1) == CU_DEVICE_INVALID);
  OK(cuMemPrefetchAsync(at, 3 * PAGE, GPU, 0, 0));
  EXPECT(RANGE(LAST_PREFETCH_LOCATION, at, 3 * PAGE) == 0 && word_at(at) == 7);
  INVALID(cuMemPrefetchAsync(at, PAGE, GPU, 1, 0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuMemPrefetchAsync(at, PAGE, MISSING, 0, 0));

  CUdeviceptr starts[] = {at, at + PAGE, at + 2 * PAGE};
  size_t sizes[] = {PAGE, PAGE, PAGE}, firsts[] = {0, 2}, beyond[] = {0, 3};
  CUmemLocation places[] = {CPU, GPU};
  OK(cuMemPrefetchBatchAsync(starts, sizes, 3, places, firsts, 2, 0, stream));
  EXPECT(RANGE(LAST_PREFETCH_LOCATION_TYPE, at, 2 * PAGE) == CU_MEM_LOCATION_TYPE_HOST);
  EXPECT(RANGE(LAST_PREFETCH_LOCATION_ID, at + 2 * PAGE, 1) == 0);
  INVALID(cuMemPrefetchBatchAsync(starts, sizes, 3, places, beyond, 2, 0, stream));
  INVALID(cuMemPrefetchBatchAsync(starts, sizes, 3, places, firsts, 2, 0, 0));
  OK(cuMemDiscardAndPrefetchBatchAsync(starts + 1, sizes, 2, places + 1, firsts, 1, 0, stream));
  EXPECT(RANGE(LAST_PREFETCH_LOCATION, at + PAGE, 2 * PAGE) == 0);
  INVALID(cuMemDiscardAndPrefetchBatchAsync(starts, sizes, 3, NULL, firsts, 1, 0, stream));
  OK(cuMemDiscardBatchAsync(starts + 1, sizes, 2, 0, stream));
  INVALID(cuMemDiscardBatchAsync(starts, sizes, 0, 0, stream));
  EXPECT(word_at(at) == 7);

  OK(cuStreamAttachMemAsync(stream, at, 0, CU_MEM_ATTACH_SINGLE));
  OK(cuStreamAttachMemAsync(0, at, 3 * PAGE, CU_MEM_ATTACH_HOST));
  INVALID(cuStreamAttachMemAsync(0, at, 0, CU_MEM_ATTACH_SINGLE));
  INVALID(cuStreamAttachMemAsync(stream, at, PAGE, CU_MEM_ATTACH_GLOBAL));
  INVALID(cuStreamAttachMemAsync(stream, at, 0, 3));
  OK(cuStreamDestroy(stream));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuStreamAttachMemAsync(stream, at, 0, CU_MEM_ATTACH_GLOBAL));
  return true;
}

static bool scattered_writes_and_system_calls_are_found(void) {
  enum { PAGES = 1200, WORDS = PAGE / 4 };
  unsigned *words, nine = 9;
  int ends[2];
  OK(load_add(&module, &add));
  OK(managed(&words, PAGES * PAGE));
  OK(launch_add(add, ADDRESS(words + 1), 0, 0));
  OK(cuCtxSynchronize());
  EXPECT(!pipe(ends) && write(ends[1], &nine, 4) == 4 && read(ends[0], words + WORDS, 4) == 4);
  OK(launch_add(add, ADDRESS(words + WORDS), 0, 0));
  for (int page = 0; page < PAGES; page += 2) words[page * WORDS] = page;
  for (int page = 0; page < PAGES; page += 2) OK(launch_add(add, ADDRESS(words + page * WORDS), 0, 0));
  OK(cuCtxSynchronize());
  for (unsigned page = 0; page < PAGES; page += 2) EXPECT(words[page * WORDS] == page + 100);
  EXPECT(words[WORDS] == 109);
  return true;
}

static bool writes_are_tracked_where_linux_can(void) {
  enum { USER_MODE_ONLY = 1, ASYNCHRONOUS = 1 << 15 };
  uint64_t api[] = {0xAA, ASYNCHRONOUS, 0};
  int faults = syscall(SYS_userfaultfd, USER_MODE_ONLY);
  bool can = faults >= 0 && !ioctl(faults, 0xC018AA3F, api), does = false;
  CUdeviceptr at;
  OK(managed(&at, 4));
  FILE *maps = fopen("/proc/self/smaps", "r");
  for (char line[512]; fgets(line, sizeof line, maps);)
    does |= !strncmp(line, "VmFlags:", 8) && strstr(line, " uw");
  fclose(maps);
  EXPECT(does == can);
  return true;
}

static bool forbid_userfaultfd(void) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof code / sizeof *code, code};
  EXPECT(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  EXPECT(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
  return true;
}

int main(int argc, char **argv) {
  const struct Case cases[] = {CASE(every_wait_shows_a_kernels_writes),
                               CASE(host_functions_and_kernels_take_turns),
                               CASE(copies_and_fills_keep_their_place),
                               CASE(host_and_running_kernel_share_words),
                               CASE(graphs_see_and_show_writes),
                               CASE(pointers_are_found_in_uploads_and_in_mirrors),
                               CASE(registered_memory_has_an_address_of_its_own),
                               CASE(devices_take_turns),
                               CASE(managed_memory_is_counted_and_checked),
                               CASE(managed_variables_belong_to_their_library),
                               CASE(advice_is_kept_by_page),
                               CASE(prefetches_and_attachments_are_checked),
                               CASE(scattered_writes_and_system_calls_are_found),
                               CASE(writes_are_tracked_where_linux_can)};
  int status = 0;
  pid_t child = fork();
  if (child < 0 || (child ? waitpid(child, &status, 0) != child : !forbid_userfaultfd())) return 1;
  return run_cases(argc, argv, cases, sizeof cases / sizeof *cases) || status;
}
