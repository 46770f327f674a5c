// The largest elements of a line, and their places.
#pragma once

#include "interface.h"
#include "levels.h"

namespace {

// N vectors of adjacent lines. Several hide the latency of a comparison and a choice.
template <int N, class T, class Width>
INLINE void peaks_across(const T *x, ptrdiff_t start, ptrdiff_t count, ptrdiff_t stride, T *peaks,
                         int64_t *places, Width width) {
    Vec<T> peak[N];
    IntVec<T> tap[N] = {};
    UNROLLED for (int n = 0; n < N; n++) peak[n] = load(x + n * lanes<T>, width);
    for (ptrdiff_t j = 1; j < count; j++)
        UNROLLED for (int n = 0; n < N; n++) {
            const Vec<T> value = load(x + j * stride + n * lanes<T>, width);
            const IntVec<T> stays = (value <= peak[n]) | (peak[n] != peak[n]);
            peak[n] = stays ? peak[n] : value, tap[n] = stays ? tap[n] : Int<T>(j) + IntVec<T>{};
        }
    UNROLLED for (int n = 0; n < N; n++) {
        store(peaks + n * lanes<T>, peak[n], width);
        for (int i = 0; i < count_of<T>(width); i++) places[n * lanes<T> + i] = start + tap[n][i];
    }
}

// One line of adjacent numbers, at least a vector long. Returns -1 if it has a NaN.
template <class T> INLINE ptrdiff_t peak_along(const T *x, ptrdiff_t count) {
    const ptrdiff_t last = count - lanes<T>;  // the last vector may overlap the one before
    Vec<T> peak = load(x + last);
    for (ptrdiff_t j = 0; j < last; j += lanes<T>) {
        const Vec<T> value = load(x + j);
        peak = ((value <= peak) | (peak != peak)) ? peak : value;
    }
    T largest = peak[0];
    bool has_nan = false;
    UNROLLED for (int i = 0; i < lanes<T>; i++)
        largest = peak[i] > largest ? peak[i] : largest, has_nan |= peak[i] != peak[i];
    IntVec<T> first = Int<T>(count) + IntVec<T>{};
    for (ptrdiff_t j = last;; j = j > lanes<T> ? j - lanes<T> : 0) {
        first = load(x + j) == largest ? lane_numbers<T, Int<T>>() + Int<T>(j) : first;
        if (j == 0) break;
    }
    Int<T> tap = first[0];
    UNROLLED for (int i = 1; i < lanes<T>; i++) tap = first[i] < tap ? first[i] : tap;
    return has_nan || tap == count ? -1 : tap;
}

template <class T>
void peaks(const char *data, ptrdiff_t start, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t lines, char *out,
           int64_t *places) {
    const T *x = as<T>(data) + start * stride;
    ptrdiff_t i = stride == 1 && count >= lanes<T> ? peak_along(x, count) : -1;
    if (i >= 0) {
        *as<T>(out) = x[i], *places = start + i;
        return;
    }
    for (i = 0; i + 4 * lanes<T> <= lines; i += 4 * lanes<T>)
        peaks_across<4>(x + i, start, count, stride, as<T>(out) + i, places + i, Whole{});
    for_vectors<T>(lines - i, [&](ptrdiff_t j, auto width) INLINED {
        peaks_across<1>(x + i + j, start, count, stride, as<T>(out) + i + j, places + i + j, width);
    });
}

// Integers in the order of the numbers, with one zero and one NaN. Unlike floats, they tell denormals apart.
template <class T> INLINE IntVec<T> sort_keys(Vec<T> x, bool descending) {
    const IntVec<T> bits = (IntVec<T>)x, infinity = (IntVec<T>)splat<T>(__builtin_inf());
    const IntVec<T> size = bits & ~(IntVec<T>)splat<T>(-0.0);
    const IntVec<T> keys = size > infinity ? infinity + 1 : bits < 0 ? -size : size;
    return descending ? keys : -keys;
}

// A first pass finds the peaks of at least `count` groups of the numbers. Little more than the leaders
// reach the lowest of those peaks, and the second pass inserts these in order.
template <class T> void leaders(const char *x, ptrdiff_t length, ptrdiff_t count, int descending, int64_t *places) {
    // Lanes past the end get a key below that of any number, which is at least none + 1.
    const IntVec<T> none = -(IntVec<T>)splat<T>(__builtin_inf()) - 2;
    auto keys_at = [&](ptrdiff_t j, auto width) INLINED {
        return mask_of<T>(width) ? sort_keys<T>(load(as<T>(x) + j, width), descending) : none;
    };
    const ptrdiff_t vectors = (count + lanes<T> - 1) / lanes<T>;
    IntVec<T> peaks[MOST_LEADERS / lanes<T>];
    for (ptrdiff_t v = 0; v < vectors; v++) peaks[v] = none + 1;
    ptrdiff_t turn = 0, filled = 0;
    for_vectors<T>(length, [&](ptrdiff_t j, auto width) INLINED {
        peaks[turn] = larger(peaks[turn], keys_at(j, width));
        turn = turn + 1 == vectors ? 0 : turn + 1;
    });
    Int<T> least = peaks[0][0], best[MOST_LEADERS];
    for (ptrdiff_t v = 0; v < vectors; v++)
        UNROLLED for (int i = 0; i < lanes<T>; i++) least = peaks[v][i] < least ? peaks[v][i] : least;
    for_vectors<T>(length, [&](ptrdiff_t j, auto width) INLINED {
        const IntVec<T> keys = keys_at(j, width);
        for (uint64_t found = nonzero_lanes<T>(keys >= least ? splat<T>(1) : Vec<T>{}); found; found &= found - 1) {
            const int lane = __builtin_ctzll(found);
            if (keys[lane] < least) continue;
            ptrdiff_t k = filled < count ? filled++ : count - 1;
            for (; k > 0 && best[k - 1] < keys[lane]; k--) best[k] = best[k - 1], places[k] = places[k - 1];
            best[k] = keys[lane], places[k] = j + lane;
            if (filled == count) least = best[count - 1] + 1;
        }
    });
    while (filled < count) places[filled++] = 0;  // only if another thread has changed the numbers meanwhile
}

template <class T> constexpr AlongTable table() { return {peaks<T>, leaders<T>}; }

}  // namespace
