// The forward pass. Each query keeps the peak of its scores so far, and its sums relative to that.
#pragma once

#include "scores.h"

namespace {

// The peak alone gives 1, so only a query that sees no key has less.
template <class V> INLINE V at_least_one(V total) { return total < 1 ? V{} + 1 : total; }

// Turns a vector of queries' scores into weights, and brings their sums to the new peak.
template <class T>
INLINE void weigh(const Attention &p, Keys k, T *scores, T *sums, bool has_sums, Vec<T> &peak, Vec<T> &total) {
    Vec<T> tops[4] = {peak, peak, peak, peak}, sum{};
    ptrdiff_t j = 0;
    for (; j + 4 <= k.count; j += 4)
        UNROLLED for (int u = 0; u < 4; u++) tops[u] = larger(load(scores + (j + u) * LINE<T>), tops[u]);
    for (; j < k.count; j++) tops[0] = larger(load(scores + j * LINE<T>), tops[0]);
    const Vec<T> top = larger(larger(tops[0], tops[1]), larger(tops[2], tops[3]));
    for (j = 0; j < k.count; j++) {
        Vec<T> weight = decay<T>(load(scores + j * LINE<T>) - top);
        sum += weight;
        store(scores + j * LINE<T>, weight);
    }
    const Vec<T> shrink = decay<T>(peak - top);
    peak = top, total = fma(total, shrink, sum);
    for (ptrdiff_t e = 0, size = has_sums ? p.value_size : 0; e < size; e++)
        store(sums + e * LINE<T>, load(sums + e * LINE<T>) * shrink);
}

// Past the last unit there is only the first to look ahead to.
INLINE Queries forward_unit(const Attention &p, ptrdiff_t index) {
    return block_of(p, index / p.blocks / p.heads % p.samples, index / p.blocks % p.heads, index % p.blocks);
}

template <class T> int forward(const Attention *job, ptrdiff_t index, char *memory) {
    const Attention &p = *job;
    const Offsets &at = p.offsets;
    const Queries q = forward_unit(p, index), later = forward_unit(p, index + 1);
    const ptrdiff_t width = padded<T>(q.count), stop = reach(p, q.first + q.count - 1);
    const Dropping<T> dropping(p, q, p.keys);
    Scratch<T> s(p, memory, false);
    pack_scaled<T>(q.in(p.query), p.query.row_stride, q.count, p.key_size, p.scale, s.packed);
    to_lines(s.packed, q.count, p.key_size, s.queries);
    Vec<T> peaks[LINE<T> / lanes<T>], totals[LINE<T> / lanes<T>] = {};
    for (Vec<T> &peak : peaks) peak = splat(LOWEST<T>);

    bool has_sums = false;
    for (ptrdiff_t first = 0; first < stop; first += KEY_BLOCK) {
        const bool is_last = first + KEY_BLOCK >= stop;
        const Queries &next = is_last ? later : q;
        const Keys k = keys_from(p, q, first), next_keys = keys_from(p, next, is_last ? 0 : first + KEY_BLOCK);
        if (!read_mask_block(p, q, k, s)) continue;
        multiply<T>({q.keys_in(p.key, first), at.key, at.element}, {s.queries, at.line}, {s.scores, at.line},
                    k.count, p.key_size, width, false,
                    {{ahead<T>(p.value, q, k, p.value_size), is_last ? ahead<T>(p.y, q, p.value_size) : Stream{}}});
        hide(p, q, k, s);
        for (ptrdiff_t i = 0; i < width; i += lanes<T>) {
            weigh<T>(p, k, s.scores + i, s.sums + i, has_sums, peaks[i / lanes<T>], totals[i / lanes<T>]);
            if (!p.threshold) continue;
            const ptrdiff_t offset = i * p.keys + first;
            for (ptrdiff_t j = 0; j < k.count; j++) {
                T *weights = s.scores + j * LINE<T> + i;
                store(weights, dropping.kept(offset + j) ? load(weights) : Vec<T>{});
            }
        }
        // The values are read by columns, and a projection's rows would share a few sets of the cache.
        pack_rows<T>(q.keys_in(p.value, first), at.value, k.count, p.value_size, bytes(s.packed));
        multiply<T>({s.packed, at.element, at.packed_value}, {s.scores, at.line}, {s.sums, at.line},
                    p.value_size, k.count, width, has_sums,
                    {{ahead<T>(p.key, next, next_keys, p.key_size), mask_ahead(p, next, next_keys),
                      is_last ? ahead<T>(p.query, next, p.key_size) : Stream{}}});
        has_sums = true;
    }

    Watch<T> watch;
    for_vectors<T>(q.count, [&](ptrdiff_t i, auto part) INLINED {
        const Vec<T> share = 1 / at_least_one(totals[i / lanes<T>]), factor = share * T(p.kept_scale);
        const Vec<T> peak = totals[i / lanes<T>] == 0 ? Vec<T>{} : peaks[i / lanes<T>];
        store(as<T>(row_of(p.statistics, q.sample, q.head, 0)) + q.first + i, peak, part);
        store(as<T>(row_of(p.statistics, q.sample, q.head, 1)) + q.first + i, share, part);
        for (T *sums = s.sums + i; sums < s.sums + p.value_size * LINE<T>; sums += LINE<T>)
            store(sums, has_sums ? watch(load(sums) * factor) : Vec<T>{});
    });
    transpose<T>(bytes(s.sums), LINE_BYTES, p.value_size, q.count, q.in(p.y), p.y.row_stride, false);
    return watch.is_finite();
}

// As `weigh`, with the mask and dropout, for one query whose vectors run along the keys.
template <class T>
void weigh_row(const Attention &p, const Queries &q, Keys k, T *scores, T *added, T *sums, T &peak, T &total) {
    if (p.mask.data) read_mask(p, q.in(p.mask), k, added);
    const ptrdiff_t seen = lesser(k.count, reach(p, q.first) - k.first);
    Vec<T> tops = splat(peak), sum{};
    for (ptrdiff_t j = 0; j < k.count; j += lanes<T>) {
        Vec<T> v = p.mask.data ? with_mask<T>(load(scores + j), load(added + j)) : load(scores + j);
        v = mask_of<T>(Part{int(seen - j)}) ? v : splat(HIDDEN<T>);
        store(scores + j, v);
        tops = larger(v, tops);
    }
    T top = peak;
    UNROLLED for (int i = 0; i < lanes<T>; i++) top = larger<T>(tops[i], top);
    const Dropping<T> dropping(p, q, 1);
    for (ptrdiff_t j = 0; j < k.count; j += lanes<T>) {
        Vec<T> weights = decay<T>(load(scores + j) - top);
        sum += weights;
        if (p.threshold) weights = dropping.kept(k.first + j) ? weights : Vec<T>{};
        store(scores + j, weights);
    }
    if (top > peak) {
        const T shrink = decay<T>(splat(peak - top))[0];
        peak = top, total *= shrink;
        for (ptrdiff_t e = 0; e < p.value_size; e += lanes<T>) store(sums + e, load(sums + e) * shrink);
    }
    total += sum_of_lanes<T>(sum);
}

// For the newest steps against a long cache, which the heads of a group read together.
template <class T> int forward_few(const Attention *job, ptrdiff_t index, char *memory) {
    const Attention &p = *job;
    const Offsets &at = p.offsets;
    const ptrdiff_t group = p.heads / p.key_heads, units = (group * p.queries + FEW_ROWS - 1) / FEW_ROWS;
    const ptrdiff_t sample = index / units / p.key_heads, key_head = index / units % p.key_heads;
    const ptrdiff_t first_row = index % units * FEW_ROWS, rows = lesser(FEW_ROWS, group * p.queries - first_row);
    const ptrdiff_t key_size = padded<T>(p.key_size), value_size = padded<T>(p.value_size);
    Scratch<T> s(p, memory, false);
    Queries q[FEW_ROWS];
    T peaks[FEW_ROWS], totals[FEW_ROWS] = {};
    ptrdiff_t score_rows[FEW_ROWS];
    for (ptrdiff_t r = 0; r < rows; r++) {
        q[r] = {sample, key_head * group + (first_row + r) / p.queries, key_head, (first_row + r) % p.queries, 1};
        pack_scaled<T>(q[r].in(p.query), 0, 1, p.key_size, p.scale, s.queries + r * key_size);
        peaks[r] = LOWEST<T>, score_rows[r] = r * KEY_BLOCK * sizeof(T);
    }
    memset(s.sums, 0, rows * value_size * sizeof(T));

    for (ptrdiff_t first = 0; first < p.keys; first += KEY_BLOCK) {
        const Keys k{first, lesser(KEY_BLOCK, p.keys - first)};
        for (ptrdiff_t r = 0; r < rows; r++) {
            T *scores = s.scores + r * KEY_BLOCK;
            score_row(p, s.queries + r * key_size, row_of(p.key, sample, key_head, first), k.count, scores);
            weigh_row(p, q[r], k, scores, s.added, s.sums + r * value_size, peaks[r], totals[r]);
        }
        Matrix values{row_of(p.value, sample, key_head, first), at.value};
        if (value_size != p.value_size) {
            pack_rows<T>((const char *)values.data, at.value, k.count, p.value_size, bytes(s.packed));
            values = {s.packed, at.packed_value};
        }
        multiply<T>({s.scores, score_rows, at.element}, values, {s.sums, at.packed_value},
                    rows, k.count, value_size, true);
    }

    Watch<T> watch;
    for (ptrdiff_t r = 0; r < rows; r++) {
        const T share = 1 / at_least_one(totals[r]), factor = share * T(p.kept_scale);
        as<T>(row_of(p.statistics, sample, q[r].head, 0))[q[r].first] = totals[r] == 0 ? 0 : peaks[r];
        as<T>(row_of(p.statistics, sample, q[r].head, 1))[q[r].first] = share;
        for_vectors<T>(p.value_size, [&](ptrdiff_t e, auto width) INLINED {
            store(as<T>(q[r].in(p.y)) + e, watch(load(s.sums + r * value_size + e) * factor), width);
        });
    }
    return watch.is_finite();
}

}  // namespace
