// A vector holds several groups. The channels of c's group are c ^ j, so a layer is one depthwise
// convolution for each j, whose sums change lanes at the end.
#pragma once

#include "interface.h"
#include "product.h"

namespace {

constexpr int ROWS = 6;        // of a tile: pixels, or taps for the weights' gradient
constexpr ptrdiff_t RUN = 72;  // pixels that meet a vector's weights while those are in the first cache

template <class T, int BIT, int... I> INLINE Vec<T> with_bit_flipped(Vec<T> v, Indices<I...>) {
    return shuffled<T, (I ^ BIT)...>(v, v);
}

// Moves each lane i to i ^ j, as far as that stays in the vector.
template <class T, int BIT = lanes<T> / 2> INLINE Vec<T> flipped(Vec<T> v, int j) {
    if (j & BIT) v = with_bit_flipped<T, BIT>(v, typename UpTo<lanes<T>>::type{});
    if constexpr (BIT > 1) return flipped<T, BIT / 2>(v, j);
    return v;
}

// The start of the vector that has the channels c ^ j.
template <class T> INLINE ptrdiff_t partner(ptrdiff_t c, int j) { return c ^ (j & -lanes<T>); }

template <class T> INLINE T *weights_of(const Slide &s, ptrdiff_t c, int j) {
    return as<T>(s.weights + c / BLOCK * s.weight_stride) + j * BLOCK + c % BLOCK;
}

template <class T, int WIDE, int PIXELS, class Width>
INLINE void convolve_tile(const Slide &s, const Patch &patch, int members, ptrdiff_t p, ptrdiff_t c, Width width) {
    Vec<T> totals[PIXELS];
    UNROLLED for (int n = 0; n < PIXELS; n++) totals[n] = s.bias ? load(as<T>(s.bias) + c, width) : Vec<T>{};
    for (int first = 0; first < members; first += WIDE) {
        const char *source[PIXELS];
        UNROLLED for (int n = 0; n < PIXELS; n++) source[n] = s.source + patch.sources[p + n] + partner<T>(c, first) * sizeof(T);
        const T *all_taps = weights_of<T>(s, partner<T>(c, first), first);
        Vec<T> sums[PIXELS][WIDE] = {}, weights[WIDE];
        for (ptrdiff_t t = 0; t < patch.taps; t++) {
            const T *tap = all_taps + patch.tap_ids[t] * members * BLOCK;
            UNROLLED for (int j = 0; j < WIDE; j++) weights[j] = load(tap + j * BLOCK);
            UNROLLED for (int n = 0; n < PIXELS; n++) {
                const Vec<T> values = in_register(load(as<T>(source[n] + patch.tap_offsets[t]), width));
                UNROLLED for (int j = 0; j < WIDE; j++) sums[n][j] = fma(values, weights[j], sums[n][j]);
            }
        }
        UNROLLED for (int n = 0; n < PIXELS; n++) {
            UNROLLED for (int j = 1; j < WIDE; j++) sums[n][0] += flipped<T>(sums[n][j], j);
            totals[n] += flipped<T>(sums[n][0], first & -WIDE);
        }
    }
    UNROLLED for (int n = 0; n < PIXELS; n++) store(as<T>(s.target + patch.targets[p + n]) + c, totals[n], width);
}

template <class T, int WIDE> __attribute__((noinline)) void convolve_patch(const Slide s, const Patch patch, int members) {
    for (ptrdiff_t start = 0; start < patch.pixels; start += RUN)
        for_vectors<T>(s.channels, [&](ptrdiff_t c, auto width) INLINED {
            for (ptrdiff_t p = start, stop = lesser(start + RUN, patch.pixels); p < stop; p += ROWS)
                with_count<ROWS>(stop - p, [&](auto pixels) INLINED {
                    look_ahead(s.ahead, pixels.value * lanes<T>);
                    convolve_tile<T, WIDE, pixels.value>(s, patch, members, p, c, width);
                });
        });
}

// Adds the terms of some pixels, whose flipped targets are in `gy`, to some taps from `tap` on.
template <class T, int WIDE, int TAPS, class Width>
INLINE void add_tile(const char *x, const Patch &pixels, const Vec<T> (*gy)[WIDE], ptrdiff_t tap, T *all_taps,
                     int members, Width width) {
    const char *source[TAPS];
    UNROLLED for (int t = 0; t < TAPS; t++) source[t] = x + pixels.tap_offsets[tap + t];
    Vec<T> sums[TAPS][WIDE] = {};
    for (ptrdiff_t p = 0; p < pixels.pixels; p++)
        UNROLLED for (int t = 0; t < TAPS; t++) {
            const Vec<T> values = in_register(load(as<T>(source[t] + pixels.sources[p]), width));
            UNROLLED for (int j = 0; j < WIDE; j++) sums[t][j] = fma(values, gy[p][j], sums[t][j]);
        }
    UNROLLED for (int t = 0; t < TAPS; t++) {
        T *weights = all_taps + pixels.tap_ids[tap + t] * members * BLOCK;
        UNROLLED for (int j = 0; j < WIDE; j++) store(weights + j * BLOCK, load(weights + j * BLOCK) + sums[t][j]);
    }
}

template <class T, int WIDE> __attribute__((noinline)) void add_patch(const Slide s, const Patch patch, int members) {
    const ptrdiff_t tiles = (patch.taps + ROWS - 1) / ROWS, height = tiles ? (patch.taps + tiles - 1) / tiles : 0;
    Vec<T> gy[RUN][WIDE];
    for (ptrdiff_t start = 0; start < patch.pixels; start += RUN) {
        Patch some = patch;
        some.sources += start, some.targets += start, some.pixels = lesser(RUN, patch.pixels - start);
        for_vectors<T>(s.channels, [&](ptrdiff_t c, auto width) INLINED {
            look_ahead(s.ahead, some.pixels * lanes<T>);
            for (int first = 0; first < members; first += WIDE) {
                for (ptrdiff_t p = 0; p < some.pixels; p++) {
                    Vec<T> values = load(as<T>(s.target + some.targets[p]) + partner<T>(c, first), width);
                    values = flipped<T>(values, first & -WIDE);
                    UNROLLED for (int j = 0; j < WIDE; j++) gy[p][j] = flipped<T>(values, j);
                }
                for (ptrdiff_t tap = 0; tap < patch.taps; tap += height)
                    with_count<ROWS>(lesser(height, patch.taps - tap), [&](auto taps) INLINED {
                        add_tile<T, WIDE, taps.value>(s.source + c * sizeof(T), some, gy, tap, weights_of<T>(s, c, first), members, width);
                    });
            }
        });
    }
}

// How many members a tile takes at once.
template <class T, int MEMBERS> constexpr int TILE_MEMBERS = MEMBERS > 2 && lanes<T> > 2 ? TILE_VECTORS : 2;

template <class T, int MEMBERS> void convolve(const Slide *s, const Patch *patch) {
    convolve_patch<T, TILE_MEMBERS<T, MEMBERS>>(*s, *patch, MEMBERS);
}
template <class T, int MEMBERS> void grad_weight(const Slide *s, const Patch *patch) {
    add_patch<T, TILE_MEMBERS<T, MEMBERS>>(*s, *patch, MEMBERS);
}

#define EACH_SIZE(f) {f<T, 2>, f<T, 4>, f<T, 8>, f<T, 16>}

template <class T> constexpr GroupedTable table() { return {EACH_SIZE(convolve), EACH_SIZE(grad_weight)}; }

}  // namespace
