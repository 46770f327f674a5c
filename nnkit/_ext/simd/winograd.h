// Winograd's minimal filtering on 6×6 tiles: F(4×4, 3×3) and F(2×2, 5×5).
//
// Along each axis, a filter is a polynomial that is evaluated at the six points 0, ±A, ±B and
// infinity. There a convolution is six multiplications, and interpolation gives the result back.
#pragma once

#include "vector.h"

namespace {

// Exact in binary, and with a much smaller rounding error than the textbook's 1 and 2.
constexpr double A = 0.625, B = 1.5;

constexpr double power(double x, int n) { return n ? x * power(x, n - 1) : 1; }

template <class T> INLINE Vec<T> add_scaled(Vec<T> sum, double factor, Vec<T> v) {
    return fma(splat<T>(factor), v, sum);
}

// The values at the six points of the polynomial with N coefficients.
template <class T, int N> struct Evaluate {
    static constexpr int in = N, out = 6;
    static INLINE void pair(const Vec<T> *c, double x, Vec<T> *values) {
        Vec<T> even = c[0], odd = c[1];
        UNROLLED for (int k = 2; k < N; k += 2) even = add_scaled<T>(even, power(x, k), c[k]);
        UNROLLED for (int k = 3; k < N; k += 2) odd = add_scaled<T>(odd, power(x, k - 1), c[k]);
        values[0] = add_scaled<T>(even, x, odd);
        values[1] = add_scaled<T>(even, -x, odd);
    }
    static INLINE void apply(const Vec<T> *c, Vec<T> *values) {
        values[0] = c[0];
        pair(c, A, values + 1);
        pair(c, B, values + 3);
        values[5] = c[N - 1];
    }
};

// The transpose of Evaluate.
template <class T, int N> struct Collect {
    static constexpr int in = 6, out = N;
    static INLINE void apply(const Vec<T> *v, Vec<T> *c) {
        Vec<T> at_a[2] = {v[1] + v[2], v[1] - v[2]}, at_b[2] = {v[3] + v[4], v[3] - v[4]};
        c[0] = v[0] + at_a[0] + at_b[0];
        UNROLLED for (int k = 1; k < N; k++) {
            Vec<T> sum = k == N - 1 ? add_scaled<T>(v[5], power(A, k), at_a[k % 2])
                                    : T(power(A, k)) * at_a[k % 2];
            c[k] = add_scaled<T>(sum, power(B, k), at_b[k % 2]);
        }
    }
};

// The transpose of interpolation: dot products with the numerators of Lagrange's polynomials.
template <class T> struct Numerators {
    static constexpr int in = 6, out = 6;
    static INLINE void pair(const Vec<T> *d, double x, double other, Vec<T> *v) {
        Vec<T> even = add_scaled<T>(d[4], -other * other, d[2]);
        Vec<T> odd = add_scaled<T>(d[3], -other * other, d[1]);
        v[0] = add_scaled<T>(even, x, odd);
        v[1] = add_scaled<T>(even, -x, odd);
    }
    static INLINE Vec<T> end(const Vec<T> *d) {
        return add_scaled<T>(add_scaled<T>(d[4], -(A * A + B * B), d[2]), A * A * B * B, d[0]);
    }
    static INLINE void apply(const Vec<T> *d, Vec<T> *v) {
        v[0] = end(d);
        pair(d, A, B, v + 1);
        pair(d, B, A, v + 3);
        v[5] = end(d + 1);
    }
};

// The denominators of Lagrange's polynomials go on the filter, which is the smaller operand.
constexpr double denominator(int point) {
    return point == 0 ? A * A * B * B
           : point <= 2 ? 2 * A * A * (A * A - B * B)
           : point <= 4 ? 2 * B * B * (B * B - A * A) : 1;
}
template <class T, bool DIVIDE> INLINE Vec<T> divided(Vec<T> v, int i, int j) {
    return DIVIDE ? v * T(1 / (denominator(i) * denominator(j))) : v;
}

// Applies a one-dimensional transform along both axes.
template <class T, class Along, class Read, class Write> INLINE void along_both(Read read, Write write) {
    Vec<T> half[Along::out][Along::in], in[Along::in], out[Along::out];
    UNROLLED for (int i = 0; i < Along::in; i++) {
        UNROLLED for (int j = 0; j < Along::in; j++) in[j] = read(i, j);
        Along::apply(in, out);
        UNROLLED for (int j = 0; j < Along::out; j++) half[j][i] = out[j];
    }
    UNROLLED for (int j = 0; j < Along::out; j++) {
        Along::apply(half[j], out);
        UNROLLED for (int i = 0; i < Along::out; i++) write(i, j, out[i]);
    }
}

// Calls body(tile, planes, channel, width, is_inside); `is_inside(i, j)` folds away for whole tiles.
template <class T, int SIZE, class Body> INLINE void for_tiles(const Transform &t, Body body) {
    for (ptrdiff_t n = 0; n < t.count; n++) {
        const Tile tile = t.tiles[n];
        auto sweep = [&](auto is_inside) INLINED {
            for_vectors<T>(t.channels, [&](ptrdiff_t c, auto width) INLINED {
                ptrdiff_t channel = c * sizeof(T);
                body(tile.offset + channel, t.planes + n * t.tile_stride + channel, c, width, is_inside);
            });
        };
        if (tile.top <= 0 && tile.left <= 0 && tile.bottom >= SIZE && tile.right >= SIZE)
            sweep([](int, int) INLINED { return true; });
        else
            sweep([&](int i, int j) INLINED {
                return i >= tile.top && i < tile.bottom && j >= tile.left && j < tile.right;
            });
    }
}

template <class T, class Along, bool DIVIDE> int to_planes(const Transform *transform) {
    const Transform t = *transform;
    for_tiles<T, Along::in>(t, [&](ptrdiff_t at, char *planes, ptrdiff_t, auto width, auto is_inside) INLINED {
        along_both<T, Along>(
            [&](int i, int j) INLINED {
                if (!is_inside(i, j)) return Vec<T>{};
                return load(as<T>(t.image + (at + i * t.row_stride + j * t.column_stride)), width);
            },
            [&](int i, int j, Vec<T> v) INLINED {
                store(as<T>(planes), divided<T, DIVIDE>(v, i, j));
                planes += t.plane_stride;
            });
    });
    return 1;
}

template <class T, class Along, bool DIVIDE> int from_planes(const Transform *transform) {
    const Transform t = *transform;
    Vec<T> poison[Along::out] = {};  // v * 0 is NaN unless v is finite
    for_tiles<T, Along::out>(t, [&](ptrdiff_t at, char *planes, ptrdiff_t c, auto width, auto is_inside) INLINED {
        Vec<T> bias = t.bias ? load(as<T>(t.bias) + c, width) : Vec<T>{};
        // Planes are numbered by column first, so read the tile transposed.
        along_both<T, Along>(
            [&](int j, int i) INLINED {
                Vec<T> v = load(as<T>(planes), width);
                planes += t.plane_stride;
                return divided<T, DIVIDE>(v, i, j);
            },
            [&](int j, int i, Vec<T> v) INLINED {
                if (!is_inside(i, j)) return;
                poison[j] = fma(v, Vec<T>{}, poison[j]);
                store(as<T>(t.image + (at + i * t.row_stride + j * t.column_stride)), v + bias, width);
            });
    });
    for (int j = 1; j < Along::out; j++) poison[0] += poison[j];
    return sum_of_lanes<T>(poison[0]) == 0;
}

template <class T, int FILTER, int OUTPUT = 7 - FILTER> constexpr Winograd winograd() {
    return {to_planes<T, Numerators<T>, false>, to_planes<T, Evaluate<T, FILTER>, true>,
            from_planes<T, Collect<T, OUTPUT>, false>, to_planes<T, Evaluate<T, OUTPUT>, false>,
            from_planes<T, Collect<T, FILTER>, true>};
}

}  // namespace
