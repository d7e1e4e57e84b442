#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define GLOBAL __attribute__((address_space(1)))
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define TILE 16

static void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The textbook product through LDS. `a`, `b` and `c` follow each other; the grid gives their size.
KERNEL product(GLOBAL float *a) {
  SHARED float from_a[TILE][TILE], from_b[TILE][TILE];
  unsigned n = __builtin_amdgcn_grid_size_x();
  GLOBAL float *b = a + n * n, *c = b + n * n;
  unsigned x = __builtin_amdgcn_workitem_id_x(), y = __builtin_amdgcn_workitem_id_y();
  unsigned column = __builtin_amdgcn_workgroup_id_x() * TILE + x;
  unsigned row = __builtin_amdgcn_workgroup_id_y() * TILE + y;
  float sum = 0;
  for (unsigned first = 0; first < n; first += TILE) {
    from_a[y][x] = a[row * n + first + x];
    from_b[y][x] = b[(first + y) * n + column];
    barrier();
    for (unsigned k = 0; k < TILE; k++) sum += from_a[y][k] * from_b[k][x];
    barrier();
  }
  c[row * n + column] = sum;
}

KERNEL increment(GLOBAL unsigned *counter) { ++*counter; }
