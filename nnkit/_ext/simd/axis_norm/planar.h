// Per-channel sums and maps over an array in C order, for group and batch normalization.
#pragma once

#include "interface.h"
#include "sums.h"

namespace {

// Writes the mean and the sum of squared deviations from it.
template <class T> void planar_moments(const Channels *block) {
    const Channels p = *block;
    const double share = 1.0 / p.rows;
    for (ptrdiff_t c = 0; c < p.channels; c++) {
        const T *x = as<T>(p.x + c * p.stride);
        T center;
        rough_means<T, 1, true>(x, p.rows, share, &center);
        const Sums<1> sums = deviations<T, 1, true>(x, p.rows, &center, [](ptrdiff_t) {});
        double error = sums.first[0] * share, squares = sums.second[0] - error * sums.first[0];
        p.first[c] = center + error;
        p.second[c] = squares < 0 ? 0 : squares;
    }
}

template <class T> void planar_grad_sums(const Channels *block) {
    const Channels p = *block;
    for (ptrdiff_t c = 0; c < p.channels; c++) {
        const T *x = as<T>(p.x + c * p.stride), *gy = as<T>(p.gy + c * p.stride), center = as<T>(p.center)[c];
        const Sums<1> sums = sums_along<T, 1, true>(p.rows, [&](int, ptrdiff_t i, auto width, Vec<T> &sum, Vec<T> &dot) INLINED {
            Vec<T> g = load(gy + i, width);
            sum += g;
            dot = fma(g, only<T>(load(x + i, width) - center, width), dot);
        });
        p.first[c] = sums.first[0];
        p.second[c] = sums.second[0];
    }
}

template <class T, bool WITH_GY> void planar_affine(const Channels *block) {
    const Channels p = *block;
    for (ptrdiff_t c = 0; c < p.channels; c++) {
        auto read = [&](const char *values) INLINED { return splat(as<T>(values)[c]); };
        const Vec<T> center = read(p.center), scale = read(p.scale), shift = read(p.shift);
        const Vec<T> gy_scale = WITH_GY ? read(p.gy_scale) : Vec<T>{};
        const ptrdiff_t at = c * p.stride;
        for_vectors<T>(p.rows, [&](ptrdiff_t i, auto width) INLINED {
            Vec<T> y = fma(load(as<T>(p.x + at) + i, width) - center, scale, shift);
            if constexpr (WITH_GY) y = fma(load(as<T>(p.gy + at) + i, width), gy_scale, y);
            store(as<T>(p.out + at) + i, y, width);
        });
    }
}

}  // namespace
