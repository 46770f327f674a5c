// The backward pass, which makes each block's weights again from the peaks and shares.
#pragma once

#include "scores.h"

namespace {

// The scores must have the forward pass's bits, since exp magnifies the rounding of a large one.
template <class T> void score_again(const Attention &p, const Queries &q, Keys k, Scratch<T> &s) {
    const Offsets &at = p.offsets;
    if (p.queries > FEW_QUERIES) {
        multiply<T>({s.packed, at.packed_key, at.element}, {s.queries, at.line}, {s.scores, at.line},
                    k.count, p.key_size, padded<T>(q.count), false, {{ahead<T>(p.value, q, k, p.value_size)}});
    } else {
        for (ptrdiff_t i = 0; i < q.count; i++)
            score_row(p, s.query_rows + i * padded<T>(p.key_size), q.keys_in(p.key, k.first), k.count,
                      s.g_scores + i * padded<T>(k.count));
        to_lines(s.g_scores, q.count, k.count, s.scores);
    }
    hide(p, q, k, s);
}

template <class T> void add_mask_gradient(const Attention &p, const Queries &q, Keys k, const Scratch<T> &s) {
    T *row = as<T>(q.in(p.g_mask)) + k.first;
    if (p.g_mask.row_stride) {
        T turned[lanes<T> * KEY_BLOCK];
        for (ptrdiff_t i = 0; i < q.count; i += lanes<T>) {
            const ptrdiff_t count = lesser(lanes<T>, q.count - i);
            transpose<T>(bytes(s.g_scores + i), LINE_BYTES, k.count, count, bytes(turned), KEY_BLOCK * sizeof(T), false);
            for (ptrdiff_t r = 0; r < count; r++, row = as<T>(bytes(row) + p.g_mask.row_stride))
                for_vectors<T>(k.count, [&](ptrdiff_t j, auto width) INLINED {
                    store(row + j, load(row + j, width) + load(turned + r * KEY_BLOCK + j, width), width);
                });
        }
        return;
    }
    for (ptrdiff_t j = 0; j < k.count; j++) {
        Vec<T> sum{};
        for_vectors<T>(q.count, [&](ptrdiff_t i, auto width) INLINED {
            sum += load(s.g_scores + j * LINE<T> + i, width);
        });
        row[j] += sum_of_lanes<T>(sum);
    }
}

// Writes a block's gradient of the queries, and adds to those of the keys and values in `s`.
// It looks ahead to the `later` block and, if this one ends a part, to that part's `results`.
template <class T>
void backward_block(const Attention &p, const Queries &q, const Queries &later, const Queries *results,
                    Scratch<T> &s, Watch<T> &watch) {
    const Offsets &at = p.offsets;
    const ptrdiff_t width = padded<T>(q.count), stop = reach(p, q.first + q.count - 1);
    const Dropping<T> dropping(p, q, p.keys);
    pack_scaled<T>(q.in(p.query), p.query.row_stride, q.count, p.key_size, p.scale, s.query_rows);
    pack_scaled<T>(q.in(p.gy), p.gy.row_stride, q.count, p.value_size, p.kept_scale, s.gy_rows);
    to_lines(s.query_rows, q.count, p.key_size, s.queries);
    to_lines(s.gy_rows, q.count, p.value_size, s.gy);
    // The weighted mean of a query's weights' gradients is gy . y. Spare lanes get weights of zero.
    Vec<T> means[LINE<T> / lanes<T>], peaks[LINE<T> / lanes<T>], shares[LINE<T> / lanes<T>];
    for_vectors<T>(q.count, [&](ptrdiff_t i, auto part) INLINED {
        Vec<T> sums[lanes<T>] = {};
        for (int r = 0; r < count_of<T>(part); r++)
            for_vectors<T>(p.value_size, [&](ptrdiff_t e, auto some) INLINED {
                Vec<T> gy = load(as<T>(q.in(p.gy, i + r)) + e, some);
                sums[r] = fma(gy, load(as<T>(q.in(p.y, i + r)) + e, some), sums[r]);
            });
        Vec<T> peak = load(as<T>(row_of(p.statistics, q.sample, q.head, 0)) + q.first + i, part);
        means[i / lanes<T>] = sum_each<T>(sums), peaks[i / lanes<T>] = mask_of<T>(part) ? peak : splat(-HIDDEN<T>);
        shares[i / lanes<T>] = load(as<T>(row_of(p.statistics, q.sample, q.head, 1)) + q.first + i, part);
    });

    bool has_sums = false;
    for (ptrdiff_t first = 0; first < stop; first += KEY_BLOCK) {
        const bool is_last = first + KEY_BLOCK >= stop;
        const Queries &next = is_last ? later : q;
        const Keys k = keys_from(p, q, first), next_keys = keys_from(p, next, is_last ? 0 : first + KEY_BLOCK);
        auto at_last = [&](const Heads &x, const Queries &block, ptrdiff_t size) {
            return is_last ? ahead<T>(x, block, size) : Stream{};
        };
        auto result = [&](const Heads &x, ptrdiff_t size) {
            return results ? ahead<T>(x, *results, k, size) : Stream{};
        };
        if (!read_mask_block(p, q, k, s)) continue;
        pack_rows<T>(q.keys_in(p.key, first), at.key, k.count, p.key_size, bytes(s.packed));
        score_again(p, q, k, s);
        multiply<T>({q.keys_in(p.value, first), at.value, at.element}, {s.gy, at.line}, {s.g_scores, at.line},
                    k.count, p.value_size, width, false, {{at_last(p.g_query, q, p.key_size)}});
        for (ptrdiff_t i = 0; i < width; i += lanes<T>) {
            const Vec<T> peak = peaks[i / lanes<T>], share = shares[i / lanes<T>], mean = means[i / lanes<T>];
            const ptrdiff_t offset = i * p.keys + first;
            T *scores = s.scores + i, *g_scores = s.g_scores + i;
            for (ptrdiff_t j = 0; j < k.count; j++, scores += LINE<T>, g_scores += LINE<T>) {
                Vec<T> weight = decay<T>(load(scores) - peak) * share, used = weight, g = load(g_scores);
                if (dropping.threshold) {
                    IntVec<T> kept = dropping.kept(offset + j);
                    used = kept ? weight : Vec<T>{}, g = kept ? g : Vec<T>{};
                }
                store(scores, used);
                store(g_scores, weight * (g - mean));
            }
        }
        if (p.g_mask.data) add_mask_gradient(p, q, k, s);
        const ptrdiff_t key_size = padded<T>(p.key_size), value_size = padded<T>(p.value_size);
        multiply<T>({s.scores, at.line, at.element}, {s.gy_rows, at.packed_value},
                    {s.g_value + first * value_size, at.packed_value}, k.count, q.count, value_size, true,
                    {{result(p.g_value, p.value_size), at_last(p.y, next, p.value_size)}});
        multiply<T>({s.g_scores, at.line, at.element}, {s.query_rows, at.packed_key},
                    {s.g_key + first * key_size, at.packed_key}, k.count, q.count, key_size, true,
                    {{result(p.g_key, p.key_size), at_last(p.gy, next, p.value_size)}});
        multiply<T>({s.packed, at.element, at.packed_key}, {s.g_scores, at.line}, {s.sums, at.line},
                    p.key_size, k.count, width, has_sums,
                    {{ahead<T>(p.key, next, next_keys, p.key_size), mask_ahead(p, next, next_keys),
                      at_last(p.query, next, p.key_size)}});
        has_sums = true;
    }

    for (ptrdiff_t e = 0; e < p.key_size; e++)
        for (T *line = s.sums + e * LINE<T>, *sums = line; sums < line + width; sums += lanes<T>)
            store(sums, has_sums ? watch(load(sums) * T(p.scale)) : Vec<T>{});
    transpose<T>(bytes(s.sums), LINE_BYTES, p.key_size, q.count, q.in(p.g_query), p.g_query.row_stride, false);
}

template <class T>
void unpack(const T *packed, ptrdiff_t rows, ptrdiff_t size, char *target, ptrdiff_t stride, Watch<T> &watch) {
    for (ptrdiff_t r = 0; r < rows; r++)
        for_vectors<T>(size, [&](ptrdiff_t e, auto width) INLINED {
            store(as<T>(target + r * stride) + e, watch(load(packed)), width);
            packed += lanes<T>;
        });
}

// A key head's blocks are dealt to its parts in turn, because causal ones grow.
INLINE Queries dealt_block(const Attention &p, ptrdiff_t unit, ptrdiff_t turn) {
    const ptrdiff_t group = p.heads / p.key_heads, head = unit / p.parts, b = unit % p.parts + turn * p.parts;
    return block_of(p, head / p.key_heads % p.samples, head % p.key_heads * group + b % group, b / group);
}

template <class T> int backward(const Attention *job, ptrdiff_t index, char *memory) {
    const Attention &p = *job;
    const ptrdiff_t part = index % p.parts, turns = (p.heads / p.key_heads * p.blocks - part + p.parts - 1) / p.parts;
    Queries results = dealt_block(p, index, 0);
    results.sample += part * p.samples;
    Scratch<T> s(p, memory, true);
    Watch<T> watch;
    memset(s.g_key, 0, p.keys * padded<T>(p.key_size) * sizeof(T));
    memset(s.g_value, 0, p.keys * padded<T>(p.value_size) * sizeof(T));
    for (ptrdiff_t turn = 0; turn < turns; turn++) {
        const bool is_last = turn + 1 == turns;
        const Queries later = is_last ? dealt_block(p, index + 1, 0) : dealt_block(p, index, turn + 1);
        backward_block(p, dealt_block(p, index, turn), later, is_last ? &results : nullptr, s, watch);
    }
    unpack(s.g_key, p.keys, p.key_size, results.keys_in(p.g_key, 0), p.g_key.row_stride, watch);
    unpack(s.g_value, p.keys, p.value_size, results.keys_in(p.g_value, 0), p.g_value.row_stride, watch);
    return watch.is_finite();
}

}  // namespace
