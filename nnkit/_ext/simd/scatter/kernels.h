#pragma once

#include "interface.h"
#include "vector.h"

namespace {

template <class T> void add_windows(const Windows *windows) {
    const Windows w = *windows;
    for (ptrdiff_t n = 0; n < w.windows; n++) {
        const T *terms = as<T>(w.terms + n * w.stride);
        for (ptrdiff_t r = 0; r < w.runs; r++, terms += w.length) {
            T *sums = as<T>(w.image + w.corners[n] + w.run_offsets[r]);
            for_vectors<T>(w.length, [&](ptrdiff_t i, auto width) INLINED {
                const Vec<T> old = load(sums + i);  // storing it again is cheaper than a partial store
                store(sums + i, mask_of<T>(width) ? old + load(terms + i, width) : old);
            });
        }
    }
}

template <class T> constexpr ScatterTable table() { return {add_windows<T>}; }

}  // namespace
