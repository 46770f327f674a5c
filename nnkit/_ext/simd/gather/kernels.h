// Sums of rows that are chosen by index.
#pragma once

#include "interface.h"
#include "lookahead.h"

namespace {

template <class T> void blend(const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out,
                              ptrdiff_t out_stride) {
    Taps row = *taps;
    for (ptrdiff_t i = 0; i < row.outputs; i++, row.elements += row.count, row.weights += row.count)
        for_groups<T, 4>(width, [&](ptrdiff_t j, auto count, auto part) INLINED {
            Vec<T> sums[count.value] = {};
            for (ptrdiff_t k = 0; k < row.count && row.weights[k] != 0; k++) {
                const T *source = as<T>(x) + row.elements[k] * stride + j;
                UNROLLED for (int n = 0; n < count.value; n++)
                    sums[n] = fma(load_streaming(source + n * lanes<T>, part), splat(T(row.weights[k])), sums[n]);
            }
            UNROLLED for (int n = 0; n < count.value; n++) store(as<T>(out) + i * out_stride + j + n * lanes<T>, sums[n], part);
        });
}

// The driver has checked the ids, but another thread may have changed them since. A stray one is row 0.
INLINE ptrdiff_t row_of(const Picks &p, ptrdiff_t term) {
    const int64_t id = p.ids[term];
    if (__builtin_expect(uint64_t(id) < uint64_t(p.rows), 1)) return id;
    return -p.rows <= id && id < 0 ? id + p.rows : 0;
}

template <class T> INLINE T *table_row(const Picks &p, ptrdiff_t term) { return as<T>(p.table) + row_of(p, term) * p.width; }

template <class T> void take(const Picks *picks, ptrdiff_t first, ptrdiff_t stop) {
    const Picks p = *picks;
    T *out = as<T>(p.picked);
    if (p.width == 1) {
        for (ptrdiff_t i = first; i < stop; i++) memcpy(out + i, as<T>(p.table) + row_of(p, i), sizeof(T));
        return;
    }
    for (ptrdiff_t i = first; i < stop; i++) memcpy(out + i * p.width, table_row<T>(p, i), p.width * sizeof(T));
}

template <class T> INLINE void add_row(const T *x, ptrdiff_t width, T *total) {
    if (width < 4) {  // a masked store would hold up the next load of the same row
        for (ptrdiff_t j = 0; j < width; j++) total[j] += x[j];
        return;
    }
    for_vectors<T>(width, [&](ptrdiff_t j, auto part) INLINED { store(total + j, load(x + j, part) + load(total + j, part), part); });
}

// A row belongs to one owner, which adds its terms in order. A hash of its block spreads common ids.
INLINE ptrdiff_t owner_at(ptrdiff_t offset, ptrdiff_t owners) {
    return (size_t(offset) / OWNED_BYTES * 0x9E3779B97F4A7C15ull >> 32) * owners >> 32;
}

template <class T> void add(const Picks *picks, ptrdiff_t owner, ptrdiff_t owners) {
    const Picks p = *picks;
    auto each_term = [&](auto body) INLINED {
        for (ptrdiff_t i = 0; i < p.count; i++) body(as<T>(p.picked) + i * p.width, table_row<T>(p, i));
    };
    if (owners == 1 && p.width == 1) return each_term([](const T *x, T *total) INLINED { *total += *x; });
    if (owners == 1) return each_term([&](const T *x, T *total) INLINED { add_row(x, p.width, total); });
    // The owner's terms are listed first. After a mispredicted branch it would touch the others' rows.
    constexpr int BATCH = 256;
    struct { const T *x; T *total; } batch[BATCH];
    int count = 0;
    auto add_batch = [&] {
        for (int n = 0; n < count; n++) add_row(batch[n].x, p.width, batch[n].total);
        count = 0;
    };
    each_term([&](const T *x, T *total) INLINED {
        batch[count] = {x, total};
        if ((count += owner_at(reinterpret_cast<char *>(total) - p.table, owners) == owner) == BATCH) add_batch();
    });
    add_batch();
}

template <class T> constexpr GatherTable table() { return {blend<T>, take<T>, add<T>}; }

}  // namespace
