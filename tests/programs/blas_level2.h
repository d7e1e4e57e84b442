// Level 2: a matrix and vectors, in full, banded and packed storage.
#pragma once
#include "blas_operand.h"

// A matrix's pointer and leading dimension, or a vector's and its increment.
#define WITH_STEP(operand) operand, operand.checked_step()
#define WITH_STRIDE(operand) WITH_STEP(operand), operand.stride
#define POINTERS(operand) operand.pointers(), operand.checked_step()

enum Storage { FULL, PACKED, BANDED };

inline Layout half_of(int storage, cublasFillMode_t fill, int n, int k) {
  if (storage == FULL) return triangle(fill, n);
  return storage == PACKED ? packed(fill, n) : banded(fill, n, k);
}

// Whether to try the Hermitian routine, which only complex types have, or the symmetric one.
inline bool any_symmetry() { return is_complex(trial.type) && choose("hermitian", 2); }

inline void gemv_and_gbmv() {
  auto op = any_operation();
  int band = choose("banded", 2), m = any_size(), n = any_size(), below = draw(m), above = draw(n);
  Operand a(band ? banded(m, n, below, above) : general(m, n));
  Operand x(either_way(op == CUBLAS_OP_N ? n : m)), y(either_way(op == CUBLAS_OP_N ? m : n));
  Scalar alpha, beta;
#define REST alpha, WITH_STEP(a), WITH_STEP(x), beta, WITH_STEP(y)
  if (band) SDCZ(gbmv, flag(op), dim(m), dim(n), dim(below), dim(above), REST);
  else SDCZ(gemv, flag(op), dim(m), dim(n), REST);
#undef REST
  HOLDS(y, alpha.number() * applied(op, a.value()) * x.value() + beta.number() * y.value());
}

inline void symmetric_times_vector() {
  bool hermitian = any_symmetry(), only_full = is_complex(trial.type) && !hermitian;
  auto fill = any_fill();
  int storage = only_full ? FULL : choose("storage", 3), n = any_size(), k = draw(n);
  Operand a(half_of(storage, fill, n, k)), x(either_way(n)), y(either_way(n));
  Scalar alpha, beta;
#define REST WITH_STEP(x), beta, WITH_STEP(y)
  if (storage == BANDED)
    CALL4(Ssbmv, Dsbmv, Chbmv, Zhbmv, flag(fill), dim(n), dim(k), alpha, WITH_STEP(a), REST);
  else if (storage == PACKED) CALL4(Sspmv, Dspmv, Chpmv, Zhpmv, flag(fill), dim(n), alpha, a, REST);
  else if (hermitian) CALL2(Chemv, Zhemv, flag(fill), dim(n), alpha, WITH_STEP(a), REST);
  else SDCZ(symv, flag(fill), dim(n), alpha, WITH_STEP(a), REST);
#undef REST
  HOLDS(y, alpha.number() * mirrored(a.value(), hermitian) * x.value() + beta.number() * y.value());
}

inline void triangle_and_vector() {
  auto fill = any_fill();
  auto op = any_operation();
  auto diagonal = any_diagonal();
  int solve = choose("solve", 2), storage = choose("storage", 3), n = any_size(), k = draw(n);
  Operand a(half_of(storage, fill, n, k)), x(either_way(n));
  a.condition();
#define FIRST flag(fill), flag(op), flag(diagonal), dim(n)
  if (storage == FULL && solve) SDCZ(trsv, FIRST, WITH_STEP(a), WITH_STEP(x));
  else if (storage == FULL) SDCZ(trmv, FIRST, WITH_STEP(a), WITH_STEP(x));
  else if (storage == PACKED && solve) SDCZ(tpsv, FIRST, a, WITH_STEP(x));
  else if (storage == PACKED) SDCZ(tpmv, FIRST, a, WITH_STEP(x));
  else if (solve) SDCZ(tbsv, FIRST, dim(k), WITH_STEP(a), WITH_STEP(x));
  else SDCZ(tbmv, FIRST, dim(k), WITH_STEP(a), WITH_STEP(x));
#undef FIRST
  Matrix t = applied(op, with_diagonal(diagonal, a.value()));
  HOLDS(x, (solve ? inverse(t) : t) * x.value());
}

inline void ger() {
  int conjugate = choose("conjugate", 2), m = any_size(), n = any_size();
  Operand a(general(m, n)), x(either_way(m)), y(either_way(n));
  Scalar alpha;
#define ALL dim(m), dim(n), alpha, WITH_STEP(x), WITH_STEP(y), WITH_STEP(a)
  if (conjugate) CALL4(Sger, Dger, Cgerc, Zgerc, ALL);
  else CALL4(Sger, Dger, Cgeru, Zgeru, ALL);
#undef ALL
  HOLDS(a, a.value() + alpha.number() * x.value() * transposed(y.value(), conjugate));
}

// `half` plus its mirror image: the update of the routines of rank 2 and 2k.
inline Matrix both_ways(const Matrix &half, bool hermitian) {
  return half + transposed(half, hermitian);
}

inline void symmetric_rank_1_and_2() {
  bool hermitian = any_symmetry(), only_full = is_complex(trial.type) && !hermitian;
  auto fill = any_fill();
  int two = choose("two", 2), storage = only_full ? FULL : choose("storage", 2), n = any_size();
  Operand a(half_of(storage, fill, n, 0)), x(either_way(n)), y(either_way(n));
  Scalar alpha(hermitian && !two ? real_type() : trial.type);
#define FIRST flag(fill), dim(n), alpha, WITH_STEP(x)
  if (storage == PACKED && two) CALL4(Sspr2, Dspr2, Chpr2, Zhpr2, FIRST, WITH_STEP(y), a);
  else if (storage == PACKED) CALL4(Sspr, Dspr, Chpr, Zhpr, FIRST, a);
  else if (hermitian && two) CALL2(Cher2, Zher2, FIRST, WITH_STEP(y), WITH_STEP(a));
  else if (hermitian) CALL2(Cher, Zher, FIRST, WITH_STEP(a));
  else if (two) SDCZ(syr2, FIRST, WITH_STEP(y), WITH_STEP(a));
  else SDCZ(syr, FIRST, WITH_STEP(a));
#undef FIRST
  Matrix update = alpha.number() * x.value() * transposed((two ? y : x).value(), hermitian);
  if (two) update = both_ways(update, hermitian);
  HOLDS(a, real_diagonal(a.value() + update, hermitian));
}

// The operands of a batch of y = alpha op(A) x + beta y.
struct BatchedGemv {
  cudaDataType out = trial.type, scale = out;
  cublasOperation_t op = any_operation();
  Batch batch{3, bool(choose("scattered", 2))};
  int m = any_size(), n = any_size();
  Operand a{general(m, n), trial.type, batch};
  Operand x{forwards(op == CUBLAS_OP_N ? n : m), trial.type, batch};
  Operand y{forwards(op == CUBLAS_OP_N ? m : n), out, batch};
  Scalar alpha{scale}, beta{scale};

  void check() const {
    HOLDS(y, [&](int i) {
      return alpha.number() * applied(op, a.value(i)) * x.value(i) + beta.number() * y.value(i);
    });
  }
};

#define BATCHED_GEMV(g, with) \
  flag(g.op), dim(g.m), dim(g.n), g.alpha, with(g.a), with(g.x), g.beta, with(g.y), \
      dim(g.batch.count)

inline void gemv_batched() {
  BatchedGemv g;
  if (g.batch.scattered) SDCZ(gemvBatched, BATCHED_GEMV(g, POINTERS));
  else SDCZ(gemvStridedBatched, BATCHED_GEMV(g, WITH_STRIDE));
  g.check();
}
