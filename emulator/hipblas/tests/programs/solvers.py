"""The batched solvers: their factors must multiply back, and their solutions must solve."""

from itertools import product

from harness import (
    OPERATIONS,
    Array,
    C,
    Matrix,
    N,
    OnHost,
    T,
    apply,
    build,
    call,
    close,
    combine,
    flat,
    pointers,
    shape,
    times,
)

ORDER, COUNT, SIDES = 5, 2, 3


def batch(kind, rows, columns, weight=0):
    """The matrices, what they hold at first, and the arguments that pass them."""
    matrices = [Matrix(kind, rows, columns, weight=weight) for _ in range(COUNT)]
    return matrices, [each.dense() for each in matrices], (pointers(matrices), matrices[0].ld)


def solver(name, *arguments):
    """Every `info` must come back as zeros."""
    call(name, *arguments, COUNT, suffix="")
    for info in arguments[-2:]:
        assert getattr(info, "values", [0])[0] != -9 or not any(info.read()), name


def infos():
    return Array("i", [-9] * COUNT)


def identity(order):
    return build(order, order, lambda i, j: int(i == j))


def upper(a):
    return build(len(a), len(a[0]), lambda i, j: a[i][j] * (i <= j))


def orthogonal(factors, scales):
    """Q, from the reflections as LAPACK stores them."""
    q = identity(len(factors))
    for k, scale in enumerate(scales):
        v = [[row[k] if i > k else int(i == k)] for i, row in enumerate(factors)]
        q = combine(1, q, -scale, times(times(q, v), apply(C, v)))
    return q


for kind, pivoting in product("SDCZ", [True, False]):
    a, originals, pass_a = batch(kind, ORDER, ORDER, weight=0 if pivoting else 8)
    pivots = Array("i", [0] * ORDER * COUNT) if pivoting else None
    solver(kind + "getrfBatched", ORDER, *pass_a, pivots, infos())
    for index in range(COUNT):
        factors, rows = a[index].found(), list(originals[index])
        for row in range(ORDER if pivoting else 0):
            other = pivots.read()[index * ORDER + row] - 1
            rows[row], rows[other] = rows[other], rows[row]
        lower = combine(1, combine(1, factors, -1, upper(factors)), 1, identity(ORDER))
        close(flat(times(lower, upper(factors))), flat(rows), kind)
        assert max(map(abs, flat(lower))) < 1.5
    c, _, pass_c = batch(kind, ORDER, ORDER)
    solver(kind + "getriBatched", ORDER, *pass_a, pivots, *pass_c, infos())
    for original, inverse in zip(originals, c, strict=True):
        close(flat(times(original, inverse.found())), flat(identity(ORDER)), kind)
    for operation in OPERATIONS if pivoting else []:
        (b, sides, pass_b), info = batch(kind, ORDER, SIDES), OnHost("i", [-9])
        solver(kind + "getrsBatched", operation, ORDER, SIDES, *pass_a, pivots, *pass_b, info)
        for original, x, side in zip(originals, b, sides, strict=True):
            close(flat(times(apply(operation, original), x.found())), flat(side), kind)

for kind, size in product("SDCZ", [(6, 4), (4, 6), (4, 4)]):
    (a, originals, pass_a), scales = batch(kind, *size), [Array(kind, [0] * 4) for _ in "12"]
    solver(kind + "geqrfBatched", *size, *pass_a, pointers(scales), OnHost("i", [-9]))
    for factors, original, each in zip(a, originals, scales, strict=True):
        q = orthogonal(factors.found(), each.read())
        close(flat(times(q, upper(factors.found()))), flat(original), kind)
        close(flat(times(q, apply(C, q))), flat(identity(size[0])), kind)

    for operation in (N, C if kind in "CZ" else T):
        _, originals, pass_a = batch(kind, *size, weight=4)
        (b, sides, pass_b), (rows, columns) = batch(kind, max(size), SIDES), shape(operation, *size)
        last = OnHost("i", [-9]), infos()
        solver(kind + "gelsBatched", operation, *size, SIDES, *pass_a, *pass_b, *last)
        for original, x, side in zip(originals, b, sides, strict=True):
            system = apply(operation, original)
            residual = combine(1, times(system, x.found()[:columns]), -1, side[:rows])
            close(flat(times(apply(C, system), residual)), [0] * columns * SIDES, kind)

# The shortest solution of x + y = 2.
a, b, last = Array("D", [1, 1]), Array("D", [2, 7]), (OnHost("i", [-9]), infos())
call("DgelsBatched", N, 1, 2, 1, pointers([a]), 1, pointers([b]), 2, *last, 1, suffix="")
close(b.read(), [1, 1], "D")

# Only the second matrix is singular, at its second step.
a, info = [Array("D", values) for values in ([1, 2, 3, 4], [1, 2, 2, 4])], infos()
call("DgetrfBatched", 2, pointers(a), 2, Array("i", [0] * 4), info, COUNT, suffix="")
assert info.read() == [0, 2]
