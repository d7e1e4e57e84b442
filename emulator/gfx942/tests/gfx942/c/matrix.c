// Each kernel multiplies small whole numbers on the matrix cores and again with a plain loop, and
// counts the results that agree and that differ.

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define A(i, k) (((i) * 7 + (k) * 3) % 11 - 5)
#define B(k, j) (((k) * 5 + (j) * (j)) % 13 - 6)
#define C(i, j) ((i) - 2 * (j))
#define SAME(x) (x)
#define BRAIN(x) (__builtin_bit_cast(unsigned, (float)(x)) >> 16)

// `row` is the row of the result's element `item` in a lane of the `group`th run of `side` lanes.
#define PRODUCT(name, side, depth, Element, encode, Factor, Result, row)                           \
  __attribute__((amdgpu_kernel, visibility("protected"))) void name(unsigned *counts) {            \
    enum { PER_LANE = side * depth / 64, RESULTS = side * side / 64 };                             \
    int lane = __builtin_amdgcn_workitem_id_x(), mine = lane % side, group = lane / side;          \
    union { Element elements[PER_LANE]; Factor whole; } a, b;                                      \
    typedef VECTOR(Result, RESULTS) Results;                                                       \
    Results d;                                                                                     \
    for (int n = 0; n < PER_LANE; n++) {                                                           \
      a.elements[n] = encode(A(mine, group * PER_LANE + n));                                       \
      b.elements[n] = encode(B(group * PER_LANE + n, mine));                                       \
    }                                                                                              \
    for (int item = 0; item < RESULTS; item++) d[item] = C(row, mine);                             \
    d = __builtin_amdgcn_mfma_##name(a.whole, b.whole, d, 0, 0, 0);                                \
    for (int item = 0; item < RESULTS; item++) {                                                   \
      int sum = C(row, mine);                                                                      \
      for (int k = 0; k < depth; k++) sum += A(row, k) * B(k, mine);                               \
      __atomic_fetch_add(&counts[d[item] != sum], 1, __ATOMIC_RELAXED);                            \
    }                                                                                              \
  }

#define ROW_OF_16 (4 * group + item)
#define ROW_OF_32 (8 * (item / 4) + 4 * group + item % 4)
typedef VECTOR(_Float16, 4) Halves;
typedef VECTOR(short, 4) Brains;
typedef VECTOR(float, 2) Floats;

PRODUCT(f32_16x16x4f32, 16, 4, float, SAME, float, float, ROW_OF_16)
PRODUCT(f32_32x32x2f32, 32, 2, float, SAME, float, float, ROW_OF_32)
PRODUCT(f32_16x16x8_xf32, 16, 8, float, SAME, Floats, float, ROW_OF_16)
PRODUCT(f32_16x16x16f16, 16, 16, _Float16, SAME, Halves, float, ROW_OF_16)
PRODUCT(f32_32x32x8f16, 32, 8, _Float16, SAME, Halves, float, ROW_OF_32)
PRODUCT(f32_16x16x16bf16_1k, 16, 16, short, BRAIN, Brains, float, ROW_OF_16)
PRODUCT(i32_32x32x16_i8, 32, 16, signed char, SAME, long, int, ROW_OF_32)
PRODUCT(f64_16x16x4f64, 16, 4, double, SAME, double, double, (4 * item + group))
