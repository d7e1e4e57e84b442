"""What is refused, what is never touched, and stream order."""

import ctypes
import math

from harness import (
    ALGORITHM,
    DEVICE,
    UPPER,
    Array,
    C,
    N,
    OnHost,
    Scalars,
    T,
    compute_type,
    data_type,
    handle,
    ok,
    pointers,
    status,
)
from rocm.bindings import hip, hipblas

a, c = Array("S", [1, 2, 3, 4]), Array("S", [5] * 4)
one, zero, single = Scalars("S", 1), Scalars("S", 0), data_type("S")
FULL = hipblas.hipblasFillMode_t.HIPBLAS_FILL_MODE_FULL


def gemm_ex(kind, compute):
    operands = a, data_type(kind), 2, a, single, 2, one, c, single, 2
    return "GemmEx", N, N, 2, 2, 2, one, *operands, compute_type(compute), ALGORITHM


for expected, *arguments in [
    ("INVALID_VALUE", "Sgemm", N, N, -1, 2, 2, one, a, 2, a, 2, one, c, 2),
    ("INVALID_VALUE", "Sgemm", T, N, 1, 2, 2, one, a, 1, a, 2, one, c, 2),
    ("INVALID_VALUE", "Sgemm", N, N, 2, 2, 2, one, None, 2, a, 2, one, c, 2),
    ("INVALID_VALUE", "Sgemm", N, N, 2, 2, 2, None, a, 2, a, 2, one, c, 2),
    ("INVALID_VALUE", "Sgemm", N, N, 2, 2, 2, one, a, 2, a, 2, one, None, 2),
    ("INVALID_VALUE", "SgemmBatched", N, N, 2, 2, 2, one, a, 2, a, 2, one, c, 2, -1),
    ("INVALID_VALUE", "Sgemv", N, 2, 2, one, a, 2, a, 0, one, c, 1),
    ("INVALID_VALUE", "Sgbmv", N, 2, 2, 1, 1, one, a, 2, a, 1, one, c, 1),
    ("INVALID_VALUE", "Ssymv", FULL, 2, one, a, 2, a, 1, one, c, 1),
    ("INVALID_VALUE", "Cherk", UPPER, T, 1, 1, one, a, 1, one, c, 1),
    ("INVALID_VALUE", "Csyrk", UPPER, C, 1, 1, one, a, 1, one, c, 1),
    ("INVALID_VALUE", "Sgeam", T, N, 2, 2, one, c, 2, one, a, 2, c, 2),
    ("INVALID_VALUE", "Sdot", 2, a, 1, a, 1, None),
    ("NOT_SUPPORTED", *gemm_ex("H", "32F")),
    ("NOT_SUPPORTED", *gemm_ex("S", "32F_FAST_TF32")),
    ("NOT_SUPPORTED", "ScalEx", 2, one, single, c, single, 1, data_type("D")),
    ("SUCCESS", "Sgemm", N, N, 0, 2, 2, None, None, 1, None, 2, None, None, 1),
    ("SUCCESS", "Sgemm", N, N, 2, 2, 2, zero, None, 2, None, 2, one, c, 2),
    ("SUCCESS", "Sgemm", N, N, 2, 2, 0, one, None, 2, None, 1, one, c, 2),
    ("SUCCESS", "Sgeam", N, N, 2, 2, one, c, 2, zero, None, 2, c, 2),
    ("SUCCESS", "Saxpy", -1, None, None, 1, None, 1),
]:
    assert (found := status(*arguments)) == expected, (arguments, found)
    c.check()

info, batch = OnHost("i", [0]), pointers([a])
for position, arguments in [(5, (batch, 1, c)), (4, (None, 2, c)), (6, (batch, 2, None))]:
    assert status("SgetrsBatched", N, 2, 1, *arguments, batch, 2, info, 1) == "INVALID_VALUE"
    assert info.read() == [-position], info.read()

# With a beta of zero, what C held does not matter. An infinity does not become a NaN.
c = Array("S", [math.nan] * 2)
assert status("Sgemv", N, 2, 1, one, Array("S", [math.inf, 2]), 2, a, 1, zero, c, 1) == "SUCCESS"
assert c.read() == [math.inf, 2]

# A scalar on the device is read in stream order, and one on the host during the call. The
# stream is held back until all the calls have returned.
stream = ok(hip.hipStreamCreateWithFlags(hip.hipStreamNonBlocking))
ok(hipblas.hipblasSetStream(handle, stream))
square, two = Array("S", [0]), Scalars("S", 2)
libc, gate = ctypes.CDLL(None), ctypes.create_string_buffer(64)
libc.sem_init(gate, 0, 0)
ok(
    ctypes.CDLL("libamdhip64.so").hipLaunchHostFunc(
        ctypes.c_void_p(int(stream)), libc.sem_wait, gate
    )
)
ok(hip.hipMemsetAsync(a.address, 0, 4, stream))
assert status("Sscal", 4, two, a, 1) == "SUCCESS"
two.host.raw = bytes(4)
assert status("Sdot", 4, a, 1, a, 1, square, mode=DEVICE) == "SUCCESS"
assert status("Sscal", 4, square, a, 1, mode=DEVICE) == "SUCCESS"
libc.sem_post(gate)
ok(hip.hipStreamSynchronize(stream))
assert a.read() == [0, 464, 696, 928]
ok(hipblas.hipblasDestroy(handle))
