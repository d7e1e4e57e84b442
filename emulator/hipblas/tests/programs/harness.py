"""Arrays on the device, calls through AMD's bindings, and dense arithmetic on lists of rows."""

import ctypes
import random
import struct
from itertools import cycle

from rocm.bindings import hip, hipblas

random.seed(1)


def members(enum, prefix, *names):
    return [enum[f"{prefix}{name}"] for name in names]


OPERATIONS = N, T, C = members(hipblas.hipblasOperation_t, "HIPBLAS_OP_", *"NTC")
FILLS = UPPER, LOWER = members(hipblas.hipblasFillMode_t, "HIPBLAS_FILL_MODE_", "UPPER", "LOWER")
DIAGONALS = STORED, UNIT = members(hipblas.hipblasDiagType_t, "HIPBLAS_DIAG_", "NON_UNIT", "UNIT")
SIDES = LEFT, RIGHT = members(hipblas.hipblasSideMode_t, "HIPBLAS_SIDE_", "LEFT", "RIGHT")
MODES = HOST, DEVICE = members(
    hipblas.hipblasPointerMode_t, "HIPBLAS_POINTER_MODE_", "HOST", "DEVICE"
)
ALGORITHM = hipblas.hipblasGemmAlgo_t.HIPBLAS_GEMM_DEFAULT

# By letter: the code in `struct`, the name in `hipDataType`, and the tolerance.
TYPES = {
    "S": ("f", "R_32F", 1e-4),
    "D": ("d", "R_64F", 1e-11),
    "C": ("f", "C_32F", 1e-4),
    "Z": ("d", "C_64F", 1e-11),
    "H": ("e", "R_16F", 1e-3),
    "B": ("f", "R_16BF", 8e-3),
    "b": ("b", "R_8I", 0),
    "i": ("i", "R_32I", 0),
    "q": ("q", "R_64I", 0),
}
REAL = {"S": "S", "D": "D", "C": "S", "Z": "D"}


def ok(result):
    status, *values = result if isinstance(result, tuple) else (result,)
    assert int(status) == 0, status
    return values[0] if values else None


handle = ok(hipblas.hipblasCreate())


def data_type(kind):
    return hip.hipDataType["HIP_" + TYPES[kind][1]]


def compute_type(name):
    return hipblas.hipblasComputeType_t["HIPBLAS_COMPUTE_" + name]


def draw(kind):
    """A number that is not zero, and that every floating-point type holds exactly."""
    value = random.choice([-1, 1]) * random.randint(1, 16)
    if kind in "biq":
        return value * 7
    return complex(value / 8, draw("S")) if kind in "CZ" else value / 8


def pack(kind, values):
    if kind in "CZ":
        values = [part for value in values for part in (value.real, value.imag)]
    parts = [struct.pack(TYPES[kind][0], value) for value in values]
    return b"".join(part[2:] if kind == "B" else part for part in parts)


def unpack(kind, data):
    if kind == "B":
        data = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2))
    values = [value for (value,) in struct.iter_unpack(TYPES[kind][0], data)]
    return list(map(complex, values[::2], values[1::2])) if kind in "CZ" else values


def close(found, expected, kind):
    pairs = zip(found, expected, strict=True)
    assert all(abs(f - e) <= TYPES[kind][2] * (1 + abs(e)) for f, e in pairs), (found, expected)


class Array:
    """Elements on the host and on the device. `values` is what the device should hold."""

    def __init__(self, kind, values):
        self.kind, self.values = kind, list(values)
        data = pack(kind, self.values)
        self.host = ctypes.create_string_buffer(data, len(data))
        self.address = int(ok(hip.hipMalloc(len(data))))
        self.copy(self.address, ctypes.addressof(self.host))

    def copy(self, to, source):
        ok(hip.hipMemcpy(to, source, len(self.host), hip.hipMemcpyKind.hipMemcpyDefault))

    def read(self):
        self.copy(ctypes.addressof(self.host), self.address)
        return unpack(self.kind, self.host.raw)

    def check(self):
        close(self.read(), self.values, self.kind)


class OnHost(Array):
    """An array that is always passed in host memory."""

    def read(self):
        return unpack(self.kind, self.host.raw)


class Scalars(Array):
    """An array that is passed where the pointer mode says."""

    mode = HOST

    def __init__(self, kind, *values):
        super().__init__(kind, values or [draw(kind)])
        self.value = self.values[0]

    def read(self):
        return super().read() if self.mode == DEVICE else unpack(self.kind, self.host.raw)


class Matrix(Array):
    """Stores element (i, j) at `places[i, j]`, with random numbers in between."""

    def __init__(self, kind, rows, columns, places=None, ld=None, weight=0):
        self.shape, self.ld = (rows, columns), ld or rows + 2
        self.places = places or {(i, j): i + j * self.ld for i, j in cells(rows, columns)}
        values = [draw(kind) for _ in range(max(self.places.values()) + 3)]
        for (i, j), place in self.places.items():
            values[place] += weight * (i == j)
        super().__init__(kind, values)
        self.arguments = (self, self.ld)

    def dense(self):
        places = self.places
        return build(*self.shape, lambda i, j: self.values[places[i, j]] if (i, j) in places else 0)

    def found(self):
        self.values = self.read()
        return self.dense()

    def expect(self, dense):
        for (i, j), place in self.places.items():
            self.values[place] = dense[i][j]
        self.check()


def vector(kind, length, step):
    first = max(0, -step * (length - 1))
    return Matrix(kind, length, 1, {(i, 0): first + i * step for i in range(length)}, step)


def triangle(kind, order, fill, weight=0):
    places = {(i, j): i + j * (order + 2) for i, j in cells(order, order) if inside(fill, i, j)}
    return Matrix(kind, order, order, places, weight=weight)


def pointers(arrays):
    return Array("q", [array.address for array in arrays])


def status(name, *arguments, mode=HOST):
    """Calls a routine, and returns the name of its status."""

    def convert(argument):
        if isinstance(argument, Scalars):
            argument.mode = mode
        if isinstance(argument, OnHost) or (isinstance(argument, Scalars) and mode == HOST):
            return ctypes.addressof(argument.host)
        return argument.address if isinstance(argument, Array) else argument

    ok(hipblas.hipblasSetPointerMode(handle, mode))
    result = getattr(hipblas, "hipblas" + name)(handle, *map(convert, arguments))
    result = result[0] if isinstance(result, tuple) else result
    return result.name.removeprefix("HIPBLAS_STATUS_")


turns = cycle([("", HOST), ("_64", DEVICE), ("", DEVICE), ("_64", HOST), ("", HOST)])


def call(name, *arguments, suffix=None):
    """Calls a routine that must succeed. Calls take turns at the pointer modes and widths."""
    width, mode = next(turns)
    name += width if suffix is None else suffix
    assert (found := status(name, *arguments, mode=mode)) == "SUCCESS", (name, found)


def cells(rows, columns):
    return [(i, j) for j in range(columns) for i in range(rows)]


def inside(fill, i, j):
    return i <= j if fill == UPPER else i >= j


def build(rows, columns, element):
    return [[element(i, j) for j in range(columns)] for i in range(rows)]


def flat(a):
    return [value for row in a for value in row]


def shape(operation, rows, columns):
    return (rows, columns) if operation == N else (columns, rows)


def apply(operation, a):
    if operation == N:
        return a
    return build(len(a[0]), len(a), lambda i, j: a[j][i].conjugate() if operation == C else a[j][i])


def times(a, b):
    return build(len(a), len(b[0]), lambda i, j: sum(x * b[k][j] for k, x in enumerate(a[i])))


def combine(alpha, a, beta=0, b=None):
    return build(len(a), len(a[0]), lambda i, j: alpha * a[i][j] + (beta * b[i][j] if b else 0))


def mirrored(star, a):
    """The symmetric (T) or Hermitian (C) matrix of which `a` is one triangle."""
    whole = combine(1, a, 1, apply(star, a))
    return build(len(a), len(a), lambda i, j: whole[i][j] / (1 + (i == j)))


def with_diagonal(diagonal, a):
    return build(len(a), len(a), lambda i, j: 1 if diagonal == UNIT and i == j else a[i][j])
