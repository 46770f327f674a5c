// Winograd's minimal filtering on tiles of 6×6 or 6×1 pixels: F(5, 2), F(4, 3) and F(2, 5).
//
// Along each axis, a filter is a polynomial that is evaluated at the six points 0, ±A, ±B and
// infinity. There a convolution is six multiplications, and interpolation gives the result back.
#pragma once

#include "levels.h"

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
template <class T, int AXES, bool DIVIDE> INLINE Vec<T> divided(Vec<T> v, int i, int j) {
    return DIVIDE ? v * T(1 / (denominator(i) * (AXES == 2 ? denominator(j) : 1))) : v;
}

// The columns of a tile that has so many rows.
template <int AXES, int ROWS> constexpr int columns_of = AXES == 2 ? ROWS : 1;

// Applies a one-dimensional transform along j, if there are two axes, and then along i.
template <class T, class Along, int AXES, class Read, class Write> INLINE void along_axes(Read read, Write write) {
    Vec<T> half[Along::out][Along::in], in[Along::in], out[Along::out];
    UNROLLED for (int i = 0; i < Along::in; i++) {
        UNROLLED for (int j = 0; j < columns_of<AXES, Along::in>; j++) in[j] = read(i, j);
        if constexpr (AXES == 2) Along::apply(in, out);
        else out[0] = in[0];
        UNROLLED for (int j = 0; j < columns_of<AXES, Along::out>; j++) half[j][i] = out[j];
    }
    UNROLLED for (int j = 0; j < columns_of<AXES, Along::out>; j++) {
        Along::apply(half[j], out);
        UNROLLED for (int i = 0; i < Along::out; i++) write(i, j, out[i]);
    }
}

INLINE bool is_whole(Tile tile, int rows, int columns) {
    return tile.top <= 0 && tile.left <= 0 && tile.bottom >= rows && tile.right >= columns;
}

// Calls body(n, offset, is_inside) for each tile of a target; `is_inside(i, j)` folds away for whole ones.
template <int ROWS, int COLUMNS, class Body> INLINE void for_tiles(const Transform &t, Body body) {
    for (ptrdiff_t n = 0; n < t.count; n++) {
        const Tile tile = t.tiles[n];
        if (is_whole(tile, ROWS, COLUMNS)) body(n, tile.offset, [](int, int) INLINED { return true; });
        else body(n, tile.offset, [&](int i, int j) INLINED { return i < tile.bottom && j < tile.right; });
    }
}

template <class T> INLINE T *pixel(const Transform &t, ptrdiff_t offset, int i, int j, ptrdiff_t channel) {
    return as<T>(t.image + (offset + ptrdiff_t(channel * sizeof(T)) + i * t.row_stride + j * t.column_stride));
}

template <class T> INLINE char *in_first_plane(const Transform &t, ptrdiff_t n, ptrdiff_t channel) {
    const ptrdiff_t slice = channel >> t.slice_bits, rest = channel - (slice << t.slice_bits);
    return t.planes + t.tiles[n].slot * t.tile_stride + slice * t.slice_stride + rest * sizeof(T);
}

// A tile's lines lie too far apart for the hardware's prefetcher, and the filters have pushed what
// the driver fetched out of the second cache. So each tile fetches a later one's columns from FIRST on.
template <class T, int ROWS, int FIRST, int COLUMNS>
INLINE void fetch_tile(const Transform &t, ptrdiff_t n, ptrdiff_t channel) {
    if (channel * sizeof(T) % 64 || n >= t.count) return;
    const char *row = (const char *)pixel<T>(t, t.tiles[n].offset, 0, 0, channel);
    for (int i = 0; i < ROWS; i++, row += t.row_stride)
        UNROLLED for (int j = FIRST; j < COLUMNS; j++) __builtin_prefetch(row + j * t.column_stride, 0, 2);
}

alignas(64) constexpr char ZEROS[MOST_TILE_CHANNELS * sizeof(double)] = {};

// Where a tile's pixels are, or ZEROS for those outside the image. It has no branches, which would often be
// mispredicted on small images.
template <int ROWS, int COLUMNS> struct Pixels {
    static_assert(COLUMNS == ROWS || COLUMNS == 1);
    typedef IntVec<double> Addresses;
    // The vectors run along the last axis that the tile has.
    static constexpr int LINES = COLUMNS > 1 ? ROWS : 1, STEP = lanes<double>, VECTORS = (ROWS + STEP - 1) / STEP;
    Addresses table[LINES][VECTORS];

    INLINE Pixels(const Transform &t, const Tile tile) {
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const Addresses along = lane_numbers<double, int64_t>() + v * STEP;
            Addresses line = intptr_t(t.image + tile.offset) + along * (COLUMNS > 1 ? t.column_stride : t.row_stride);
            UNROLLED for (int k = 0; k < LINES; k++, line += t.row_stride) {
                const Addresses i = COLUMNS > 1 ? Addresses{} + k : along, j = COLUMNS > 1 ? along : Addresses{};
                const Addresses is_inside = (i >= tile.top) & (i < tile.bottom) & (j >= tile.left) & (j < tile.right);
                table[k][v] = is_inside < 0 ? line : Addresses{} + intptr_t(ZEROS);
            }
        }
    }
    INLINE const char *at(int i, int j) const {
        const int along = COLUMNS > 1 ? j : i;
        return reinterpret_cast<const char *>(table[COLUMNS > 1 ? i : 0][along / STEP][along % STEP]);
    }
};

template <class T, class Along, int AXES, bool DIVIDE, bool NOTE> void to_planes(const Transform *transform) {
    constexpr int COLUMNS = columns_of<AXES, Along::in>;
    const Transform t = *transform;
    for (ptrdiff_t n = 0; n < t.count; n++) {
        Pixels<Along::in, COLUMNS> pixels(t, t.tiles[n]);
        Peak<T> peak;
        for_vectors<T>(t.channels, [&](ptrdiff_t c, auto width) INLINED {
            char *planes = in_first_plane<T>(t, n, c);
            asm("" : "+m"(pixels));  // or GCC copies the table for each tile
            if (!DIVIDE) fetch_tile<T, Along::in, COLUMNS == 6 ? 2 : 0, COLUMNS>(t, n + 1, c);
            along_axes<T, Along, AXES>(
                [&](int i, int j) INLINED {
                    Vec<T> v = load(as<T>(pixels.at(i, j)) + c, width);
                    if (NOTE) peak.note(v);
                    return v;
                },
                [&](int i, int j, Vec<T> v) INLINED {
                    // All the filters' planes may be far from any cache.
                    if (DIVIDE && c * sizeof(T) % 64 == 0) __builtin_prefetch(planes + 256, 1);
                    store(as<T>(planes), divided<T, AXES, DIVIDE>(v, i, j));
                    planes += t.plane_stride;
                });
        });
        if (NOTE) t.peaks[n] = peak.level();
    }
}

template <class T, class Along, int AXES> void image_to_planes(const Transform *t) {
    t->peaks ? to_planes<T, Along, AXES, false, true>(t) : to_planes<T, Along, AXES, false, false>(t);
}

// A bit for each pixel of a tile that has no channel above that level. Usually one channel of the first vector
// exceeds it in every pixel, which settles the tile.
template <class T, int ROWS, int COLUMNS, class IsInside>
INLINE int32_t pixels_up_to(const Transform &t, ptrdiff_t offset, int level, IsInside is_inside) {
    const int32_t bound = level * (1 << exponent_shift<T>);
    if (t.channels >= lanes<T>) {
        Exponents least = Exponents{} + INT32_MAX;
        UNROLLED for (int k = 0; k < ROWS * COLUMNS; k++)
            if (is_inside(k / COLUMNS, k % COLUMNS))
                least = smaller(least, exponents<T>(load(pixel<T>(t, offset, k / COLUMNS, k % COLUMNS, 0))));
        if (nonzero_lanes<float>((Vec<float>)(least > bound))) return 0;
    }
    int32_t missing = 0;
    UNROLLED for (int k = 0; k < ROWS * COLUMNS; k++) missing |= is_inside(k / COLUMNS, k % COLUMNS) << k;
    for_vectors<T>(t.channels, [&](ptrdiff_t c, auto width) INLINED {
        if (!missing) return;
        Exponents found{};
        UNROLLED for (int k = 0; k < ROWS * COLUMNS; k++) {
            if (!is_inside(k / COLUMNS, k % COLUMNS)) continue;
            Exponents size = exponents<T>(load(pixel<T>(t, offset, k / COLUMNS, k % COLUMNS, c), width));
            found |= (bound - size) >> 31 & (1 << k);
        }
        missing &= ~bits_in_any_lane(found);
    });
    return missing;
}

template <class T> uint64_t filled(const Transform *transform) {
    const Transform t = *transform;
    const Tile tile = t.tiles[0];
    uint64_t bits = 0;
    for (int i = tile.top; i < tile.bottom; i++) {
        Exponents found{};
        for_vectors<T>(t.channels, [&](ptrdiff_t c, auto width) INLINED {
            UNROLLED for (int j = 0; j < 6; j++)
                if (j >= tile.left && j < tile.right)
                    found |= -exponents<T>(load(pixel<T>(t, tile.offset, i, j, c), width)) >> 31 & (1 << j);
        });
        bits |= uint64_t(bits_in_any_lane(found)) << 6 * i;
    }
    return bits;
}

// Every pixel that can reach results which do not see it has a part in one of these five planes.
// So they show an outlier even if the weights that meet it are zero.
constexpr bool is_telling(int i, int j) { return (i == 1 || j == 1) && (i + j <= 2 || i + j == 6); }

template <class T, class Along, int AXES, bool DIVIDE, bool NOTE> void from_planes(const Transform *transform) {
    constexpr int ROWS = Along::out, COLUMNS = columns_of<AXES, ROWS>;
    const Transform t = *transform;
    for_tiles<ROWS, COLUMNS>(t, [&](ptrdiff_t n, ptrdiff_t offset, auto is_inside) INLINED {
        Peak<T> peak;
        for_vectors<T>(t.channels, [&](ptrdiff_t c, auto width) INLINED {
            const char *planes = in_first_plane<T>(t, n, c);
            if (!DIVIDE) fetch_tile<T, ROWS, 0, COLUMNS>(t, n + 2, c);
            Vec<T> bias = t.bias ? load(as<T>(t.bias) + c, width) : Vec<T>{};
            // Planes are numbered by column first, so a square is read transposed.
            along_axes<T, Along, AXES>(
                [&](int outer, int inner) INLINED {
                    const int i = AXES == 2 ? inner : outer, j = AXES == 2 ? outer : 0;
                    const bool is_needed = (i < 5 && j < 5) || is_inside(i < 5 ? 0 : ROWS - 1, j < 5 ? 0 : ROWS - 1);
                    Vec<T> v = is_needed ? load(as<T>(planes), width) : Vec<T>{};
                    planes += t.plane_stride;
                    if (NOTE && is_telling(i, AXES == 2 ? j : 1)) peak.note(v);
                    return divided<T, AXES, DIVIDE>(v, i, j);
                },
                [&](int outer, int inner, Vec<T> v) INLINED {
                    const int i = AXES == 2 ? inner : outer, j = AXES == 2 ? outer : 0;
                    if (!is_inside(i, j)) return;
                    if (NOTE) peak.note(v);
                    store(pixel<T>(t, offset, i, j, c), v + bias, width);
                });
        });
        if constexpr (NOTE) {
            Level top = peak.level();
            t.drowned[n] = pixels_up_to<T, ROWS, COLUMNS>(t, offset, top - LEVEL_RANGE - 1, is_inside);
            t.peaks[n] = t.drowned[n] || top == infinite_level<T> ? top : 0;
        }
    });
}

template <class T, int FILTER, int AXES, int OUTPUT = 7 - FILTER> constexpr Winograd winograd() {
    return {image_to_planes<T, Numerators<T>, AXES>, to_planes<T, Evaluate<T, FILTER>, AXES, true, false>,
            from_planes<T, Collect<T, OUTPUT>, AXES, false, true>, image_to_planes<T, Evaluate<T, OUTPUT>, AXES>,
            from_planes<T, Collect<T, FILTER>, AXES, true, false>};
}

}  // namespace
