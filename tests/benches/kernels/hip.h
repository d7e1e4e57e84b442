// The CUDA names that `kernels.cu` uses, on clang's AMDGPU builtins. HIP's own headers need ROCm's
// device libraries; these make the same choices of instruction and precision without them.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define BUILTIN __device__ inline __attribute__((always_inline))
#define INFINITY __builtin_inff()

using size_t = unsigned long;
using half = _Float16;
struct alignas(8) int2 { int x, y; };
struct alignas(16) float4 { float x, y, z, w; };

constexpr int warpSize = 64;
constexpr unsigned long long ALL = ~0ull;

struct Axes { unsigned x, y; };
#define AXES(name) (Axes{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y()})
#define threadIdx AXES(workitem_id)
#define blockIdx AXES(workgroup_id)
#define blockDim AXES(workgroup_size)
// The block counts open the implicit arguments of code object version 5.
#define gridDim (*(const Axes __attribute__((address_space(4))) *)__builtin_amdgcn_implicitarg_ptr())

BUILTIN void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

BUILTIN int wave_lane() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }

// Reads another lane, or this one if `lane` is outside the wave. Masks cost nothing here.
template <class T> BUILTIN T from_lane(T value, int lane, bool outside) {
    int byte = 4 * (outside ? wave_lane() : lane);
    return __builtin_bit_cast(T, __builtin_amdgcn_ds_bpermute(byte, __builtin_bit_cast(int, value)));
}
template <class T> BUILTIN T __shfl_xor_sync(unsigned long long, T value, int bits) {
    return from_lane(value, wave_lane() ^ bits, (wave_lane() ^ bits) >= warpSize);
}
template <class T> BUILTIN T __shfl_up_sync(unsigned long long, T value, int distance) {
    return from_lane(value, wave_lane() - distance, wave_lane() < distance);
}

template <class T> BUILTIN T atomicAdd(T *address, T value) {
    return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

BUILTIN int __dp4a(int a, int b, int sum) { return __builtin_amdgcn_sdot4(a, b, sum, false); }
BUILTIN float __half2float(half value) { return value; }
BUILTIN float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
BUILTIN float expf(float value) { return __builtin_expf(value); }

// The hardware's instruction flushes subnormals, which both CUDA's and HIP's function accept.
BUILTIN float rsqrtf(float value) {
    bool tiny = value < 0x1p-126f;
    float root = __builtin_amdgcn_rsqf(tiny ? value * 0x1p24f : value);
    return tiny ? root * 0x1p12f : root;
}

// One shape, in the layout of `v_mfma_f32_16x16x16_f16`: a lane holds four consecutive values
// along k of a factor, and four consecutive rows of the result.
namespace wmma {
struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    using Values = T __attribute__((ext_vector_type(4)));
    Values x;
};

template <class F> BUILTIN void fill_fragment(F &fragment, float value) { fragment.x = value; }

// For a row-major A and a column-major B.
template <class F> BUILTIN void load_matrix_sync(F &fragment, const half *tile, unsigned stride) {
    unsigned lane = wave_lane();
    fragment.x = *(const typename F::Values *)(tile + lane % 16 * stride + lane / 16 * 4);
}

template <class C, class A, class B> BUILTIN void mma_sync(C &d, const A &a, const B &b, const C &c) {
    d.x = __builtin_amdgcn_mfma_f32_16x16x16f16(a.x, b.x, c.x, 0, 0, 0);
}

template <class F>
BUILTIN void store_matrix_sync(float *tile, const F &fragment, unsigned stride, layout_t) {
    unsigned lane = wave_lane();
    for (int i = 0; i < 4; i++) tile[(lane / 16 * 4 + i) * stride + lane % 16] = fragment.x[i];
}
} // namespace wmma
