"""CuPy against NumPy. Start it under `telewarp run`."""

import cases
import cupy as cp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

random = np.random.default_rng(1)


def agree(function, *arrays, rtol=0.0):
    """`function` takes the array module, and gives the same with both."""
    expected = function(np, *arrays)
    actual = cp.asnumpy(function(cp, *map(cp.asarray, arrays)))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert_allclose(actual, expected, rtol=rtol, atol=rtol)


def floats(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def elementwise():
    agree(lambda xp, a, b: xp.tanh(a) * b + xp.exp(b), floats(37, 129), floats(129), rtol=1e-5)
    agree(lambda xp, a: xp.sqrt(xp.abs(a.T[::2])), floats(50, 33, dtype=np.float64), rtol=1e-14)
    agree(lambda xp, a: (a // 7) ^ (a % 5), random.integers(-(2**40), 2**40, 1001))
    agree(lambda xp, a: xp.where(a > 0, a, a * a), floats(777, dtype=np.float16))
    agree(lambda xp, a: a / (a + 2j), floats(300).astype(np.complex64), rtol=1e-5)


def reductions():
    # Whole arrays go through CUB, and single axes through CuPy's own kernels.
    agree(lambda xp, a: a.sum(), random.integers(-1000, 1000, 100_003))
    agree(lambda xp, a: a.max(), floats(5000))
    agree(lambda xp, a: a.argmin(), floats(5000))
    agree(lambda xp, a: a.sum(axis=0), floats(70, 132), rtol=1e-4)
    agree(lambda xp, a: a.var(axis=1), floats(70, 132, dtype=np.float64), rtol=1e-12)


def scans():
    agree(lambda xp, a: a.cumsum(), random.integers(-9, 9, 10_001))
    agree(lambda xp, a: a[a > 0.5], floats(3000))
    agree(lambda xp, a: xp.bincount(a), random.integers(0, 50, 4000))


def sorting():
    agree(lambda xp, a: xp.sort(a), floats(20_001))
    agree(lambda xp, a: xp.sort(a), random.integers(-(2**31), 2**31, 20_001, dtype=np.int32))
    agree(lambda xp, a: xp.argsort(a), random.permutation(3000))
    agree(lambda xp, a: xp.sort(a, axis=1), floats(9, 200))


def linear_algebra():
    # These go through cuBLAS: plain, strided and pointer-array products, and batched LU.
    for dtype, rtol in [(np.float16, 2e-2), (np.float32, 1e-4), (np.complex128, 1e-12)]:
        a, b = floats(19, 37, dtype=dtype), floats(19, 23, dtype=dtype)
        agree(lambda xp, a, b: a.T @ b, a, b, rtol=rtol)
    agree(lambda xp, a, b: a @ b, floats(4, 7, 9), floats(4, 9, 5), rtol=1e-4)
    agree(lambda xp, a, b: a @ b, floats(3, 1, 7, 9), floats(4, 9, 5), rtol=1e-4)
    agree(lambda xp, a: xp.linalg.inv(a), floats(5, 6, 6, dtype=np.float64), rtol=1e-8)


ROW_SUMS = r"""
extern "C" __global__ void row_sums(const int *rows, int width, int *sums) {
  __shared__ int of_warp[32];
  int sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += rows[blockIdx.x * width + i];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < blockDim.x / 32) atomicAdd(&sums[blockIdx.x], of_warp[threadIdx.x]);
}
"""


def raw_kernel():
    rows = random.integers(-1000, 1000, (11, 333), dtype=np.int32)
    sums = cp.zeros(len(rows), np.int32)
    arguments = (cp.asarray(rows), np.int32(rows.shape[1]), sums)
    cp.RawKernel(ROW_SUMS, "row_sums")((len(rows),), (96,), arguments)
    assert_array_equal(sums.get(), rows.sum(axis=1))


def raw_module_on_a_stream():
    source = """
    __constant__ float factor;
    template <class T> __global__ void scale(T *values) { values[threadIdx.x] *= factor; }
    """
    module = cp.RawModule(code=source, name_expressions=["scale<double>"])
    cp.ndarray(1, np.float32, module.get_global("factor"))[...] = 2.5
    values = floats(100, dtype=np.float64)
    with cp.cuda.Stream():
        scaled = cp.asarray(values)
        module.get_function("scale<double>")((1,), (len(values),), (scaled,))
        assert_array_equal(scaled.get(), values * 2.5)


if __name__ == "__main__":
    arrays = [elementwise, reductions, scans, sorting, linear_algebra]
    cases.run([*arrays, raw_kernel, raw_module_on_a_stream])
