// `suld`, `sust`, `sured` and `suq`.
#include "texture_check.h"
#include <math.h>

enum { SURFACE = CUDA_ARRAY3D_SURFACE_LDST };

static CUarray array;

static CUsurfObject surface_of(CUDA_ARRAY3D_DESCRIPTOR shape, const void *host, size_t element) {
  CUsurfObject surface = 0;
  CUDA_RESOURCE_DESC resource = resource_of(array = array_of(shape, host, element));
  cuSurfObjectCreate(&surface, &resource);
  return surface;
}

static int clamp(int index, int count) { return index < 0 ? 0 : index < count ? index : count - 1; }

static bool loads_clamp_or_give_zero(void) {
  unsigned texels[3][2][4];
  Thread t[6 * 4 * 5];
  for (int i = 0; i < 24; i++) ((unsigned *)texels)[i] = 0x01010101 * (i + 1) + 0x300;
  for (int i = 0; i < 120; i++) t[i] = (Thread){{{.i = 4 * (i % 6 - 1)}, {.i = i / 6 % 4 - 1}, {.i = i / 24 - 1}}};
  CUfunction run = around("suld.b.3d.b32.clamp {%o0}, [%h, {%r0, %r1, %r2, %r2}];\n"
                          "suld.b.3d.cg.v2.b8.zero {%s0, %s1}, [%h, {%r0, %r1, %r2, %r2}];\ncvt.u32.u16 %o1, %s1;\n"
                          "suq.depth.b32 %o2, [%h]");
  OK(run_on(run, surface_of(SHAPE(4, 2, 3, UNSIGNED_INT32, 1, SURFACE), texels, 4), t, 120));
  for (int i = 0; i < 120; i++) {
    int x = t[i].r[0].i / 4, y = t[i].r[1].i, z = t[i].r[2].i;
    unsigned nearest = texels[clamp(z, 3)][clamp(y, 2)][clamp(x, 4)];
    bool inside = x == clamp(x, 4) && y == clamp(y, 2) && z == clamp(z, 3);
    EXPECT(t[i].o[0].u == nearest && t[i].o[1].u == (inside ? nearest >> 8 & 0xff : 0) && t[i].o[2].i == 3);
  }
  return true;
}

static bool stores_outside_are_dropped(void) {
  short back[2][2][3][2] = {0};
  Thread t[3 * 3 * 4];
  for (int i = 0; i < 36; i++) t[i] = (Thread){{{.i = i / 12}, {.i = 4 * (i % 4)}, {.i = i / 4 % 3}, {.i = i}}};
  CUfunction run = around("cvt.u16.u32 %s0, %r3;\nneg.s16 %s1, %s0;\n"
                          "sust.b.a2d.v2.b16.zero [%h, {%r0, %r1, %r2, %r2}], {%s0, %s1}");
  OK(run_on(run, surface_of(SHAPE(3, 2, 2, SIGNED_INT16, 2, SURFACE | CUDA_ARRAY3D_LAYERED), back, 4), t, 36));
  OK(copy_whole(array, back, 4, true));
  for (int i = 0; i < 12; i++) {
    int x = i % 3, y = i / 3 % 2, layer = i / 6, thread = 12 * layer + 4 * y + x;
    EXPECT(back[layer][y][x][0] == thread && back[layer][y][x][1] == -thread);
  }
  return true;
}

static bool texels_are_converted(void) {
  const struct {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    int bytes;
    Word given[4];
    uint64_t stored;
  } cases[] = {
      {SHAPE(3, 0, 0, UNSIGNED_INT8, 4, SURFACE), 4, {{.i = 1}, {.i = 300}, {.i = 3}, {.i = 4}}, 0x0403ff01},
      {SHAPE(3, 0, 0, SIGNED_INT16, 2, SURFACE), 4, {{.i = -70000}, {.i = -2}, {.i = 3}}, 0xfffe8000},
      {SHAPE(3, 0, 0, UNORM_INT8X4, 4, SURFACE), 4, {{0.2f}, {2}, {-1}, {NAN}}, 0x0000ff33},
      {SHAPE(3, 0, 0, SNORM_INT16X2, 2, SURFACE), 4, {{-3}, {1}}, 0x7fff8001},
      {SHAPE(3, 0, 0, HALF, 1, SURFACE), 2, {{1.5f}, {7}}, 0x3e00},
      {SHAPE(3, 0, 0, FLOAT, 2, SURFACE), 8, {{1}, {-2}}, 0xc00000003f800000},
  };
  CUfunction run = around("sust.p.1d.v4.b32.trap [%h, {1}], {%r0, %r1, %r2, %r3}");
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char back[24] = {0}, wanted[24] = {0};
    Thread t = {0};
    memcpy(t.r, cases[i].given, 16);
    memcpy(wanted + cases[i].bytes, &cases[i].stored, cases[i].bytes);
    OK(run_on(run, surface_of(cases[i].shape, back, cases[i].bytes), &t, 1));
    OK(copy_whole(array, back, cases[i].bytes, true));
    EXPECT(!memcmp(back, wanted, sizeof back));
  }
  return true;
}

static bool reductions_are_atomic(void) {
  CUfunction run = around("sured.b.add.2d.u32.trap [%h, {0, 0}], %r0;\nsured.b.min.2d.s32.clamp [%h, {400, 0}], %r0;\n"
                          "sured.p.max.2d.b32.trap [%h, {0, 1}], %r0;\nsured.b.or.2d.b32.zero [%h, {4, 2}], %r0");
  Thread t[100];
  for (int i = 0; i < 100; i++) t[i].r[0].i = i - 10;
  for (int is_signed = 0; is_signed < 2; is_signed++) {
    int back[4] = {0};
    CUDA_ARRAY3D_DESCRIPTOR shape = is_signed ? SHAPE(2, 2, 0, SIGNED_INT32, 1, SURFACE) : SHAPE(2, 2, 0, UNSIGNED_INT32, 1, SURFACE);
    OK(run_on(run, surface_of(shape, back, 4), t, 100));
    OK(copy_whole(array, back, 4, true));
    EXPECT(!memcmp(back, (int[]){3950, -10, is_signed ? 89 : -1, 0}, sizeof back));
  }
  return true;
}

static bool an_access_outside_can_trap(void) {
  Thread t = {{{.i = 12}}};
  CUfunction run = around("suld.b.1d.b32.trap %o0, [%h, {%r0}]");
  CUsurfObject surface = surface_of(SHAPE(4, 0, 0, FLOAT, 1, SURFACE), (float[]){1, 2, 3, 4}, 4);
  OK(run_on(run, surface, &t, 1));
  EXPECT(t.o[0].f == 4);
  t.r[0].i = 16;
  GIVES(CUDA_ERROR_LAUNCH_FAILED, run_on(run, surface, &t, 1));
  return true;
}

MAIN(CASE(loads_clamp_or_give_zero), CASE(stores_outside_are_dropped), CASE(texels_are_converted),
     CASE(reductions_are_atomic), CASE(an_access_outside_can_trap))
