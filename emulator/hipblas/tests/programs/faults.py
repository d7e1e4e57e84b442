"""Makes the call that is named on the command line, which must end the process."""

import sys

from harness import DEVICE, Array, N, OnHost, Scalars, ok, pointers, status
from rocm.bindings import hip

x, one = Array("S", [1]), Scalars("S", 1)
pageable, stray = OnHost("S", [1]), Array("q", [x.address, 8])
batch = pointers([x, x])
name, *arguments = {
    "too_long": ("Sscal", 1 << 24, one, x, 1),
    "pageable": ("Scopy", 1, pageable, 1, x, 1),
    "stray_batch": ("SgemvBatched", N, 1, 1, one, stray, 1, batch, 1, one, batch, 1, 2),
    "host_scalar": ("Sscal", 1, pageable, x, 1),
    "huge": ("Scopy_64", 1 << 62, x, -(1 << 62), x, 0),
}[sys.argv[1]]
assert status(name, *arguments, mode=DEVICE) == "SUCCESS"
ok(hip.hipDeviceSynchronize())
