// Between float16 and float, by their bits, so that every instruction set gives NumPy's results.
#pragma once

#include "interface.h"
#include "vector.h"

namespace {

using Halves = Beside<float, uint16_t>;
using Words = Beside<float, uint32_t>;

constexpr int EXTRA_BITS = 13;  // in a float's fraction
constexpr uint32_t REBIAS = (127 - 15) << 23, FLOAT_INFINITY = 0xFFu << 23, HALF_INFINITY = 0x1F << 10;

INLINE Vec<float> widened(Halves halves) {
    const Words bits = __builtin_convertvector(halves, Words), size = bits & 0x7FFF;
    const Vec<float> denormal = __builtin_convertvector((IntVec<float>)size, Vec<float>) * 0x1p-24f;
    const Words moved = size << EXTRA_BITS;
    const Words wide = size >= HALF_INFINITY ? moved | FLOAT_INFINITY : size >= 1 << 10 ? moved + REBIAS : (Words)denormal;
    return (Vec<float>)(wide | (bits ^ size) << 16);
}

// Rounds to the nearest, and a tie to even.
INLINE Halves narrowed(Vec<float> values) {
    const Words bits = (Words)values, size = bits & 0x7FFFFFFF, kept = size >> EXTRA_BITS;
    const Words normal = (size - REBIAS + 0xFFF + (kept & 1)) >> EXTRA_BITS;
    // The last place of 0.5 is that of a denormal half, so this sum does the rounding.
    const Words denormal = (Words)((Vec<float>)size + 0.5f) & 0x7FF;
    const Words infinity = Words{} + HALF_INFINITY, payload = kept & 0x3FF;
    Words half = size < REBIAS + (1 << 23) ? denormal : normal < infinity ? normal : infinity;
    half = size > FLOAT_INFINITY ? infinity | (payload == 0 ? payload + 1 : payload) : half;
    return __builtin_convertvector(half | (bits ^ size) >> 16, Halves);
}

void read_halves(const Strided &s, float *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    for (ptrdiff_t r = 0; r < rows; r++)
        for_vectors<float>(columns, [&](ptrdiff_t i, auto width) INLINED {
            const char *from = s.data + r * s.row_stride + i * s.column_stride;
            uint16_t bits[lanes<float>] = {};
            Halves halves;
            if (s.column_stride == 2 && __is_same(decltype(width), Whole)) {
                memcpy(&halves, from, sizeof halves);
            } else {
                for (int k = 0; k < count_of<float>(width); k++) memcpy(bits + k, from + k * s.column_stride, 2);
                memcpy(&halves, bits, sizeof halves);
            }
            store(buffer + r * columns + i, widened(halves), width);
        });
}

void write_halves(const Strided &t, const float *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    for (ptrdiff_t r = 0; r < rows; r++)
        for_vectors<float>(columns, [&](ptrdiff_t i, auto width) INLINED {
            char *to = t.data + r * t.row_stride + i * t.column_stride;
            const Halves halves = narrowed(load(buffer + r * columns + i, width));
            if (t.column_stride == 2 && __is_same(decltype(width), Whole)) memcpy(to, &halves, sizeof halves);
            else
                for (int k = 0; k < count_of<float>(width); k++) memcpy(to + k * t.column_stride, (const char *)&halves + 2 * k, 2);
        });
}

}  // namespace
