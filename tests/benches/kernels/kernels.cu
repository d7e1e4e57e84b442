// Ordinary kernels, written once for CUDA and HIP. Those that use warps go by `warpSize`, so the
// native build works on whole 64-lane waves. `cases.rs` launches them and knows their results.

#ifdef __HIP__
#include "hip.h"
#else
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda;
constexpr unsigned ALL = 0xffffffff;
#endif

constexpr int THREADS = 256;
constexpr int MAX_WARPS = THREADS / 32;
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

struct Sum {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct Maximum {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class Op> __device__ float warp_reduce(float value, Op op) {
#pragma unroll
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        value = op(value, __shfl_xor_sync(ALL, value, distance));
    return value;
}

template <class Op> __device__ float block_reduce(float value, float identity, Op op) {
    __shared__ float partial[MAX_WARPS];
    int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
    value = warp_reduce(value, op);
    __syncthreads();
    if (lane == 0) partial[warp] = value;
    __syncthreads();
    return warp_reduce(lane < blockDim.x / warpSize ? partial[lane] : identity, op);
}

KERNEL saxpy(const float *x, const float *y, float *out, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

KERNEL add_relu(const float4 *__restrict__ x, const float4 *__restrict__ y,
                float4 *__restrict__ out, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float4 a = x[i], b = y[i];
        out[i] = {fmaxf(a.x + b.x, 0), fmaxf(a.y + b.y, 0), fmaxf(a.z + b.z, 0),
                  fmaxf(a.w + b.w, 0)};
    }
}

KERNEL reduce(const float *x, float *total, int n) {
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        sum += x[i];
    sum = block_reduce(sum, 0, Sum());
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

__device__ int warp_scan(int value, int lane) {
#pragma unroll
    for (int distance = 1; distance < warpSize; distance *= 2) {
        int below = __shfl_up_sync(ALL, value, distance);
        if (lane >= distance) value += below;
    }
    return value;
}

// An inclusive prefix sum within each block.
KERNEL scan(const int *x, int *out) {
    __shared__ int totals[MAX_WARPS];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
    int warps = blockDim.x / warpSize;
    int value = warp_scan(x[i], lane);
    if (lane == warpSize - 1) totals[warp] = value;
    __syncthreads();
    if (warp == 0) {
        int total = warp_scan(lane < warps ? totals[lane] : 0, lane);
        if (lane < warps) totals[lane] = total;
    }
    __syncthreads();
    out[i] = warp > 0 ? value + totals[warp - 1] : value;
}

KERNEL stencil(const float *in, float *out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
    int i = y * width + x;
    out[i] = 0.5f * in[i] + 0.125f * (in[i - 1] + in[i + 1] + in[i - width] + in[i + width]);
}

KERNEL histogram(const unsigned char *bytes, unsigned *bins, int n) {
    __shared__ unsigned counts[256];
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) counts[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&counts[bytes[i]], 1u);
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) atomicAdd(&bins[bin], counts[bin]);
}

KERNEL softmax(const float *x, float *out, int columns) {
    x += (size_t)blockIdx.x * columns;
    out += (size_t)blockIdx.x * columns;
    float most = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < columns; i += blockDim.x) most = fmaxf(most, x[i]);
    most = block_reduce(most, -INFINITY, Maximum());
    for (int i = threadIdx.x; i < columns; i += blockDim.x) sum += out[i] = expf(x[i] - most);
    float scale = 1 / block_reduce(sum, 0, Sum());
    for (int i = threadIdx.x; i < columns; i += blockDim.x) out[i] *= scale;
}

KERNEL layer_norm(const float *__restrict__ x, const float *__restrict__ gain,
                  float *__restrict__ out, int columns) {
    x += (size_t)blockIdx.x * columns;
    out += (size_t)blockIdx.x * columns;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < columns; i += THREADS) {
        sum += x[i];
        squares += x[i] * x[i];
    }
    float mean = block_reduce(sum, 0, Sum()) / columns;
    float scale = rsqrtf(block_reduce(squares, 0, Sum()) / columns - mean * mean + 1e-5f);
    for (int i = threadIdx.x; i < columns; i += THREADS) out[i] = (x[i] - mean) * scale * gain[i];
}

KERNEL transpose(const float *in, float *out, int side) {
    __shared__ float tile[32][33];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * side + x];
    __syncthreads();
    x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) out[(y + j) * side + x] = tile[threadIdx.x][threadIdx.y + j];
}

KERNEL tiled_product(const float *a, const float *b, float *c, int side) {
    constexpr int TILE = 16;
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        left[y][x] = a[row * side + start + x];
        right[y][x] = b[(start + y) * side + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * side + column] = sum;
}

// A block makes a 128 x 128 tile of the result, and each thread keeps 8 x 8 of it in registers.
KERNEL blocked_product(const float *a, const float *b, float *c, int side) {
    constexpr int TILE = 128, DEPTH = 8, PART = 8;
    __shared__ float left[DEPTH][TILE], right[DEPTH][TILE];
    int top = blockIdx.y * TILE, edge = blockIdx.x * TILE, t = threadIdx.x;
    int y = t / (TILE / PART) * PART, x = t % (TILE / PART) * PART;
    float sums[PART][PART] = {};
    for (int start = 0; start < side; start += DEPTH) {
        for (int i = t; i < TILE * DEPTH; i += THREADS) {
            left[i % DEPTH][i / DEPTH] = a[(top + i / DEPTH) * side + start + i % DEPTH];
            right[i / TILE][i % TILE] = b[(start + i / TILE) * side + edge + i % TILE];
        }
        __syncthreads();
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < PART; i++)
                for (int j = 0; j < PART; j++) sums[i][j] += left[k][y + i] * right[k][x + j];
        __syncthreads();
    }
    for (int i = 0; i < PART; i++)
        for (int j = 0; j < PART; j++) c[(top + y + i) * side + edge + x + j] = sums[i][j];
}

// A times the transpose of B, with one 16 x 16 tile of the result to a warp at a time.
KERNEL tensor_product(const half *a, const half *b, float *c, int side) {
    int tiles = side / 16, warps = gridDim.x * blockDim.x / warpSize;
    int first = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize;
    for (int tile = first; tile < tiles * tiles; tile += warps) {
        int row = tile / tiles * 16, column = tile % tiles * 16;
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
        wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
        wmma::fill_fragment(sum, 0.0f);
        for (int k = 0; k < side; k += 16) {
            wmma::load_matrix_sync(left, a + row * side + k, side);
            wmma::load_matrix_sync(right, b + column * side + k, side);
            wmma::mma_sync(sum, left, right, sum);
        }
        wmma::store_matrix_sync(c + row * side + column, sum, side, wmma::mem_row_major);
    }
}

// Four-bit weights, with a scale for each 32, times eight-bit activations. A warp takes a row.
KERNEL quantised_product(const int *__restrict__ weights, const half *__restrict__ scales,
                         const int2 *__restrict__ x, float *__restrict__ out, int rows, int words) {
    int lane = threadIdx.x % warpSize, warps = gridDim.x * blockDim.x / warpSize;
    for (int row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize; row < rows; row += warps) {
        float sum = 0;
        for (int i = lane; i < words; i += warpSize) {
            int at = row * words + i, nibbles = weights[at];
            int2 bytes = x[i];
            int dot = __dp4a(nibbles & 0x0f0f0f0f, bytes.x, 0);
            dot = __dp4a((nibbles >> 4) & 0x0f0f0f0f, bytes.y, dot);
            sum += __half2float(scales[at / 4]) * dot;
        }
        sum = warp_reduce(sum, Sum());
        if (lane == 0) out[row] = sum;
    }
}

KERNEL sparse_product(const int *starts, const int *columns, const float *values, const float *x,
                      float *out, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int i = starts[row]; i < starts[row + 1]; i++) sum += values[i] * x[columns[i]];
    out[row] = sum;
}

KERNEL collatz(unsigned *steps, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned count = 0;
    for (unsigned long long value = i + 1; value != 1; count++) {
        if (value % 2) value = 3 * value + 1;
        else value /= 2;
    }
    steps[i] = count;
}

// Sorts each block's keys.
KERNEL bitonic_sort(const unsigned *in, unsigned *out) {
    __shared__ unsigned keys[THREADS];
    unsigned i = threadIdx.x;
    keys[i] = in[blockIdx.x * blockDim.x + i];
    __syncthreads();
    for (unsigned run = 2; run <= blockDim.x; run *= 2) {
        for (unsigned distance = run / 2; distance > 0; distance /= 2) {
            unsigned other = i ^ distance;
            if (other > i) {
                unsigned a = keys[i], b = keys[other];
                if ((a > b) == ((i & run) == 0)) keys[i] = b, keys[other] = a;
            }
            __syncthreads();
        }
    }
    out[blockIdx.x * blockDim.x + i] = keys[i];
}

KERNEL n_body(const float4 *bodies, float4 *pulls, int n) {
    __shared__ float4 tile[THREADS];
    int i = blockIdx.x * THREADS + threadIdx.x;
    float4 self = bodies[i], pull = {0, 0, 0, 0};
    for (int start = 0; start < n; start += THREADS) {
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
#pragma unroll 8
        for (int j = 0; j < THREADS; j++) {
            float x = tile[j].x - self.x, y = tile[j].y - self.y, z = tile[j].z - self.z;
            float inverse = rsqrtf(x * x + y * y + z * z + 0.25f);
            float strength = tile[j].w * inverse * inverse * inverse;
            pull.x += x * strength, pull.y += y * strength, pull.z += z * strength;
        }
        __syncthreads();
    }
    pulls[i] = pull;
}
