// Put in front of the emulator's hipBLAS, this gives it the names that ROCm 6 has: those with
// `_v2` take a hipDataType, and the plain ones an older enumeration, in which ours mean nothing.

#define _GNU_SOURCE
#include <dlfcn.h>

enum { INVALID_ENUM = 10 };

typedef long Word;
typedef int Dot(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

int hipblasDotEx(void) { return INVALID_ENUM; }

int hipblasDotEx_v2(Word handle, Word n, Word x, Word x_type, Word incx, Word y, Word y_type,
                    Word incy, Word result, Word result_type, Word execution) {
    Dot *dot = dlsym(dlopen("libhipblas.so", RTLD_NOW), "hipblasDotEx");
    return dot(handle, n, x, x_type, incx, y, y_type, incy, result, result_type, execution);
}

// Only its presence matters.
int hipblasGemmEx_v2(void) { return INVALID_ENUM; }
