"""Allocates, copies, loads and launches through AMD's own Python bindings."""

import array
import ctypes
from pathlib import Path

from rocm.bindings import hip

COUNT = 256


def ok(result):
    status, *values = result
    assert status == hip.hipError_t.hipSuccess, status
    return values[0] if values else None


properties = ok(hip.hipGetDeviceProperties(0))
assert properties.warpSize == 64

values = array.array("i", [-1] * (COUNT + 1))
size = len(values) * values.itemsize
memory = ok(hip.hipMalloc(size))
ok(hip.hipMemcpy(memory, values, size, hip.hipMemcpyKind.hipMemcpyHostToDevice))

module = ok(hip.hipModuleLoadData(Path("kernels.hsaco").read_bytes()))
affine = ok(hip.hipModuleGetFunction(module, b"affine"))
stream = ok(hip.hipStreamCreate())
arguments = (ctypes.c_int8(5), memory, ctypes.c_int(3))
grid, block = (COUNT // 64, 1, 1), (64, 1, 1)
ok(hip.hipModuleLaunchKernel(affine, *grid, *block, 0, stream, None, arguments))
ok(hip.hipStreamSynchronize(stream))

ok(hip.hipMemcpy(values, memory, size, hip.hipMemcpyKind.hipMemcpyDeviceToHost))
assert list(values) == [3 * i + 5 for i in range(COUNT)] + [-1]
ok(hip.hipModuleUnload(module))
ok(hip.hipFree(memory))
print(properties.name)
