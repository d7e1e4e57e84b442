"""Level 1 and its Ex forms, against plain Python."""

import math
from itertools import product

from harness import (
    REAL,
    Scalars,
    call,
    close,
    combine,
    data_type,
    flat,
    vector,
)

LENGTH = 5


def pair(kind):
    return vector(kind, LENGTH, 2), vector(kind, LENGTH, -3)


def typed(x):
    return x, data_type(x.kind), x.ld


def result(kind, name, *arguments, expected, after=(), suffix=None):
    found = Scalars(kind)
    call(name, LENGTH, *arguments, found, *after, suffix=suffix)
    close(found.read(), [expected], kind)


def dot(x, y, conjugate):
    pairs = zip(flat(x.dense()), flat(y.dense()), strict=True)
    return sum((a.conjugate() if conjugate else a) * b for a, b in pairs)


def transformed(x, y, h11, h21, h12, h22):
    first, second = x.dense(), y.dense()
    x.expect(combine(h11, first, h12, second))
    y.expect(combine(h21, first, h22, second))


for kind in "SDCZ":
    real, is_complex = REAL[kind], kind in "CZ"
    x, y = pair(kind)
    sizes = [abs(value.real) + abs(value.imag) for value in flat(x.dense())]
    for (stem, best), (suffix, index) in product(
        [("amax", max), ("amin", min)], [("", "i"), ("_64", "q")]
    ):
        position = sizes.index(best(sizes)) + 1
        result(index, f"I{kind.lower()}{stem}", *x.arguments, expected=position, suffix=suffix)
    prefix = real + kind.lower() if is_complex else kind
    result(real, prefix + "asum", *x.arguments, expected=sum(sizes))
    result(real, prefix + "nrm2", *x.arguments, expected=math.sqrt(dot(x, x, True).real))
    result(real, prefix + "nrm2", x, -1, expected=0)
    for stem in ["dotu", "dotc"] if is_complex else ["dot"]:
        result(kind, kind + stem, *x.arguments, *y.arguments, expected=dot(x, y, stem == "dotc"))

    alpha = Scalars(kind)
    call(kind + "axpy", LENGTH, alpha, *x.arguments, *y.arguments)
    transformed(x, y, 1, alpha.value, 0, 1)
    call(kind + "swap", LENGTH, *x.arguments, *y.arguments)
    transformed(x, y, 0, 1, 1, 0)
    for prefix, factor in [(kind, kind)] + [(kind + real.lower(), real)] * is_complex:
        c, s = Scalars(real), Scalars(factor)
        call(prefix + "scal", LENGTH, s, *x.arguments)
        transformed(x, y, s.value, 0, 0, 1)
        call(prefix + "rot", LENGTH, *x.arguments, *y.arguments, c, s)
        transformed(x, y, c.value, -s.value.conjugate(), s.value, c.value)
    call(kind + "copy", LENGTH, *x.arguments, *y.arguments)
    transformed(x, y, 1, 1, 0, 0)

    for _ in range(8):
        a, b, c, s = operands = [Scalars(each) for each in (kind, kind, real, kind)]
        call(kind + "rotg", *operands)
        r, z, c, s = (operand.read()[0] for operand in operands)
        turned = [c * a.value + s * b.value, c * b.value - s.conjugate() * a.value]
        close([*turned, c * c + abs(s) ** 2], [r, 0, 1], kind)
        if not is_complex:
            close([z], [s if abs(a.value) > abs(b.value) else 1 / c], kind)

# Each flag, and weights that must be rescaled in either direction.
for kind, (weights, flag) in product(
    "SD", [((4, 1), 0), ((1, 4), 1), ((2**40, 1), -1), ((2**-30, 2**-28), -1), ((1, 0), -2)]
):
    operands = [Scalars(kind, value) for value in (*weights, 3, 2)]
    parameters = Scalars(kind, *[9] * 5)
    call(kind + "rotmg", *operands, parameters)
    (d1, d2, x1, _), found = [operand.read()[0] for operand in operands], parameters.read()
    assert found[0] == flag, found
    _, h11, h21, h12, h22 = found
    h = {0: (1, h21, h12, 1), 1: (h11, -1, 1, h22), -1: found[1:], -2: (1, 0, 0, 1)}[flag]
    energy = weights[0] * 9 + weights[1] * 4
    close([(h[0] * 3 + h[2] * 2) / x1, d2 * (h[1] * 3 + h[3] * 2)], [1, 0], kind)
    close([d1 * x1 * x1 / energy], [1], kind)
    assert 2**-24 < d1 < 2**24
    x, y = pair(kind)
    call(kind + "rotm", LENGTH, *x.arguments, *y.arguments, Scalars(kind, *found))
    transformed(x, y, *h)

for kind, execution in ["HS", "BS", "SS", "DD", "CC", "ZZ"]:
    last, real = data_type(execution), REAL.get(kind, kind)
    x, y = pair(kind)
    for name in ["DotEx", "DotcEx"]:
        expected = dot(x, y, name == "DotcEx")
        result(kind, name, *typed(x), *typed(y), expected=expected, after=(data_type(kind), last))
    types = data_type(real), data_type(REAL[execution])
    result(real, "Nrm2Ex", *typed(x), expected=math.sqrt(dot(x, x, True).real), after=types)
    alpha, c, s = Scalars(execution), Scalars(real), Scalars(real)
    call("AxpyEx", LENGTH, alpha, last, *typed(x), *typed(y), last)
    transformed(x, y, 1, alpha.value, 0, 1)
    x, y = pair(kind)
    call("ScalEx", LENGTH, alpha, last, *typed(x), last)
    transformed(x, y, alpha.value, 0, 0, 1)
    x, y = pair(kind)
    call("RotEx", LENGTH, *typed(x), *typed(y), c, s, data_type(real), last)
    transformed(x, y, c.value, -s.value, s.value, c.value)
