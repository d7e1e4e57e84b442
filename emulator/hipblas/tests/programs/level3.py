"""Level 3 with its batched and Ex forms, against plain Python."""

from itertools import product

from harness import (
    ALGORITHM,
    DIAGONALS,
    FILLS,
    LEFT,
    OPERATIONS,
    REAL,
    SIDES,
    C,
    Matrix,
    N,
    Scalars,
    T,
    apply,
    build,
    call,
    close,
    combine,
    compute_type,
    data_type,
    flat,
    mirrored,
    pointers,
    shape,
    times,
    triangle,
    vector,
    with_diagonal,
)

SIZE = ROWS, COLUMNS = 5, 3
DEPTH = 7


def on(side, square, other):
    return times(square, other) if side == LEFT else times(other, square)


def check_gemm(form, inputs, output, scalar, compute, on_a, on_b):
    def operand(pointer, matrix, stride):
        kind = [data_type(matrix.kind)] if compute else []
        return [pointer, *kind, matrix.ld] + [stride] * (form == "StridedBatched")

    shapes = [shape(on_a, ROWS, DEPTH), shape(on_b, DEPTH, COLUMNS), SIZE]
    count = 2 if form else 1
    kinds = [inputs, inputs, output]
    batch = [[Matrix(k, *s) for k, s in zip(kinds, shapes, strict=True)] for _ in range(count)]
    # Allocations are aligned, so the distance between two is a whole number of elements.
    a, b, c = [
        operand(
            pointers(each) if form == "Batched" else each[0],
            each[0],
            (each[-1].address - each[0].address) * len(each[0].values) // len(each[0].host),
        )
        for each in zip(*batch, strict=True)
    ]
    alpha, beta = Scalars(scalar), Scalars(scalar)
    name = f"Gemm{form}Ex" if compute else f"{scalar}gemm{form}"
    last = [count] * bool(form) + ([compute_type(compute), ALGORITHM] if compute else [])
    call(name, on_a, on_b, *SIZE, DEPTH, alpha, *a, *b, beta, *c, *last)
    for a, b, c in batch:
        term = times(apply(on_a, a.dense()), apply(on_b, b.dense()))
        c.expect(combine(alpha.value, term, beta.value, c.dense()))


MIXED = [
    "HHH16F",
    "HHS32F",
    "HSS32F",
    "BBS32F",
    "BSS32F",
    "SSS32F",
    "CCC32F",
    "DDD64F",
    "ZZZ64F",
    "bii32I",
]
for form, types, on_a, on_b in product(
    ["", "Batched", "StridedBatched"],
    [3 * kind for kind in "HSDCZ"] + MIXED,
    OPERATIONS,
    OPERATIONS,
):
    check_gemm(form, *types[:3], types[3:], on_a, on_b)

for (kinds, stem, star), side, fill in product(
    [("SDCZ", "symm", T), ("CZ", "hemm", C)], SIDES, FILLS
):
    for kind in kinds:
        a = triangle(kind, ROWS if side == LEFT else COLUMNS, fill)
        b, c, alpha, beta = Matrix(kind, *SIZE), Matrix(kind, *SIZE), Scalars(kind), Scalars(kind)
        call(kind + stem, side, fill, *SIZE, alpha, *a.arguments, *b.arguments, beta, *c.arguments)
        term = on(side, mirrored(star, a.dense()), b.dense())
        c.expect(combine(alpha.value, term, beta.value, c.dense()))

for kinds, start, star in [("SDCZ", "syr", T), ("CZ", "her", C)]:
    for kind, end, fill, operation in product(kinds, ["k", "kx", "2k"], FILLS, [N, star]):
        inputs = [Matrix(kind, *shape(operation, ROWS, DEPTH)) for _ in range(len(end))]
        c, beta = triangle(kind, ROWS, fill), Scalars(REAL[kind] if star == C else kind)
        alpha = Scalars(beta.kind if end == "k" else kind)
        operands = [each for matrix in inputs for each in matrix.arguments]
        call(kind + start + end, fill, operation, ROWS, DEPTH, alpha, *operands, beta, *c.arguments)
        a, b = (apply(operation, inputs[index].dense()) for index in (0, -1))
        term = combine(alpha.value, times(a, apply(star, b)))
        total = combine(1, combine(1, term, end == "2k", apply(star, term)), beta.value, c.dense())
        for i in range(ROWS if star == C else 0):
            total[i][i] = total[i][i].real
        c.expect(total)

for kind, side, fill, operation, diagonal in product("SDCZ", SIDES, FILLS, OPERATIONS, DIAGONALS):
    a, alpha = triangle(kind, ROWS if side == LEFT else COLUMNS, fill, weight=4), Scalars(kind)
    dense = apply(operation, with_diagonal(diagonal, a.dense()))
    first = side, fill, operation, diagonal, *SIZE, alpha
    b, c, *batch = (Matrix(kind, *SIZE) for _ in range(5))
    for result in (c, b):
        call(kind + "trmm", *first, *a.arguments, *b.arguments, *result.arguments)
        result.expect(combine(alpha.value, on(side, dense, b.dense())))
    call(kind + "trsm", *first, *a.arguments, *batch[0].arguments)
    call(kind + "trsmBatched", *first, pointers([a, a]), a.ld, pointers(batch[1:]), b.ld, 2)
    for b in batch:
        right_side = combine(alpha.value, b.dense())
        close(flat(on(side, dense, b.found())), flat(right_side), kind)

for kind, on_a, on_b in product("SDCZ", OPERATIONS, OPERATIONS):
    a, b = (Matrix(kind, *shape(operation, *SIZE)) for operation in (on_a, on_b))
    c, alpha, beta = a if on_a == N else Matrix(kind, *SIZE), Scalars(kind), Scalars(kind)
    call(kind + "geam", on_a, on_b, *SIZE, alpha, *a.arguments, beta, *b.arguments, *c.arguments)
    c.expect(combine(alpha.value, apply(on_a, a.dense()), beta.value, apply(on_b, b.dense())))

for kind, side, step in product("SDCZ", SIDES, [2, -1]):
    order = ROWS if side == LEFT else COLUMNS
    a, x, c = Matrix(kind, *SIZE), vector(kind, order, step), Matrix(kind, *SIZE)
    call(kind + "dgmm", side, *SIZE, *a.arguments, *x.arguments, *c.arguments)
    c.expect(on(side, build(order, order, lambda i, j, x=x: x.dense()[i][0] * (i == j)), a.dense()))
