// The vectors run along the points to find their pixels, and then along the channels.
#pragma once

#include "interface.h"
#include "shuffles.h"

namespace {

// One coordinate of a vector of points: the element before each, and the weights of it and the next.
template <class T> struct Sides {
    Beside<T, int32_t> before;
    Vec<T> weights[2];

    INLINE Sides(Vec<T> position, bool is_slope) {
        const Vec<T> near = position > -2 ? at_most<T>(position, splat<T>(MOST_SIDE)) : splat<T>(-2);
        before = __builtin_convertvector(near, Beside<T, int32_t>);
        before += __builtin_convertvector(__builtin_convertvector(before, Vec<T>) > near, Beside<T, int32_t>);
        // A point far outside reads only zeros. If it is not finite, its weights are NaN.
        const Vec<T> fraction = near - __builtin_convertvector(before, Vec<T>) + (position - position);
        weights[0] = is_slope ? splat<T>(-1) : 1 - fraction, weights[1] = is_slope ? splat<T>(1) : fraction;
    }
};

template <class T> struct Corners {
    const Points &p;
    const Sides<T> rows, columns;
    Vec<T> weights[4];

    template <class Width>
    INLINE Corners(const Points &p, ptrdiff_t first, Width count)
        : p(p), rows(load(as<T>(p.rows) + first, count), p.row_slope),
          columns(load(as<T>(p.columns) + first, count), p.column_slope) {
        UNROLLED for (int k = 0; k < 4; k++) weights[k] = rows.weights[k / 2] * columns.weights[k % 2];
    }

    // Tells whether the i-th point has any pixel inside.
    INLINE bool find(int i, T *(&pixels)[4]) const {
        const ptrdiff_t row = rows.before[i], column = columns.before[i];
        const size_t height = p.bottom - p.top, width = p.width;
        auto at = [&](int k) INLINED { return as<T>(p.image) + ((row + k / 2) * p.width + column + k % 2) * p.channels; };
        if (row >= p.top && row + 1 < p.bottom && column >= 0 && column + 1 < p.width) {
            UNROLLED for (int k = 0; k < 4; k++) pixels[k] = at(k);
            return true;
        }
        UNROLLED for (int k = 0; k < 4; k++)
            pixels[k] = size_t(row + k / 2 - p.top) < height && size_t(column + k % 2) < width ? at(k) : as<T>(p.outside);
        return size_t(row + 1 - p.top) <= height && size_t(column + 1) <= width;
    }
};

template <class T> void read(const Points *points) {
    const Points p = *points;
    for_vectors<T>(p.count, [&](ptrdiff_t first, auto count) INLINED {
        const Corners<T> corners(p, first, count);
        for (int i = 0; i < count_of<T>(count); i++) {
            T *pixels[4], *values = as<T>(p.values) + (first + i) * p.channels;
            corners.find(i, pixels);
            for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
                Vec<T> sum{};
                UNROLLED for (int k = 0; k < 4; k++) sum = fma(load(pixels[k] + c, width), splat(corners.weights[k][i]), sum);
                store(values + c, sum, width);
            });
        }
    });
}

template <class T> void add(const Points *points) {
    const Points p = *points;
    for_vectors<T>(p.count, [&](ptrdiff_t first, auto count) INLINED {
        const Corners<T> corners(p, first, count);
        for (int i = 0; i < count_of<T>(count); i++) {
            T *pixels[4];
            if (!corners.find(i, pixels)) continue;
            const T *values = as<T>(p.values) + (first + i) * p.channels;
            ptrdiff_t c = 0;
            for (; c + lanes<T> <= p.channels; c += lanes<T>) {
                const Vec<T> some = load(values + c);
                UNROLLED for (int k = 0; k < 4; k++) store(pixels[k] + c, fma(some, splat(corners.weights[k][i]), load(pixels[k] + c)));
            }
            for (; c < p.channels; c++) {  // a masked store would hold up the next point's load
                const T value = values[c];
                UNROLLED for (int k = 0; k < 4; k++) pixels[k][c] += value * corners.weights[k][i];
            }
        }
    });
}

template <class T> void grad(const Points *points) {
    const Points p = *points;
    for_vectors<T>(p.count, [&](ptrdiff_t first, auto count) INLINED {
        const Corners<T> corners(p, first, count);
        Vec<T> down[lanes<T>], across[lanes<T>];
        for (int i = count_of<T>(count); i < lanes<T>; i++) down[i] = across[i] = Vec<T>{};
        for (int i = 0; i < count_of<T>(count); i++) {
            T *pixels[4];
            corners.find(i, pixels);
            const T *gy = as<T>(p.values) + (first + i) * p.channels;
            Vec<T> dots[4] = {};
            for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
                const Vec<T> some = load(gy + c, width);
                UNROLLED for (int k = 0; k < 4; k++) dots[k] = fma(load(pixels[k] + c, width), some, dots[k]);
            });
            down[i] = (dots[2] - dots[0]) * corners.columns.weights[0][i] + (dots[3] - dots[1]) * corners.columns.weights[1][i];
            across[i] = (dots[1] - dots[0]) * corners.rows.weights[0][i] + (dots[3] - dots[2]) * corners.rows.weights[1][i];
        }
        store(as<T>(p.g_rows) + first, sum_each<T>(down), count);
        store(as<T>(p.g_columns) + first, sum_each<T>(across), count);
    });
}

template <class T> constexpr SamplingTable table() { return {read<T>, add<T>, grad<T>}; }

}  // namespace
