/* Which instruction sets this CPU, and its operating system, can run. */
#include "simd.h"

extern const InstructionSet nnkit_base, nnkit_avx2, nnkit_avx512, nnkit_wide;

const InstructionSet *nnkit_instruction_set(int index) {
    const InstructionSet *sets[4];
    int count = 0;
    sets[count++] = &nnkit_base;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
#if defined(NNKIT_WITH_WIDE)
        sets[count++] = &nnkit_wide;
#endif
        sets[count++] = &nnkit_avx2;
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
            sets[count++] = &nnkit_avx512;
    }
#endif
    return index >= 0 && index < count ? sets[index] : NULL;
}
