// A tile of one row, which needs neither operand packed.
#pragma once

#include "interface.h"
#include "vector.h"

namespace {

template <class T, int N, class Width>
INLINE void tile(const ThinProduct &p, const char *a, ptrdiff_t column, char *row, Width last_width) {
    auto read = [&](const T *from, int v) INLINED { return v == N - 1 ? load(from + v * lanes<T>, last_width) : load(from + v * lanes<T>); };
    const ptrdiff_t a_step = p.a_step, b_stride = p.b_stride;
    const char *b = p.b + column * sizeof(T);
    Vec<T> sums[N] = {};
    for (ptrdiff_t left = p.depth; left > 0; left--, a += a_step, b += b_stride) {
        const Vec<T> value = splat(*as<T>(a));
        UNROLLED for (int v = 0; v < N; v++) sums[v] = fma(value, read(as<T>(b), v), sums[v]);
    }
    T *c = as<T>(row) + column;
    if (const T *old = p.accumulate ? c : p.bias ? as<T>(p.bias) + column : nullptr)
        UNROLLED for (int v = 0; v < N; v++) sums[v] += read(old, v);
    UNROLLED for (int v = 0; v < N - 1; v++) store(c + v * lanes<T>, sums[v]);
    store(c + (N - 1) * lanes<T>, sums[N - 1], last_width);
}

template <class T, int N, class Width>
__attribute__((noinline)) void tiles(const ThinProduct &p, ptrdiff_t first, ptrdiff_t height, ptrdiff_t column, ptrdiff_t stop, Width last_width) {
    for (; column < stop; column += N * lanes<T>) {
        const char *a = p.a + first * p.a_stride;
        char *c = p.c + first * p.c_stride;
        for (ptrdiff_t left = height; left > 0; left--, a += p.a_stride, c += p.c_stride) tile<T, N>(p, a, column, c, last_width);
    }
}

template <class T> void multiply(const ThinProduct *p, ptrdiff_t height) {
    const ptrdiff_t rest = p->columns % (THIN_VECTORS * lanes<T>), whole = p->columns - rest;
    with_count<THIN_VECTORS>((rest + lanes<T> - 1) / lanes<T>, [&](auto vectors) {
        const Part last_width{int(rest - (vectors.value - 1) * lanes<T>)};
        for (ptrdiff_t row = 0; row < p->rows; row += height) {
            const ptrdiff_t rows = lesser(height, p->rows - row);
            if (whole) tiles<T, THIN_VECTORS>(*p, row, rows, 0, whole, Whole{});
            if (rest) tiles<T, vectors.value>(*p, row, rows, whole, p->columns, last_width);
        }
    });
}

template <class T> constexpr ThinTable table() { return {multiply<T>}; }

}  // namespace
