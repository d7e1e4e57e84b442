// Each case ends the process, or fails to start HIP. Expects two devices.
#include "check.h"

static void run_to_the_end(const char *name, void *address) {
    run_on(kernel(name), NULL, address);
    OK(hipDeviceSynchronize());
}

static char *mapped_page(hipMemAccessFlags flags) {
    char *start = reserve(8 * KIB);
    map_new(start, 4 * KIB);
    OK(allow(start, 4 * KIB, flags));
    return start;
}

CASE(null_pointer) { run_to_the_end("increment", NULL); }

CASE(past_the_end) { run_to_the_end("increment", (char *)device_memory(MIB) + MIB); }

CASE(pageable_memory) { run_to_the_end("increment", malloc(4)); }

CASE(freed_memory) {
    void *memory = device_memory(4);
    run_to_the_end("increment", memory);
    OK(hipFree(memory));
    run_to_the_end("increment", memory);
}

CASE(peer_without_access) {
    void *memory = device_memory(4);
    OK(hipSetDevice(1));
    run_to_the_end("increment", memory);
}

CASE(mapping_without_access) { run_to_the_end("increment", mapped_page(hipMemAccessFlagsProtNone)); }

CASE(read_only_mapping) { run_to_the_end("increment", mapped_page(hipMemAccessFlagsProtRead)); }

CASE(fill_into_a_hole) {
    OK(hipMemset(mapped_page(hipMemAccessFlagsProtReadWrite), 0, 4 * KIB + 1));
    OK(hipDeviceSynchronize());
}

CASE(copy_from_a_hole) { word_at(reserve(MIB)); }

CASE(trap) { run_to_the_end("trap", NULL); }

CASE(no_instruction) { run_to_the_end("no_instruction", NULL); }

CASE(too_much_lds) {
    void *value = pinned_zeros(4), *in[] = {&value};
    OK(hipModuleLaunchKernel(kernel("use_lds"), 1, 1, 1, 1, 1, 1, 33 * KIB, NULL, in, NULL));
    OK(hipDeviceSynchronize());
}

CASE(bad_setting) {
    EQUAL(hipInit(0), hipErrorNotInitialized);
    EQUAL(hipSetDevice(0), hipErrorNotInitialized);
}

CASE(no_device) {
    int count = -1;
    EQUAL(hipGetDeviceCount(&count), hipErrorNoDevice);
    EQUAL(count, 0);
}
