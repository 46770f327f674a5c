// Scores, masks and dropout for a block of queries and a block of keys.
//
// A block's matrices are transposed: each key or feature has a line, whose vectors run along the
// queries. So the softmax needs no sum across lanes, and no head size leaves a lane idle.
#pragma once

#include "interface.h"
#include "product.h"
#include "rows.h"

namespace {

template <class T> constexpr ptrdiff_t LINE = LINE_BYTES / sizeof(T);
template <class T> constexpr T HIDDEN = -__builtin_inf();
// A peak starts here, so that a hidden score minus the peak is never a NaN.
template <class T> constexpr T LOWEST = sizeof(T) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;

template <class T> INLINE ptrdiff_t padded(ptrdiff_t count) { return (count + lanes<T> - 1) & -lanes<T>; }
template <class T> INLINE char *bytes(T *p) { return reinterpret_cast<char *>(p); }
template <class V> INLINE V larger(V a, V b) { return a > b ? a : b; }

INLINE char *row_of(const Heads &x, ptrdiff_t sample, ptrdiff_t head, ptrdiff_t row) {
    return x.data + sample * x.sample_stride + head * x.head_stride + row * x.row_stride;
}

// `count` queries of one head, from `first` on.
struct Queries {
    ptrdiff_t sample, head, key_head, first, count;
    char *in(const Heads &x, ptrdiff_t i = 0) const { return row_of(x, sample, head, first + i); }
    char *keys_in(const Heads &x, ptrdiff_t key) const { return row_of(x, sample, key_head, key); }
};
struct Keys { ptrdiff_t first, count; };

INLINE Queries block_of(const Attention &p, ptrdiff_t sample, ptrdiff_t head, ptrdiff_t block) {
    ptrdiff_t first = block * p.block;
    return {sample, head, head / (p.heads / p.key_heads), first, lesser(p.block, p.queries - first)};
}

// How many keys a query may see, going by the order of the steps. It can be negative.
INLINE ptrdiff_t reach(const Attention &p, ptrdiff_t query) {
    return p.causal ? query + 1 + p.keys - p.queries : p.keys;
}

// The block of keys from `first` on, as far as any of the queries may see.
INLINE Keys keys_from(const Attention &p, const Queries &q, ptrdiff_t first) {
    return {first, lesser(KEY_BLOCK, reach(p, q.first + q.count - 1) - first)};
}

template <class T> struct Scratch {
    T *queries, *sums, *scores, *added, *mask_rows, *packed;
    T *gy, *g_scores, *query_rows, *gy_rows, *g_key, *g_value;  // only on the way back
    ptrdiff_t size = 0;

    Scratch(const Attention &p, char *memory, bool backward) {
        auto take = [&](ptrdiff_t count) {
            T *start = memory ? as<T>(memory + size) : nullptr;
            size += (count * sizeof(T) + 63) & -64;
            return start;
        };
        ptrdiff_t key_size = padded<T>(p.key_size), value_size = padded<T>(p.value_size);
        ptrdiff_t widest = larger(key_size, value_size), tile = KEY_BLOCK * LINE<T>;
        queries = take(key_size * LINE<T>), sums = take(widest * LINE<T>), scores = take(tile);
        packed = take(KEY_BLOCK * widest), added = take(tile), mask_rows = take(tile);
        if (!backward) return;
        gy = take(value_size * LINE<T>), g_scores = take(tile);
        query_rows = take(key_size * LINE<T>), gy_rows = take(value_size * LINE<T>);
        g_key = take(p.keys * key_size), g_value = take(p.keys * value_size);
    }
};

struct Matrix {
    const void *data;
    const ptrdiff_t *rows, *columns = nullptr;  // progressions; only a left factor needs its columns
};

// Rows to prefetch. A head's are short and far apart, so the hardware does not find them.
INLINE Stream rows_ahead(const char *first, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t row_bytes) {
    return {first, row_bytes, stride, 0, count * ((row_bytes + 63) / 64), 0, 0};
}
template <class T> INLINE Stream ahead(const Heads &x, const Queries &q, ptrdiff_t size) {
    return rows_ahead(q.in(x), x.row_stride, q.count, size * sizeof(T));
}
template <class T> INLINE Stream ahead(const Heads &x, const Queries &q, Keys k, ptrdiff_t size) {
    return rows_ahead(q.keys_in(x, k.first), x.row_stride, k.count, size * sizeof(T));
}
INLINE Stream mask_ahead(const Attention &p, const Queries &q, Keys k) {
    const ptrdiff_t stride = p.mask.column_stride;
    if (!p.mask.row_stride || stride <= 0 || stride > 8) return {};
    return rows_ahead(q.in(p.mask) + k.first * stride, p.mask.row_stride, q.count, k.count * stride);
}

template <class T>
void multiply(Matrix a, Matrix b, Matrix c, ptrdiff_t rows, ptrdiff_t depth, ptrdiff_t columns, bool accumulate,
              Lookahead next = {}) {
    constexpr ptrdiff_t panel = TILE_VECTORS * lanes<T>;
    const ptrdiff_t work = rows * depth * ((columns + panel - 1) / panel);
    for (Stream &s : next.streams) s.pace = s.lines > 0 ? (s.lines << PACE_BITS) / work + 1 : 0;
    for (ptrdiff_t j = 0, panels; j < columns; j += panels * panel) {
        panels = larger<ptrdiff_t>((columns - j) / panel, 1);
        Product p{rows, lesser(panel, columns - j), depth, (const char *)a.data,
                  (const char *)b.data + j * sizeof(T), nullptr, (char *)c.data + j * sizeof(T),
                  a.rows, nullptr, nullptr, c.rows, depth, a.columns[1], b.rows[1], accumulate, &next, nullptr,
                  panels - 1, 0, panel * sizeof(T), panel * sizeof(T)};
        product<T>(&p);
    }
}

// exp(x) for an x that is not positive.
template <class T> INLINE Vec<T> decay(Vec<T> x) {
    Exponential<T> e = exponential_parts<T>(at_least<T>(x, splat(EXP_UNDERFLOW<T>)));
    return fma(e.series, e.r, splat<T>(1)) * e.power;
}

// Notices NaNs and infinities: only they give no zero when multiplied by zero.
template <class T> struct Watch {
    Vec<T> zeros{};
    INLINE Vec<T> operator()(Vec<T> v) { return zeros = fma(v, Vec<T>{}, zeros), v; }
    bool is_finite() const { return sum_of_lanes<T>(zeros) == 0; }
};

// The hash of rows.h's dropout, for weights whose indices in C order are `step` apart in a vector.
template <class T> struct Dropping {
    Beside<T, uint32_t> counters;
    uint32_t key, threshold;

    Dropping(const Attention &p, const Queries &q, ptrdiff_t step)
        : key(p.dropout_key >> 32), threshold(p.threshold) {
        uint64_t first = uint64_t((q.sample * p.heads + q.head) * p.queries + q.first) * p.keys;
        counters = lane_numbers<T, uint32_t>() * uint32_t(step) + uint32_t(first + p.dropout_key);
    }
    INLINE IntVec<T> kept(ptrdiff_t offset) const {
        return __builtin_convertvector(mix(mix(counters + uint32_t(offset)) ^ key) >= threshold, IntVec<T>);
    }
};

// Copies rows to ones that are padded to whole vectors.
template <class T>
void pack_scaled(const char *source, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t size, T scale, T *target) {
    for (ptrdiff_t r = 0; r < rows; r++)
        for_vectors<T>(size, [&](ptrdiff_t j, auto width) INLINED {
            store(target, load(as<T>(source + r * stride) + j, width) * scale);
            target += lanes<T>;
        });
}

// Turns packed rows into a line for each of their columns.
template <class T> void to_lines(T *rows, ptrdiff_t count, ptrdiff_t size, T *lines) {
    transpose<T>(bytes(rows), padded<T>(size) * sizeof(T), count, size, bytes(lines), LINE_BYTES, true);
}

// A byte for each lane. GCC would widen them one by one.
template <class T> INLINE IntVec<T> flags(const char *from) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4)
        return (IntVec<T>)_mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128((const __m128i *)from));
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    if constexpr (sizeof(T) == 4) return (IntVec<T>)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
#endif
    Beside<T, uint8_t> narrow;
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, IntVec<T>);
}

// Writes a row of the mask as numbers to add, and tells whether it lets any key be seen.
template <class T> bool read_mask(const Attention &p, const char *row, Keys k, T *added) {
    const ptrdiff_t stride = p.mask.column_stride;
    const bool is_bool = p.mask_is_bool, has_gaps = stride != ptrdiff_t(is_bool ? 1 : sizeof(T));
    const char *from = row + k.first * stride;
    IntVec<T> seen{};
    ptrdiff_t j = 0;
    for (; !has_gaps && j + lanes<T> <= k.count; j += lanes<T>) {
        Vec<T> numbers = is_bool ? (flags<T>(from + j) ? Vec<T>{} : splat(HIDDEN<T>)) : load(as<T>(from) + j);
        store(added + j, numbers);
        seen |= numbers != HIDDEN<T>;
    }
    bool any = sum_of_lanes<T>(seen ? splat<T>(1) : Vec<T>{}) > 0;
    for (; j < k.count; j++) {
        added[j] = is_bool ? (from[j * stride] ? 0 : HIDDEN<T>) : *as<T>(from + j * stride);
        any |= added[j] != HIDDEN<T>;
    }
    return any;
}

template <class T> INLINE Vec<T> with_mask(Vec<T> scores, Vec<T> added) {
    return added == HIDDEN<T> ? added : scores + added;
}

// Reads a block of the mask into `s.added`, and tells whether the block has any work.
template <class T> bool read_mask_block(const Attention &p, const Queries &q, Keys k, Scratch<T> &s) {
    if (!p.mask.data) return true;
    if (!p.mask.row_stride) return read_mask(p, q.in(p.mask), k, s.added);
    bool any = false;
    for (ptrdiff_t i = 0; i < q.count; i++)
        any |= read_mask(p, q.in(p.mask, i), k, s.mask_rows + i * padded<T>(k.count));
    if (any) to_lines(s.mask_rows, q.count, k.count, s.added);
    return any;
}

// Applies that block of the mask, and the order of the steps, to `s.scores`.
template <class T> void hide(const Attention &p, const Queries &q, Keys k, Scratch<T> &s) {
    const ptrdiff_t count = q.count;
    if (p.mask.data)
        for (ptrdiff_t j = 0; j < k.count; j++) {
            bool is_shared = !p.mask.row_stride;
            if (is_shared && s.added[j] == 0) continue;
            T *line = s.scores + j * LINE<T>;
            for (ptrdiff_t i = 0; i < count; i += lanes<T>) {
                Vec<T> added = is_shared ? splat(s.added[j]) : load(s.added + j * LINE<T> + i);
                store(line + i, with_mask<T>(load(line + i), added));
            }
        }
    const ptrdiff_t seen_by_all = reach(p, q.first) - k.first;
    for (ptrdiff_t j = larger<ptrdiff_t>(seen_by_all, 0); j < k.count; j++) {
        T *line = s.scores + j * LINE<T>;
        for_vectors<T>(j - seen_by_all + 1, [&](ptrdiff_t i, auto width) INLINED {
            store(line + i, mask_of<T>(width) ? splat(HIDDEN<T>) : load(line + i));
        });
    }
}

// One packed query's scores, as a row. The vectors run along the features, so keys are read as they lie.
template <class T> void score_row(const Attention &p, const T *query, const char *keys, ptrdiff_t count, T *scores) {
    const ptrdiff_t stride = p.key.row_stride;
    for_vectors<T>(count, [&](ptrdiff_t j, auto height) INLINED {
        Vec<T> sums[lanes<T>] = {};
        for_vectors<T>(p.key_size, [&](ptrdiff_t e, auto width) INLINED {
            Vec<T> features = load(query + e);
            UNROLLED for (int r = 0; r < lanes<T>; r++)
                if (r < count_of<T>(height))
                    sums[r] = fma(features, load(as<T>(keys + (j + r) * stride) + e, width), sums[r]);
        });
        store(scores + j, sum_each<T>(sums));
    });
}

}  // namespace
