// Stream attributes, waits for values in memory, and events of whole contexts.
#include "driver_check.h"
#include <unistd.h>

#define NOT_READY(call) GIVES(CUDA_ERROR_NOT_READY, call)

static CUstream waiter, writer;
static CUdeviceptr flag;

static bool set_up(void) {
  OK(cuStreamCreate(&waiter, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&writer, CU_STREAM_NON_BLOCKING));
  OK(cuMemAlloc(&flag, 16));
  OK(cuMemsetD32(flag, 0, 4));
  return true;
}

static bool stream_attributes(void) {
  CUstreamAttrValue got, window = {.accessPolicyWindow = {&got, 64, 0.5f, CU_ACCESS_PROPERTY_PERSISTING}};
  int priority;
  EXPECT(set_up());
  OK(cuStreamGetAttribute(waiter, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &got));
  EXPECT(got.syncPolicy == CU_SYNC_POLICY_AUTO);
  OK(cuStreamSetAttribute(waiter, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &window));
  OK(cuStreamSetAttribute(waiter, CU_STREAM_ATTRIBUTE_PRIORITY, &(CUstreamAttrValue){.priority = -9}));
  OK(cuStreamCopyAttributes(writer, waiter));
  OK(cuStreamGetAttribute(writer, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &got));
  OK(cuStreamGetPriority(writer, &priority));
  EXPECT(got.accessPolicyWindow.num_bytes == 64 && got.accessPolicyWindow.hitRatio == 0.5f);
  EXPECT(priority == -1);
  window.accessPolicyWindow.hitRatio = 2;
  INVALID(cuStreamSetAttribute(waiter, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &window));
  INVALID(cuStreamGetAttribute(waiter, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &got));
  INVALID(cuStreamSetAttribute(waiter, CU_STREAM_ATTRIBUTE_PRIORITY, NULL));
  OK(cuStreamDestroy(waiter));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuStreamCopyAttributes(writer, waiter));
  return true;
}

static bool a_write_ends_a_wait(void) {
  EXPECT(set_up());
  OK(cuStreamWaitValue32(waiter, flag, 5, CU_STREAM_WAIT_VALUE_GEQ));
  OK(cuStreamWriteValue64(waiter, flag + 8, 1ull << 40 | 3, 0));
  OK(cuStreamWriteValue32(writer, flag, 4, 0));
  OK(cuStreamSynchronize(writer));
  NOT_READY(cuStreamQuery(waiter));
  EXPECT(word_at(flag + 8) == 0);
  OK(cuStreamWriteValue32(writer, flag, 6, 0));
  OK(cuStreamWaitValue64(writer, flag + 8, 1ull << 40, CU_STREAM_WAIT_VALUE_AND));
  OK(cuStreamSynchronize(writer));
  EXPECT(word_at(flag + 8) == 3 && word_at(flag + 12) == 256);
  return true;
}

// More streams wait than the GPU has queues, so some share one with the kernel that frees them.
static bool a_kernel_ends_many_waits(void) {
  CUmodule module;
  CUfunction add;
  CUstream streams[9];
  EXPECT(set_up());
  OK(load_add(&module, &add));
  for (int i = 0; i < 9; i++) {
    OK(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    OK(cuStreamWaitValue32(streams[i], flag, 101, CU_STREAM_WAIT_VALUE_EQ));
    OK(launch_add(add, flag + 4, 0, streams[i]));
  }
  EXPECT(word_at(flag + 4) == 0);
  OK(launch_add(add, flag, 1, writer));
  OK(cuCtxSynchronize());
  EXPECT(word_at(flag + 4) == 900);
  return true;
}

static bool words_in_host_memory(void) {
  CUmodule module;
  CUfunction add;
  CUdeviceptr mapped, managed;
  volatile unsigned *words;
  EXPECT(set_up());
  OK(load_add(&module, &add));
  OK(cuMemHostAlloc((void **)&words, 12, CU_MEMHOSTALLOC_DEVICEMAP));
  OK(cuMemHostGetDevicePointer(&mapped, (void *)words, 0));
  words[0] = words[1] = words[2] = 0;
  OK(cuStreamWaitValue32(waiter, mapped, 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(launch_add(add, mapped + 4, 1, waiter));
  OK(cuStreamWaitValue32(writer, mapped + 4, 106, CU_STREAM_WAIT_VALUE_EQ));
  OK(cuStreamWriteValue32(writer, mapped + 8, 9, 0));
  NOT_READY(cuStreamQuery(waiter));
  // With no further call: the host frees the kernel, which sees its write and frees the other stream.
  words[1] = 5;
  words[0] = 1;
  for (int patience = 20000; patience && !words[2]; patience--) usleep(1000);
  EXPECT(words[1] == 106 && words[2] == 9);
  OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
  INVALID(cuStreamWaitValue32(waiter, managed, 0, 0));
  return true;
}

static bool batches_and_bad_input(void) {
  EXPECT(set_up());
  CUstreamBatchMemOpParams batch[] = {
      {.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, flag, {.value = 7}}},
      {.memoryBarrier = {CU_STREAM_MEM_OP_BARRIER, CU_STREAM_MEMORY_BARRIER_TYPE_GPU}},
      {.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, flag, {.value = ~8u}, CU_STREAM_WAIT_VALUE_NOR}},
      {.operation = 99}};
  INVALID(cuStreamBatchMemOp(NULL, 4, batch, 0));
  INVALID(cuStreamBatchMemOp(NULL, 3, batch, 1));
  INVALID(cuStreamBatchMemOp(NULL, 3, NULL, 0));
  EXPECT(word_at(flag) == 0);
  OK(cuStreamBatchMemOp(NULL, 3, batch, 0));
  EXPECT(word_at(flag) == 7);
  INVALID(cuStreamWriteValue32(NULL, 0, 1, 0));
  INVALID(cuStreamWriteValue32(NULL, flag + 2, 1, 0));
  INVALID(cuStreamWriteValue64(NULL, flag + 16, 1, 0));
  INVALID(cuStreamWaitValue64(NULL, flag, 0, 4));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuStreamWaitValue32(NULL, flag, 0, CU_STREAM_WAIT_VALUE_FLUSH));
  return true;
}

static bool events_of_whole_contexts(void) {
  CUcontext other;
  CUstream old, young;
  CUevent all;
  EXPECT(set_up());
  OK(cuEventCreate(&all, 0));
  OK(cuStreamWaitValue32(waiter, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(cuStreamDestroy(waiter));
  OK(cuCtxRecordEvent(context, all));
  NOT_READY(cuEventQuery(all));

  OK(cuCtxCreate(&other, NULL, 0, 0));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuCtxRecordEvent(other, all));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuCtxWaitEvent(other, NULL));
  OK(cuStreamCreate(&old, CU_STREAM_NON_BLOCKING));
  OK(cuCtxWaitEvent(other, all));
  OK(cuStreamCreate(&young, CU_STREAM_NON_BLOCKING));
  OK(cuStreamWriteValue32(old, flag + 4, 2, 0));
  OK(cuStreamWriteValue32(young, flag + 8, 3, 0));
  OK(cuCtxPopCurrent(NULL));
  EXPECT(word_at(flag + 4) == 0 && word_at(flag + 8) == 0);
  NOT_READY(cuStreamQuery(old));
  NOT_READY(cuStreamQuery(young));

  OK(cuStreamWriteValue32(writer, flag, 1, 0));
  OK(cuCtxDestroy(other));
  OK(cuEventQuery(all));
  EXPECT(word_at(flag + 4) == 2 && word_at(flag + 8) == 3);
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxWaitEvent(other, all));
  return true;
}

static bool a_capture_is_no_part_of_a_context_event(void) {
  CUevent event;
  CUgraph graph;
  EXPECT(set_up());
  OK(cuEventCreate(&event, 0));
  OK(cuStreamBeginCapture(waiter, CU_STREAM_CAPTURE_MODE_RELAXED));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuCtxRecordEvent(context, event));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(waiter, &graph));
  OK(cuStreamBeginCapture(waiter, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(cuEventRecord(event, waiter));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuCtxWaitEvent(context, event));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(waiter, &graph));
  return true;
}

MAIN(CASE(stream_attributes), CASE(a_write_ends_a_wait), CASE(a_kernel_ends_many_waits),
     CASE(words_in_host_memory), CASE(batches_and_bad_input), CASE(events_of_whole_contexts),
     CASE(a_capture_is_no_part_of_a_context_event))
