// AMX's eight tiles of 16 rows by 64 bytes. Without AVX-512 they are imitated, for the tests.
#pragma once

#include "vector.h"

namespace {

constexpr int TILE_BYTES = 1024;

#if defined(__AVX512F__)
struct Tiles {
    static void configure() {
        struct alignas(64) { uint8_t palette[16]; uint16_t bytes[16]; uint8_t rows[16]; } static const shape =
            {{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
        __asm__ volatile("ldtilecfg %0" : : "m"(shape));
    }
    static void release() { __asm__ volatile("tilerelease"); }

    template <int N> INLINE void zero() { __asm__ volatile("tilezero %%tmm%c0" : : "i"(N)); }
    template <int N> INLINE void load(const char *p) {
        __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(p), "r"(64L), "i"(N) : "memory");
    }
    template <int N> INLINE void store(char *p, ptrdiff_t stride) {
        __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(p), "r"(stride), "i"(N) : "memory");
    }
    template <int C, int A, int B> INLINE void multiply() {
        __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
    }
};
#else
struct Tiles {
    Vec<float> rows[8][16];

    static void configure() {}
    static void release() {}
    template <int N> void zero() { memset(rows[N], 0, TILE_BYTES); }
    template <int N> void load(const char *p) { memcpy(rows[N], p, TILE_BYTES); }
    template <int N> void store(char *p, ptrdiff_t stride) {
        for (int r = 0; r < 16; r++) memcpy(p + r * stride, &rows[N][r], 64);
    }
    template <int C, int A, int B> void multiply() { add_product(rows[C], rows[A], rows[B]); }

    __attribute__((noinline)) static void add_product(Vec<float> *c, const Vec<float> *a, const Vec<float> *b) {
        auto low = [](Vec<float> pairs) { return (Vec<float>)((Beside<float, uint32_t>)pairs << 16); };
        auto high = [](Vec<float> pairs) { return (Vec<float>)((IntVec<float>)pairs & ~0xFFFF); };
        for (int r = 0; r < 16; r++) {
            Vec<float> sum{}, lows = low(a[r]), highs = high(a[r]);
            for (int k = 0; k < 16; k++) sum += lows[k] * low(b[k]) + highs[k] * high(b[k]);
            c[r] += sum;
        }
    }
};
#endif

}  // namespace
