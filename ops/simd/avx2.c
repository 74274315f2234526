/* Eight lanes, with fused multiply-add and hardware float16. */
#include "float_kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif
#define LANES 8
#include "float_loops.h"
#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Loops *hans_avx2_loops(void) {
    unsigned a, b, c, d;
    int has_extras = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_FMA) && (c & bit_F16C);
    return has_extras && __builtin_cpu_supports("avx2") ? &LOOPS : NULL;
}
#else
const Loops *hans_avx2_loops(void) { return NULL; }
#endif
