#define RELAXED __ATOMIC_RELAXED

static const u16 SQUARES[16] = {0, 1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121, 144, 169, 196, 225};
CASE(constant_table, u32, SQUARES[a & 15] + "0123456789abcdef"[b & 15])

FUNCTION(divergent_loops, u32) {
  u64 hash = 0;
  for (u32 n = a % 1000 + 1, steps = 0; n != 1 && steps < 40; steps++) {
    n = n & 1 ? 3 * n + 1 : n / 2;
    if (n % 5 == b % 5) continue;
    if (n == c % 64) break;
    hash = mix(hash, n);
  }
  return hash;
}

FUNCTION(cases, u64) {
  switch (a % 9) {
  case 0: return b + c;
  case 1: b ^= c;
  case 2: return b * 3;
  case 4: return c ? b / c : 0;
  case 7: return b >> (c & 63);
  default: return a;
  }
}

FUNCTION(private_array, u64) {
  u32 words[40];
  i8 bytes[37];
  for (int i = 0; i < 40; i++) words[i] = a * i + b, bytes[i % 37] = c >> i;
  for (int i = 1; i < 12; i++)
    for (int j = i; j > 0 && words[j - 1] > words[j]; j--) {
      u32 held = words[j];
      words[j] = words[j - 1], words[j - 1] = held;
    }
  return mix(words[b % 40], bytes[a % 37]);
}

// An index into a vector stays in registers: the compiler uses s_set_gpr_idx_on.
FUNCTION(register_array, u32) {
  typedef VECTOR(u32, 32) Values;
  Values values;
  for (int i = 0; i < 32; i++) values[i] = a * i ^ b;
  values[c & 31] = 7;
  return mix(values[b & 31], values[a & 31]);
}

NOINLINE u64 fibonacci(u32 n) { return n < 2 ? n : mix(fibonacci(n - 1), fibonacci(n - 2)); }
CASE(recursion, u32, fibonacci(a % 7))

typedef struct { u64 parts[9]; i16 tail; } Large;
NOINLINE Large spread(Large large, u64 *sum) {
  for (int i = 0; i < 9; i++) *sum += large.parts[i] += large.tail * i;
  return large;
}
FUNCTION(structures, u64) {
  Large large = spread((Large){{a, b, c}, c}, &b);
  return mix(large.parts[a % 9], b);
}

NOINLINE u64 sum(u64 a, u64 b) { return a + b; }
NOINLINE u64 product(u64 a, u64 b) { return a * b; }
static u64 (*const OPERATIONS[])(u64, u64) = {sum, product, mix};
CASE(indirect_call, u64, OPERATIONS[c % 3](a, b))

// Before version 20, LLVM cannot do this with a length that differs between lanes.
#if __clang_major__ >= 20
FUNCTION(dynamic_stack, u32) {
  u32 count = a % 20 + 1, values[count];
  for (u32 i = 0; i < count; i++) values[i] = b * i;
  return sum(values[c % count], values[count - 1]);
}
#endif

// One pointer, and lanes that are in three different memories.
NOINLINE void bump(u64 *place, u64 by) { *place += by; }
KERNEL(flat_pointers) {
  SHARED u64 shared[LANES];
  EACH {
    u64 private = MINE.a;
    shared[t] = MINE.b;
    bump(MINE.c % 3 == 0 ? &private : MINE.c % 3 == 1 ? (u64 *)&shared[t] : (u64 *)&MINE.result, t);
    MINE.result ^= mix(private, shared[t]);
  }
}

KERNEL(prefix_sum) {
  SHARED u64 sums[2][LANES];
  EACH sums[0][t] = MINE.a;
  for (u32 step = 0; step < 8; step++)
    EACH sums[~step & 1][t] = sums[step & 1][t] + (t >> step ? sums[step & 1][t - (1 << step)] : 0);
  EACH MINE.result = sums[0][t];
}

#define EXCHANGE(name, type, ...)                                                                  \
  KERNEL(name) {                                                                                   \
    SHARED type values[2 * LANES];                                                                 \
    EACH values[t] = MINE.a, values[t + LANES] = (type)MINE.b;                                     \
    EACH {                                                                                         \
      type x = values[MINE.c % LANES], y = values[MINE.c % LANES + 64], z = values[t ^ 1];         \
      MINE.result = __VA_ARGS__;                                                                   \
    }                                                                                              \
  }
typedef VECTOR(u32, 3) Triple;
typedef VECTOR(u32, 4) Quad;
EXCHANGE(shared_i8, i8, mix(x, y) + (u8)z)
EXCHANGE(shared_i16, i16, mix(x, (u16)y) + z)
EXCHANGE(shared_u32, u32, mix(x, y) + z)
EXCHANGE(shared_u64, u64, mix(x, y) + z)
EXCHANGE(shared_triple, Triple, mix(x.x + x.y * x.z, y.z) + z.y)
EXCHANGE(shared_quad, Quad, mix(x.x + x.y * x.z - x.w, y.w) + z.y)

KERNEL(unaligned) {
  EACH {
    struct __attribute__((packed)) { u32 word; i16 half; u64 pair; } parts;
    __builtin_memcpy(&parts, (const void *)((GLOBAL u8 *)&MINE.a + t % 9), sizeof parts);
    MINE.result = mix(mix(parts.word, parts.half), parts.pair);
  }
}

// Only updates that commute, so that the lanes' order does not show.
#define UPDATES(cell)                                                                             \
  __atomic_fetch_add(cell(0), MINE.a, RELAXED), __atomic_fetch_sub(cell(0), MINE.b, RELAXED);  \
  __atomic_fetch_min(cell(1), MINE.a, RELAXED), __atomic_fetch_max(cell(2), MINE.b, RELAXED);  \
  __atomic_fetch_or(cell(3), MINE.a & 1ul << t % 64, RELAXED);                                   \
  __atomic_fetch_and(cell(4), MINE.b | ~(1ul << t % 64), RELAXED);                               \
  __atomic_fetch_xor(cell(5), MINE.c, __ATOMIC_SEQ_CST);                                         \
  seen = __atomic_load_n(cell(6), __ATOMIC_ACQUIRE);                                             \
  while (t % 8 == 0 && !__atomic_compare_exchange_n(cell(6), &seen, seen * (MINE.a | 1), 0, RELAXED, RELAXED)) {}

#define IN_LDS(n) &cells[n]
#define IN_RECORDS(n) (GLOBAL typeof(seen) *)&RECORD(2 * n + t / 8 % 2).result
#define ATOMICS(type)                                                                              \
  KERNEL(shared_atomics_##type) {                                                                  \
    SHARED type cells[7];                                                                          \
    EACH if (t < 7) cells[t] = MINE.c;                                                             \
    EACH { type seen; UPDATES(IN_LDS) }                                                            \
    EACH MINE.result = cells[t % 7];                                                               \
  }                                                                                                \
  KERNEL(global_atomics_##type) {                                                                  \
    EACH MINE.result = MINE.c;                                                                     \
    EACH { type seen; UPDATES(IN_RECORDS) }                                                        \
  }
ATOMICS(u32)
ATOMICS(i32)
ATOMICS(u64)
ATOMICS(i64)

// Small whole numbers add exactly in any order.
KERNEL(float_atomics) {
  SHARED float single;
  SHARED double twice;
  EACH if (t == 0) single = twice = 0;
  EACH {
    __atomic_fetch_add(&single, (u8)MINE.a, RELAXED);
    __atomic_fetch_add(&twice, (i16)MINE.b, RELAXED);
    __atomic_fetch_add((GLOBAL float *)&RECORD(t % 2).result, (u8)MINE.c, RELAXED);
    __atomic_fetch_add((GLOBAL double *)&RECORD(2 + t % 2).result, (i16)MINE.c, RELAXED);
  }
  EACH if (t > 3) MINE.result = mix(BITS(single), BITS(twice));
}
