// How the per-channel sums and maps go through the rows of a channels-last block.
//
// A kernel is a function `column(offset, width)`, which reads the factors of one vector of channels, and
// returns the step for that vector of a row. Offsets count bytes.
#pragma once

#include "widen.h"

namespace {

template <class T> struct TwoSums { Vec<T> first{}, second{}; };

// One core gets far more from memory along several streams than along one, so a run takes a few rows from each
// of STREAMS parts of the block. It goes in strips of two vectors, whose factors thus stay in registers.
// This calls `step(offset, sums)`, `end_strip(offset, sums)` and `end_run(rows)`.
template <class T, int STREAMS, class Column, class EndStrip, class EndRun>
INLINE void for_strips(const Channels &p, ptrdiff_t start, ptrdiff_t stop, Column column, EndStrip end_strip, EndRun end_run) {
    constexpr ptrdiff_t RUN_BYTES = 512;  // of a stream; the hardware's prefetcher would not follow longer strips
    const ptrdiff_t stride = p.stride, run = stride < RUN_BYTES ? RUN_BYTES / stride : 1;
    ptrdiff_t length = p.rows / STREAMS;
    if (length > 8 && length * stride % 4096 == 0) length--;  // or the streams share cache sets
    const ptrdiff_t apart = length * stride;
    auto take = [&](ptrdiff_t first, ptrdiff_t count, auto streams) INLINED {
        auto strip = [&](ptrdiff_t c, auto vectors, auto width) INLINED {
            constexpr int RIGHT = (vectors.value - 1) * VECTOR_BYTES;
            const auto left = column(c, width), right = column(c + RIGHT, width);
            TwoSums<T> sums[2];
            for (ptrdiff_t at = first * stride + c, rows = count; rows > 0; rows--, at += stride)
                UNROLLED for (int s = 0; s < streams.value; s++) {
                    left(at + s * apart, sums[0]);
                    if (RIGHT) right(at + s * apart + RIGHT, sums[1]);
                }
            end_strip(c, sums[0]);
            if (RIGHT) end_strip(c + RIGHT, sums[1]);
        };
        ptrdiff_t c = start;
        for (; c + 2 * VECTOR_BYTES <= stop; c += 2 * VECTOR_BYTES) strip(c, Count<2>{}, Whole{});
        if (c + VECTOR_BYTES <= stop) strip(c, Count<1>{}, Whole{}), c += VECTOR_BYTES;
        if (c < stop) strip(c, Count<1>{}, Part{int((stop - c) / sizeof(T))});
        end_run(count * streams.value);
    };
    for (ptrdiff_t r = 0; r < length; r += run) take(r, lesser(run, length - r), Count<STREAMS>{});
    if (STREAMS * length < p.rows) take(STREAMS * length, p.rows - STREAMS * length, Count<1>{});
}

// Stores each `step(offset)`.
template <class T, int STREAMS, class Column> INLINE void map_rows(const Channels &p, Column column) {
    auto storing = [&](ptrdiff_t c, auto width) INLINED {
        return [&p, width, step = column(c, width)](ptrdiff_t at, TwoSums<T> &) INLINED {
            store(as<T>(p.out + at), step(at), width);
        };
    };
    auto nothing = [](auto...) INLINED {};
    for_strips<T, STREAMS>(p, 0, p.channels * sizeof(T), storing, nothing, nothing);
}

// Moves sums, which are padded to whole vectors, into their totals.
template <class T> __attribute__((noinline)) void flush(T *sums, ptrdiff_t count, double *totals) {
    add_to_totals(sums, count, totals);
    for (ptrdiff_t c = 0; c < count; c += lanes<T>) store(sums + c, Vec<T>{});
}

// Each `step(offset, sums)` adds its terms. Some rows are summed in T, and then added to `p.first` and `p.second`.
template <class T, class Column> INLINE void reduce_rows(const Channels &p, Column column) {
    constexpr ptrdiff_t MOST_ROWS = 64, SLICE = 8192 / sizeof(T);
    alignas(64) T first[SLICE], second[SLICE];
    for (ptrdiff_t start = 0, pending = 0; start < p.channels; start += SLICE) {
        const ptrdiff_t count = lesser(SLICE, p.channels - start);
        for (ptrdiff_t c = 0; c < count; c += lanes<T>) store(first + c, Vec<T>{}), store(second + c, Vec<T>{});
        auto end_strip = [&](size_t offset, TwoSums<T> sums) INLINED {
            const size_t c = offset / sizeof(T) - start;
            store(first + c, load(first + c) + sums.first), store(second + c, load(second + c) + sums.second);
        };
        auto end_run = [&](ptrdiff_t rows) INLINED {
            if ((pending += rows) < MOST_ROWS) return;
            flush(first, count, p.first + start), flush(second, count, p.second + start), pending = 0;
        };
        for_strips<T, 4>(p, start * sizeof(T), (start + count) * sizeof(T), column, end_strip, end_run);
        end_run(MOST_ROWS);
    }
}

// Short rows would leave lanes idle. So this gives `kernel` several side by side, as one of more channels.
template <class T, bool SUMS = false> void side_by_side(const Channels &p, void (*kernel)(Channels)) {
    constexpr ptrdiff_t STRIP = 2 * lanes<T>, MOST = STRIP * lanes<T>, LEAST_ROWS = 16;
    const ptrdiff_t channels = p.channels;
    if (channels == 0) return;
    if (channels >= STRIP || p.stride != ptrdiff_t(channels * sizeof(T))) return kernel(p);
    ptrdiff_t side = 2;
    while (side * channels % lanes<T> || side * channels < STRIP) side *= 2;
    if (p.rows < LEAST_ROWS * side) return kernel(p);

    Channels wide = p, rest = p;
    wide.rows /= side, wide.channels *= side, wide.stride *= side, rest.rows %= side;
    const char **factors[] = {&wide.center, &wide.scale, &wide.shift, &wide.gy_scale, &wide.tail.scale, &wide.tail.shift};
    constexpr int FACTORS = sizeof factors / sizeof *factors;
    alignas(64) T repeats[FACTORS][MOST];
    for (int i = 0; i < FACTORS; i++) {
        if (!*factors[i]) continue;
        for (ptrdiff_t c = 0; c < wide.channels; c++) repeats[i][c] = c < channels ? as<T>(*factors[i])[c] : repeats[i][c - channels];
        *factors[i] = (const char *)repeats[i];
    }
    double first[MOST], second[MOST];
    for (ptrdiff_t c = 0; SUMS && c < wide.channels; c++) first[c] = second[c] = 0;
    wide.first = first, wide.second = second;
    kernel(wide);
    for (ptrdiff_t c = 0; SUMS && c < wide.channels; c += channels)
        for (ptrdiff_t j = 0; j < channels; j++) p.first[j] += first[c + j], p.second[j] += second[c + j];

    const ptrdiff_t done = wide.rows * wide.stride;
    auto skip = [&](auto &array) { array = array ? array + done : nullptr; };
    skip(rest.x), skip(rest.gy), skip(rest.tail.residual);
    if (!SUMS) skip(rest.out);
    kernel(rest);
}

}  // namespace
