// Batched factorisations and what is solved with them.
#pragma once
#include "blas_operand.h"

constexpr Batch SYSTEMS{3, true};

// One status for each system of a batch, in the device's memory.
struct Statuses : Operand {
  Statuses() : Operand(strided(SYSTEMS.count, 1), CUDA_R_32I) {}
  void check_clear() const { HOLDS(*this, Matrix(SYSTEMS.count, 1)); }
};

// Well conditioned systems. If pivoting is allowed, their rows are shuffled so that it is needed.
struct Factored {
  bool pivoting = choose("pivoting", 2);
  int n = any_size();
  Operand a{general(n, n), trial.type, SYSTEMS}, rows{general(n, SYSTEMS.count, 0), CUDA_R_32I};
  int *pivots = pivoting ? (int *)rows : nullptr;

  Factored() {
    a.condition();
    for (int b = 0; pivoting && b < SYSTEMS.count; b++) {
      Matrix shuffled = a.value(b);
      for (int i = 0; i < n; i++) swap_rows(shuffled, i, draw(n));
      a.set(shuffled, b);
    }
    Statuses statuses;
    SDCZ_NARROW(getrfBatched, dim(n), a.pointers(), a.step(), pivots, statuses, SYSTEMS.count);
    statuses.check_clear();
  }
};

inline void getrf() {
  Factored f;
  Matrix pivots = f.rows.now();
  for (int b = 0; b < SYSTEMS.count; b++) {
    Matrix permuted = f.a.value(b), lu = f.a.now(b);
    for (int i = 0; f.pivoting && i < f.n; i++) {
      int row = pivots(i, b).real() - 1;
      EXPECT(i <= row && row < f.n);
      swap_rows(permuted, i, row);
    }
    CHECK_CLOSE(unit_lower_part(lu) * upper_part(lu), permuted, trial.type);
  }
}

inline void getrf_names_the_zero_pivot() {
  int n = 5;
  Operand a(general(n, n), trial.type, SYSTEMS), pivots(strided(n * SYSTEMS.count, 1), CUDA_R_32I);
  for (int b = 0; b < SYSTEMS.count; b++) {
    Matrix singular = identity(n);
    singular(b, b) = b == 0;
    a.set(singular, b);
  }
  Statuses statuses;
  SDCZ_NARROW(getrfBatched, n, a.pointers(), a.step(), pivots, statuses, SYSTEMS.count);
  HOLDS(statuses, tabulate(SYSTEMS.count, 1, [](int b, int) { return b ? b + 1 : 0; }));
}

inline void getrs() {
  auto op = any_operation();
  Factored f;
  int sides = any_size(), info = 1;
  Operand x(general(f.n, sides), trial.type, SYSTEMS);
  SDCZ_NARROW(getrsBatched, op, dim(f.n), dim(sides), f.a.pointers(), f.a.checked_step(), f.pivots,
              x.pointers(), x.checked_step(), &info, SYSTEMS.count);
  EXPECT(info == 0);
  HOLDS(x, [&](int b) { return inverse(applied(op, f.a.value(b))) * x.value(b); });
}

inline void getri() {
  Factored f;
  Operand c(general(f.n, f.n), trial.type, SYSTEMS);
  Statuses statuses;
  SDCZ_NARROW(getriBatched, dim(f.n), f.a.pointers(), f.a.checked_step(), f.pivots, c.pointers(),
              c.checked_step(), statuses, SYSTEMS.count);
  statuses.check_clear();
  HOLDS(c, [&](int b) { return inverse(f.a.value(b)); });
}

inline void geqrf() {
  int m = any_size(), n = any_size(), steps = std::min(m, n), info = 1;
  Operand a(general(m, n), trial.type, SYSTEMS), tau(strided(steps, 1), trial.type, SYSTEMS);
  SDCZ_NARROW(geqrfBatched, dim(m), dim(n), a.pointers(), a.checked_step(), tau.pointers(), &info,
              SYSTEMS.count);
  EXPECT(info == 0);
  for (int b = 0; b < SYSTEMS.count; b++) {
    Matrix qr = a.now(b), scales = tau.now(b), vectors = unit_lower_part(qr), q = identity(m);
    for (int j = 0; j < steps; j++) {
      Matrix v = tabulate(m, 1, [&](int i, int) { return vectors(i, j); });
      q = q * (identity(m) + -scales(j) * v * transposed(v, true));
    }
    CHECK_CLOSE(q * upper_part(qr), a.value(b), trial.type);
    CHECK_CLOSE(q * transposed(q, true), identity(m), trial.type);
  }
}

inline void gels() {
  int n = any_size(), m = n + draw(4), sides = any_size(), info = 1;
  Operand a(general(m, n), trial.type, SYSTEMS), c(general(m, sides), trial.type, SYSTEMS);
  Statuses statuses;
  int *wanted = choose("statuses", 2) ? (int *)statuses : nullptr;
  a.condition();
  SDCZ_NARROW(gelsBatched, CUBLAS_OP_N, dim(m), dim(n), dim(sides), a.pointers(), a.checked_step(),
              c.pointers(), c.checked_step(), &info, wanted, SYSTEMS.count);
  EXPECT(info == 0);
  if (wanted) statuses.check_clear();
  for (int b = 0; b < SYSTEMS.count; b++) {
    Matrix adjoint = transposed(a.value(b), true);
    CHECK_CLOSE(c.now(b), inverse(adjoint * a.value(b)) * adjoint * c.value(b), trial.type);
  }
}
