// Rotary positions: y = x cos + partner(x) sin.
#pragma once

#include "interface.h"
#include "vector.h"

namespace {

template <class T> INLINE Vec<T> neighbors(Vec<T> v) {
    Vec<T> swapped{};
    UNROLLED for (int i = 0; i < lanes<T>; i++) swapped[i] = v[i ^ 1];
    return swapped;
}

template <class T> void rotate(const Rotation *pointer) {
    const Rotation r = *pointer;
    const ptrdiff_t half = r.width / 2;
    const T sign = r.inverse ? -1 : 1;
    for (ptrdiff_t row = 0; row < r.rows; row++) {
        const T *x = as<T>(r.x + row * r.x_stride), *turns = as<T>(r.turns + row * r.turns_stride);
        T *y = as<T>(r.y) + row * r.width;
        auto turn = [&](ptrdiff_t i, Vec<T> own, Vec<T> partner, auto n) INLINED {
            Vec<T> cosine = load(turns + i, n), sine = sign * load(turns + r.width + i, n);
            store(y + i, fma(partner, sine, own * cosine), n);
        };
        if (r.interleaved) {
            for_vectors<T>(r.width, [&](ptrdiff_t i, auto n) INLINED {
                Vec<T> own = load(x + i, n);
                turn(i, own, neighbors<T>(own), n);
            });
        } else {
            for_vectors<T>(half, [&](ptrdiff_t i, auto n) INLINED {
                Vec<T> first = load(x + i, n), second = load(x + half + i, n);
                turn(i, first, second, n);
                turn(half + i, second, first, n);
            });
        }
    }
}

template <class T> constexpr RotaryTable table() { return {rotate<T>}; }

}  // namespace
