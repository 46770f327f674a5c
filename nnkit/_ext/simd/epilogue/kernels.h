// Scales, shifts, adds and clips a block that a product has just left in the cache.
#pragma once

#include "interface.h"
#include "vector.h"

namespace {

template <class T, bool SCALED, bool ADDED> void affine_rows(const Affine a) {
    const Vec<T> low = splat<T>(a.low), high = splat<T>(a.high);
    for (ptrdiff_t r = 0; r < a.rows; r++) {
        T *y = as<T>(a.y + r * a.stride);
        for_vectors<T>(a.columns, [&](ptrdiff_t j, auto width) INLINED {
            Vec<T> v = load(y + j, width);
            if (SCALED) v = fma(v, load(as<T>(a.scale) + j, width), load(as<T>(a.shift) + j, width));
            if (ADDED) v += load(as<T>(a.residual + r * a.residual_stride) + j, width);
            store(y + j, clamp<T>(v, low, high), width);
        });
    }
}

template <class T> void affine(const Affine *a) {
    if (a->scale) a->residual ? affine_rows<T, true, true>(*a) : affine_rows<T, true, false>(*a);
    else a->residual ? affine_rows<T, false, true>(*a) : affine_rows<T, false, false>(*a);
}

template <class T> constexpr EpilogueTable table() { return {affine<T>}; }

}  // namespace
