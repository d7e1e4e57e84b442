"""Triton against NumPy, with CuPy's memory in place of PyTorch's. Start it under `telewarp run`."""

import cases
import cupy as cp
import numpy as np
import triton
import triton.language as tl
from numpy.testing import assert_allclose

random = np.random.default_rng(1)


class Tensor:
    """As much of a PyTorch tensor as Triton looks at."""

    def __init__(self, array):
        self.array = cp.asarray(array)
        self.dtype = array.dtype

    def data_ptr(self):
        return self.array.data.ptr


@triton.jit
def softmax_rows(source, result, width, SPAN: tl.constexpr):
    columns = tl.arange(0, SPAN)
    at, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(source + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(result + at, weights / tl.sum(weights), mask=inside)


@triton.jit
def multiply_tiles(a, b, c, height, width, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, STEP):
        inner = start + tl.arange(0, STEP)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(a + rows * depth + across, (rows < height) & (across < depth), 0.0)
        right = tl.load(b + down * width + columns, (down < depth) & (columns < width), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * width + columns, total, (rows < height) & (columns < width))


def softmax():
    for height, width in [(19, 132), (5, 2000)]:
        rows = (4 * random.standard_normal((height, width))).astype(np.float32)
        result = Tensor(np.full_like(rows, np.nan))
        softmax_rows[(height,)](Tensor(rows), result, width, SPAN=triton.next_power_of_2(width))
        weights = np.exp(rows.astype(np.float64))
        assert_allclose(result.array.get(), weights / weights.sum(axis=1)[:, None], rtol=2e-5)


def check_product(dtype, height, width, depth, error):
    a = random.standard_normal((height, depth)).astype(dtype)
    b = random.standard_normal((depth, width)).astype(dtype)
    c = Tensor(np.full((height, width), np.nan, np.float32))
    grid = (triton.cdiv(height, 64), triton.cdiv(width, 64))
    multiply_tiles[grid](Tensor(a), Tensor(b), c, height, width, depth, TILE=64, STEP=32)
    assert_allclose(c.array.get(), a.astype(np.float64) @ b.astype(np.float64), atol=error)


def half_product():
    # Sizes that are multiples of 16 have the loads pipelined through asynchronous copies.
    check_product(np.float16, 128, 192, 160, error=1e-4)


def ragged_half_product():
    check_product(np.float16, 70, 101, 45, error=1e-4)


def tf32_product():
    # The factors are cut to ten bits of fraction.
    check_product(np.float32, 128, 64, 96, error=0.05)


if __name__ == "__main__":
    cases.run([softmax, half_product, ragged_half_product, tf32_product])
