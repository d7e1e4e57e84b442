#define F(name) __builtin_elementwise_##name
// C leaves open what minimum and maximum do with zeros of both signs and with signalling NaNs.
#define ORDINARY(x) ((x) != 0 && (x) == (x))

#define ARITHMETIC(type)                                                                           \
  CASE(add_##type, type, mix(BITS(a + b), BITS(c - F(abs)(a))))                                    \
  CASE(multiply_##type, type, -a * b + c)                                                          \
  CASE(divide_##type, type, a / b)                                                                 \
  CASE(reciprocal_##type, type, (type)1 / a)                                                       \
  CASE(root_##type, type, F(sqrt)(a))                                                              \
  CASE(whole_##type, type, mix(mix(BITS(F(floor)(a)), BITS(F(ceil)(a))), mix(BITS(F(trunc)(b)), BITS(F(rint)(c))))) \
  CASE(round_##type, type, F(round)(a))                                                            \
  CASE(sign_##type, type, F(copysign)(a, b))                                                       \
  CASE(extremes_##type, type, ORDINARY(a) && ORDINARY(b) && ORDINARY(c) ? F(min)(F(max)(a, b), c) : a) \
  CASE(clamp_##type, type, ORDINARY(a * b) ? F(min)(F(max)(a * b, (type)0), (type)1) : a)          \
  CASE(order_##type, type, (a < b) | (a >= c) << 1 | (a != b) << 2 | !(b > c) << 3 | __builtin_islessgreater(a, c) << 4) \
  CASE(class_##type, type, __builtin_isfpclass(a, 0x154) | __builtin_isfpclass(b, 0x098) << 1 | __builtin_isfpclass(c, 0x20f) << 2) \
  CASE(to_i32_##type, type, F(abs)(a) < 2e9 ? mix((i32)a, (u32)F(abs)(a)) : 0)                     \
  CASE(to_i64_##type, type, F(abs)(a) < 9e18 ? mix((i64)a, (u64)F(abs)(a)) : 0)                    \
  CASE(from_32_##type, u32, mix(mix(BITS((type)a), BITS((type)(i32)b)), mix(BITS((type)(u8)(c >> 8)), BITS((type)(i16)c)))) \
  CASE(from_64_##type, u64, mix(BITS((type)a), BITS((type)(i64)b)))                                \
  CASE(convert_##type, type, mix(mix(BITS((f16)a), BITS((float)a)), BITS((double)a)))

ARITHMETIC(f16)
ARITHMETIC(float)
ARITHMETIC(double)

CASE(fused_float, float, mix(BITS(F(fma)(a, b, c)), BITS(F(fma)(a, 1.7f, -c) + F(fma)(a, b, 3.3f))))
CASE(fused_double, double, F(fma)(a, -b, c))
CASE(mixed, f16, F(fma)((float)a, -(float)b, (float)c))
CASE(scale_float, float, __builtin_ldexpf(a, AS(i32, b) % 300))
CASE(scale_double, double, __builtin_ldexp(a, AS(i64, b) % 2200))

FUNCTION(split, double) {
  int single = 0, twice = 0;
  if (!__builtin_isfinite(a) || !__builtin_isfinite((float)b)) return 0;
  u64 hash = mix(BITS(__builtin_frexp(a, &twice)), BITS(__builtin_frexpf(b, &single)));
  return mix(mix(hash, single), twice);
}

FUNCTION(packed_halves, u32) {
  typedef VECTOR(f16, 2) V;
  V x = AS(V, a), y = AS(V, b), result = (x.yx * -y + AS(V, c).xx) * (f16)2 + (V){1, 0};
  return mix(BITS(result.x), BITS(result.y));
}

FUNCTION(packed_floats, u64) {
  typedef VECTOR(float, 2) V;
  V x = AS(V, a), y = AS(V, b), result = F(fma)(x.yx, -y, AS(V, c).yy) * x + 1.0f;
  return mix(BITS(result.x), BITS(result.y));
}
