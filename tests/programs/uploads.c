// Uploads as a model's loader or a training loop does, and checks what arrives.
//   uploads model SEED    tensors of many sizes and a large module; SEED changes a byte of each tensor
//   uploads batches N     N batches that never repeat, into one buffer
//   uploads held SEED     as much as a link buffers, behind a wait that only a later call ends
//   uploads threads SEED  from several threads and streams, with pitches, and into memory that is then freed
// It prints how many bytes it uploaded.
#include "driver_check.h"
#include <pthread.h>

enum { KIB = 1024, MIB = 1024 * KIB, PADDING = 4 * MIB + 100 };

static size_t uploaded;

static void noise(unsigned char *data, size_t bytes, unsigned long state) {
  for (size_t i = 0; i < bytes; i++) {
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    data[i] = state >> 56;
  }
}

static bool arrived(CUdeviceptr device, const unsigned char *data, size_t bytes) {
  unsigned char *back = malloc(bytes);
  OK(cuMemcpyDtoH(back, device, bytes));
  EXPECT(!memcmp(back, data, bytes));
  free(back);
  return true;
}

// The kernel's text lies across the end of the module's first 4 MiB.
static bool large_module(void) {
  char *text = calloc(PADDING + sizeof PTX, 1);
  size_t padding = PADDING - sizeof PTX / 2;
  memset(text, ' ', padding);
  strcpy(text + padding, PTX);
  CUmodule module;
  CUfunction add;
  CUdeviceptr word;
  unsigned sum = 105;
  OK(cuModuleLoadData(&module, text));
  OK(cuModuleGetFunction(&add, module, "add"));
  OK(cuMemAlloc(&word, sizeof sum));
  OK(cuMemsetD32(word, 0, 1));
  OK(launch_add(add, word, 5, NULL));
  uploaded += strlen(text);
  return arrived(word, (unsigned char *)&sum, sizeof sum);
}

static bool model(int seed) {
  static const size_t SIZES[] = {62 * KIB, 2 * KIB, 32 * KIB,      5 * MIB + 1,
                                 300 * KIB, 62 * KIB, 4 * MIB + 7, 256 * KIB};
  enum { TENSORS = sizeof SIZES / sizeof *SIZES };
  unsigned char *all = malloc(10 * MIB), *scratch = malloc(10 * MIB);
  CUdeviceptr device;
  size_t at = 0;
  OK(cuMemAlloc(&device, 10 * MIB));
  for (int i = 0; i < TENSORS; at += SIZES[i++]) {
    noise(all + at, SIZES[i], i);
    // No sample of a mark has this byte, so only the digest tells two seeds apart.
    all[at + 200] = seed;
    memcpy(scratch, all + at, SIZES[i]);
    OK(cuMemcpyHtoDAsync(device + at, scratch, SIZES[i], NULL));
    // Pageable memory is the program's again when the call returns.
    memset(scratch, 0, SIZES[i]);
  }
  uploaded += at;
  return arrived(device, all, at) && large_module();
}

static bool batches(int count) {
  enum { BYTES = 300 * KIB };
  static unsigned char data[BYTES];
  CUdeviceptr device;
  OK(cuMemAlloc(&device, BYTES));
  for (int i = 0; i < count; i++, uploaded += BYTES) {
    noise(data, BYTES, 1000 * count + i);
    OK(cuMemcpyHtoDAsync(device, data, BYTES, NULL));
  }
  return arrived(device, data, BYTES);
}

static bool held(int seed) {
  enum { BYTES = 12 * MIB, UPLOADS = 4 };
  unsigned char *data = malloc(UPLOADS * BYTES);
  CUdeviceptr device, flag;
  CUstream waiting, other;
  noise(data, UPLOADS * BYTES, 77);
  OK(cuMemAlloc(&device, UPLOADS * BYTES));
  OK(cuMemAlloc(&flag, 4));
  OK(cuMemsetD32(flag, 0, 1));
  OK(cuStreamCreate(&waiting, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuStreamWaitValue32(waiting, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
  for (size_t at = 0; at < UPLOADS * BYTES; at += BYTES, uploaded += BYTES) {
    data[at + 200] = seed;
    OK(cuMemcpyHtoDAsync(device + at, data + at, BYTES, waiting));
  }
  OK(cuStreamWriteValue32(other, flag, 1, 0));
  OK(cuStreamSynchronize(waiting));
  return arrived(device, data, UPLOADS * BYTES);
}

enum { THREADS = 4, ROW = 40 * KIB, ROWS = 8, PITCH = 48 * KIB, BULK = MIB + 3 };

struct Uploader {
  pthread_t thread;
  int index, seed;
  bool ok;
};

static bool upload_in_every_way(int index, int seed) {
  unsigned char *data = malloc(BULK), *back = malloc(BULK);
  CUdeviceptr freed, kept, pitched;
  CUstream stream;
  noise(data, BULK, 100 + index);
  for (int row = 0; row < ROWS; row += 2) data[row * ROW + 200] = seed;
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, index % 2 ? CU_STREAM_NON_BLOCKING : 0));
  OK(cuMemAlloc(&pitched, ROWS * PITCH));
  OK(cuMemAlloc(&freed, BULK));
  OK(cuMemcpyHtoDAsync(freed, data + 1, BULK - 1, stream));
  OK(cuMemFree(freed));
  // This may get the same addresses, which the earlier upload must not reach late.
  OK(cuMemAlloc(&kept, BULK));
  OK(cuMemcpyHtoDAsync(kept, data, BULK, CU_STREAM_PER_THREAD));
  OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
  CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = data, .srcPitch = ROW,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = pitched,
                        .dstPitch = PITCH, .WidthInBytes = ROW, .Height = ROWS};
  OK(cuMemcpy2DAsync(&rows, stream));
  OK(cuMemcpyDtoHAsync(back, kept, BULK, stream));
  OK(cuStreamDestroy(stream));
  OK(cuCtxSynchronize());
  EXPECT(!memcmp(back, data, BULK));
  for (int row = 0; row < ROWS; row++) EXPECT(arrived(pitched + row * PITCH, data + row * ROW, ROW));
  return true;
}

static void *run_uploader(void *argument) {
  struct Uploader *it = argument;
  it->ok = upload_in_every_way(it->index, it->seed);
  return NULL;
}

static bool threads(int seed) {
  struct Uploader all[THREADS];
  for (int i = 0; i < THREADS; i++) {
    all[i] = (struct Uploader){.index = i, .seed = seed};
    EXPECT(!pthread_create(&all[i].thread, NULL, run_uploader, &all[i]));
  }
  for (int i = 0; i < THREADS; i++, uploaded += 2 * BULK - 1 + ROWS * ROW)
    EXPECT(!pthread_join(all[i].thread, NULL) && all[i].ok);
  return true;
}

int main(int count, char **arguments) {
  static const struct {
    const char *name;
    bool (*run)(int);
  } MODES[] = {CASE(model), CASE(batches), CASE(held), CASE(threads)};
  if (count != 3 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
    return 2;
  for (size_t i = 0; i < sizeof MODES / sizeof *MODES; i++) {
    if (strcmp(arguments[1], MODES[i].name)) continue;
    if (!MODES[i].run(atoi(arguments[2]))) return 1;
    printf("%zu\n", uploaded);
    return 0;
  }
  return 2;
}
