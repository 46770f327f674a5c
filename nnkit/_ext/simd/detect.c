/* Which instruction sets this CPU, and its operating system, can run. */
#define _GNU_SOURCE
#include "simd.h"

extern const InstructionSet nnkit_base, nnkit_avx2, nnkit_avx512, nnkit_wide;

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* AVX-512's primitives under another name, by which drivers know that they may use the tiles. */
static InstructionSet amx;

__attribute__((constructor)) static void detect_amx(void) {
    enum { BFLOAT16_TILES = 1 << 22 | 1 << 24, REQUEST_STATE = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (d & BFLOAT16_TILES) != BFLOAT16_TILES) return;
    if (syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA) != 0) return; /* Linux lends them on request */
    amx = nnkit_avx512;
    amx.name = "amx";
}
#elif defined(__x86_64__)
static const InstructionSet amx;
#endif

const InstructionSet *nnkit_instruction_set(int index) {
    const InstructionSet *sets[5];
    int count = 0;
    sets[count++] = &nnkit_base;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi")) {
#if defined(NNKIT_WITH_WIDE)
        sets[count++] = &nnkit_wide;
#endif
        sets[count++] = &nnkit_avx2;
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
            sets[count++] = &nnkit_avx512;
            if (amx.name) sets[count++] = &amx;
        }
    }
#endif
    return index >= 0 && index < count ? sets[index] : NULL;
}
