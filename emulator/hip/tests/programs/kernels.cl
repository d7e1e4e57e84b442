// Kernels for the tests of the HIP interface. OpenCL C needs no device library for these.

kernel void affine(char offset, global int *values, int factor) {
    int i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() +
            __builtin_amdgcn_workitem_id_x();
    values[i] = i * factor + offset;
}

kernel void increment(global int *counter) { *counter += 1; }

kernel void await_flag(global int *flag) {
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(1);
}

kernel void use_lds(global int *value) {
    volatile local int tile[8192];
    tile[*value] = 1;
    *value = tile[0];
}

kernel void trap(global int *unused) { __builtin_trap(); }

kernel void no_instruction(global int *unused) { __asm__ volatile(".long 0xffffffff"); }
