// What each rank contributes to a collective, and what the host makes of the contributions.
// Inputs are chosen so that no result but an average depends on the order of the reduction:
// integers wrap, and floating-point values have few enough bits for their sums to be exact.
#pragma once
#include <math.h>
#include <nccl.h>
#include <stdbool.h>
#include <string.h>

struct Type {
  const char *name;
  ncclDataType_t id;
  size_t bytes;
  bool is_signed;
  // The significand's bits, with the hidden one; 0 for integers.
  int precision;
};

static const struct Type TYPES[] = {
    {"int8", ncclInt8, 1, true},           {"uint8", ncclUint8, 1, false},
    {"int32", ncclInt32, 4, true},         {"uint32", ncclUint32, 4, false},
    {"int64", ncclInt64, 8, true},         {"uint64", ncclUint64, 8, false},
    {"float16", ncclFloat16, 2, true, 11}, {"float32", ncclFloat32, 4, true, 24},
    {"float64", ncclFloat64, 8, true, 53}, {"bfloat16", ncclBfloat16, 2, true, 8},
};
// These are only moved, so their bits are treated as integers.
static const struct Type FP8_TYPES[] = {{"e4m3", ncclFloat8e4m3, 1}, {"e5m2", ncclFloat8e5m2, 1}};

// The first five have the values of `ncclRedOp_t`.
enum Reduction { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE, HOST_SCALED, DEVICE_SCALED, REDUCTIONS };

struct Inputs {
  const struct Type *type;
  enum Reduction reduction;
  int ranks;
  // Differs between trials, so that one cannot pass on what another left behind.
  uint64_t seed;
};

static inline int exponent_bias(const struct Type *type) {
  return (1 << (8 * type->bytes - type->precision - 1)) - 1;
}

// The bits of zero or of a normal number, rounded towards zero.
static inline uint64_t encode(const struct Type *type, double value) {
  if (value == 0) return 0;
  int exponent, fraction_bits = type->precision - 1;
  uint64_t significand = ldexp(frexp(fabs(value), &exponent), type->precision);
  uint64_t biased = exponent - 1 + exponent_bias(type), sign = value < 0;
  uint64_t fraction = significand - (1ull << fraction_bits);
  return sign << (8 * type->bytes - 1) | biased << fraction_bits | fraction;
}

static inline double decode(const struct Type *type, uint64_t bits) {
  int fraction_bits = type->precision - 1, bias = exponent_bias(type);
  int biased = (bits >> fraction_bits) & (2 * bias + 1);
  uint64_t hidden = 1ull << fraction_bits, fraction = bits & (hidden - 1);
  double size = biased ? ldexp(hidden + fraction, biased - bias - fraction_bits) : 0;
  return bits >> (8 * type->bytes - 1) & 1 ? -size : size;
}

static inline __int128 widen(const struct Type *type, uint64_t bits) {
  int unused = 64 - 8 * type->bytes;
  if (type->is_signed) return (int64_t)(bits << unused) >> unused;
  return bits << unused >> unused;
}

// The largest floating-point input. Five bits are left for eight ranks that scale by up to 3.
static inline int64_t largest_input(const struct Type *type) {
  return 1ll << (type->precision - 5);
}

// What a rank multiplies by in a pre-multiplied sum.
static inline uint64_t scalar_of(const struct Type *type, int rank) {
  int factor = 3 - rank % 3;
  return type->precision ? encode(type, factor / 2.0) : (uint64_t)factor;
}

static inline uint64_t input(const struct Inputs *in, int rank, size_t index) {
  uint64_t random = (in->seed << 32) + ((uint64_t)rank << 24) + index;
  for (int round = 0; round < 3; round++) random = (random ^ random >> 29) * 0x9e3779b97f4a7c15;
  random ^= random >> 32;
  const struct Type *type = in->type;
  if (!type->precision) {
    // An average's sum must not overflow, and a product of even numbers soon becomes zero.
    if (in->reduction == AVERAGE) return random % 31 - (type->is_signed ? 15 : 0);
    return in->reduction == PRODUCT ? random | 1 : random;
  }
  static const double FACTORS[] = {-2, -1, -0.5, 0.5, 1, 2, 1.5, -1.5};
  if (in->reduction == PRODUCT) return encode(type, FACTORS[random % (rank < 4 ? 8 : 6)]);
  int64_t largest = largest_input(type);
  return encode(type, (int64_t)(random % (2 * largest + 1)) - largest);
}

static inline uint64_t reduce_integers(const struct Inputs *in, size_t index) {
  __int128 result = 0;
  for (int rank = 0; rank < in->ranks; rank++) {
    __int128 value = widen(in->type, input(in, rank, index));
    if (in->reduction >= HOST_SCALED) value *= scalar_of(in->type, rank);
    if (rank == 0) result = value;
    else if (in->reduction == PRODUCT) result = (uint64_t)result * (uint64_t)value;
    else if (in->reduction == MAXIMUM) result = value > result ? value : result;
    else if (in->reduction == MINIMUM) result = value < result ? value : result;
    else result += value;
  }
  return in->reduction == AVERAGE ? result / in->ranks : result;
}

static inline uint64_t reduce_reals(const struct Inputs *in, size_t index) {
  double result = 0;
  for (int rank = 0; rank < in->ranks; rank++) {
    double value = decode(in->type, input(in, rank, index));
    if (in->reduction >= HOST_SCALED) value *= decode(in->type, scalar_of(in->type, rank));
    if (rank == 0) result = value;
    else if (in->reduction == PRODUCT) result *= value;
    else if (in->reduction == MAXIMUM) result = fmax(result, value);
    else if (in->reduction == MINIMUM) result = fmin(result, value);
    else result += value;
  }
  return encode(in->type, in->reduction == AVERAGE ? result / in->ranks : result);
}

static inline uint64_t reduced(const struct Inputs *in, size_t index) {
  return in->type->precision ? reduce_reals(in, index) : reduce_integers(in, index);
}

// Whether a result that differs from the reference is right all the same. An average is a sum of
// inputs times the rounded 1/ranks, which is exact only if the ranks number a power of two.
static inline bool within_rounding(const struct Inputs *in, uint64_t got, uint64_t wanted) {
  const struct Type *type = in->type;
  if (!type->precision || in->reduction != AVERAGE || !(in->ranks & (in->ranks - 1))) return false;
  double rounding = ldexp(largest_input(type), -type->precision);
  return fabs(decode(type, got) - decode(type, wanted)) <= (in->ranks + 3) * rounding;
}
