// Arrays, their copies, and the calls that make and describe textures and surfaces.
#include "texture_check.h"

#define STALE(call) GIVES(CUDA_ERROR_INVALID_HANDLE, call)
enum { LAYERED = CUDA_ARRAY3D_LAYERED, CUBE = CUDA_ARRAY3D_CUBEMAP };

static size_t attribute(CUdevice_attribute which) {
  int value = 0;
  cuDeviceGetAttribute(&value, which, 0);
  return value;
}

static bool shapes_are_checked(void) {
  size_t widest = attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH);
  size_t layers = attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS);
  size_t deepest = attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE);
  CUDA_ARRAY3D_DESCRIPTOR got, good[] = {
      SHAPE(widest, 0, 0, FLOAT, 1, 0), SHAPE(2, 2, layers, HALF, 2, LAYERED),
      SHAPE(2, 2, deepest, SIGNED_INT8, 4, 0), SHAPE(3, 0, 2, FLOAT, 1, LAYERED),
      SHAPE(3, 3, 12, UNORM_INT8X2, 2, LAYERED | CUBE),
  }, bad[] = {
      SHAPE(widest + 1, 0, 0, FLOAT, 1, 0), SHAPE(2, 2, layers + 1, HALF, 2, LAYERED),
      SHAPE(2, 2, deepest + 1, FLOAT, 1, 0), SHAPE(0, 2, 0, FLOAT, 1, 0), SHAPE(2, 0, 2, FLOAT, 1, 0),
      SHAPE(2, 2, 0, FLOAT, 3, 0), SHAPE(2, 2, 0, UNORM_INT8X2, 4, 0), SHAPE(2, 3, 6, FLOAT, 1, CUBE),
      SHAPE(2, 2, 12, FLOAT, 1, CUBE), SHAPE(2, 2, 0, FLOAT, 1, LAYERED), SHAPE(2, 2, 0, MAX, 1, 0),
      SHAPE(2, 2, 2, FLOAT, 1, CUDA_ARRAY3D_TEXTURE_GATHER), SHAPE(2, 2, 0, FLOAT, 1, 1 << 20),
      SHAPE(widest, 0, 0, FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST), SHAPE(-1, -1, -1, FLOAT, 4, 0),
  };
  CUarray array;
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) INVALID(cuArray3DCreate(&array, &bad[i]));
  for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
    OK(cuArray3DCreate(&array, &good[i]));
    OK(cuArray3DGetDescriptor(&got, array));
    EXPECT(!memcmp(&got, &good[i], 36));
    OK(cuArrayDestroy(array));
  }
  STALE(cuArrayDestroy(array));
  STALE(cuArray3DGetDescriptor(&got, array));
  INVALID(cuArray3DCreate(NULL, good));
  INVALID(cuArray3DCreate(&array, NULL));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuArray3DCreate(&array, &SHAPE(16384, 16384, 16384, FLOAT, 4, 0)));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuArray3DCreate(&array, &SHAPE(4, 4, 0, BC1_UNORM, 4, 0)));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuArray3DCreate(&array, &SHAPE(4, 4, 0, FLOAT, 1, CUDA_ARRAY3D_SPARSE)));
  size_t width;
  OK(cuDeviceGetTexture1DLinearMaxWidth(&width, CU_AD_FORMAT_FLOAT, 4, 0));
  EXPECT(width == attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH) && width > widest);
  INVALID(cuDeviceGetTexture1DLinearMaxWidth(&width, CU_AD_FORMAT_FLOAT, 3, 0));
  return true;
}

static bool rows_are_copied(void) {
  CUDA_ARRAY_DESCRIPTOR got, shape = {8, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1};
  unsigned words[8] = {10, 11, 12, 13, 14, 15, 16, 17}, back[8];
  CUarray a, b;
  CUdeviceptr linear;
  OK(cuArrayCreate(&a, &shape));
  OK(cuArrayCreate(&b, &shape));
  OK(cuArrayGetDescriptor(&got, a));
  EXPECT(!memcmp(&got, &shape, sizeof got));
  OK(cuMemAlloc(&linear, 32));
  OK(cuMemcpyHtoA(a, 0, words, 32));
  OK(cuMemcpyHtoAAsync(b, 0, words, 32, NULL));
  OK(cuMemcpyAtoA(b, 4, a, 24, 8));
  OK(cuMemcpyAtoD(linear, a, 8, 8));
  OK(cuMemcpyDtoA(b, 24, linear, 8));
  OK(cuMemcpyAtoH(back, b, 0, 16));
  OK(cuMemcpyAtoHAsync(back + 4, b, 16, 16, NULL));
  OK(cuStreamSynchronize(NULL));
  EXPECT(!memcmp(back, (unsigned[]){10, 16, 17, 13, 14, 15, 12, 13}, 32));
  INVALID(cuMemcpyHtoA(a, 4, words, 32));
  INVALID(cuMemcpyHtoA(a, 2, words, 4));
  INVALID(cuMemcpyAtoH(back, a, -4, 8));
  INVALID(cuMemcpyAtoH(NULL, a, 0, 8));
  OK(cuArrayDestroy(a));
  STALE(cuMemcpyAtoA(b, 0, a, 0, 4));
  return true;
}

static bool boxes_are_copied(void) {
  short whole[3][4][5], back[3][4][5], zeros[3][4][5] = {0}, corner[2][3] = {0};
  for (int i = 0; i < 60; i++) ((short *)whole)[i] = i + 1;
  CUarray from = array_of(SHAPE(5, 4, 3, SIGNED_INT16, 1, 0), whole, 2);
  CUarray to = array_of(SHAPE(5, 4, 3, SIGNED_INT16, 1, LAYERED), zeros, 2);
  CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_ARRAY, .srcArray = from, .srcXInBytes = 4, .srcY = 1,
                       .dstMemoryType = CU_MEMORYTYPE_ARRAY, .dstArray = to, .dstZ = 1,
                       .WidthInBytes = 6, .Height = 3, .Depth = 2};
  OK(cuMemcpy3D(&box));
  OK(copy_whole(to, back, 2, true));
  for (int i = 0; i < 60; i++) {
    int x = i % 5, y = i / 5 % 4, z = i / 20;
    EXPECT(back[z][y][x] == (x < 3 && y < 3 && z > 0 ? whole[z - 1][y + 1][x + 2] : 0));
  }
  box.srcY = 2;
  INVALID(cuMemcpy3D(&box));
  CUDA_MEMCPY2D flat = {.srcMemoryType = CU_MEMORYTYPE_ARRAY, .srcArray = from, .srcXInBytes = 6, .srcY = 2,
                        .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = corner, .dstPitch = 6,
                        .WidthInBytes = 4, .Height = 2};
  OK(cuMemcpy2D(&flat));
  EXPECT(!memcmp(corner, (short[]){14, 15, 0, 19, 20, 0}, sizeof corner));
  flat.WidthInBytes = 6;
  INVALID(cuMemcpy2D(&flat));
  return true;
}

static bool levels_and_planes_end_with_their_whole(void) {
  CUmipmappedArray pyramid;
  CUarray part, frame;
  CUDA_ARRAY3D_DESCRIPTOR got;
  OK(cuMipmappedArrayCreate(&pyramid, &SHAPE(9, 2, 5, FLOAT, 1, LAYERED), 99));
  OK(cuMipmappedArrayGetLevel(&part, pyramid, 3));
  OK(cuArray3DGetDescriptor(&got, part));
  EXPECT(got.Width == 1 && got.Height == 1 && got.Depth == 5);
  INVALID(cuMipmappedArrayGetLevel(&part, pyramid, 4));
  INVALID(cuArrayGetPlane(&frame, part, 0));
  OK(cuMipmappedArrayDestroy(pyramid));
  STALE(cuArray3DGetDescriptor(&got, part));
  STALE(cuMipmappedArrayDestroy(pyramid));

  OK(cuArray3DCreate(&frame, &SHAPE(6, 4, 0, NV12, 3, 0)));
  OK(cuArrayGetPlane(&part, frame, 1));
  OK(cuArray3DGetDescriptor(&got, part));
  EXPECT(got.Width == 3 && got.Height == 2 && got.NumChannels == 2 && got.Format == CU_AD_FORMAT_UNSIGNED_INT8);
  INVALID(cuArrayGetPlane(&part, frame, 2));
  OK(cuArrayDestroy(frame));
  STALE(cuArray3DGetDescriptor(&got, part));
  return true;
}

static bool objects_tell_what_made_them(void) {
  float texels[4] = {0};
  CUDA_RESOURCE_DESC got, resource = resource_of(array_of(SHAPE(4, 0, 0, FLOAT, 1, 0), texels, 4));
  CUDA_TEXTURE_DESC got_sampling, sampling = {{3, 2, 1}, 1, 2, 4, 1, 0.5f, 1, 2, {1, 2, 3, 4}};
  CUDA_RESOURCE_VIEW_DESC got_view, view = {CU_RES_VIEW_FORMAT_UINT_4X8, 4};
  CUtexObject texture, surface;
  OK(cuTexObjectCreate(&texture, &resource, &sampling, &view));
  OK(cuTexObjectGetResourceDesc(&got, texture));
  EXPECT(got.resType == CU_RESOURCE_TYPE_ARRAY && got.res.array.hArray == resource.res.array.hArray);
  OK(cuTexObjectGetTextureDesc(&got_sampling, texture));
  EXPECT(!memcmp(&got_sampling, &sampling, sizeof sampling));
  OK(cuTexObjectGetResourceViewDesc(&got_view, texture));
  EXPECT(got_view.format == view.format && got_view.width == 4);
  OK(cuSurfObjectCreate(&surface, &resource));
  OK(cuSurfObjectGetResourceDesc(&got, surface));
  EXPECT(got.res.array.hArray == resource.res.array.hArray);
  INVALID(cuSurfObjectDestroy(texture));
  INVALID(cuMemFree(texture));
  OK(cuSurfObjectDestroy(surface));
  OK(cuTexObjectDestroy(texture));
  INVALID(cuTexObjectDestroy(texture));

  CUDA_RESOURCE_VIEW_DESC bad[] = {{CU_RES_VIEW_FORMAT_UINT_2X8, 4}, {0, 5}, {0, 4, .lastMipmapLevel = 1}, {0, 4, .lastLayer = 1}};
  for (int i = 0; i < 4; i++) INVALID(cuTexObjectCreate(&texture, &resource, &sampling, &bad[i]));
  INVALID(cuTexObjectCreate(&texture, &resource, NULL, NULL));
  INVALID(cuTexObjectCreate(&texture, &resource, &(CUDA_TEXTURE_DESC){{4}}, NULL));
  INVALID(cuTexObjectCreate(&texture, &resource, &(CUDA_TEXTURE_DESC){.flags = CU_TRSF_SEAMLESS_CUBEMAP}, NULL));

  CUdeviceptr linear;
  OK(cuMemAlloc(&linear, 4096));
  resource = (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_PITCH2D, {.pitch2D = {linear, CU_AD_FORMAT_HALF, 2, 9, 3, 64}}};
  OK(cuTexObjectCreate(&texture, &resource, &sampling, NULL));
  OK(cuTexObjectGetResourceDesc(&got, texture));
  EXPECT(!memcmp(&got.res.pitch2D, &resource.res.pitch2D, sizeof got.res.pitch2D));
  INVALID(cuTexObjectGetResourceViewDesc(&got_view, texture));
  INVALID(cuSurfObjectCreate(&surface, &resource));
  for (size_t pitch = 32; pitch <= 40; pitch += 8) {
    resource.res.pitch2D.pitchInBytes = pitch;
    INVALID(cuTexObjectCreate(&texture, &resource, &sampling, NULL));
  }
  resource = (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_LINEAR, {.linear = {linear + 4, CU_AD_FORMAT_FLOAT, 1, 64}}};
  INVALID(cuTexObjectCreate(&texture, &resource, &sampling, NULL));
  return true;
}

static bool a_context_takes_its_objects_along(void) {
  CUcontext other;
  CUarray array;
  CUsurfObject surface;
  OK(cuCtxCreate(&other, NULL, 0, 0));
  OK(cuArray3DCreate(&array, &SHAPE(4, 0, 0, FLOAT, 1, 0)));
  CUDA_RESOURCE_DESC resource = resource_of(array);
  OK(cuSurfObjectCreate(&surface, &resource));
  OK(cuCtxDestroy(other));
  STALE(cuArrayDestroy(array));
  INVALID(cuSurfObjectDestroy(surface));
  return true;
}

static bool references_keep_their_settings(void) {
  CUtexref ref;
  CUaddress_mode mode;
  CUfilter_mode filter;
  CUarray_format format;
  unsigned flags;
  int number;
  float least, most, colour[4];
  OK(cuTexRefCreate(&ref));
  OK(cuTexRefSetAddressMode(ref, 2, CU_TR_ADDRESS_MODE_MIRROR));
  INVALID(cuTexRefSetAddressMode(ref, 3, CU_TR_ADDRESS_MODE_WRAP));
  INVALID(cuTexRefSetAddressMode(ref, 2, 4));
  OK(cuTexRefGetAddressMode(&mode, ref, 2));
  EXPECT(mode == CU_TR_ADDRESS_MODE_MIRROR);
  OK(cuTexRefSetFilterMode(ref, CU_TR_FILTER_MODE_LINEAR));
  INVALID(cuTexRefSetFilterMode(ref, 2));
  EXPECT(!cuTexRefGetFilterMode(&filter, ref) && filter == CU_TR_FILTER_MODE_LINEAR);
  EXPECT(!cuTexRefGetMipmapFilterMode(&filter, ref) && filter == CU_TR_FILTER_MODE_POINT);
  OK(cuTexRefSetMipmapFilterMode(ref, CU_TR_FILTER_MODE_LINEAR));
  EXPECT(!cuTexRefGetMipmapFilterMode(&filter, ref) && filter == CU_TR_FILTER_MODE_LINEAR);
  OK(cuTexRefSetFlags(ref, CU_TRSF_SRGB));
  INVALID(cuTexRefSetFlags(ref, 1 << 20));
  EXPECT(!cuTexRefGetFlags(&flags, ref) && flags == CU_TRSF_SRGB);
  OK(cuTexRefSetFormat(ref, CU_AD_FORMAT_HALF, 2));
  INVALID(cuTexRefSetFormat(ref, CU_AD_FORMAT_HALF, 3));
  EXPECT(!cuTexRefGetFormat(&format, &number, ref) && format == CU_AD_FORMAT_HALF && number == 2);
  OK(cuTexRefSetMaxAnisotropy(ref, 8));
  EXPECT(!cuTexRefGetMaxAnisotropy(&number, ref) && number == 8);
  OK(cuTexRefSetMipmapLevelBias(ref, 1.5f));
  EXPECT(!cuTexRefGetMipmapLevelBias(&least, ref) && least == 1.5f);
  OK(cuTexRefSetMipmapLevelClamp(ref, 1, 3));
  EXPECT(!cuTexRefGetMipmapLevelClamp(&least, &most, ref) && least == 1 && most == 3);
  OK(cuTexRefSetBorderColor(ref, (float[]){1, 2, 3, 4}));
  INVALID(cuTexRefSetBorderColor(ref, NULL));
  EXPECT(!cuTexRefGetBorderColor(colour, ref) && colour[0] == 1 && colour[3] == 4);

  CUmipmappedArray pyramid, bound;
  CUarray array;
  OK(cuMipmappedArrayCreate(&pyramid, &SHAPE(4, 4, 0, FLOAT, 1, 0), 2));
  INVALID(cuTexRefGetMipmappedArray(&bound, ref));
  OK(cuTexRefSetMipmappedArray(ref, pyramid, CU_TRSA_OVERRIDE_FORMAT));
  EXPECT(!cuTexRefGetMipmappedArray(&bound, ref) && bound == pyramid);
  INVALID(cuTexRefGetArray(&array, ref));
  OK(cuTexRefDestroy(ref));
  STALE(cuTexRefGetFlags(&flags, ref));
  return true;
}

static bool kernels_read_what_a_reference_is_bound_to(void) {
  CUfunction run = around("tex.2d.v4.f32.f32 " OUT ", [image, {%r0, %r1}];\n"
                          "mov.u64 %h, image;\ntex.1d.v4.f32.s32 {%o1, %r8, %r9, %r10}, [%h, {%r2}];\n"
                          "suld.b.1d.b32.zero %o2, [canvas, {%r3}]");
  CUtexref ref, again;
  CUsurfref canvas;
  OK(cuModuleGetTexRef(&ref, module, "image"));
  EXPECT(!cuModuleGetTexRef(&again, module, "image") && again == ref);
  OK(cuModuleGetSurfRef(&canvas, module, "canvas"));
  GIVES(CUDA_ERROR_NOT_FOUND, cuModuleGetTexRef(&again, module, "canvas"));
  GIVES(CUDA_ERROR_NOT_FOUND, cuModuleGetSurfRef(&canvas, module, "absent"));
  OK(cuParamSetTexRef(run, CU_PARAM_TR_DEFAULT, ref));
  INVALID(cuParamSetTexRef(run, 3, ref));
  INVALID(cuTexRefDestroy(ref));
  Thread t = {{{1.75f}, {1.5f}, {.i = 3}, {.i = 8}}, {{9}, {9}, {9}}};
  OK(run_on(run, 0, &t, 1));
  EXPECT(t.o[0].f == 0 && t.o[1].f == 0 && t.o[2].f == 0);

  float texels[256];
  for (int i = 0; i < 256; i++) texels[i] = i;
  CUarray bound, array = array_of(SHAPE(4, 2, 0, FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST), texels, 4);
  OK(cuTexRefSetArray(ref, array, CU_TRSA_OVERRIDE_FORMAT));
  EXPECT(!cuTexRefGetArray(&bound, ref) && bound == array);
  INVALID(cuSurfRefGetArray(&bound, canvas));
  INVALID(cuSurfRefSetArray(canvas, array_of(SHAPE(4, 0, 0, FLOAT, 1, 0), texels, 4), 0));
  OK(cuSurfRefSetArray(canvas, array, 0));
  EXPECT(!cuSurfRefGetArray(&bound, canvas) && bound == array);
  OK(run_on(run, 0, &t, 1));
  EXPECT(t.o[0].f == 5 && t.o[1].f == 3 && t.o[2].f == 2);
  OK(cuTexRefSetFilterMode(ref, CU_TR_FILTER_MODE_LINEAR));
  OK(run_on(run, 0, &t, 1));
  EXPECT(t.o[0].f == 5.25f);

  CUdeviceptr linear, address;
  size_t offset;
  OK(cuMemAlloc(&linear, sizeof texels));
  OK(cuMemcpyHtoD(linear, texels, sizeof texels));
  OK(cuTexRefSetAddress2D(ref, &(CUDA_ARRAY_DESCRIPTOR){4, 2, CU_AD_FORMAT_FLOAT, 1}, linear, 64));
  OK(run_on(run, 0, &t, 1));
  EXPECT(t.o[0].f == 17.25f);
  INVALID(cuTexRefSetAddress(NULL, ref, linear + 516, 64));
  OK(cuTexRefSetAddress(&offset, ref, linear + 516, 64));
  EXPECT(offset == 4 && !cuTexRefGetAddress(&address, ref) && address == linear + 512);
  OK(run_on(run, 0, &t, 1));
  EXPECT(t.o[1].f == 131);
  OK(cuModuleUnload(module));
  STALE(cuTexRefSetArray(ref, array, CU_TRSA_OVERRIDE_FORMAT));
  return true;
}

MAIN(CASE(shapes_are_checked), CASE(rows_are_copied), CASE(boxes_are_copied),
     CASE(levels_and_planes_end_with_their_whole), CASE(objects_tell_what_made_them),
     CASE(a_context_takes_its_objects_along), CASE(references_keep_their_settings),
     CASE(kernels_read_what_a_reference_is_bound_to))
