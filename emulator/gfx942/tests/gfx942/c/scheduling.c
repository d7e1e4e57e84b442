#define KERNEL(name) __attribute__((amdgpu_kernel, visibility("protected"))) \
  void name(__attribute__((address_space(1))) unsigned *words)
#define GPU(name) __builtin_amdgcn_##name
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_ACQ_REL)

KERNEL(last_wave_first) {
  static __attribute__((address_space(3), loader_uninitialized)) unsigned finished;
  unsigned lane = GPU(workitem_id_x)();
  finished = 0;
  GPU(s_barrier)();
  while (LOAD(finished) < 15 - lane / 64) {}
  if (lane % 64 == 0) words[lane / 64] = ADD(finished, 1);
}

KERNEL(grid_barriers) {
  unsigned workgroups = GPU(grid_size_x)() / GPU(workgroup_size_x)();
  for (int round = 0; round < 3; round++) {
    if (GPU(workitem_id_x)() == 0) {
      ADD(words[round], 1);
      while (LOAD(words[round]) < workgroups) {}
    }
    GPU(s_barrier)();
  }
}

// Each stays until six have been there at once, and then long enough for a seventh to be let in.
KERNEL(count_residents) {
  __atomic_fetch_max(&words[1], ADD(words[0], 1) + 1, __ATOMIC_ACQ_REL);
  while (LOAD(words[1]) < 6) {}
  for (int naps = 0; naps < 200; naps++) GPU(s_sleep)(1);
  ADD(words[0], -1);
}

KERNEL(meet_other_dispatches) {
  ADD(words[0], 1);
  while (LOAD(words[0]) < 32) {}
}

// The unit and its shader engine, from HW_ID, as HIP's __smid reads them.
KERNEL(mark_unit) {
  unsigned unit = GPU(s_getreg)(3 << 11 | 8 << 6 | 4), engine = GPU(s_getreg)(1 << 11 | 13 << 6 | 4);
  __atomic_fetch_or(words, 1 << (engine * 16 + unit), __ATOMIC_RELAXED);
}

#define PLACE(axis) (GPU(workgroup_id_##axis)() * GPU(workgroup_size_##axis)() + GPU(workitem_id_##axis)())
KERNEL(places) {
  unsigned x = PLACE(x), y = PLACE(y), z = PLACE(z);
  words[(z * GPU(grid_size_y)() + y) * GPU(grid_size_x)() + x] = x | y << 8 | z << 16;
}
