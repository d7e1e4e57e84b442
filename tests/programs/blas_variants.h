// Other ways to ask for the same arithmetic: by a type argument, by another algorithm, in groups.
#pragma once
#include <array>

#include "blas_level1.h"
#include "blas_level3.h"

inline void level_1_by_type() {
  int n = any_size();
  cudaDataType type = trial.type, index = trial.wide ? CUDA_R_64I : CUDA_R_32I;
  Operand x(forwards(n)), y(either_way(n)), z(either_way(n));
  Result sum(real_type()), most(index), least(index);
  CALL1(AsumEx, n, x, type, x.step(), sum, sum.type, sum.type);
  CALL1(IamaxEx, n, x, type, x.step(), most);
  CALL1(IaminEx, n, x, type, x.step(), least);
  CALL1(CopyEx, n, x, type, x.step(), y, type, y.step());
  CALL1(SwapEx, n, y, type, y.step(), z, type, z.step());
  HOLDS(sum, sum_of(x.value()));
  HOLDS(most, position_of_most(1, x.value()));
  HOLDS(least, position_of_most(-1, x.value()));
  HOLDS(y, z.value());
  HOLDS(z, x.value());
}

inline void rot_ex() {
  int n = any_size();
  cudaDataType type = trial.type;
  Operand x(either_way(n)), y(either_way(n));
  Scalar c(is_complex(type) ? real_type() : type), s(c.type);
  CALL1(RotEx, n, x, type, x.step(), y, type, y.step(), c, s, c.type, execution_type());
  check_rotated(x, y, c.number(), s.number());
}

inline void gemv_batched_in_half_precision() {
  bool brain = trial.type == CUDA_R_16BF, widened = choose("widened", 2);
  BatchedGemv g{widened ? CUDA_R_32F : trial.type, CUDA_R_32F};
#define TRY(types)                                                          \
  g.batch.scattered ? CALL1(types##gemvBatched, BATCHED_GEMV(g, POINTERS)) \
                    : CALL1(types##gemvStridedBatched, BATCHED_GEMV(g, WITH_STRIDE))
  if (brain && widened) TRY(TSS);
  else if (brain) TRY(TST);
  else if (widened) TRY(HSS);
  else TRY(HSH);
#undef TRY
  g.check();
}

inline void complex_products() {
  int form = choose("form", 4);
  Gemm g{form <= SCATTERED ? form : ALONE};
  if (form == ALONE) CALL1(CgemmEx, GEMM(g, TYPED));
  else if (form == STRIDED) CALL1(Cgemm3mStridedBatched, GEMM(g, WITH_STRIDE), g.batch.count);
  else if (form == SCATTERED) CALL1(Cgemm3mBatched, GEMM(g, POINTERS), g.batch.count);
  else CALL1(Cgemm3mEx, GEMM(g, TYPED));
  g.check();
}

inline void rank_k_ex() {
  bool hermitian = any_symmetry(), by_3m = choose("3m", 2);
  auto fill = any_fill();
  int n = any_size(), k = any_size();
  Operand a(general(n, k)), c(triangle(fill, n));
  Scalar alpha(hermitian ? real_type() : trial.type), beta(alpha.type);
#define ALL flag(fill), CUBLAS_OP_N, dim(n), dim(k), alpha, TYPED(a), beta, TYPED(c)
  if (hermitian) by_3m ? CALL1(Cherk3mEx, ALL) : CALL1(CherkEx, ALL);
  else by_3m ? CALL1(Csyrk3mEx, ALL) : CALL1(CsyrkEx, ALL);
#undef ALL
  Matrix update = alpha.number() * a.value() * transposed(a.value(), hermitian);
  HOLDS(c, real_diagonal(update + beta.number() * c.value(), hermitian));
}

// Two groups of different shapes. What describes a group is in host memory.
template <class Real, class Integer, class Routine> void grouped_by(Routine routine) {
  Gemm g{SCATTERED}, h{SCATTERED, g.in, g.out, g.scale, g.op_b, g.op_a};
  size_t half = g.batch.count * sizeof(void *);
  Buffer a(Memory::Device, 2 * half), b(Memory::Device, 2 * half), c(Memory::Device, 2 * half);
  auto join = [&](char *to, const Operand &first, const Operand &second) {
    OK(cudaMemcpyAsync(to, first.pointers(), half, cudaMemcpyDefault, stream));
    OK(cudaMemcpyAsync(to + half, second.pointers(), half, cudaMemcpyDefault, stream));
  };
  join(a, g.a, h.a);
  join(b, g.b, h.b);
  join(c, g.c, h.c);
#define BOTH(Type, field) std::array<Type, 2>{Type(g.field), Type(h.field)}.data()
  CALL(routine(handle, BOTH(cublasOperation_t, op_a), BOTH(cublasOperation_t, op_b),
               BOTH(Integer, m), BOTH(Integer, n), BOTH(Integer, k),
               BOTH(Real, alpha.number().real()), a, BOTH(Integer, a.step()), b,
               BOTH(Integer, b.step()), BOTH(Real, beta.number().real()), c,
               BOTH(Integer, c.step()), dim(2), BOTH(Integer, batch.count)));
#undef BOTH
  g.check();
  h.check();
}

inline cublasStatus_t grouped_ex(cublasHandle_t handle, cublasOperation_t *op_a,
                                 cublasOperation_t *op_b, int *m, int *n, int *k, float *alpha,
                                 void **a, int *lda, void **b, int *ldb, float *beta, void **c,
                                 int *ldc, int groups, int *sizes) {
  return cublasGemmGroupedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, trial.type, lda, b,
                                    trial.type, ldb, beta, c, trial.type, ldc, groups, sizes,
                                    CUBLAS_COMPUTE_32F);
}

inline void gemm_grouped() {
  trial.device_scalars = false;
  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
  if (!is_single(trial.type)) grouped_by<double, int64_t>(cublasDgemmGroupedBatched_64);
  else if (choose("ex", 2)) grouped_by<float, int>(grouped_ex);
  else grouped_by<float, int>(cublasSgemmGroupedBatched);
}
