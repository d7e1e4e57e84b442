"""Every type and reduction through AMD's own Python bindings, against plain Python."""

import ctypes
import functools
import operator
import struct
import sys

from rocm.bindings import hip, rccl

RANKS = 3
Type, Op, Result = rccl.ncclDataType_t, rccl.ncclRedOp_t, rccl.ncclResult_t


def ok(result):
    status, *values = result
    assert status == 0, status
    return values[0] if values else None


def packed(code):
    return lambda value: struct.pack(code, value), lambda data: struct.unpack(code, data)[0]


def integer(size, signed):
    return (
        lambda value: (value % (1 << 8 * size)).to_bytes(size, "little"),
        lambda data: int.from_bytes(data, "little", signed=signed),
    )


def bfloat16(value):
    bits = struct.unpack("I", struct.pack("f", value))[0]
    return struct.pack("H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


def float8(mantissa, bias):
    def decode(bits):
        exponent, fraction = divmod(bits & 0x7F, 1 << mantissa)
        size = ((exponent > 0) + fraction / (1 << mantissa)) * 2.0 ** (max(exponent, 1) - bias)
        return -size if bits & 0x80 else size

    def encode(value):
        numbers = (bits for bits in range(256) if bits != 0x80)
        return bytes([min(numbers, key=lambda bits: (abs(decode(bits) - value), bits & 1))])

    return encode, lambda data: decode(data[0])


INTEGERS = {
    Type.ncclInt8: integer(1, True),
    Type.ncclUint8: integer(1, False),
    Type.ncclInt32: integer(4, True),
    Type.ncclUint32: integer(4, False),
    Type.ncclInt64: integer(8, True),
    Type.ncclUint64: integer(8, False),
}
FLOATS = {
    Type.ncclFloat16: packed("e"),
    Type.ncclFloat32: packed("f"),
    Type.ncclFloat64: packed("d"),
    Type.ncclBfloat16: (bfloat16, lambda data: struct.unpack("f", b"\0\0" + data)[0]),
    Type.ncclFloat8e4m3: float8(3, 8),
    Type.ncclFloat8e5m2: float8(2, 16),
}
COMBINE = {Op.ncclProd: operator.mul, Op.ncclMax: max, Op.ncclMin: min}
PRE_MUL_SUM = "pre-multiplied sum"


def reduce_to_last_rank(data_type, op, inputs, scalars):
    """The ring then combines in the order of the ranks."""
    ok(rccl.ncclGroupStart())
    for comm, memory, data, scalar in zip(comms, buffers, inputs, scalars, strict=True):
        ok(hip.hipMemcpy(memory, data, len(data), hip.hipMemcpyKind.hipMemcpyHostToDevice))
        own = op
        if op is PRE_MUL_SUM:
            made = (ctypes.c_int * 1)()
            on_host = rccl.ncclScalarResidence_t.ncclScalarHostImmediate
            ok(rccl.ncclRedOpCreatePreMulSum(made, scalar, data_type, on_host, comm))
            # The bindings take only members of the enumeration, which a created reduction is not.
            own = int.__new__(Op, made[0])
            own._value_ = made[0]
        count = len(data) // len(scalar)
        ok(rccl.ncclReduce(memory, memory, count, data_type, own, RANKS - 1, comm, None))
    ok(rccl.ncclGroupEnd())
    for device in range(RANKS):
        ok(hip.hipSetDevice(device))
        ok(hip.hipDeviceSynchronize())
    result = bytearray(len(inputs[0]))
    ok(hip.hipMemcpy(result, buffers[-1], len(result), hip.hipMemcpyKind.hipMemcpyDeviceToHost))
    return result


def check(data_type, op):
    floating = data_type in FLOATS
    encode, decode = (INTEGERS | FLOATS)[data_type]

    def rounded(value):
        return decode(encode(value))

    def reference(column):
        if op is PRE_MUL_SUM:
            column = [rounded(value * (rank + 2)) for rank, value in enumerate(column)]
        if op is Op.ncclAvg and floating:
            column = [rounded(value * rounded(1 / RANKS)) for value in column]
        combine = COMBINE.get(op, operator.add)
        result = functools.reduce(lambda a, b: rounded(combine(a, b)), column)
        if op is Op.ncclAvg and not floating:
            return abs(result) // RANKS * (-1 if result < 0 else 1)
        return result

    step = 0.137 if floating else 9
    rows = [[rounded((i * (r + 3) % 23 - 11) * step) for i in range(23)] for r in range(RANKS)]
    inputs = [b"".join(map(encode, row)) for row in rows]
    result = reduce_to_last_rank(data_type, op, inputs, [encode(r + 2) for r in range(RANKS)])
    expected = b"".join(encode(reference(column)) for column in zip(*rows, strict=True))
    assert result == expected, (data_type, op, result, expected)


for name in sys.argv[1:]:
    assert hasattr(rccl, name), f"AMD does not declare {name}"
assert ok(rccl.ncclGetVersion()) == 22105
assert rccl.ncclGroupEnd()[0] == Result.ncclInvalidUsage

unique = ok(rccl.ncclGetUniqueId())
assert rccl.ncclCommInitRank(RANKS, unique, RANKS)[0] == Result.ncclInvalidArgument
config = rccl.ncclConfig_t(magic=0xCAFEBEEF, version=22800, blocking=0)
config.size = config.c_sizeof()
comms, buffers = [], []
for rank in range(RANKS):
    ok(hip.hipSetDevice(rank))
    buffers.append(ok(hip.hipMalloc(4096)))
    status, comm = rccl.ncclCommInitRankConfig(RANKS, unique, rank, config)
    assert status == Result.ncclInProgress, status
    comms.append(comm)
for rank, comm in enumerate(comms):
    state = (ctypes.c_int * 1)(Result.ncclInProgress)
    while state[0] == Result.ncclInProgress:
        ok(rccl.ncclCommGetAsyncError(comm, state))
    assert ok(rccl.ncclCommUserRank(comm)) == ok(rccl.ncclCommCuDevice(comm)) == rank
    ok(rccl.ncclCommDestroy(comm))

handles = (ctypes.c_void_p * RANKS)()
ok(rccl.ncclCommInitAll(handles, RANKS, None))
comms = list(handles)
assert len(INTEGERS | FLOATS) == Type.ncclNumTypes
for data_type in INTEGERS | FLOATS:
    for op in [Op.ncclSum, *COMBINE, Op.ncclAvg, PRE_MUL_SUM]:
        check(data_type, op)
