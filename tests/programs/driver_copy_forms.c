// Each remaining form of copy and fill, once, and the calls that go with them.
#include "driver_check.h"

enum { BYTES = 16 };

static CUdeviceptr first, second;

static bool set_up(void) {
  OK(cuMemAlloc(&first, BYTES));
  OK(cuMemAlloc(&second, BYTES));
  OK(cuMemcpyHtoD(first, "0123456789abcdef", BYTES));
  OK(cuMemsetD8(second, '.', BYTES));
  return true;
}

// Whether `second` holds this; it is dots again afterwards.
static bool left(const char *wanted) {
  char got[BYTES];
  OK(cuMemcpyDtoH(got, second, BYTES));
  OK(cuMemsetD8(second, '.', BYTES));
  return !memcmp(got, wanted, BYTES);
}

static bool fills(void) {
  const unsigned short ab = 'a' | 'b' << 8;
  const unsigned abab = ab * 0x10001u;
  EXPECT(set_up());
  OK(cuMemsetD16Async(second + 2, ab, 2, NULL));
  EXPECT(left("..abab.........."));
  OK(cuMemsetD2D8Async(second, 8, 'a', 3, 2, NULL));
  EXPECT(left("aaa.....aaa....."));
  OK(cuMemsetD2D16Async(second, 8, ab, 3, 2, NULL));
  EXPECT(left("ababab..ababab.."));
  OK(cuMemsetD2D32(second, 8, abab, 1, 2));
  EXPECT(left("abab....abab...."));
  OK(cuMemsetD2D32Async(second + 4, 8, abab, 1, 2, NULL));
  EXPECT(left("....abab....abab"));
  INVALID(cuMemsetD8(second, 0, BYTES + 1));
  INVALID(cuMemsetD16Async(second + 1, 0, 1, NULL));
  INVALID(cuMemsetD2D32(second, 8, 0, 1, 3));
  return true;
}

static bool plain_copies(void) {
  EXPECT(set_up());
  OK(cuMemcpyDtoD(second, first + 1, 2));
  OK(cuMemcpyDtoDAsync(second + 4, first + 10, 2, NULL));
  OK(cuMemcpyAsync(second + 8, (CUdeviceptr) "host", 4, NULL));
  EXPECT(left("12..ab..host...."));
  INVALID(cuMemcpyDtoD(second, first + 1, BYTES));
  INVALID(cuMemcpyDtoDAsync(0, first, 1, NULL));
  return true;
}

#define DEVICE_TO_DEVICE                                                                           \
  .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = first, .srcPitch = 4,                        \
  .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = second, .dstPitch = 4, .WidthInBytes = 2
#define TWO_PLANES DEVICE_TO_DEVICE, .srcHeight = 2, .dstHeight = 2, .Height = 1, .Depth = 2

static bool pitched_copies(void) {
  EXPECT(set_up());
  CUDA_MEMCPY3D_PEER peer = {TWO_PLANES, .srcContext = context, .dstContext = context};
  OK(cuMemcpy2DUnaligned(&(CUDA_MEMCPY2D){DEVICE_TO_DEVICE, .Height = 2, .dstXInBytes = 1}));
  EXPECT(left(".01..45........."));
  OK(cuMemcpy3DAsync(&(CUDA_MEMCPY3D){TWO_PLANES}, NULL));
  EXPECT(left("01......89......"));
  OK(cuMemcpy3DPeer(&peer));
  EXPECT(left("01......89......"));
  peer.srcY = 1;
  OK(cuMemcpy3DPeerAsync(&peer, NULL));
  EXPECT(left("45......cd......"));
  peer.Depth = 3;
  INVALID(cuMemcpy3DPeer(&peer));
  INVALID(cuMemcpy3DAsync(NULL, NULL));
  return true;
}

static bool peer_access(void) {
  CUcontext peer;
  OK(cuCtxCreate(&peer, NULL, 0, 1));
  OK(cuCtxEnablePeerAccess(context, 0));
  GIVES(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(context, 0));
  OK(cuCtxDisablePeerAccess(context));
  GIVES(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, cuCtxDisablePeerAccess(context));
  OK(cuCtxDestroy(peer));
  return true;
}

static bool pointer_attributes(void) {
  unsigned long long value = 0, on = 1;
  unsigned flags;
  void *pinned;
  EXPECT(set_up());
  for (CUpointer_attribute a = 1; a <= CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL; a++)
    if (a != CU_POINTER_ATTRIBUTE_HOST_POINTER && a != CU_POINTER_ATTRIBUTE_P2P_TOKENS)
      OK(cuPointerGetAttribute(&value, a, first));
  OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, first));
  OK(cuPointerGetAttribute(&value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, first));
  INVALID(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_MAPPED, first));
  OK(cuMemHostAlloc(&pinned, BYTES, CU_MEMHOSTALLOC_PORTABLE));
  OK(cuMemHostGetFlags(&flags, pinned));
  EXPECT((value & 0xff) == 1 && flags & CU_MEMHOSTALLOC_PORTABLE);
  INVALID(cuMemHostGetFlags(&flags, &flags));
  return true;
}

static void note_status(CUstream stream, CUresult status, void *noted) { *(CUresult *)noted = status; }

static bool a_callback_precedes_a_later_event(void) {
  CUresult noted = CUDA_ERROR_UNKNOWN;
  CUevent event;
  OK(cuEventCreate(&event, 0));
  OK(cuStreamAddCallback(NULL, note_status, &noted, 0));
  OK(cuEventRecordWithFlags(event, NULL, CU_EVENT_RECORD_DEFAULT));
  OK(cuEventSynchronize(event));
  OK(noted);
  INVALID(cuStreamAddCallback(NULL, note_status, &noted, 1));
  INVALID(cuEventRecordWithFlags(event, NULL, 8));
  return true;
}

MAIN(CASE(fills), CASE(plain_copies), CASE(pitched_copies), CASE(peer_access),
     CASE(pointer_attributes), CASE(a_callback_precedes_a_later_event))
