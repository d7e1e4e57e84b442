// Dense matrices of complex doubles on the host: what cuBLAS's results are compared with.
#pragma once
#include <cublas_v2.h>

#include <complex>
#include <vector>

using Number = std::complex<double>;

struct Matrix {
  int rows, columns;
  std::vector<Number> numbers;

  Matrix(int rows, int columns) : rows(rows), columns(columns), numbers(rows * columns) {}
  Matrix(Number only) : rows(1), columns(1), numbers{only} {}
  Number &operator()(int i, int j = 0) { return numbers[i + j * rows]; }
  Number operator()(int i, int j = 0) const { return numbers[i + j * rows]; }
};

template <class Element> Matrix tabulate(int rows, int columns, Element element) {
  Matrix made(rows, columns);
  for (int j = 0; j < columns; j++)
    for (int i = 0; i < rows; i++) made(i, j) = element(i, j);
  return made;
}

inline Matrix operator+(const Matrix &a, const Matrix &b) {
  return tabulate(a.rows, a.columns, [&](int i, int j) { return a(i, j) + b(i, j); });
}

inline Matrix operator*(Number scale, const Matrix &a) {
  return tabulate(a.rows, a.columns, [&](int i, int j) { return scale * a(i, j); });
}

inline Matrix operator*(const Matrix &a, const Matrix &b) {
  return tabulate(a.rows, b.columns, [&](int i, int j) {
    Number sum = 0;
    for (int l = 0; l < a.columns; l++) sum += a(i, l) * b(l, j);
    return sum;
  });
}

inline Matrix identity(int n) {
  return tabulate(n, n, [](int i, int j) { return double(i == j); });
}

inline Matrix transposed(const Matrix &a, bool conjugate) {
  return tabulate(a.columns, a.rows,
                  [&](int i, int j) { return conjugate ? conj(a(j, i)) : a(j, i); });
}

inline Matrix applied(cublasOperation_t op, const Matrix &a) {
  return op == CUBLAS_OP_N ? a : transposed(a, op == CUBLAS_OP_C);
}

// `a` times `b`, with `a` on the given side.
inline Matrix product(cublasSideMode_t side, const Matrix &a, const Matrix &b) {
  return side == CUBLAS_SIDE_LEFT ? a * b : b * a;
}

// Hermitian routines take the diagonal to be real, and leave it so.
inline Matrix real_diagonal(Matrix a, bool hermitian) {
  for (int i = 0; hermitian && i < a.rows; i++) a(i, i).imag(0);
  return a;
}

// The symmetric or Hermitian matrix of which `half` is one triangle.
inline Matrix mirrored(const Matrix &half, bool hermitian) {
  Matrix whole = half + transposed(half, hermitian);
  for (int i = 0; i < half.rows; i++) whole(i, i) /= 2;
  return whole;
}

inline Matrix with_diagonal(cublasDiagType_t diagonal, Matrix a) {
  for (int i = 0; diagonal == CUBLAS_DIAG_UNIT && i < a.rows; i++) a(i, i) = 1;
  return a;
}

inline Matrix upper_part(const Matrix &a) {
  return tabulate(a.rows, a.columns, [&](int i, int j) { return i <= j ? a(i, j) : 0; });
}

inline Matrix unit_lower_part(const Matrix &a) {
  return tabulate(a.rows, a.columns, [&](int i, int j) { return i > j ? a(i, j) : i == j; });
}

inline void swap_rows(Matrix &a, int one, int other) {
  for (int j = 0; j < a.columns; j++) std::swap(a(one, j), a(other, j));
}

// Gauss-Jordan elimination with partial pivoting.
inline Matrix inverse(Matrix a) {
  int n = a.rows;
  Matrix b = identity(n);
  for (int k = 0; k < n; k++) {
    int pivot = k;
    for (int i = k; i < n; i++)
      if (abs(a(i, k)) > abs(a(pivot, k))) pivot = i;
    swap_rows(a, k, pivot);
    swap_rows(b, k, pivot);
    Number divisor = a(k, k);
    for (int j = 0; j < n; j++) a(k, j) /= divisor, b(k, j) /= divisor;
    for (int i = 0; i < n; i++) {
      Number factor = i == k ? 0 : a(i, k);
      for (int j = 0; j < n; j++) a(i, j) -= factor * a(k, j), b(i, j) -= factor * b(k, j);
    }
  }
  return b;
}
