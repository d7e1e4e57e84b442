"""Multiplies through AMD's own Python bindings, which fix the names, numbers and layouts."""

import array
import ctypes
import math

from rocm.bindings import hip, hipblas
from rocm.bindings import hipblaslt as lt

M, N, K, BATCHES = 5, 3, 4, 2
ALPHA, BETA = 0.5, -2.0
FLOAT = hip.hipDataType.HIP_R_32F
OF_LAYOUT = lt.hipblasLtMatrixLayoutAttribute_t
OF_OPERATION = lt.hipblasLtMatmulDescAttributes_t


def ok(result):
    status, *values = result
    assert int(status) == 0, status
    return values[0] if values else None


def put(function, descriptor, attribute, value):
    ok(function(descriptor, attribute, ctypes.addressof(value), ctypes.sizeof(value)))


class Matrix:
    """A batch of matrices with padded columns, on the host and on the device."""

    def __init__(self, rows, columns, seed):
        self.leading, self.stride = rows + 1, (rows + 1) * columns
        self.values = array.array("f", (math.sin(seed * i) for i in range(BATCHES * self.stride)))
        self.size = 4 * len(self.values)
        self.device = ok(hip.hipMalloc(self.size))
        ok(hip.hipMemcpyHtoD(self.device, self.values, self.size))
        self.layout = ok(lt.hipblasLtMatrixLayoutCreate(FLOAT, rows, columns, self.leading))
        self.set(OF_LAYOUT.HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, ctypes.c_int32(BATCHES))
        self.set(
            OF_LAYOUT.HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, ctypes.c_int64(self.stride)
        )

    def set(self, attribute, value):
        put(lt.hipblasLtMatrixLayoutSetAttribute, self.layout, attribute, value)

    def __getitem__(self, place):
        batch, row, column = place
        return self.values[batch * self.stride + column * self.leading + row]


def gelu(x):
    return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


a, b, c, d = Matrix(K, M, 1), Matrix(K, N, 2), Matrix(M, N, 3), Matrix(M, N, 4)
bias = Matrix(M, 1, 5)
handle, stream = ok(lt.hipblasLtCreate()), ok(hip.hipStreamCreate())
preference = ok(lt.hipblasLtMatmulPreferenceCreate())
operation = ok(
    lt.hipblasLtMatmulDescCreate(hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_32F, FLOAT)
)
choice = lt.hipblasLtMatmulHeuristicResult_t()
alpha, beta = array.array("f", [ALPHA]), array.array("f", [BETA])


def describe(name, value):
    attribute = OF_OPERATION["HIPBLASLT_MATMUL_DESC_" + name]
    put(lt.hipblasLtMatmulDescSetAttribute, operation, attribute, value)


def kernels():
    layouts = (matrix.layout for matrix in (a, b, c, d))
    return ok(
        lt.hipblasLtMatmulAlgoGetHeuristic(handle, operation, *layouts, preference, 1, choice)
    )


describe("TRANSA", ctypes.c_int32(hipblas.hipblasOperation_t.HIPBLAS_OP_T))
describe("BIAS_POINTER", ctypes.c_uint64(int(bias.device)))
describe("BIAS_DATA_TYPE", ctypes.c_int32(FLOAT))
checked = 0
for name in ("DEFAULT", "BIAS", "RELU", "RELU_BIAS", "GELU", "GELU_BIAS"):
    describe("EPILOGUE", ctypes.c_uint32(lt.hipblasLtEpilogue_t["HIPBLASLT_EPILOGUE_" + name]))
    assert kernels() == 1
    assert (choice.workspaceSize, choice.wavesCount) == (0, 1.0)
    inputs = (alpha, a.device, a.layout, b.device, b.layout, beta, c.device, c.layout)
    output = (d.device, d.layout)
    ok(lt.hipblasLtMatmul(handle, operation, *inputs, *output, choice.algo, None, 0, stream))
    ok(hip.hipStreamSynchronize(stream))
    ok(hip.hipMemcpyDtoH(d.values, d.device, d.size))
    for batch, i, j in ((z, i, j) for z in range(BATCHES) for i in range(M) for j in range(N)):
        x = ALPHA * sum(a[batch, k, i] * b[batch, k, j] for k in range(K)) + BETA * c[batch, i, j]
        x += bias[0, i, 0] if "BIAS" in name else 0
        x = max(x, 0) if "RELU" in name else gelu(x) if "GELU" in name else x
        assert math.isclose(d[batch, i, j], x, abs_tol=1e-5), (name, batch, i, j)
        checked += 1

d.set(
    OF_LAYOUT.HIPBLASLT_MATRIX_LAYOUT_ORDER, ctypes.c_int32(lt.hipblasLtOrder_t.HIPBLASLT_ORDER_ROW)
)
assert kernels() == 0
ok(lt.hipblasLtMatmulDescDestroy(operation))
ok(lt.hipblasLtDestroy(handle))
print(checked, "elements match")
