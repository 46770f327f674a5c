// The register tile, under every matrix product and convolution, and the packing that feeds it.
#pragma once

#include "lookahead.h"

namespace {

// A narrow tile is taller, to keep enough independent sums in flight.
constexpr int tile_rows(int vectors) { return vectors == TILE_VECTORS ? 6 : 8; }

template <class T, int ROWS, int VECTORS>
__attribute__((noinline)) void tile(const Product &p, ptrdiff_t first_row) {
    look_ahead(p.ahead, ROWS * p.depth);
    const char *a[ROWS];
    Vec<T> sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        a[r] = p.a + p.a_rows[first_row + r];
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = Vec<T>{};
    }
    // The next tile's rows are too short for the hardware's prefetcher to find.
    if (first_row + 2 * ROWS <= p.rows && p.depth > 1 && p.a_steps[1] - p.a_steps[0] == sizeof(T))
        UNROLLED for (int r = 0; r < ROWS; r++) {
            const char *next = p.a + p.a_rows[first_row + ROWS + r] + p.a_steps[0];
            UNROLLED for (int line = 0; line < 4; line++) __builtin_prefetch(next + 64 * line);
        }
    for (ptrdiff_t k = 0; k < p.depth; k++) {
        const T *b_row = as<T>(p.b + p.b_steps[k]);
        ptrdiff_t step = p.a_steps[k];
        Vec<T> b[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) b[v] = load(b_row + v * lanes<T>);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Vec<T> value = splat(*as<T>(a[r] + step));
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = fma(value, b[v], sums[r][v]);
        }
    }
    // Copies, because the compiler must assume that a store may change `p`.
    char *const c = p.c;
    const ptrdiff_t *const c_rows = p.c_rows + first_row;
    const T *const bias = as<T>(p.bias);
    const bool accumulate = p.accumulate;
    auto finish = [&](auto last_width) INLINED {
        UNROLLED for (int r = 0; r < ROWS; r++) {
            T *row = as<T>(c + c_rows[r]);
            const T *addend = accumulate ? row : bias;
            constexpr int last = VECTORS - 1;
            if (addend) {
                UNROLLED for (int v = 0; v < last; v++) sums[r][v] += load(addend + v * lanes<T>);
                sums[r][last] += load(addend + last * lanes<T>, last_width);
            }
            UNROLLED for (int v = 0; v < last; v++) store(row + v * lanes<T>, sums[r][v]);
            store(row + last * lanes<T>, sums[r][last], last_width);
        }
    };
    int rest = p.columns % lanes<T>;
    rest ? finish(Part{rest}) : finish(Whole{});
}

template <class T> void product(const Product *p) {
    with_count<TILE_VECTORS>((p->columns + lanes<T> - 1) / lanes<T>, [&](auto vectors) {
        constexpr int VECTORS = vectors.value, ROWS = tile_rows(VECTORS);
        ptrdiff_t row = 0;
        for (; p->rows - row >= 5 * ROWS; row += ROWS) tile<T, ROWS, VECTORS>(*p, row);
        while (row < p->rows) {
            // The last few tiles share their rows evenly: a very short tile waits for its loads.
            ptrdiff_t left = p->rows - row, tiles = (left + ROWS - 1) / ROWS;
            ptrdiff_t count = (left + tiles - 1) / tiles;
            with_count<ROWS>(count, [&](auto rows) { tile<T, rows.value, VECTORS>(*p, row); });
            row += count;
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
