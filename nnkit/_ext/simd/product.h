// The register tile, under every matrix product and convolution, and the packing that feeds it.
#pragma once

#include "lookahead.h"
#include "shuffles.h"
#include "tail.h"

namespace {

// A narrow tile is taller, to keep enough independent sums in flight.
constexpr int tile_rows(int vectors) { return vectors == TILE_VECTORS ? 6 : 8; }

template <class T, int ROWS, int VECTORS> struct Sums {
    const char *a[ROWS];
    Vec<T> sums[ROWS][VECTORS];

    INLINE Sums(const char *first, const ptrdiff_t *a_rows) {
        UNROLLED for (int r = 0; r < ROWS; r++) {
            a[r] = first + a_rows[r];
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = Vec<T>{};
        }
    }

    INLINE void add_term(ptrdiff_t step, const char *b_row) {
        Vec<T> b[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) b[v] = load(as<T>(b_row) + v * lanes<T>);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Vec<T> value = splat(*as<T>(a[r] + step));
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = fma(value, b[v], sums[r][v]);
        }
    }

    INLINE void add_run(const Product &p, ptrdiff_t step, const char *b) {
        const ptrdiff_t a_step = p.a_step, b_step = p.b_step;
        if (p.run % 2) add_term(step, b), step += a_step, b += b_step;
        for (size_t left = size_t(p.run) / 2; left; left--)
            UNROLLED for (int i = 0; i < 2; i++) add_term(step, b), step += a_step, b += b_step;
    }

    template <class Width> INLINE void finish(const Product &p, ptrdiff_t jump, const ptrdiff_t *c_rows, Width last_width) {
        char *const c = p.c + jump;
        auto add = [&](auto row_of) INLINED {
            UNROLLED for (int r = 0; r < ROWS; r++)
                UNROLLED for (int v = 0; v < VECTORS; v++) {
                    const T *from = as<T>(row_of(r)) + v * lanes<T>;
                    sums[r][v] += v == VECTORS - 1 ? load(from, last_width) : load(from);
                }
        };
        if (p.accumulate) add([&](int r) INLINED { return c + c_rows[r]; });
        else if (p.bias) add([&](int) INLINED { return p.bias + jump; });
        store_sums<T>(sums, p.tail, c, 0, [&](int r) INLINED { return c_rows[r]; }, last_width);
    }
};

// The next tile's rows are too short for the hardware's prefetcher to find.
template <class T> INLINE bool fetches_rows(const Product &p) { return p.a_step == sizeof(T) && p.run * sizeof(T) >= 256; }

template <int ROWS> INLINE void fetch_rows(const char *a, const ptrdiff_t *a_rows) {
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int line = 0; line < 2; line++) __builtin_prefetch(a + a_rows[r] + 64 * line);
}

template <class T, int ROWS, int VECTORS>
__attribute__((noinline)) void tiles(const Product &p, ptrdiff_t row, ptrdiff_t stop) {
    const bool fetches = fetches_rows<T>(p) && p.depth;
    for (; row < stop; row += ROWS) {
        if (fetches && row + 2 * ROWS <= p.rows) fetch_rows<ROWS>(p.a + (p.a_steps ? p.a_steps[0] : 0), p.a_rows + row + ROWS);
        look_ahead(p.ahead, ROWS * p.depth);
        Sums<T, ROWS, VECTORS> tile(p.a, p.a_rows + row);
        if (p.run == 0)
            for (ptrdiff_t k = 0; k < p.depth; k++) tile.add_term(p.a_steps[k], p.b + p.b_steps[k]);
        else
            for (ptrdiff_t i = 0; i * p.run < p.depth; i++)
                tile.add_run(p, p.a_steps ? p.a_steps[i] : 0, p.b + (p.b_steps ? p.b_steps[i] : 0));
        int rest = size_t(p.columns) % lanes<T>;
        rest ? tile.finish(p, 0, p.c_rows + row, Part{rest}) : tile.finish(p, 0, p.c_rows + row, Whole{});
    }
}

// One run of terms and whole vectors. Short sums would notice anything more that `tiles` does.
template <class T, int ROWS, int VECTORS>
__attribute__((noinline)) void plain_tiles(const Product &p, ptrdiff_t first, ptrdiff_t stop) {
    const char *a = p.a + (p.a_steps ? p.a_steps[0] : 0), *b = p.b + (p.b_steps ? p.b_steps[0] : 0);
    const ptrdiff_t last_fetch = fetches_rows<T>(p) && p.a_jump == 0 ? p.rows - 2 * ROWS : -1;
    ptrdiff_t work = 0, jump = 0;
    for (ptrdiff_t left = p.repeats; left >= 0; left--, a += p.a_jump, b += p.b_jump, jump += p.c_jump)
        for (ptrdiff_t row = first; row < stop; row += ROWS) {
            if (row <= last_fetch && !jump) fetch_rows<ROWS>(a, p.a_rows + row + ROWS);
            if ((work += ROWS * p.depth) >= 768) look_ahead(p.ahead, work), work = 0;
            Sums<T, ROWS, VECTORS> tile(a, p.a_rows + row);
            tile.add_run(p, 0, b);
            tile.finish(p, jump, p.c_rows + row, Whole{});
        }
    look_ahead(p.ahead, work);
}

template <class T> void product(const Product *p) {
    const bool is_plain = p->run == p->depth && p->run && p->columns % lanes<T> == 0;
    with_count<TILE_VECTORS>((p->columns + lanes<T> - 1) / lanes<T>, [&](auto vectors) {
        constexpr int VECTORS = vectors.value, ROWS = tile_rows(VECTORS);
        auto run = [&](ptrdiff_t height, ptrdiff_t first, ptrdiff_t stop) INLINED {
            if (first < stop) with_count<ROWS>(height, [&](auto rows) INLINED {
                (is_plain ? plain_tiles<T, rows.value, VECTORS> : tiles<T, rows.value, VECTORS>)(*p, first, stop);
            });
        };
        // The tiles share the missing rows: a very short one waits for its loads.
        const ptrdiff_t count = (p->rows + ROWS - 1) / ROWS;
        ptrdiff_t height = ROWS;
        while (count && count * (height - 1) >= p->rows) height--;
        const ptrdiff_t in_tall = (p->rows - count * (height - 1)) * height;
        run(height, 0, in_tall), run(height - 1, in_tall, p->rows);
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

// Rows come from four parts of the block at once, which keeps more of their lines under way.
template <class T>
void pack_panels(const char *first, const ptrdiff_t *offsets, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t width,
                 char *target, ptrdiff_t panel_stride) {
    const ptrdiff_t part = rows / 4;
    auto take = [&](ptrdiff_t r, auto count) INLINED {
        constexpr int N = count.value;
        const T *source[N];
        UNROLLED for (int i = 0; i < N; i++) source[i] = as<T>(first + offsets[r + i * part]);
        T *panel = as<T>(target) + r * width;
        ptrdiff_t start = 0;
        for_vectors<T>(columns, [&](ptrdiff_t j, auto some) INLINED {
            if (j - start == width) start = j, panel += panel_stride / sizeof(T);
            Vec<T> values[N];
            UNROLLED for (int i = 0; i < N; i++) values[i] = load(source[i] + j, some);
            UNROLLED for (int i = 0; i < N; i++) store(panel + i * part * width + (j - start), values[i]);
        });
    };
    for (ptrdiff_t r = 0; r < part; r++) take(r, Count<4>{});
    for (ptrdiff_t r = 4 * part; r < rows; r++) take(r, Count<1>{});
}

}  // namespace
