// Runs the same C++ on the device and on the host, on edge values and seeded random ones.
#include "check.cuh"
#include <cmath>
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <random>

#define BOTH __host__ __device__
const int COUNT = 1024, RESULTS = 32;

template <class F, class In, class Out> __global__ void apply(const In *in, Out *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  F()(in[i], in[COUNT + i], out + i * RESULTS);
}

// The first pairs of inputs are all pairs of edges.
template <class F, class Out, class In, class Random>
bool agrees(std::vector<In> edges, Random random, double tolerance = 0) {
  std::vector<In> in(2 * COUNT);
  size_t n = edges.size();
  for (size_t i = 0; i < COUNT; i++) {
    in[i] = i < n * n ? edges[i / n] : random();
    in[COUNT + i] = i < n * n ? edges[i % n] : random();
  }
  In *inputs = poisoned<In>(in.size());
  std::vector<Out> got(COUNT * RESULTS);
  Out *out = poisoned<Out>(got.size());
  CUDA(cudaMemset(out, 0, got.size() * sizeof(Out)));
  CUDA(cudaMemcpy(inputs, in.data(), in.size() * sizeof(In), cudaMemcpyHostToDevice));
  apply<F><<<COUNT / 128, 128>>>(inputs, out);
  CUDA(cudaMemcpy(got.data(), out, got.size() * sizeof(Out), cudaMemcpyDeviceToHost));
  for (int i = 0; i < COUNT; i++) {
    Out want[RESULTS] = {};
    F()(in[i], in[COUNT + i], want);
    for (int k = 0; k < RESULTS; k++) {
      Out a = got[i * RESULTS + k], b = want[k];
      if (a == b || (a != a && b != b) || std::fabs(double(a - b)) < tolerance * std::fabs(double(b))) continue;
      std::printf("  result %d of %.17g and %.17g is %.17g, should be %.17g\n", k, double(in[i]),
                  double(in[COUNT + i]), double(a), double(b));
      return false;
    }
  }
  return true;
}

std::mt19937_64 bits(1);

struct Integers {
  BOTH void operator()(uint64_t a, uint64_t b, uint64_t *out) const {
    uint32_t x = a, y = b;
    unsigned __int128 wide = (unsigned __int128)a * b + a - ((unsigned __int128)b << 3);
    *out++ = wide, *out++ = wide >> 64, *out++ = int64_t(int(x)) * int(y), *out++ = short(x) * int8_t(y);
    *out++ = b ? a / b + a % b : 0, *out++ = int(y) > 0 ? int(x) / int(y) : 0, *out++ = y ? x % y : 0;
    *out++ = a << (b & 63), *out++ = int64_t(a) >> (b & 63), *out++ = x << (y & 31) | x >> (-y & 31);
    *out++ = int(x) < int(y) ? x : y, *out++ = x >> 5 & 0x3ff, *out++ = int(x << 7) >> 20;
    *out++ = uint64_t(float(a >> 1)), *out++ = int64_t(double(int64_t(b) / 2));
#ifdef __CUDA_ARCH__
    *out++ = __popcll(a), *out++ = __clz(x), *out++ = __ffsll(a), *out++ = __byte_perm(x, y, 0x4170);
    *out++ = __funnelshift_rc(x, y, y & 63), *out++ = __usad(x, y, 3), *out++ = __umul24(x, y);
    uint32_t mask, extended;
    asm("bmsk.clamp.b32 %0, %1, %2;" : "=r"(mask) : "r"(x & 63), "r"(y & 63));
    asm("szext.wrap.s32 %0, %1, %2;" : "=r"(extended) : "r"(x), "r"(y));
    *out++ = mask, *out++ = extended;
#else
    *out++ = __builtin_popcountll(a), *out++ = x ? __builtin_clz(x) : 32, *out++ = __builtin_ffsll(a);
    *out++ = (x & 0xff) | (y >> 24 << 8) | (x & 0xff00) << 8 | y << 24;
    *out++ = uint32_t((uint64_t(y) << 32 | x) >> std::min(y & 63, 32u));
    *out++ = (x > y ? x - y : y - x) + 3, *out++ = (x & 0xffffff) * (y & 0xffffff);
    *out++ = uint32_t(((1ull << (y & 63)) - 1) << (x & 63));
    *out++ = y % 32 ? uint32_t(int(x << (32 - y % 32)) >> (32 - y % 32)) : 0;
#endif
  }
};
bool integers() {
  std::vector<uint64_t> edges{0, 1, 31, 32, 64, 0x7fffffff, 0x80000000, 0xffffffff, 1ull << 63, ~0ull};
  return agrees<Integers, uint64_t>(edges, [] { return bits() >> bits() % 64; });
}

// IEEE 754 fixes all of these. NVIDIA's headers have host code for the 16-bit conversions.
struct Exact {
  template <class T> BOTH void operator()(T a, T b, T *out) const {
    *out++ = a + b, *out++ = a * b, *out++ = a / b, *out++ = sqrt(a), *out++ = fma(a, b, a);
    *out++ = floor(a), *out++ = ceil(a), *out++ = rint(a), *out++ = trunc(a), *out++ = round(a);
    *out++ = fmin(a, b), *out++ = copysign(a, b), *out++ = a < b, *out++ = !(a >= b), *out++ = float(a);
    *out++ = fabs(a) < 1e9 ? int(a) : 0, *out++ = __half2float(__float2half_rn(a));
    *out++ = __half2float(__float2half_rz(a)), *out++ = __half2float(__float2half_ru(a));
    *out++ = __bfloat162float(__float2bfloat16(a));
    *out++ = __half2float(__hadd(__float2half(a), __float2half(b)));
  }
};
struct Library {
  template <class T> BOTH void operator()(T a, T b, T *out) const {
    *out++ = exp(a), *out++ = log(a), *out++ = sin(a), *out++ = cos(a * b), *out++ = tanh(a);
    *out++ = pow(a, b), *out++ = atan2(a, b), *out++ = erf(a), *out++ = cbrt(a), *out++ = fmod(a, b);
    *out++ = log1p(a), *out++ = hypot(a, b);
  }
};
template <class T> T spread(int octaves) {
  return std::ldexp(T(int64_t(bits())), int(bits() % (2 * octaves)) - octaves - 63);
}
template <class T> bool exact() {
  using L = std::numeric_limits<T>;
  std::vector<T> edges{0, -T(0), 1, -2.5, 0.5, 65520, L::denorm_min(), L::min(), L::max(), L::infinity(), L::quiet_NaN()};
  return agrees<Exact, T>(edges, [] { return spread<T>(30); });
}
template <class T> bool library() {
  std::vector<T> edges{0, 1, -1, 2, INFINITY, NAN};
  return agrees<Library, T>(edges, [] { return spread<T>(4); }, 8 * std::numeric_limits<T>::epsilon());
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(integers), CASE(exact<float>), CASE(exact<double>), CASE(library<float>), CASE(library<double>)});
}
