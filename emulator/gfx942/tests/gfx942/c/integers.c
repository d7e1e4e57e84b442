#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
#define WIDTH(type) (8 * sizeof(type))
#define BOTH(name, type, ...) CASE(name##_##type, type, __VA_ARGS__) UNIFORM(s_##name##_##type, type, __VA_ARGS__)

#define ARITHMETIC(type)                                                                           \
  BOTH(sums, type, mix((type)(a * b + c), (type)(a - b - c)))                                      \
  BOTH(quotient, type, b == 0 || b == (type)-1 ? 0 : mix(a / b, a % b))                            \
  BOTH(by_constant, type, mix(a / 7, b % 100))                                                     \
  BOTH(shifts, type, mix((type)(a << (b & WIDTH(type) - 1)), a >> (c & WIDTH(type) - 1)))          \
  BOTH(logic, type, mix((type)(a & b | ~a & c), (type)(~(a ^ b) | c >> 3 & 15)))                   \
  BOTH(order, type, (a < b) | (a <= c) << 1 | (b == c) << 2 | (a > 5) << 3 | (b >= c) << 4)        \
  BOTH(extremes, type, mix(MIN(MIN(a, b), c), MAX(MIN(a, b), MIN(MAX(a, b), c))))                  \
  BOTH(saturating, type, mix(__builtin_elementwise_add_sat(a, b), __builtin_elementwise_sub_sat(a, c)))

ARITHMETIC(i8)
ARITHMETIC(u16)
ARITHMETIC(i16)
ARITHMETIC(u32)
ARITHMETIC(i32)
ARITHMETIC(u64)
ARITHMETIC(i64)

BOTH(high, u32, (u64)a * b >> 32)
BOTH(high, i32, (i64)a * b + c)
BOTH(high, u64, (u64)((unsigned __int128)a * b >> 64))
BOTH(high, i64, (u64)(((__int128)a * b + c) >> 61))
BOTH(narrow, i32, mix((a << 8 >> 8) * (i64)(b << 8 >> 8), (a & 0xffffff) * (b & 0xffff) + c))
BOTH(counts, u32, __builtin_popcount(a) | __builtin_clzg(b, 32) << 8 | __builtin_ctzg(c, 32) << 16)
BOTH(counts, u64, __builtin_popcountl(a) | __builtin_clzg(b, 64) << 8 | __builtin_ctzg(c, 64) << 16)
BOTH(signs, i32, mix(__builtin_clrsb(a), b < 0 ? -b : b))
BOTH(reverse, u32, mix(__builtin_bitreverse32(a), __builtin_bswap32(b) + __builtin_rotateleft32(a, c)))
BOTH(reverse, u64, mix(__builtin_bitreverse64(a), __builtin_bswap64(b) + __builtin_rotateright64(a, c)))
BOTH(fields, i32, mix(a << 5 >> 20, (u32)b >> (c & 15) & (1u << (a & 15)) - 1))
BOTH(bytes, u32, mix((a >> 8 & 255) + (b >> 24) * (i8)(c >> 16), a & 0xff00 | b >> 24 | c << 16))
BOTH(overflow, i32, __builtin_add_overflow(a, b, &(i32){0}) | __builtin_mul_overflow(a, c, &(i32){0}) << 1)

#define PACKED(name, type, count)                                                                  \
  FUNCTION(name, u64) {                                                                            \
    typedef VECTOR(type, count) V;                                                                 \
    V x = AS(V, a), y = AS(V, b), z = AS(V, c);                                                    \
    u64 hash = mix(AS(u64, x * y + z.yxwz##count), AS(u64, MAX(x, y) - MIN(x, z)));                \
    hash = mix(hash, AS(u64, __builtin_elementwise_add_sat(x, y) >> (z & 7)));                     \
    return mix(hash, AS(u64, __builtin_elementwise_sub_sat(x, z) << (y & 7)));                     \
  }
#define yxwz4 yxwz
#define yxwz8 s10325476
PACKED(packed_u16, u16, 4)
PACKED(packed_i16, i16, 4)
PACKED(packed_u8, u8, 8)

FUNCTION(dot_products, u32) {
  i32 signed_sum = c;
  u32 unsigned_sum = c;
  for (int shift = 0; shift < 32; shift += 8) {
    signed_sum += (i8)(a >> shift) * (i8)(b >> shift);
    unsigned_sum += (u8)(a >> shift) * (u8)(b >> shift);
  }
  return mix(signed_sum, unsigned_sum);
}
