// Reading floats as doubles, for sums that must not drift.
#pragma once

#include "vector.h"

namespace {

// Loads as many elements as a vector has totals.
template <class Total, class T, class Width> INLINE Vec<Total> load_as(const T *p, Width width) {
    if constexpr (sizeof(Total) == sizeof(T)) {
        return load(p, width);
    } else {
        Beside<double, float> half;
        if constexpr (__is_same(Width, Whole)) {
            memcpy(&half, p, sizeof half);
        } else {
            Vec<float> whole = load(p, width);
            memcpy(&half, &whole, sizeof half);
        }
#if defined(__AVX512F__)  // GCC would convert each half of these apart
        return _mm512_maskz_cvtps_pd(0xFF, half);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
        return _mm256_cvtps_pd(half);
#else
        return __builtin_convertvector(half, Vec<double>);
#endif
    }
}

template <class T> INLINE void add_to_totals(const T *sums, ptrdiff_t count, double *totals) {
    for_vectors<double>(count, [&](ptrdiff_t i, auto width) INLINED {
        store(totals + i, load(totals + i, width) + load_as<double>(sums + i, width), width);
    });
}

}  // namespace
