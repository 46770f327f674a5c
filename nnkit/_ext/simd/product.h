// The register tile, under every matrix product and convolution, and the packing that feeds it.
#pragma once

#include "lookahead.h"
#include "tail.h"

namespace {

// A narrow tile is taller, to keep enough independent sums in flight.
constexpr int tile_rows(int vectors) { return vectors == TILE_VECTORS ? 6 : 8; }

template <class T, int ROWS, int VECTORS> INLINE void tile(const Product &p, ptrdiff_t first_row) {
    look_ahead(p.ahead, ROWS * p.depth);
    const char *a[ROWS];
    Vec<T> sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        a[r] = p.a + p.a_rows[first_row + r];
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = Vec<T>{};
    }
    auto add_term = [&](ptrdiff_t step, const char *b_row) INLINED {
        Vec<T> b[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) b[v] = load(as<T>(b_row) + v * lanes<T>);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Vec<T> value = splat(*as<T>(a[r] + step));
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = fma(value, b[v], sums[r][v]);
        }
    };
    if (p.run == 0) {
        for (ptrdiff_t k = 0; k < p.depth; k++) add_term(p.a_steps[k], p.b + p.b_steps[k]);
    } else {
        const ptrdiff_t a_step = p.a_step, b_step = p.b_step;
        for (ptrdiff_t i = 0; i * p.run < p.depth; i++) {
            ptrdiff_t step = p.a_steps ? p.a_steps[i] : 0, left = p.run;
            const char *b = p.b + (p.b_steps ? p.b_steps[i] : 0);
            do add_term(step, b), step += a_step, b += b_step;
            while (--left);
        }
    }
    char *const c = p.c;  // copies, because the compiler must assume that a store may change `p`
    const ptrdiff_t *const c_rows = p.c_rows + first_row;
    auto finish = [&](auto last_width) INLINED {
        auto add = [&](auto row_of) INLINED {
            UNROLLED for (int v = 0; v < VECTORS; v++)
                UNROLLED for (int r = 0; r < ROWS; r++) {
                    const T *from = as<T>(row_of(r)) + v * lanes<T>;
                    sums[r][v] += v == VECTORS - 1 ? load(from, last_width) : load(from);
                }
        };
        if (p.accumulate) add([&](int r) INLINED { return c + c_rows[r]; });
        else if (p.bias) add([&](int) INLINED { return p.bias; });
        store_sums<T>(sums, p.tail, c, 0, [&](int r) INLINED { return c_rows[r]; }, last_width);
    };
    int rest = size_t(p.columns) % lanes<T>;
    rest ? finish(Part{rest}) : finish(Whole{});
}

template <class T, int ROWS, int VECTORS>
__attribute__((noinline)) void tiles(const Product &p, ptrdiff_t row, ptrdiff_t stop) {
    // The next tile's rows are too short for the hardware's prefetcher to find.
    const bool fetches = p.a_step == sizeof(T) && p.run * sizeof(T) >= 256 && p.depth;
    for (; row < stop; row += ROWS) {
        if (fetches && row + 2 * ROWS <= p.rows)
            UNROLLED for (int r = 0; r < ROWS; r++) {
                const char *next = p.a + p.a_rows[row + ROWS + r] + (p.a_steps ? p.a_steps[0] : 0);
                UNROLLED for (int line = 0; line < 2; line++) __builtin_prefetch(next + 64 * line);
            }
        tile<T, ROWS, VECTORS>(p, row);
    }
}

template <class T> void product(const Product *p) {
    with_count<TILE_VECTORS>((p->columns + lanes<T> - 1) / lanes<T>, [&](auto vectors) {
        constexpr int VECTORS = vectors.value, ROWS = tile_rows(VECTORS);
        // The last few tiles share the missing rows: a very short tile waits for its loads.
        const ptrdiff_t count = (p->rows + ROWS - 1) / ROWS, missing = count * ROWS - p->rows;
        ptrdiff_t row = count > missing ? (count - missing) * ROWS : 0;
        if (row) tiles<T, ROWS, VECTORS>(*p, 0, row);
        for (int left = p->rows - row, rest = lesser(count, missing); rest; rest--) {
            const int height = (left + rest - 1) / rest;
            with_count<ROWS>(height, [&](auto rows) { tiles<T, rows.value, VECTORS>(*p, row, row + 1); });
            row += height, left -= height;
        }
    });
}

template <int... I> struct Indices {};
template <int N, int... I> struct UpTo : UpTo<N - 1, N - 1, I...> {};
template <int... I> struct UpTo<0, I...> { typedef Indices<I...> type; };

// Exchanges the odd runs of RUN lanes in `a` with the even ones in `b`.
template <class T, int RUN, int... I> INLINE void exchange(Vec<T> &a, Vec<T> &b, Indices<I...>) {
    constexpr int L = lanes<T>;
#if defined(__clang__)
    Vec<T> low = __builtin_shufflevector(a, b, (I & RUN ? L + I - RUN : I)...);
    b = __builtin_shufflevector(a, b, (I & RUN ? L + I : I + RUN)...);
#else
    Vec<T> low = __builtin_shuffle(a, b, IntVec<T>{(I & RUN ? L + I - RUN : I)...});
    b = __builtin_shuffle(a, b, IntVec<T>{(I & RUN ? L + I : I + RUN)...});
#endif
    a = low;
}

template <class T, int RUN = lanes<T> / 2> INLINE void transpose_square(Vec<T> *rows) {
    UNROLLED for (int i = 0; i < lanes<T>; i++)
        if (!(i & RUN)) exchange<T, RUN>(rows[i], rows[i + RUN], typename UpTo<lanes<T>>::type{});
    if constexpr (RUN > 1) transpose_square<T, RUN / 2>(rows);
}

template <class T>
void transpose(const char *source, ptrdiff_t source_stride, ptrdiff_t rows, ptrdiff_t columns,
               char *target, ptrdiff_t target_stride, int pad) {
    for_vectors<T>(rows, [&](ptrdiff_t i, auto height) INLINED {
        for_vectors<T>(columns, [&](ptrdiff_t j, auto width) INLINED {
            Vec<T> square[lanes<T>];
            const char *from = source + i * source_stride + j * sizeof(T);
            UNROLLED for (int r = 0; r < lanes<T>; r++)
                square[r] = r < count_of<T>(height) ? load(as<T>(from + r * source_stride), width) : Vec<T>{};
            transpose_square<T>(square);
            char *to = target + j * target_stride + i * sizeof(T);
            UNROLLED for (int r = 0; r < lanes<T>; r++) {
                if (r >= count_of<T>(width)) break;
                T *row = as<T>(to + r * target_stride);
                pad ? store(row, square[r]) : store(row, square[r], height);
            }
        });
    });
}

template <class T>
void pack_rows(const char *source, const ptrdiff_t *offsets, ptrdiff_t rows, ptrdiff_t columns,
               char *target) {
    T *packed = as<T>(target);
    for (ptrdiff_t r = 0; r < rows; r++) {
        const T *row = as<T>(source + offsets[r]);
        for_vectors<T>(columns, [&](ptrdiff_t j, auto width) INLINED {
            store(packed, load(row + j, width));
            packed += lanes<T>;
        });
    }
}

}  // namespace
