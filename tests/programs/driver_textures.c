// `tex` and `tld4`, against the formulas of CUDA's programming guide, computed on the host.
#include "texture_check.h"
#include <math.h>

enum { THREADS = 128, LEVELS = 4, MOST_TEXELS = 1024 };
enum { LAYERED = CUDA_ARRAY3D_LAYERED, CUBE = CUDA_ARRAY3D_CUBEMAP };

// A texture of float4, and its copy on the host.
static struct {
  CUDA_ARRAY3D_DESCRIPTOR shape;
  CUDA_RESOURCE_DESC resource;
  CUDA_TEXTURE_DESC how;
  int axes, levels, size[LEVELS][3];
  float texels[LEVELS][MOST_TEXELS][4];
} it;

static int below(int end) { return lrand48() % end; }

// A number with few enough bits that its products with sizes are exact.
static float within(int least, int most) { return least + below((most - least) * 4096) / 4096.f; }

static bool make(CUDA_ARRAY3D_DESCRIPTOR shape, int levels) {
  CUmipmappedArray pyramid;
  CUarray array;
  it.shape = shape, it.levels = levels;
  it.axes = !shape.Height ? 1 : shape.Depth && !shape.Flags ? 3 : 2;
  OK(cuMipmappedArrayCreate(&pyramid, &shape, levels));
  for (int level = 0; level < levels; level++) {
    size_t size[] = {shape.Width, shape.Height, shape.Depth};
    for (int axis = 0; axis < 3; axis++) it.size[level][axis] = size[axis] >> (axis < it.axes ? level : 0) ?: 1;
    for (int i = 0; i < 4 * MOST_TEXELS; i++) it.texels[level][i / 4][i % 4] = within(-1, 1);
    OK(cuMipmappedArrayGetLevel(&array, pyramid, level));
    OK(copy_whole(array, it.texels[level], 16, false));
  }
  it.resource = resource_of(array);
  if (levels > 1) it.resource = (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, {.mipmap = {pyramid}}};
  return true;
}

static bool is_normalized(void) { return it.how.flags & CU_TRSF_NORMALIZED_COORDINATES; }

static double texel(int level, const int index[3], int channel) {
  int at = 0;
  for (int axis = 2; axis >= 0; axis--) {
    int i = index[axis], n = it.size[level][axis];
    CUaddress_mode mode = axis < it.axes ? it.how.addressMode[axis] : CU_TR_ADDRESS_MODE_CLAMP;
    if (mode == CU_TR_ADDRESS_MODE_BORDER && (i < 0 || i >= n)) return it.how.borderColor[channel];
    if (mode == CU_TR_ADDRESS_MODE_WRAP && is_normalized()) i = (i % n + n) % n;
    while (mode == CU_TR_ADDRESS_MODE_MIRROR && is_normalized() && (i < 0 || i >= n))
      i = i < 0 ? -1 - i : 2 * n - 1 - i;
    at = at * n + (i < 0 ? 0 : i >= n ? n - 1 : i);
  }
  return it.texels[level][at][channel];
}

struct Place {
  int slice, offset[3];
  double point[3];
};

// The texel before a place, and the weight of the one after it.
static void split(int level, struct Place at, bool linear, int index[3], double weight[3]) {
  index[1] = 0, index[2] = at.slice;
  for (int axis = 0; axis < it.axes; axis++) {
    double x = at.point[axis] * (is_normalized() ? it.size[level][axis] : 1) + at.offset[axis];
    x = linear ? rint((x - 0.5) * 256) / 256 : floor(x);
    index[axis] = floor(x), weight[axis] = x - floor(x);
  }
}

static double in_level(int level, struct Place at, int channel) {
  int first[3];
  double sum = 0, weights[3];
  split(level, at, it.how.filterMode, first, weights);
  for (int corner = 0; corner < 1 << it.axes; corner++) {
    int index[3] = {first[0], first[1], first[2]};
    double weight = 1;
    for (int axis = 0; axis < it.axes; axis++) {
      index[axis] += corner >> axis & 1;
      weight *= corner >> axis & 1 ? weights[axis] : 1 - weights[axis];
    }
    sum += weight * texel(level, index, channel);
  }
  return sum;
}

static double between_levels(double level, struct Place at, int channel) {
  level = fmin(fmax(level + it.how.mipmapLevelBias, it.how.minMipmapLevelClamp), it.how.maxMipmapLevelClamp);
  level = rint(fmin(fmax(level, 0), it.levels - 1) * 256) / 256;
  if (!it.how.mipmapFilterMode) level = floor(level + 0.5);
  double rest = level - floor(level);
  return (1 - rest) * in_level(floor(level), at, channel) + rest * in_level(ceil(level), at, channel);
}

// The direction of a point of a face, by the table in the programming guide.
static void direction(int face, float s, float t, Word *to) {
  float all[6][3] = {{1, -t, -s}, {-1, -t, s}, {s, 1, t}, {s, -1, -t}, {s, -t, 1}, {-s, -t, -1}};
  for (int axis = 0; axis < 3; axis++) to[axis].f = 4 * all[face][axis];
}

// Chooses a thread's operands: the layer in %r0, coordinates from %r1, and offsets from %r4.
static struct Place choose(Thread *t) {
  bool cube = it.shape.Flags & CUBE;
  int layers = it.shape.Flags & LAYERED ? it.shape.Depth / (cube ? 6 : 1) : 1;
  t->r[0].i = below(layers + 1);
  struct Place at = {t->r[0].i < layers ? t->r[0].i : layers - 1};
  for (int axis = 0; axis < it.axes; axis++) {
    int size = it.size[0][axis];
    at.point[axis] = t->r[1 + axis].f = is_normalized() ? within(-3, 4) : within(-2, size + 2);
    at.offset[axis] = t->r[4 + axis].i = below(2) ? 0 : below(16) - 8;
  }
  if (!cube) return at;
  int face = below(6);
  at = (struct Place){6 * at.slice + face, {0}, {within(0, 1) + 0x1p-13, within(0, 1) + 0x1p-13}};
  direction(face, 2 * at.point[0] - 1, 2 * at.point[1] - 1, t->r + 1);
  return at;
}

enum Kind { PLAIN, LEVEL, GRADIENT, GATHER };

// Compares an instruction with the host, in each addressing mode, filter and kind of coordinate.
static bool agrees(enum Kind kind, const char *instruction) {
  CUfunction run = around(instruction);
  for (int round = 0; round < 16; round++) {
    bool normalized = round & 8 || it.levels > 1 || it.shape.Flags & CUBE;
    it.how = (CUDA_TEXTURE_DESC){{round % 4, below(4), below(4)}, round >> 2 & 1,
                                 normalized ? CU_TRSF_NORMALIZED_COORDINATES : 0, 1, round >> 3,
                                 within(-1, 1), within(-1, 1), within(1, 5), {2, 3, 4, 5}};
    CUtexObject texture;
    Thread threads[THREADS] = {0};
    struct Place places[THREADS];
    double levels[THREADS];
    for (int i = 0; i < THREADS; i++) {
      Word *r = threads[i].r;
      places[i] = choose(&threads[i]);
      levels[i] = r[7].f = within(-1, LEVELS);
      if (kind != GRADIENT) continue;
      // Two gradients of a 3-4-5 triangle, of which either is the longer.
      levels[i] = below(LEVELS + 1) - 1 + below(4) / 4.;
      float length = exp2(levels[i]), shorter = length * within(0, 1);
      r[8 + 2 * (i & 1)].f = 0.6 * length / it.size[0][0], r[9 + 2 * (i & 1)].f = -0.8 * length / it.size[0][1];
      r[10 - 2 * (i & 1)].f = shorter / it.size[0][0];
    }
    if (kind == GRADIENT) it.how.mipmapLevelBias = 0.25f;
    OK(cuTexObjectCreate(&texture, &it.resource, &it.how, NULL));
    OK(run_on(run, texture, threads, THREADS));
    OK(cuTexObjectDestroy(texture));
    for (int i = 0; i < 4 * THREADS; i++) {
      int channel = i % 4, index[3];
      double weights[3], got = threads[i / 4].o[channel].f;
      struct Place at = places[i / 4];
      split(0, at, true, index, weights);
      index[0] += channel == 1 || channel == 2, index[1] += channel < 2;
      double wanted = kind == GATHER  ? texel(0, index, 2)
                      : kind == PLAIN ? in_level(0, at, channel)
                                      : between_levels(levels[i / 4], at, channel);
      if (fabs(got - wanted) < 1e-5) continue;
      printf("  %s, round %d, thread %d: %g should be %g\n", instruction, round, i / 4, got, wanted);
      return false;
    }
  }
  return true;
}

#define TEX(form, coordinates, rest) form ".v4.f32.f32 " OUT ", [%h, {" coordinates "}]" rest
#define FLOAT4(width, height, depth, flags) SHAPE(width, height, depth, FLOAT, 4, flags)

static bool one_two_and_three_dimensions(void) {
  return make(FLOAT4(3, 0, 0, 0), 1) && agrees(PLAIN, TEX("tex.1d", "%r1", ", {%r4}")) &&
         make(FLOAT4(7, 5, 0, 0), 1) && agrees(PLAIN, TEX("tex.2d", "%r1, %r2", ", {%r4, %r5}")) &&
         make(FLOAT4(6, 1, 3, 0), 1) && agrees(PLAIN, TEX("tex.3d", "%r1, %r2, %r3, %r3", ", {%r4, %r5, %r6, %r6}"));
}

static bool layers_and_cubes(void) {
  return make(FLOAT4(9, 0, 3, LAYERED), 1) && agrees(PLAIN, TEX("tex.a1d", "%r0, %r1", ", {%r4}")) &&
         make(FLOAT4(5, 5, 6, CUBE), 1) && agrees(PLAIN, TEX("tex.cube", "%r1, %r2, %r3, %r3", "")) &&
         make(FLOAT4(5, 5, 18, CUBE | LAYERED), 3) && agrees(LEVEL, TEX("tex.level.acube", "%r0, %r1, %r2, %r3", ", %r7"));
}

static bool mipmaps_and_gathers(void) {
  return make(FLOAT4(9, 5, 6, 0), LEVELS) &&
         agrees(LEVEL, TEX("tex.level.3d", "%r1, %r2, %r3, %r3", ", %r7, {%r4, %r5, %r6, %r6}")) &&
         make(FLOAT4(13, 6, 2, LAYERED), LEVELS) &&
         agrees(GRADIENT, TEX("tex.grad.a2d", "%r0, %r1, %r2, %r2", ", {%r8, %r9}, {%r10, %r11}, {%r4, %r5}")) &&
         agrees(GATHER, TEX("tld4.b.a2d", "%r0, %r1, %r2, %r2", ", {%r4, %r5}"));
}

// On an edge of a seamless cube, both faces give the mean of the two texels that meet there.
static bool seamless_cubes_and_their_gradients(void) {
  CUtexObject texture;
  Thread threads[24] = {0};
  CUfunction run = around(TEX("tex.grad.cube", "%r1, %r2, %r3, %r3", ", {%r4, %r5, %r6, %r6}, {%r8, %r8, %r8, %r8}"));
  EXPECT(make(FLOAT4(4, 4, 6, CUBE), 3));
  it.how = (CUDA_TEXTURE_DESC){{1, 1, 1}, 1, CU_TRSF_NORMALIZED_COORDINATES | CU_TRSF_SEAMLESS_CUBEMAP, .maxMipmapLevelClamp = 2};
  OK(cuTexObjectCreate(&texture, &it.resource, &it.how, NULL));
  double own[24];
  for (int i = 0; i < 24; i++) {
    float edge = i & 1 ? 1 : -1, s = i & 2 ? edge : 0.25f, t = i & 2 ? 0.25f : edge;
    direction(i / 4, s, t, threads[i].r + 1);
    own[i] = in_level(0, (struct Place){i / 4, {0}, {(s + 1) / 2, (t + 1) / 2}}, 0);
  }
  OK(run_on(run, texture, threads, 24));
  int pairs = 0;
  for (int i = 0; i < 24; i++)
    for (int j = 0; j < i; j++)
      if (!memcmp(threads[i].r, threads[j].r, 16) && ++pairs) EXPECT(fabs(threads[i].o[0].f - (own[i] + own[j]) / 2) < 1e-5);
  EXPECT(pairs >= 6);
  // A step across half of a face is two texels, so the second level is read.
  for (int face = 0; face < 6; face++) {
    direction(face, -0.5f, 0.5f, threads[face].r + 1);
    direction(face, 0.5f, 0.5f, threads[face].r + 4);
    for (int axis = 0; axis < 3; axis++) threads[face].r[4 + axis].f -= threads[face].r[1 + axis].f;
  }
  OK(run_on(run, texture, threads, 6));
  for (int face = 0; face < 6; face++) EXPECT(threads[face].o[0].f == texel(1, (int[]){0, 1, face}, 0));
  return true;
}

static Word channel_at(const void *bytes, int index, CUarray_format format, unsigned flags, bool colour) {
  double value, greatest;
  switch (format) {
  case CU_AD_FORMAT_UNSIGNED_INT8: value = ((uint8_t *)bytes)[index], greatest = 255; break;
  case CU_AD_FORMAT_SIGNED_INT8: value = ((int8_t *)bytes)[index], greatest = 127; break;
  case CU_AD_FORMAT_UNSIGNED_INT16: value = ((uint16_t *)bytes)[index], greatest = 65535; break;
  case CU_AD_FORMAT_SIGNED_INT16: value = ((int16_t *)bytes)[index], greatest = 32767; break;
  case CU_AD_FORMAT_HALF: return (Word){((_Float16 *)bytes)[index]};
  default: return ((Word *)bytes)[index];
  }
  if (flags & CU_TRSF_READ_AS_INTEGER) return (Word){.i = value};
  value = fmax(value / greatest, -1);
  if (flags & CU_TRSF_SRGB && greatest == 255 && colour)
    value = value <= 0.04045 ? value / 12.92 : pow((value + 0.055) / 1.055, 2.4);
  return (Word){value};
}

static bool every_format_in_linear_memory(void) {
  const int formats[][2] = {{0x01, 1}, {0x02, 2}, {0x03, 4}, {0x08, 1}, {0x09, 2}, {0x0a, 4}, {0x10, 2}, {0x20, 4}};
  const unsigned flags[] = {0, CU_TRSF_READ_AS_INTEGER, CU_TRSF_SRGB};
  CUfunction run = around("tex.1d.v4.u32.s32 " OUT ", [%h, {%r0}]");
  unsigned char bytes[THREADS * 16] = {0x80, 0x7f, 0x00, 0x80, 0xff, 0xff, 0xff, 0x7f};
  for (size_t i = 8; i < sizeof bytes; i++) bytes[i] = below(256);
  CUdeviceptr linear;
  OK(cuMemAlloc(&linear, sizeof bytes));
  OK(cuMemcpyHtoD(linear, bytes, sizeof bytes));
  for (int n = 0; n < 72; n++) {
    int format = formats[n % 8][0], channels = 1 << n / 8 % 3, width = THREADS - 3;
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_LINEAR, {.linear = {linear, format, channels, width * channels * formats[n % 8][1]}}};
    CUtexObject texture;
    Thread threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i].r[0].i = i - 1;
    OK(cuTexObjectCreate(&texture, &resource, &(CUDA_TEXTURE_DESC){.flags = flags[n / 24]}, NULL));
    OK(run_on(run, texture, threads, THREADS));
    for (int i = 0; i < 4 * THREADS; i++) {
      int x = i / 4 - 1, channel = i % 4;
      Word wanted = {0}, got = threads[i / 4].o[channel];
      if (x >= 0 && x < width && channel < channels)
        wanted = channel_at(bytes, x * channels + channel, format, flags[n / 24], channel < 3);
      if (format == CU_AD_FORMAT_HALF && isnan(wanted.f)) EXPECT(isnan(got.f));
      else if (format == CU_AD_FORMAT_UNSIGNED_INT8 && n >= 48) EXPECT(fabs(got.f - wanted.f) < 1e-6);
      else EXPECT(got.u == wanted.u);
    }
  }
  return true;
}

static bool mapped_host_memory_is_read(void) {
  float *host;
  CUtexObject texture;
  CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_LINEAR, {.linear = {0, CU_AD_FORMAT_FLOAT, 1, 64}}};
  OK(cuMemHostAlloc((void **)&host, 64, 0));
  resource.res.linear.devPtr = (CUdeviceptr)host;
  OK(cuTexObjectCreate(&texture, &resource, &(CUDA_TEXTURE_DESC){0}, NULL));
  CUfunction run = around("tex.1d.v4.f32.s32 " OUT ", [%h, {5}]");
  for (host[5] = 1; host[5] < 3; host[5]++) {
    Thread t = {0};
    OK(run_on(run, texture, &t, 1));
    EXPECT(t.o[0].f == host[5]);
  }
  return true;
}

static bool views_halves_and_wild_coordinates(void) {
  CUtexObject texture;
  EXPECT(make(FLOAT4(8, 4, 4, LAYERED), LEVELS));
  it.how = (CUDA_TEXTURE_DESC){{0, 1}, 0, CU_TRSF_NORMALIZED_COORDINATES};
  OK(cuTexObjectCreate(&texture, &it.resource, &it.how, &(CUDA_RESOURCE_VIEW_DESC){0, 8, 4, 4, 1, 2, 1, 2}));
  CUfunction run = around("tex.a2d.v2.f16x2.f32 {%o0, %o1}|%p, [%h, {%r0, %r1, %r2, %r2}];\nselp.u32 %o2, 1, 0, %p;\n"
                          "tex.level.a2d.v4.f32.s32 {%o3, %r8, %r9, %r10}, [%h, {%r0, 1, 0, 0}], 1");
  Thread t[] = {{{{.i = 0}, {1e6f + 0.5f}, {INFINITY}}}, {{{.i = -1}, {-1e30f}, {-1e30f}}}, {{{0}, {NAN}, {NAN}}}};
  OK(run_on(run, texture, t, 3));
  const int wanted[2][3] = {{2, 1, 1}, {0, 0, 2}};
  for (int i = 0; i < 2; i++) {
    for (int channel = 0; channel < 4; channel++) EXPECT(((_Float16 *)t[i].o)[channel] == (_Float16)texel(1, wanted[i], channel));
    EXPECT(t[i].o[2].i == 1 && t[i].o[3].f == texel(2, (int[]){1, 0, 1 + i}, 0));
  }
  run = around("txq.width.b32 %o0, [%h];\ntxq.level.height.b32 %o1, [%h], 1;\ntxq.array_size.b32 %r0, [%h];\n"
               "txq.num_mipmap_levels.b32 %r1, [%h];\nmad.lo.u32 %o2, %r0, 10, %r1;\nistypep.texref %p, %h;\n"
               "selp.u32 %o3, 1, 0, %p;\nistypep.surfref %p, %h;\n@%p mov.u32 %o3, 0");
  OK(run_on(run, texture, t, 1));
  EXPECT(!memcmp(t->o, (int[]){4, 1, 22, 1}, 16));
  return true;
}

MAIN(CASE(one_two_and_three_dimensions), CASE(layers_and_cubes), CASE(mipmaps_and_gathers),
     CASE(seamless_cubes_and_their_gradients), CASE(every_format_in_linear_memory),
     CASE(mapped_host_memory_is_read), CASE(views_halves_and_wild_coordinates))
