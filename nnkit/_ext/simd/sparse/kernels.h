// A tile of one row. Each multiply-add loads its own vector, but none is spent on a zero.
#pragma once

#include "finite.h"
#include "interface.h"
#include "lookahead.h"

namespace {

constexpr int VECTORS = 8;  // enough independent sums for two units

template <class T> void mark(const Marked *block, ptrdiff_t depth) {
    const Marked a = *block;
    for (ptrdiff_t r = 0; r < a.rows; r++) {
        const T *row = as<T>(a.data + r * a.stride);
        uint64_t bits = 0;
        auto unrolled = [&](auto terms) INLINED {
            UNROLLED for (int k = 0; k < terms.value; k += lanes<T>) bits |= nonzero_lanes<T>(load(row + k)) << k;
        };
        if (depth == MOST_TERMS) unrolled(Count<MOST_TERMS>{});
        else if (depth == MOST_TERMS / 2) unrolled(Count<MOST_TERMS / 2>{});
        else
            for_vectors<T>(depth, [&](ptrdiff_t k, auto some) INLINED { bits |= nonzero_lanes<T>(load(row + k, some)) << k; });
        a.marks[r] = bits;
    }
}

template <class T, int N, class Width> void multiply_rows(const SparseProduct p, Width last_width) {
    for (ptrdiff_t r = 0; r < p.a.rows; r++) {
        const T *a = as<T>(p.a.data + r * p.a.stride);
        T *c = as<T>(p.c + r * p.c_stride);
        if (r % 4 == 0) look_ahead(p.ahead, 4);
        Vec<T> sums[N] = {};
        for (uint64_t marks = p.a.marks[r]; marks; marks &= marks - 1) {
            const size_t k = unsigned(__builtin_ctzll(marks));
            const T *b = as<T>(p.b) + k * N * lanes<T>;
            asm("" : "+r"(b), "+r"(a));  // or GCC would work out each load's address from its parts
            const Vec<T> value = splat(a[k]);
            UNROLLED for (int v = 0; v < N; v++) sums[v] = fma(value, load(b + v * lanes<T>), sums[v]);
        }
        if (const T *old = p.accumulate ? c : as<T>(p.bias))
            UNROLLED for (int v = 0; v < N; v++)
                sums[v] += v == N - 1 ? load(old + v * lanes<T>, last_width) : load(old + v * lanes<T>);
        UNROLLED for (int v = 0; v < N - 1; v++) store(c + v * lanes<T>, sums[v]);
        store(c + (N - 1) * lanes<T>, sums[N - 1], last_width);
    }
}

template <class T> void multiply(const SparseProduct *p) {
    if (p->columns == VECTORS * lanes<T>) return multiply_rows<T, VECTORS>(*p, Whole{});
    with_count<VECTORS>((p->columns + lanes<T> - 1) / lanes<T>, [&](auto vectors) {
        multiply_rows<T, vectors.value>(*p, Part{int(p->columns - (vectors.value - 1) * lanes<T>)});
    });
}

template <class T> constexpr SparseTable table() {
    return {VECTORS * lanes<T>, mark<T>, is_finite<T>, multiply<T>};
}

}  // namespace
