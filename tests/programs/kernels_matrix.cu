// Matrix instructions against a host reference that follows the PTX specification's formulas.
// Blocks have three warps: two share a wave, and the third has one to itself.
#include "check.cuh"
#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>
#include <mma.h>
#include <random>

constexpr int WARPS = 3, THREADS = 32 * WARPS;
std::mt19937 dice(1);

// How often each warp runs the instruction, and which warp, if any, has all bits of its factors set.
struct Plan {
  int trips[WARPS], spoiled;
};
const Plan PLANS[] = {{{1, 1, 1}, -1}, {{2, 0, 0}, 1}, {{0, 2, 1}, 0}, {{1, 2, 2}, -1}, {{1, 1, 0}, 0}, {{1, 1, 0}, 1}};

// A counted barrier forces the scheduled lowering.
template <bool Scheduled> __device__ int trips(Plan plan) {
  if (Scheduled) asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
  int warp = threadIdx.x / 32;
  return warp == 0 ? plan.trips[0] : warp == 1 ? plan.trips[1] : plan.trips[2];
}

// A device copy of a vector.
template <class T> struct Copy {
  T *at = nullptr;
  explicit Copy(const std::vector<T> &host) {
    cudaMalloc(&at, host.size() * sizeof(T));
    cudaMemcpy(at, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice);
  }
  ~Copy() { cudaFree(at); }
};

enum Type { b1, s4, u4, s8, u8, s32, f16, bf16, tf32, f32, f64 };
constexpr int BITS[] = {1, 4, 4, 8, 8, 32, 16, 16, 32, 32, 64};

double get(const void *memory, Type type, int index) {
  uint64_t raw = 0;
  int bits = BITS[type];
  std::memcpy(&raw, (const char *)memory + index * bits / 8, (bits + 7) / 8);
  int64_t top = raw >> index * bits % 8 << (64 - bits);
  if (type == s4 || type == s8 || type == s32) return top >> (64 - bits);
  if (type < s32) return uint64_t(top) >> (64 - bits);
  if (type == f16) return __half2float(__half_raw{uint16_t(raw)});
  if (type == f64) return ((const double *)memory)[index];
  uint32_t word = type == bf16 ? raw << 16 : type == tf32 ? raw & ~0x1fff : raw;
  float value;
  std::memcpy(&value, &word, 4);
  return value;
}

void put(void *memory, Type type, int index, double value) {
  if (type == s32) ((uint32_t *)memory)[index] = int64_t(value);
  else if (type == f16) ((half *)memory)[index] = value;
  else if (type == bf16) ((nv_bfloat16 *)memory)[index] = value;
  else if (type == f64) ((double *)memory)[index] = value;
  else ((float *)memory)[index] = value;
}

// Integers take any value, with sums often near overflow. Floats are small and whole, so that no
// order of summing rounds, and a tf32 has noise in the bits that do not count.
void randomise(void *memory, Type type, int bytes) {
  auto *words = (uint32_t *)memory;
  if (type <= s32) std::generate_n(words, bytes / 4, std::ref(dice));
  for (int i = 0; type >= s32 && i < bytes * 8 / BITS[type]; i++) {
    if (type != s32) put(memory, type, i, int(dice() % 9) - 4);
    else if (i % 2) words[i] = 0x80000000u + dice() % 512 - 256;
    if (type == tf32) words[i] |= dice() % 0x2000;
  }
}

struct alignas(8) Lane {
  uint32_t c[8], a[4], b[4], metadata;
};

enum Flags { SATURATES = 1, XOR = 2, A_BY_COLUMNS = 4, B_BY_ROWS = 8, SPARSE = 16, THRICE = 32, SELECTOR = 64 };
struct Cell {
  int row, column;
};

struct Form {
  int m, k;
  Type d, a, b, c;
  int flags;

  bool four_products() const { return m == 8 && a == f16; }
  int product(int lane) const { return four_products() ? lane / 4 % 4 : 0; }
  int packing() const { return std::max(1, 32 / BITS[a]); }
  int sharers() const { return four_products() ? 8 : 32; }

  // For a sparse A, the column counts only the elements that are kept.
  Cell a_cell(int lane, int i) const {
    int high = lane / 16 * 4, r = i / packing(), bands = m / 8;
    if (four_products()) return flags & A_BY_COLUMNS ? Cell{i + high, lane % 4} : Cell{lane % 4 + high, i};
    return {lane / 4 + r % bands * 8, (r / bands * 4 + lane % 4) * packing() + i % packing()};
  }
  Cell b_cell(int lane, int i) const {
    int high = lane / 16 * 4;
    if (four_products()) return flags & B_BY_ROWS ? Cell{lane % 4, i + high} : Cell{i, lane % 4 + high};
    return {(i / packing() * 4 + lane % 4) * packing() + i % packing(), lane / 4};
  }
  Cell c_cell(Type type, int lane, int i) const {
    int high = lane / 16 * 4;
    if (!four_products()) return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2};
    if (type == f16) return {lane % 4 + high, i};
    return {(lane & 1) + (i & 2) + high, (i & 4) + (lane & 2) + (i & 1)};
  }

  // Four bits of metadata place the kept half of a chunk of a row.
  int dense_column(const Lane *warp, Cell kept) const {
    int half_chunk = a == tf32 ? 1 : BITS[a] == 4 ? 4 : 2, chunk = kept.column / half_chunk;
    int within = kept.column % half_chunk, lower = kept.row / 8, lanes = k / half_chunk / 8;
    int lane = kept.row % 8 * 4 + flags / SELECTOR * lanes + (a > s32 ? chunk / 4 : chunk / 8 * 2 + lower);
    int bits = warp[lane].metadata >> 4 * (a > s32 ? chunk % 4 + 4 * lower : chunk % 8) & 15;
    if (a == tf32) return chunk * 2 + (bits == 0b1110);
    int run = half_chunk / 2;
    return chunk * 4 * run + (bits >> 2 * (within / run) & 3) * run + within % run;
  }

  void apply(Lane *warp) const {
    static double x[4][16][256], y[4][256][8], z[4][16][8];
    std::memset(x, 0, sizeof x);
    for (int lane = 0; lane < 32; lane++) {
      int p = product(lane);
      for (int i = 0; i < m * k / sharers() / (flags & SPARSE ? 2 : 1); i++) {
        Cell at = a_cell(lane, i);
        x[p][at.row][flags & SPARSE ? dense_column(warp, at) : at.column] = get(warp[lane].a, a, i);
      }
      for (int i = 0; i < k * 8 / sharers(); i++) y[p][b_cell(lane, i).row][b_cell(lane, i).column] = get(warp[lane].b, b, i);
      for (int i = 0; i < m * 8 / sharers(); i++)
        z[p][c_cell(c, lane, i).row][c_cell(c, lane, i).column] = get(warp[lane].c, c, i);
    }
    for (int lane = 0; lane < 32; lane++)
      for (int i = 0, p = product(lane); i < m * 8 / sharers(); i++) {
        auto [row, column] = c_cell(d, lane, i);
        double sum = z[p][row][column];
        for (int j = 0; j < k; j++) sum += flags & XOR ? x[p][row][j] != y[p][j][column] : x[p][row][j] * y[p][j][column];
        put(warp[lane].c, d, i, flags & SATURATES ? std::clamp<double>(sum, INT_MIN, INT_MAX) : sum);
      }
  }
};

using Kernel = void (*)(const Lane *, uint32_t *, Plan);

bool multiplies(Form form, std::initializer_list<Kernel> kernels) {
  for (Plan plan : PLANS) {
    std::vector<Lane> lanes(THREADS);
    for (int t = 0; t < THREADS; t++) {
      Lane &lane = lanes[t];
      randomise(lane.a, form.a, sizeof lane.a), randomise(lane.b, form.b, sizeof lane.b);
      randomise(lane.c, form.c, sizeof lane.c);
      for (int i = 0; i < 8; i++) lane.metadata |= uint32_t("\x4\xe\x8\x9\xc\xd"[dice() % (form.a == tf32 ? 2 : 6)]) << 4 * i;
      if (t / 32 == plan.spoiled) std::memset(lane.a, 0xff, sizeof lane.a), std::memset(lane.b, 0xff, sizeof lane.b);
    }
    Copy<Lane> in(lanes);
    for (int warp = 0; warp < WARPS; warp++) {
      if (form.c != form.d) plan.trips[warp] = std::min(plan.trips[warp], 1);
      for (int i = 0; i < plan.trips[warp] * (form.flags & THRICE ? 3 : 1); i++) form.apply(&lanes[32 * warp]);
    }
    for (Kernel kernel : kernels) {
      std::vector<uint32_t> got(THREADS * 8);
      Copy<uint32_t> out(got);
      kernel<<<1, THREADS>>>(in.at, out.at, plan);
      CUDA(cudaGetLastError());
      CUDA(cudaMemcpy(got.data(), out.at, got.size() * 4, cudaMemcpyDeviceToHost));
      for (int t = 0; t < THREADS; t++)
        for (int i = 0; i < 256 / BITS[form.d]; i++) {
          double have = get(&got[8 * t], form.d, i), want = get(lanes[t].c, form.d, i);
          if (have == want || (std::isnan(have) && std::isnan(want))) continue;
          std::printf("  trips %d %d: thread %d has %g in element %d, should have %g\n", plan.trips[0], plan.trips[1], t, have, i, want);
          return false;
        }
    }
  }
  return true;
}

// The operands of every instruction, by their number of registers.
#define C2 "{%0,%1}"
#define C4 "{%0,%1,%2,%3}"
#define C8 "{%0,%1,%2,%3,%4,%5,%6,%7}"
#define A1 "{%8}"
#define A2 "{%8,%9}"
#define A4 "{%8,%9,%10,%11}"
#define B1 "{%12}"
#define B2 "{%12,%13}"
#define B4 "{%12,%13,%14,%15}"

#define PRODUCT(name, text, ...)                                                                                 \
  template <bool Scheduled> __global__ void name##_kernel(const Lane *in, uint32_t *out, Plan plan) {            \
    Lane r = in[threadIdx.x];                                                                                    \
    _Pragma("unroll 1") for (int left = trips<Scheduled>(plan); left > 0; left--) asm volatile(                  \
        text : "+r"(r.c[0]), "+r"(r.c[1]), "+r"(r.c[2]), "+r"(r.c[3]), "+r"(r.c[4]), "+r"(r.c[5]), "+r"(r.c[6]), \
        "+r"(r.c[7]) : "r"(r.a[0]), "r"(r.a[1]), "r"(r.a[2]), "r"(r.a[3]), "r"(r.b[0]), "r"(r.b[1]),             \
        "r"(r.b[2]), "r"(r.b[3]), "r"(r.metadata));                                                              \
    for (int i = 0; i < 8; i++) out[8 * threadIdx.x + i] = r.c[i];                                               \
  }                                                                                                              \
  bool name() { return multiplies({__VA_ARGS__}, {name##_kernel<false>, name##_kernel<true>}); }

#define TEXT(opcode, m, k, order, d, a, b, c, more, D, A, B, C) \
  opcode ".sync.aligned.m" #m "n8k" #k order "." #d "." #a "." #b "." #c more " " D "," A "," B "," C
#define DENSE(name, m, k, c, a, b, more, C, A, B, flags) \
  PRODUCT(name, TEXT("mma", m, k, ".row.col", c, a, b, c, more, C, A, B, C) ";", m, k, c, a, b, c, flags)
#define FOURFOLD(name, order, d, c, D, C, flags) \
  PRODUCT(name, TEXT("mma", 8, 4, order, d, f16, f16, c, "", D, A2, B2, C) ";", 8, 4, d, f16, f16, c, flags)
#define THINNED(name, opcode, k, c, a, b, more, C, A, B, selector, flags)                                      \
  PRODUCT(name, TEXT(opcode, 16, k, ".row.col", c, a, b, c, more, C, A, B, C) ",%16," #selector ";", 16, k, c, \
          a, b, c, flags | SPARSE | selector * SELECTOR)
#define ORDERED "mma.sp::ordered_metadata"

#define PRODUCTS(DENSE, FOURFOLD, THINNED)                                                       \
  DENSE(f16_k8, 16, 8, f32, f16, f16, "", C4, A2, B1, 0)                                         \
  DENSE(f16_k16, 16, 16, f32, f16, f16, "", C4, A4, B2, 0)                                       \
  DENSE(f16_k8_into_f16, 16, 8, f16, f16, f16, "", C2, A2, B1, 0)                                \
  DENSE(f16_k16_into_f16, 16, 16, f16, f16, f16, "", C2, A4, B2, 0)                              \
  DENSE(bf16_k8, 16, 8, f32, bf16, bf16, "", C4, A2, B1, 0)                                      \
  DENSE(bf16_k16, 16, 16, f32, bf16, bf16, "", C4, A4, B2, 0)                                    \
  DENSE(tf32_k4, 16, 4, f32, tf32, tf32, "", C4, A2, B1, 0)                                      \
  DENSE(tf32_k8, 16, 8, f32, tf32, tf32, "", C4, A4, B2, 0)                                      \
  DENSE(u8_s8_m8, 8, 16, s32, u8, s8, "", C2, A1, B1, 0)                                         \
  DENSE(s8_k16, 16, 16, s32, s8, s8, "", C4, A2, B1, 0)                                          \
  DENSE(u8_k16, 16, 16, s32, u8, u8, ".satfinite", C4, A2, B1, SATURATES)                        \
  DENSE(s8_k32, 16, 32, s32, s8, s8, "", C4, A4, B2, 0)                                          \
  DENSE(s8_u8_k32, 16, 32, s32, s8, u8, ".satfinite", C4, A4, B2, SATURATES)                     \
  DENSE(s4_m8, 8, 32, s32, s4, s4, ".satfinite", C2, A1, B1, SATURATES)                          \
  DENSE(u4_k32, 16, 32, s32, u4, u4, "", C4, A2, B1, 0)                                          \
  DENSE(s4_u4_k64, 16, 64, s32, s4, u4, "", C4, A4, B2, 0)                                       \
  DENSE(b1_m8, 8, 128, s32, b1, b1, ".xor.popc", C2, A1, B1, XOR)                                \
  DENSE(b1_k128, 16, 128, s32, b1, b1, ".and.popc", C4, A2, B1, 0)                               \
  DENSE(b1_k256, 16, 256, s32, b1, b1, ".xor.popc", C4, A4, B2, XOR)                             \
  FOURFOLD(fourfold_row_col, ".row.col", f32, f32, C8, C8, 0)                                    \
  FOURFOLD(fourfold_col_row, ".col.row", f16, f16, C4, C4, A_BY_COLUMNS | B_BY_ROWS)             \
  FOURFOLD(fourfold_row_row, ".row.row", f32, f16, C8, C4, B_BY_ROWS)                            \
  FOURFOLD(fourfold_col_col, ".col.col", f32, f32, C8, C8, A_BY_COLUMNS)                         \
  THINNED(sparse_f16_k16, "mma.sp", 16, f16, f16, f16, "", C2, A2, B2, 3, 0)                     \
  THINNED(sparse_bf16_k32, ORDERED, 32, f32, bf16, bf16, "", C4, A4, B4, 1, 0)                   \
  THINNED(sparse_tf32_k8, "mma.sp", 8, f32, tf32, tf32, "", C4, A2, B2, 2, 0)                    \
  THINNED(sparse_tf32_k16, ORDERED, 16, f32, tf32, tf32, "", C4, A4, B4, 0, 0)                   \
  THINNED(sparse_u8_k32, "mma.sp", 32, s32, u8, s8, "", C4, A2, B2, 1, 0)                        \
  THINNED(sparse_s8_k64, ORDERED, 64, s32, s8, s8, ".satfinite", C4, A4, B4, 0, SATURATES)       \
  THINNED(sparse_s4_k64, ORDERED, 64, s32, s4, s4, "", C4, A2, B2, 1, 0)                         \
  THINNED(sparse_u4_k128, "mma.sp", 128, s32, u4, s4, "", C4, A4, B4, 0, 0)
PRODUCTS(DENSE, FOURFOLD, THINNED)

// A run of products, each of which adds to the last.
#define RUN(name, k, c, a)                                                                                \
  PRODUCT(name, THREE_TIMES(TEXT("mma", 16, k, ".row.col", c, a, a, c, "", C4, A4, B2, C4) ";"), 16, k, c, \
          a, a, c, THRICE)
#define THREE_TIMES(text) text text text
RUN(run_of_f16, 16, f32, f16)
RUN(run_of_u8, 32, s32, u8)

PRODUCT(f64_m8,
        "{ .reg .f64 a, b, c, d; mov.b64 a, " A2 "; mov.b64 b, " B2 "; mov.b64 c, " C2 "; mov.b64 d, {%2,%3};"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {c,d}, {a}, {b}, {c,d}; mov.b64 " C2 ", c; mov.b64 {%2,%3}, d; }",
        8, 4, f64, f64, f64, f64, 0)

// Adds a little to 1 and takes a little from -1, in each mode.
__global__ void rounded(double *out) {
#define ROUNDED(n, mode)                                                                                   \
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64" mode " {%0,%1}, {%2}, {%3}, {%4,%5};"     \
               : "=d"(out[8 * threadIdx.x + 2 * n]), "=d"(out[8 * threadIdx.x + 2 * n + 1])                \
               : "d"(threadIdx.x % 4 ? 0 : 1e-30), "d"(threadIdx.x / 4 % 2 ? -1. : 1.), "d"(1.), "d"(-1.));
  ROUNDED(0, ".rn") ROUNDED(1, ".rp") ROUNDED(2, ".rm") ROUNDED(3, ".rz")
}
bool f64_rounding() {
  double *out = poisoned<double>(THREADS * 8), more = std::nextafter(1., 2.), want[] = {1, -1, more, -1, 1, -more, 1, -1};
  rounded<<<1, THREADS>>>(out);
  return holds(out, THREADS * 8, [&](int i) { return want[i % 8]; });
}

// Each half in shared memory holds its own index, and thread t points at row `row_of(t)`.
__host__ __device__ int row_of(int thread) { return thread * 37 % THREADS; }
constexpr int MOVED = 15;

template <bool Scheduled> __global__ void moves(uint32_t *out, Plan plan) {
  __shared__ __align__(16) uint16_t halves[(THREADS + 1) * 8];
  for (int i = threadIdx.x; i < (THREADS + 1) * 8; i += THREADS) halves[i] = i;
  __syncthreads();
  uint16_t *row = halves + 8 * row_of(threadIdx.x);
  uint32_t r[MOVED], shared = __cvta_generic_to_shared(row);
  for (int i = 0; i < MOVED; i++) r[i] = threadIdx.x;
  if (trips<Scheduled>(plan))
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0,%1,%2,%3}, [%16+16];"
                 "ldmatrix.sync.aligned.x2.m8n8.shared.b16 {%4,%5}, [%15+16];"
                 "ldmatrix.sync.aligned.m8n8.x1.shared::cta.b16 {%6}, [%15+16];"
                 "ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%7,%8,%9,%10}, [%15+16];"
                 "ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%11,%12}, [%16+16];"
                 "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%13}, [%15+16];"
                 "movmatrix.sync.aligned.m8n8.trans.b16 %14, %1;"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]), "=r"(r[4]), "=r"(r[5]), "=r"(r[6]), "=r"(r[7]),
                   "=r"(r[8]), "=r"(r[9]), "=r"(r[10]), "=r"(r[11]), "=r"(r[12]), "=r"(r[13]), "=r"(r[14])
                 : "r"(shared), "l"(row)
                 : "memory");
  for (int i = 0; i < MOVED; i++) out[MOVED * threadIdx.x + i] = r[i];
}
bool ldmatrix_and_movmatrix() {
  const int matrix[MOVED] = {0, 1, 2, 3, 0, 1, 0, 0, 1, 2, 3, 0, 1, 0, 1};
  for (Plan plan : PLANS)
    for (auto kernel : {moves<false>, moves<true>}) {
      uint32_t *out = poisoned<uint32_t>(THREADS * MOVED);
      kernel<<<1, THREADS>>>(out, plan);
      EXPECT(holds(out, THREADS * MOVED, [&](int i) {
        int t = i / MOVED, r = i % MOVED, group = t % 32 / 4, pair = t % 4 * 2;
        auto at = [&](int row, int column) { return 8 * row_of(t / 32 * 32 + 8 * matrix[r] + row) + 8 + column; };
        if (!plan.trips[t / 32]) return t;
        return r < 7 ? at(group, pair) | at(group, pair + 1) << 16 : at(pair, group) | at(pair + 1, group) << 16;
      }));
    }
  return true;
}

using namespace nvcuda::wmma;
namespace narrow = experimental::precision;

// Each warp has four areas: A, B, C and D. Every line of a matrix is longer than it need be.
constexpr int PITCH = 160, AREA = 32 * PITCH;

template <int M, int N, int K, class Factor, class Sum, class OrderA, class OrderB, int Bits, bool Scheduled>
__global__ void tiles(char *areas, Plan plan, layout_t order) {
  using Stored = typename helper_traits<Factor>::storage_element_type;
  char *own = areas + threadIdx.x / 32 * 4 * AREA;
  fragment<matrix_a, M, N, K, Factor, OrderA> a;
  fragment<matrix_b, M, N, K, Factor, OrderB> b;
  fragment<accumulator, M, N, K, Sum> sum;
  load_matrix_sync(sum, (Sum *)(own + 2 * AREA), PITCH / sizeof(Sum), order);
#pragma unroll 1
  for (int left = trips<Scheduled>(plan); left > 0; left--) {
    load_matrix_sync(a, (Stored *)own, PITCH * 8 / Bits);
    load_matrix_sync(b, (Stored *)(own + AREA), PITCH * 8 / Bits);
    if constexpr (Bits == 1) bmma_sync(sum, a, b, sum, experimental::bmmaBitOpAND);
    else mma_sync(sum, a, b, sum);
  }
  store_matrix_sync((Sum *)(own + 3 * AREA), sum, PITCH / sizeof(Sum), order);
}

template <int M, int N, int K, class Factor, Type F, class Sum, Type S, class OrderA, class OrderB, bool Scheduled = false>
bool tiled() {
  auto index = [](Type type, bool by_rows, int row, int column) {
    return (by_rows ? row : column) * PITCH * 8 / BITS[type] + (by_rows ? column : row);
  };
  for (Plan plan : {PLANS[0], PLANS[1], PLANS[2]})
    for (layout_t order : {mem_row_major, mem_col_major}) {
      std::vector<char> areas(WARPS * 4 * AREA);
      for (int i = 0; i < WARPS * 4; i++) randomise(&areas[i * AREA], i % 4 < 2 ? F : S, AREA);
      if (plan.spoiled >= 0) std::memset(&areas[plan.spoiled * 4 * AREA], 0xff, 2 * AREA);
      Copy<char> device(areas);
      tiles<M, N, K, Factor, Sum, OrderA, OrderB, BITS[F], Scheduled><<<1, THREADS>>>(device.at, plan, order);
      for (int i = 0; i < WARPS * M * N; i++) {
        int warp = i / (M * N), row = i / N % M, column = i % N, at = index(S, order == mem_row_major, row, column);
        char *own = &areas[warp * 4 * AREA];
        double sum = get(own + 2 * AREA, S, at);
        for (int k = 0; k < K * plan.trips[warp]; k++)
          sum += get(own, F, index(F, std::is_same_v<OrderA, row_major>, row, k % K)) *
                 get(own + AREA, F, index(F, std::is_same_v<OrderB, row_major>, k % K, column));
        put(own + 3 * AREA, S, at, sum);
      }
      EXPECT(holds(device.at, areas.size(), [&](int i) { return areas[i]; }));
    }
  return true;
}

template <class Factor, Type F, class Sum, Type S> bool three_shapes() {
  return tiled<16, 16, 16, Factor, F, Sum, S, row_major, col_major>() &&
         tiled<32, 8, 16, Factor, F, Sum, S, col_major, row_major>() &&
         tiled<8, 32, 16, Factor, F, Sum, S, row_major, row_major, true>();
}
bool wmma_halves() {
  return three_shapes<half, f16, float, f32>() && three_shapes<half, f16, half, f16>() &&
         three_shapes<nv_bfloat16, bf16, float, f32>();
}
bool wmma_integers() {
  return three_shapes<signed char, s8, int, s32>() &&
         tiled<16, 16, 16, unsigned char, u8, int, s32, col_major, col_major>() &&
         tiled<8, 8, 32, narrow::s4, s4, int, s32, row_major, col_major>() &&
         tiled<8, 8, 32, narrow::u4, u4, int, s32, row_major, col_major, true>() &&
         tiled<8, 8, 128, narrow::b1, b1, int, s32, row_major, col_major>();
}
bool wmma_wide_floats() {
  return tiled<16, 16, 8, precision::tf32, tf32, float, f32, col_major, col_major>() &&
         tiled<8, 8, 4, double, f64, double, f64, col_major, row_major>();
}

// Programs that scale rows in place rely on this layout, although it is not promised.
__global__ void accumulator_cells(float *out) {
  __shared__ __align__(32) float cells[256];
  for (int i = threadIdx.x; i < 256; i += 32) cells[i] = i;
  __syncwarp();
  fragment<accumulator, 16, 16, 16, float> sum;
  load_matrix_sync(sum, cells, 16, mem_row_major);
  for (int i = 0; i < 8; i++) out[8 * threadIdx.x + i] = sum.x[i];
}
bool wmma_accumulator_layout() {
  float *out = poisoned<float>(256);
  accumulator_cells<<<1, 32>>>(out);
  return holds(out, 256, [](int i) { return 16 * (i / 32 + (i & 2) * 4) + i / 8 % 4 * 2 + (i & 1) + (i & 4) * 2; });
}

#define LISTED(name, ...) CASE(name),
int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {PRODUCTS(LISTED, LISTED, LISTED) CASE(run_of_f16), CASE(run_of_u8), CASE(f64_m8),
                    CASE(f64_rounding), CASE(ldmatrix_and_movmatrix), CASE(wmma_halves), CASE(wmma_integers),
                    CASE(wmma_wide_floats), CASE(wmma_accumulator_layout)});
}
