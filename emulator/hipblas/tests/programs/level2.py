"""Level 2 in full, banded and packed storage, against plain Python."""

from itertools import product

from harness import (
    DIAGONALS,
    FILLS,
    OPERATIONS,
    REAL,
    UPPER,
    C,
    Matrix,
    Scalars,
    T,
    apply,
    call,
    cells,
    close,
    combine,
    flat,
    inside,
    mirrored,
    pointers,
    shape,
    times,
    triangle,
    vector,
    with_diagonal,
)

ORDER, BAND = 5, 2


def band(kind, rows, columns, below, above, weight=0):
    ld = below + above + 2
    stored = [(i, j) for i, j in cells(rows, columns) if -above <= i - j <= below]
    return Matrix(
        kind, rows, columns, {(i, j): above + i - j + j * ld for i, j in stored}, ld, weight
    )


def square(kind, storage, fill, weight=0):
    """A triangle, and the sizes that come before it in a call."""
    if storage == "b":
        diagonals = (0, BAND) if fill == UPPER else (BAND, 0)
        return band(kind, ORDER, ORDER, *diagonals, weight), (ORDER, BAND)
    if storage == "p":
        stored = [cell for cell in cells(ORDER, ORDER) if inside(fill, *cell)]
        a = Matrix(kind, ORDER, ORDER, {cell: at for at, cell in enumerate(stored)}, weight=weight)
        a.arguments = (a,)
        return a, (ORDER,)
    return triangle(kind, ORDER, fill, weight), (ORDER,)


def check_product(name, first, a, dense):
    x, y = vector(a.kind, len(dense[0]), -2), vector(a.kind, len(dense), 3)
    alpha, beta = Scalars(a.kind), Scalars(a.kind)
    call(name, *first, alpha, *a.arguments, *x.arguments, beta, *y.arguments)
    y.expect(combine(alpha.value, times(dense, x.dense()), beta.value, y.dense()))


for kind, operation, size in product("SDCZ", OPERATIONS, [(7, 3), (3, 7)]):
    a = Matrix(kind, *size)
    check_product(kind + "gemv", (operation, *size), a, apply(operation, a.dense()))
    a = band(kind, *size, 1, 2)
    check_product(kind + "gbmv", (operation, *size, 1, 2), a, apply(operation, a.dense()))

    rows, columns = shape(operation, *size)
    batch = [(Matrix(kind, *size), vector(kind, columns, 2), vector(kind, rows, 1)) for _ in "12"]
    (a, x, y), alpha, beta = map(pointers, zip(*batch, strict=True)), Scalars(kind), Scalars(kind)
    call(kind + "gemvBatched", operation, *size, alpha, a, size[0] + 2, x, 2, beta, y, 1, 2)
    for a, x, y in batch:
        term = times(apply(operation, a.dense()), x.dense())
        y.expect(combine(alpha.value, term, beta.value, y.dense()))
    x, y = Matrix(kind, columns, 3), Matrix(kind, rows, 3)
    operands = *a.arguments, 0, x, 1, x.ld, beta, y, 1, y.ld
    call(kind + "gemvStridedBatched", operation, *size, alpha, *operands, 3)
    y.expect(
        combine(alpha.value, times(apply(operation, a.dense()), x.dense()), beta.value, y.dense())
    )

for kinds, stem, star in [("SD", "ger", T), ("CZ", "geru", T), ("CZ", "gerc", C)]:
    for kind in kinds:
        a, x, y, alpha = Matrix(kind, 3, 5), vector(kind, 3, -1), vector(kind, 5, 2), Scalars(kind)
        call(kind + stem, 3, 5, alpha, *x.arguments, *y.arguments, *a.arguments)
        a.expect(combine(alpha.value, times(x.dense(), apply(star, y.dense())), 1, a.dense()))

for kinds, stems in [("SDCZ", "symv"), ("SD", "sbmv spmv"), ("CZ", "hemv hbmv hpmv")]:
    for kind, stem, fill in product(kinds, stems.split(), FILLS):
        a, sizes = square(kind, stem[1], fill)
        check_product(
            kind + stem, (fill, *sizes), a, mirrored(C if stem[0] == "h" else T, a.dense())
        )

for kinds, stems in [("SDCZ", "syr spr syr2"), ("SD", "spr2"), ("CZ", "her hpr her2 hpr2")]:
    for kind, stem, fill in product(kinds, stems.split(), FILLS):
        (a, _), star = square(kind, stem[1], fill), C if stem[0] == "h" else T
        vectors = [vector(kind, ORDER, step) for step in ([2, -1] if "2" in stem else [-2])]
        alpha = Scalars(REAL[kind] if stem in ("her", "hpr") else kind)
        operands = [each for x in vectors for each in x.arguments]
        call(kind + stem, fill, ORDER, alpha, *operands, *a.arguments)
        term = combine(alpha.value, times(vectors[0].dense(), apply(star, vectors[-1].dense())))
        term = combine(1, term, len(vectors) - 1, apply(star, term))
        a.expect(combine(1, term, 1, mirrored(star, a.dense())))

for kind, storage, fill, operation, diagonal in product(
    "SDCZ", "rbp", FILLS, OPERATIONS, DIAGONALS
):
    (a, sizes), x = square(kind, storage, fill, weight=4), vector(kind, ORDER, -2)
    start, arguments = x.dense(), (fill, operation, diagonal, *sizes, *a.arguments, *x.arguments)
    call(f"{kind}t{storage}mv", *arguments)
    x.expect(times(apply(operation, with_diagonal(diagonal, a.dense())), start))
    call(f"{kind}t{storage}sv", *arguments)
    close(flat(x.found()), flat(start), kind)
