// cublasLtMatmul against a plain host reference, and the library's descriptors and refusals.
#include <cublasLt.h>
#include <math.h>
#include <stdint.h>

#include "driver_check.h"

#define IS(wanted, call) EXPECT((call) == CUBLAS_STATUS_##wanted)
#define LT(call) IS(SUCCESS, call)
#define SET(kind, descriptor, attribute, type, value) \
  LT(cublasLt##kind##SetAttribute(descriptor, CUBLASLT_##attribute, &(type){value}, sizeof(type)))

enum { M = 13, N = 7, K = 19, PADDING = 3, ROOM = 2048, WORKSPACE = 4096, A = 0, B, C, D };

// The zero of each field is the plainest choice.
struct Plan {
  cudaDataType input, output, scale;
  cublasComputeType_t compute;
  cublasOperation_t operations[2];
  bool row_major[4], in_place, no_c, no_depth, managed, float_bias;
  int epilogue, more_batches, bias_stride;
  cublasLtPointerMode_t mode;
};

// Up to ROOM numbers, on the host and on the device.
struct Array {
  cudaDataType type;
  double values[ROOM];
  CUdeviceptr device;
};

static struct {
  struct Plan plan;
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t layouts[4];
  struct Array matrices[4], bias, alpha, beta;
  int leading[4], strides[4], depth;
  CUdeviceptr workspace;
} t;

static size_t size_of(cudaDataType type) {
  if (type == CUDA_R_16F || type == CUDA_R_16BF) return 2;
  return type == CUDA_R_64F ? 8 : type == CUDA_R_8I ? 1 : 4;
}

union Element {
  double f64;
  float f32;
  _Float16 f16;
  uint16_t halves[2];
  int32_t i32;
  int8_t i8;
};

static union Element encode(cudaDataType type, double value) {
  switch (type) {
    case CUDA_R_64F: return (union Element){.f64 = value};
    case CUDA_R_16F: return (union Element){.f16 = value};
    case CUDA_R_16BF: return (union Element){.halves = {encode(CUDA_R_32F, value).halves[1]}};
    case CUDA_R_32I: return (union Element){.i32 = value};
    case CUDA_R_8I: return (union Element){.i8 = value};
    default: return (union Element){.f32 = value};
  }
}

static double decode(cudaDataType type, union Element element) {
  switch (type) {
    case CUDA_R_64F: return element.f64;
    case CUDA_R_16F: return element.f16;
    case CUDA_R_16BF: return (union Element){.halves = {0, element.halves[0]}}.f32;
    case CUDA_R_32I: return element.i32;
    case CUDA_R_8I: return element.i8;
    default: return element.f32;
  }
}

static bool upload(const struct Array *array) {
  char bytes[ROOM * 8];
  size_t size = size_of(array->type);
  for (int i = 0; i < ROOM; i++) {
    union Element element = encode(array->type, array->values[i]);
    memcpy(bytes + i * size, &element, size);
  }
  OK(cuMemcpyHtoD(array->device, bytes, ROOM * size));
  return true;
}

// Random numbers that every type holds exactly.
static bool fill(struct Array *array, cudaDataType type) {
  array->type = type;
  double unit = type == CUDA_R_8I || type == CUDA_R_32I ? 1 : 0.125;
  for (int i = 0; i < ROOM; i++) array->values[i] = (rand() % 8 * 2 - 7) * unit;
  OK(t.plan.managed ? cuMemAllocManaged(&array->device, ROOM * 8, CU_MEM_ATTACH_GLOBAL)
                    : cuMemAlloc(&array->device, ROOM * 8));
  return upload(array);
}

static bool prepare(struct Plan plan) {
  t.plan = plan;
  t.depth = plan.no_depth ? 0 : K;
  t.workspace = 0;
  if (plan.epilogue) OK(cuMemAlloc(&t.workspace, WORKSPACE));
  LT(cublasLtCreate(&t.handle));
  LT(cublasLtMatmulDescCreate(&t.operation, plan.compute ?: CUBLAS_COMPUTE_32F, plan.scale));
  for (int x = A; x <= D; x++) {
    int shape[2] = {x == B ? t.depth : M, x == A ? t.depth : N};
    bool flipped = x < C && plan.operations[x], by_rows = plan.row_major[x];
    int rows = shape[flipped], columns = shape[!flipped];
    t.leading[x] = (by_rows ? columns : rows) + PADDING + (x == C && !plan.in_place);
    t.strides[x] = t.leading[x] * (by_rows ? rows : columns) + 5;
    cudaDataType type = x < C ? plan.input : plan.output;
    cublasLtMatrixLayout_t *layout = &t.layouts[x];
    LT(cublasLtMatrixLayoutCreate(layout, type, rows, columns, t.leading[x]));
    SET(MatrixLayout, *layout, MATRIX_LAYOUT_ORDER, int, by_rows);
    SET(MatrixLayout, *layout, MATRIX_LAYOUT_BATCH_COUNT, int, 1 + plan.more_batches);
    SET(MatrixLayout, *layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, t.strides[x]);
    EXPECT(fill(&t.matrices[x], type));
  }
  if (plan.in_place) t.matrices[D] = t.matrices[C];
  EXPECT(fill(&t.bias, plan.float_bias ? CUDA_R_32F : plan.output));
  EXPECT(fill(&t.alpha, plan.scale) && fill(&t.beta, plan.scale));
  if (plan.no_c || plan.mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO)
    t.beta.values[0] = 0;
  SET(MatmulDesc, t.operation, MATMUL_DESC_TRANSA, int, plan.operations[A]);
  SET(MatmulDesc, t.operation, MATMUL_DESC_TRANSB, int, plan.operations[B]);
  SET(MatmulDesc, t.operation, MATMUL_DESC_POINTER_MODE, int, plan.mode);
  SET(MatmulDesc, t.operation, MATMUL_DESC_EPILOGUE, int, plan.epilogue ?: 1);
  SET(MatmulDesc, t.operation, MATMUL_DESC_BIAS_POINTER, CUdeviceptr, t.bias.device);
  SET(MatmulDesc, t.operation, MATMUL_DESC_BIAS_BATCH_STRIDE, int64_t, plan.bias_stride);
  if (plan.float_bias) SET(MatmulDesc, t.operation, MATMUL_DESC_BIAS_DATA_TYPE, int, CUDA_R_32F);
  return true;
}

static cublasStatus_t multiply(const cublasLtMatmulAlgo_t *algorithm, CUstream stream) {
  union Element alpha = encode(t.plan.scale, t.alpha.values[0]);
  union Element beta = encode(t.plan.scale, t.beta.values[0]);
  void *at[4];
  for (int x = A; x <= D; x++) at[x] = x == C && t.plan.no_c ? NULL : (void *)t.matrices[x].device;
  return cublasLtMatmul(t.handle, t.operation, t.plan.mode ? (void *)t.alpha.device : &alpha, at[A],
                        t.layouts[A], at[B], t.layouts[B],
                        t.plan.mode == CUBLASLT_POINTER_MODE_DEVICE ? (void *)t.beta.device : &beta,
                        at[C], t.layouts[C], at[D], t.layouts[D], algorithm,
                        (void *)t.workspace, t.workspace ? WORKSPACE : 0, stream);
}

static cublasStatus_t choose(cublasLtMatmulHeuristicResult_t *result, int *found) {
  cublasLtMatmulPreferenceOpaque_t preference;
  return cublasLtMatmulPreferenceInit(&preference)
             ?: cublasLtMatmulAlgoGetHeuristic(t.handle, t.operation, t.layouts[A], t.layouts[B],
                                               t.layouts[C], t.layouts[D], &preference, 1, result,
                                               found);
}

// An element of a matrix after its operation.
static double *element(int x, int batch, int row, int column) {
  bool across = t.plan.row_major[x] != (x < C && t.plan.operations[x]);
  int at = across ? row * t.leading[x] + column : column * t.leading[x] + row;
  return &t.matrices[x].values[batch * t.strides[x] + at];
}

static double expected(int batch, int i, int j) {
  double sum = 0;
  for (int l = 0; l < t.depth; l++) sum += *element(A, batch, i, l) * *element(B, batch, l, j);
  double x = t.alpha.values[t.plan.mode > CUBLASLT_POINTER_MODE_DEVICE ? i : 0] * sum +
             t.beta.values[0] * *element(C, batch, i, j);
  int epilogue = t.plan.epilogue;
  if (epilogue & CUBLASLT_EPILOGUE_BIAS) x += t.bias.values[batch * t.plan.bias_stride + i];
  if (epilogue & CUBLASLT_EPILOGUE_RELU) x = fmax(x, 0);
  if (epilogue & CUBLASLT_EPILOGUE_GELU)
    x *= (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  return x;
}

// Compares all of D's storage, so that a write to its padding shows.
static bool is_right(void) {
  for (int batch = 0; batch <= t.plan.more_batches; batch++)
    for (int i = 0; i < M * N; i++) *element(D, batch, i % M, i / M) = expected(batch, i % M, i / M);
  const struct Array *d = &t.matrices[D];
  char bytes[ROOM * 8];
  size_t size = size_of(d->type);
  double tolerance = d->type == CUDA_R_16BF ? 8e-3 : d->type == CUDA_R_16F ? 1e-3 : 1e-5;
  if (d->type == CUDA_R_64F) tolerance = 1e-14;
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(bytes, d->device, ROOM * size));
  for (int i = 0; i < ROOM; i++) {
    union Element got = {0};
    memcpy(&got, bytes + i * size, size);
    if (fabs(decode(d->type, got) - d->values[i]) <= tolerance * (1 + fabs(d->values[i]))) continue;
    printf("  element %d is %g, not %g\n", i, decode(d->type, got), d->values[i]);
    return false;
  }
  return true;
}

static bool works(struct Plan plan) {
  cublasLtMatmulHeuristicResult_t result;
  int found = 0;
  EXPECT(prepare(plan));
  LT(choose(&result, &found));
  EXPECT(found == 1 && result.state == CUBLAS_STATUS_SUCCESS);
  LT(multiply(&result.algo, NULL));
  for (int x = A; x <= D; x++) LT(cublasLtMatrixLayoutDestroy(t.layouts[x]));
  LT(cublasLtMatmulDescDestroy(t.operation));
  LT(cublasLtDestroy(t.handle));
  return is_right();
}
#define WORKS(...) EXPECT(works((struct Plan){__VA_ARGS__}))

static bool transposes_and_orders(void) {
  for (int i = 0; i < 32; i++)
    WORKS(.operations = {i & 1, i & 2}, .row_major = {i & 4, i & 8, i & 16, i & 16},
          .more_batches = i % 3);
  return true;
}

static bool types(void) {
  for (cublasLtPointerMode_t mode = 0; mode <= CUBLASLT_POINTER_MODE_DEVICE; mode++) {
    WORKS(CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, .mode = mode);
    WORKS(CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, .mode = mode);
    WORKS(CUDA_R_16F, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F, .mode = mode);
    WORKS(CUDA_R_8I, CUDA_R_32I, CUDA_R_32I, CUBLAS_COMPUTE_32I, {CUBLAS_OP_T}, .mode = mode);
    WORKS(CUDA_R_16F, CUDA_R_16F, .mode = mode);
    WORKS(CUDA_R_16F, CUDA_R_32F, .mode = mode);
    WORKS(CUDA_R_16BF, CUDA_R_16BF, .mode = mode);
    WORKS(CUDA_R_16BF, CUDA_R_32F, .mode = mode);
  }
  return true;
}

static bool epilogues(void) {
  const int all[] = {CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_BIAS,
                     CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU_BIAS};
  for (int i = 0; i < 5; i++) {
    WORKS(.epilogue = all[i], .in_place = true);
    WORKS(CUDA_R_16F, CUDA_R_16F, .epilogue = all[i], .operations = {CUBLAS_OP_T});
    WORKS(CUDA_R_16BF, CUDA_R_16BF, .epilogue = all[i], .float_bias = true, .more_batches = 1);
    WORKS(.epilogue = all[i], .more_batches = 2, .bias_stride = M + 2);
    WORKS(.epilogue = all[i], .row_major = {true, true, true, true}, .more_batches = 1);
    WORKS(CUDA_R_16F, CUDA_R_16F, .epilogue = all[i], .row_major = {false, true, true, true});
    WORKS(CUDA_R_16BF, CUDA_R_16BF, .epilogue = all[i], .more_batches = 1, .bias_stride = M);
    WORKS(CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, .epilogue = all[i],
          .more_batches = 1, .bias_stride = M);
  }
  return true;
}

static bool unusual_operands(void) {
  WORKS(.no_c = true);
  WORKS(.no_depth = true, .epilogue = CUBLASLT_EPILOGUE_BIAS);
  WORKS(.mode = CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST);
  WORKS(.mode = CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO);
  WORKS(.managed = true, .mode = CUBLASLT_POINTER_MODE_DEVICE, .epilogue = CUBLASLT_EPILOGUE_BIAS);
  return true;
}

// Batches with A conjugated and C apart from D, in either order.
static bool complex_numbers(void) {
  for (int by_rows = 0; by_rows < 2; by_rows++) {
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layout;
    double _Complex x[4][2][3][3], alpha = 2 - 1i, beta = 0.5 + 3i;
    for (int i = 0; i < 72; i++) ((double _Complex *)x)[i] = rand() % 9 + rand() % 9 * 1i;
    char *at;
    const size_t each = sizeof x[0];
    OK(cuMemAlloc((CUdeviceptr *)&at, sizeof x));
    OK(cuMemcpyHtoD((CUdeviceptr)at, x, sizeof x));
    LT(cublasLtCreate(&handle));
    LT(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_64F, CUDA_C_64F));
    LT(cublasLtMatrixLayoutInit(&layout, CUDA_C_64F, 3, 3, 3));
    SET(MatmulDesc, &operation, MATMUL_DESC_TRANSA, int, CUBLAS_OP_C);
    SET(MatrixLayout, &layout, MATRIX_LAYOUT_ORDER, int, by_rows);
    SET(MatrixLayout, &layout, MATRIX_LAYOUT_BATCH_COUNT, int, 2);
    SET(MatrixLayout, &layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, 9);
    LT(cublasLtMatmul(handle, &operation, &alpha, at, &layout, at + each, &layout, &beta,
                      at + 2 * each, &layout, at + 3 * each, &layout, NULL, NULL, 0, NULL));
    OK(cuMemcpyDtoH(x, (CUdeviceptr)at, sizeof x));
#define AT(which, i, j) x[which][n / 9][by_rows ? i : j][by_rows ? j : i]
    for (int n = 0; n < 18; n++) {
      int i = n % 3, j = n / 3 % 3;
      double _Complex sum = 0;
      for (int l = 0; l < 3; l++) sum += ~AT(A, l, i) * AT(B, l, j);
      EXPECT(AT(D, i, j) == alpha * sum + beta * AT(C, i, j));
    }
  }
  return true;
}

// A graph keeps host scalars as they were, and reads device scalars at each launch.
static bool capture(void) {
  for (cublasLtPointerMode_t mode = 0; mode <= CUBLASLT_POINTER_MODE_DEVICE; mode++) {
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    EXPECT(prepare((struct Plan){.mode = mode, .epilogue = CUBLASLT_EPILOGUE_RELU_BIAS,
                                 .row_major = {false, false, mode, mode}}));
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    LT(multiply(NULL, stream));
    OK(cuStreamEndCapture(stream, &graph));
    LT(cublasLtMatmulDescDestroy(t.operation));
    OK(cuGraphInstantiate(&executable, graph, 0));
    for (int round = 0; round < 3; round++) {
      t.matrices[A].values[round] += 1;
      t.alpha.values[0] += mode;
      EXPECT(upload(&t.matrices[A]) && upload(&t.alpha));
      OK(cuGraphLaunch(executable, stream));
      EXPECT(is_right());
    }
  }
  return true;
}

static bool attributes(void) {
  cublasLtMatrixLayoutOpaque_t layout, copy;
  int64_t leading = 0;
  size_t size = 0;
  LT(cublasLtMatrixLayoutInit(&layout, CUDA_R_16F, 3, 4, 5));
  copy = layout;
  SET(MatrixLayout, &layout, MATRIX_LAYOUT_LD, int64_t, 9);
  LT(cublasLtMatrixLayoutGetAttribute(&copy, CUBLASLT_MATRIX_LAYOUT_LD, NULL, 0, &size));
  LT(cublasLtMatrixLayoutGetAttribute(&copy, CUBLASLT_MATRIX_LAYOUT_LD, &leading, size, NULL));
  EXPECT(size == 8 && leading == 5);
  IS(INVALID_VALUE, cublasLtMatrixLayoutSetAttribute(&copy, CUBLASLT_MATRIX_LAYOUT_LD, &size, 4));
  IS(INVALID_VALUE, cublasLtMatrixLayoutSetAttribute(&copy, 999, &size, 8));
  IS(INVALID_VALUE, cublasLtMatrixLayoutDestroy(&copy));
  IS(ALLOC_FAILED, cublasLtMatrixLayoutInit_internal(&layout, 8, CUDA_R_16F, 3, 4, 5));
  EXPECT(!strcmp(cublasLtGetStatusName(CUBLAS_STATUS_ALLOC_FAILED), "CUBLAS_STATUS_ALLOC_FAILED"));
  EXPECT(cublasLtGetVersion() >= 120000);
  return true;
}

static bool algorithms_by_number(void) {
  int id = -1, found = 0, epilogues = 0;
  cublasLtMatmulAlgo_t algorithm;
  cublasLtMatmulHeuristicResult_t result;
  const cudaDataType S = CUDA_R_32F;
  EXPECT(prepare((struct Plan){0}));
  LT(cublasLtMatmulAlgoGetIds(t.handle, CUBLAS_COMPUTE_32F, S, S, S, S, S, 1, &id, &found));
  EXPECT(found == 1);
  LT(cublasLtMatmulAlgoInit(t.handle, CUBLAS_COMPUTE_32F, S, S, S, S, S, id, &algorithm));
  LT(cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_EPILOGUE_MASK, &epilogues, 4,
                                       NULL));
  EXPECT(epilogues & CUBLASLT_EPILOGUE_GELU);
  LT(cublasLtMatmulAlgoCheck(t.handle, t.operation, t.layouts[A], t.layouts[B], t.layouts[C],
                             t.layouts[D], &algorithm, &result));
  LT(multiply(&algorithm, NULL));
  return is_right();
}

// Each change spoils a good call, and is undone; the device must be none the worse.
#define REFUSED(status, kind, descriptor, attribute, type, bad, good) \
  SET(kind, descriptor, attribute, type, bad);                        \
  IS(status, multiply(NULL, NULL));                                   \
  SET(kind, descriptor, attribute, type, good)

static bool bad_input(void) {
  EXPECT(prepare((struct Plan){.epilogue = CUBLASLT_EPILOGUE_BIAS, .more_batches = 1}));
  cublasLtMatrixLayout_t a = t.layouts[A], d = t.layouts[D];
  cublasLtMatmulDesc_t how = t.operation;
  REFUSED(INVALID_VALUE, MatrixLayout, a, MATRIX_LAYOUT_LD, int64_t, M - 1, t.leading[A]);
  REFUSED(INVALID_VALUE, MatrixLayout, a, MATRIX_LAYOUT_LD, int64_t, -M, t.leading[A]);
  REFUSED(INVALID_VALUE, MatrixLayout, a, MATRIX_LAYOUT_LD, int64_t, INT64_MAX, t.leading[A]);
  REFUSED(INVALID_VALUE, MatrixLayout, a, MATRIX_LAYOUT_COLS, uint64_t, K + 1, K);
  REFUSED(INVALID_VALUE, MatrixLayout, d, MATRIX_LAYOUT_LD, int64_t, 1 << 28, t.leading[D]);
  REFUSED(INVALID_VALUE, MatrixLayout, a, MATRIX_LAYOUT_BATCH_COUNT, int, 3, 2);
  REFUSED(NOT_SUPPORTED, MatrixLayout, a, MATRIX_LAYOUT_ORDER, int, CUBLASLT_ORDER_COL32, 0);
  REFUSED(NOT_SUPPORTED, MatrixLayout, a, MATRIX_LAYOUT_TYPE, int, CUDA_R_8F_E4M3, CUDA_R_32F);
  REFUSED(INVALID_VALUE, MatmulDesc, how, MATMUL_DESC_TRANSA, int, 7, 0);
  REFUSED(INVALID_VALUE, MatmulDesc, how, MATMUL_DESC_BIAS_POINTER, CUdeviceptr, 0, t.bias.device);
  REFUSED(NOT_SUPPORTED, MatmulDesc, how, MATMUL_DESC_EPILOGUE, int, CUBLASLT_EPILOGUE_DGELU,
          CUBLASLT_EPILOGUE_BIAS);
  LT(multiply(NULL, NULL));
  LT(cublasLtDestroy(t.handle));
  IS(NOT_INITIALIZED, multiply(NULL, NULL));
  return is_right();
}

// Has a count of round trips that must not depend on $REPEATS.
static bool repeated(void) {
  EXPECT(prepare((struct Plan){.mode = CUBLASLT_POINTER_MODE_DEVICE}));
  for (int left = atoi(getenv("REPEATS") ?: "1"); left > 0; left--) {
    cublasLtMatmulHeuristicResult_t result;
    int found;
    LT(cublasLtDestroy(t.handle));
    LT(cublasLtCreate(&t.handle));
    LT(choose(&result, &found));
    LT(multiply(&result.algo, NULL));
  }
  return is_right();
}

MAIN(CASE(transposes_and_orders), CASE(types), CASE(epilogues), CASE(unusual_operands),
     CASE(complex_numbers), CASE(capture), CASE(attributes), CASE(algorithms_by_number),
     CASE(bad_input), CASE(repeated))
