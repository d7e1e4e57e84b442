// Lets one C source be a gfx942 kernel or a host function that does a workgroup's work.
//
// A kernel has a record for each lane: three inputs and a result. Its body is a series of EACH
// statements. On the device each lane runs one and then meets the others at a barrier; on the host
// it is a loop over the lanes.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long u64;
typedef long i64;
typedef _Float16 f16;
typedef struct { u64 a, b, c, result; } Record;

#define LANES 256
#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define NOINLINE static __attribute__((noinline))

#ifdef __AMDGCN__
#define GLOBAL __attribute__((address_space(1)))
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define KERNEL(name) __attribute__((amdgpu_kernel, visibility("protected"))) void name(GLOBAL Record *all)
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define EACH for (u32 t = __builtin_amdgcn_workitem_id_x(), once = 1; once; once = 0, barrier())
static void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
#define GLOBAL
#define SHARED static _Thread_local
#define KERNEL(name) void name(Record *all, u32 group)
#define GROUP group
#define EACH for (u32 t = 0; t < LANES; t++)
#endif

#define RECORD(lane) all[GROUP * LANES + (lane)]
#define MINE RECORD(t)
#define AS(type, value) __builtin_bit_cast(type, value)

// Which NaN an operation gives is the one thing that host and device may disagree on.
static u64 from_f16(f16 x) { return x != x ? 1 : AS(u16, x); }
static u64 from_f32(float x) { return x != x ? 1 : AS(u32, x); }
static u64 from_f64(double x) { return x != x ? 1 : AS(u64, x); }
static u64 mix(u64 hash, u64 value) { return (hash << 7 | hash >> 57) * 0x9e3779b97f4a7c15 + value; }
#define BITS(x) _Generic((x), f16: from_f16, float: from_f32, double: from_f64, default: from_u64)(x)
static u64 from_u64(u64 x) { return x; }

// A kernel whose lanes each compute a function of a, b and c, the first bytes of their inputs.
#define FUNCTION(name, type)                                                                       \
  static u64 name##_lane(type a, type b, type c);                                                  \
  KERNEL(name) {                                                                                   \
    EACH MINE.result = name##_lane(*(GLOBAL type *)&MINE.a, *(GLOBAL type *)&MINE.b,               \
                                   *(GLOBAL type *)&MINE.c);                                       \
  }                                                                                                \
  static u64 name##_lane(type a, type b, type c)
#define CASE(name, type, ...) FUNCTION(name, type) { return BITS((__VA_ARGS__)); }

// The same on the first lane's inputs, which makes the compiler use the scalar unit.
#define UNIFORM(name, type, ...)                                                                   \
  KERNEL(name) {                                                                                   \
    type a = RECORD(0).a, b = RECORD(0).b, c = RECORD(0).c;                                        \
    EACH MINE.result = (__VA_ARGS__);                                                              \
  }
