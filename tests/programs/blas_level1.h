// Level 1: vectors.
#pragma once
#include "blas_operand.h"

inline double magnitude(Number x) { return fabs(x.real()) + fabs(x.imag()); }

inline Number norm_of(const Matrix &x) { return sqrt((transposed(x, true) * x)(0)); }

inline Number sum_of(const Matrix &x) {
  Number total = 0;
  for (Number element : x.numbers) total += magnitude(element);
  return total;
}

// Where the largest element is, from 1, or with a sign of -1 the smallest.
inline Number position_of_most(int sign, const Matrix &x) {
  auto less = [=](Number a, Number b) { return sign * magnitude(a) < sign * magnitude(b); };
  return 1 + max_element(x.numbers.begin(), x.numbers.end(), less) - x.numbers.begin();
}

inline void check_rotated(const Operand &x, const Operand &y, Number c, Number s) {
  HOLDS(x, c * x.value() + s * y.value());
  HOLDS(y, c * y.value() + -conj(s) * x.value());
}

inline void axpy() {
  int n = any_size();
  Operand x(either_way(n)), y(either_way(n));
  Scalar alpha;
  SDCZ(axpy, n, alpha, x, x.step(), y, y.step());
  HOLDS(y, alpha.number() * x.value() + y.value());
}

inline void copy_and_swap() {
  int n = any_size(), swap = choose("swap", 2);
  Operand x(either_way(n)), y(either_way(n));
  if (swap) SDCZ(swap, n, x, x.step(), y, y.step());
  else SDCZ(copy, n, x, x.step(), y, y.step());
  HOLDS(y, x.value());
  HOLDS(x, (swap ? y : x).value());
}

inline void scal() {
  int n = any_size(), by_real = choose("real", 2);
  Operand x(forwards(n));
  Scalar alpha(by_real ? real_type() : trial.type);
  if (by_real) CALL4(Sscal, Dscal, Csscal, Zdscal, n, alpha, x, x.step());
  else SDCZ(scal, n, alpha, x, x.step());
  HOLDS(x, alpha.number() * x.value());
}

inline void dot() {
  int n = any_size(), conjugate = choose("conjugate", 2);
  Operand x(either_way(n)), y(either_way(n));
  Result result;
  if (conjugate) CALL4(Sdot, Ddot, Cdotc, Zdotc, n, x, x.step(), y, y.step(), result);
  else CALL4(Sdot, Ddot, Cdotu, Zdotu, n, x, x.step(), y, y.step(), result);
  HOLDS(result, transposed(x.value(), conjugate) * y.value());
}

// The sums and searches give 0 for no elements, and for an increment that is not positive.
struct Reduced {
  int n = any_size();
  Operand x{forwards(n)};
  int empty = choose("empty", 3);
  int count = empty == 1 ? 0 : n, step = empty == 2 ? 0 : x.step();
};

inline void nrm2_and_asum() {
  Reduced r;
  Result norm(real_type()), sum(real_type());
  CALL4(Snrm2, Dnrm2, Scnrm2, Dznrm2, r.count, r.x, r.step, norm);
  CALL4(Sasum, Dasum, Scasum, Dzasum, r.count, r.x, r.step, sum);
  HOLDS(norm, r.empty ? 0 : norm_of(r.x.value()));
  HOLDS(sum, r.empty ? 0 : sum_of(r.x.value()));
}

inline void amax_and_amin() {
  Reduced r;
  cudaDataType index = trial.wide ? CUDA_R_64I : CUDA_R_32I;
  Result most(index), least(index);
  CALL4(Isamax, Idamax, Icamax, Izamax, r.count, r.x, r.step, most);
  CALL4(Isamin, Idamin, Icamin, Izamin, r.count, r.x, r.step, least);
  HOLDS(most, r.empty ? 0 : position_of_most(1, r.x.value()));
  HOLDS(least, r.empty ? 0 : position_of_most(-1, r.x.value()));
}

inline void rot() {
  int n = any_size(), by_real = choose("real", 2);
  Operand x(either_way(n)), y(either_way(n));
  Scalar c(real_type()), s(by_real ? real_type() : trial.type);
  if (by_real) CALL4(Srot, Drot, Csrot, Zdrot, n, x, x.step(), y, y.step(), c, s);
  else SDCZ(rot, n, x, x.step(), y, y.step(), c, s);
  check_rotated(x, y, c.number(), s.number());
}

// Whether to try the Ex form of a routine that has one for real types.
inline bool by_type() { return !is_complex(trial.type) && choose("ex", 2); }
#define AND_TYPE(operand) operand, operand.type

inline void rotg() {
  Result a, b, c(real_type()), s;
  if (by_type()) CALL(NARROW(RotgEx, a, AND_TYPE(b), c, AND_TYPE(s), trial.type));
  else SDCZ_NARROW(rotg, a, b, c, s);
  Number x = a.number(), y = b.number();
  bool by_first = is_complex(trial.type) || abs(x) > abs(y);
  Number r = (by_first ? x / abs(x) : y / abs(y)) * hypot(abs(x), abs(y));
  HOLDS(a, r);
  HOLDS(c, x / r);
  HOLDS(s, conj(y / r));
  if (!is_complex(trial.type)) CHECK_CLOSE(b.now(), by_first ? y / r : r / x, trial.type);
}

// The 2 by 2 matrix that a flag and four numbers stand for.
inline Matrix modified_rotation(const Matrix &parameters) {
  double form = parameters(0).real();
  Matrix h = tabulate(2, 2, [&](int i, int j) { return parameters(1 + i + 2 * j); });
  if (form == 0) h(0, 0) = h(1, 1) = 1;
  if (form == 1) h(1, 0) = -1, h(0, 1) = 1;
  return form == -2 ? identity(2) : h;
}

inline void rotm() {
  int n = any_size();
  Operand x(either_way(n)), y(either_way(n));
  Scalar parameters(trial.type, 5);
  Matrix given = parameters.value();
  given(0) = choose("form", 4) - 2;
  parameters.set(given);
  if (by_type())
    CALL1(RotmEx, n, AND_TYPE(x), x.step(), AND_TYPE(y), y.step(), AND_TYPE(parameters), x.type);
  else CALL2(Srotm, Drotm, n, x, x.step(), y, y.step(), parameters);
  Matrix h = modified_rotation(given);
  HOLDS(x, h(0, 0) * x.value() + h(0, 1) * y.value());
  HOLDS(y, h(1, 0) * x.value() + h(1, 1) * y.value());
}

inline void rotmg() {
  Result d1, d2, x, y, parameters(trial.type, 5);
  d1.set(d1.number() + 2.0);
  d2.set(d2.number() + 2.0);
  if (by_type())
    CALL(NARROW(RotmgEx, AND_TYPE(d1), AND_TYPE(d2), AND_TYPE(x), AND_TYPE(y), AND_TYPE(parameters),
                trial.type));
  else CALL(BY_PRECISION(NARROW, Srotmg, Drotmg, d1, d2, x, y, parameters));
  Matrix h = modified_rotation(parameters.now());
  CHECK_CLOSE(x.now(), h(0, 0) * x.number() + h(0, 1) * y.number(), trial.type);
  CHECK_CLOSE(h(1, 0) * x.number() + h(1, 1) * y.number(), Number(0), trial.type);
  Number length = d1.number() * norm(x.number()) + d2.number() * norm(y.number());
  CHECK_CLOSE(d1.now() * x.now() * x.now(), length, trial.type);
}

// The Ex forms compute in single precision where the data has half.
inline cudaDataType execution_type() {
  return trial.type == CUDA_R_16F || trial.type == CUDA_R_16BF ? CUDA_R_32F : trial.type;
}

inline void axpy_and_scal_ex() {
  int n = any_size();
  cudaDataType type = trial.type, wider = execution_type();
  Operand x(forwards(n)), y(either_way(n));
  Scalar alpha(wider);
  CALL1(AxpyEx, n, alpha, wider, x, type, x.step(), y, type, y.step(), wider);
  CALL1(ScalEx, n, alpha, wider, x, type, x.step(), wider);
  HOLDS(y, alpha.number() * x.value() + y.value());
  HOLDS(x, alpha.number() * x.value());
}

inline void dot_and_nrm2_ex() {
  int n = any_size();
  cudaDataType type = trial.type, wider = execution_type();
  Operand x(forwards(n)), y(either_way(n));
  Result plain, conjugated, norm(is_complex(type) ? real_type() : type);
  CALL1(DotEx, n, x, type, x.step(), y, type, y.step(), plain, type, wider);
  CALL1(DotcEx, n, x, type, x.step(), y, type, y.step(), conjugated, type, wider);
  CALL1(Nrm2Ex, n, x, type, x.step(), norm, norm.type, is_complex(type) ? norm.type : wider);
  HOLDS(plain, transposed(x.value(), false) * y.value());
  HOLDS(conjugated, transposed(x.value(), true) * y.value());
  HOLDS(norm, norm_of(x.value()));
}
