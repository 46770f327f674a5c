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
            // Adding zeros past the run's end is cheaper than a partial store.
            for_vectors<T>(w.length, [&](ptrdiff_t i, auto width) INLINED { store(sums + i, load(sums + i) + load(terms + i, width)); });
        }
    }
}

template <class T> constexpr ScatterTable table() { return {add_windows<T>}; }

}  // namespace
