// Window operations that treat each channel alone: depthwise convolution and pooling.
#pragma once

#include "lookahead.h"

namespace {

// Calls body(pixel, Count<n>, channel, width) to do n pixels at once, for independent sums.
template <class T, int PIXELS, class Body>
INLINE void for_pixels(const Slide &s, const Patch &patch, Body body) {
    auto sweep = [&](ptrdiff_t p, auto count) INLINED {
        for_vectors<T>(s.channels, [&](ptrdiff_t c, auto width) INLINED {
            body(p, count, c * ptrdiff_t(sizeof(T)), width);
        });
    };
    ptrdiff_t p = 0;
    for (; p + PIXELS <= patch.pixels; p += PIXELS) {
        constexpr int RUN = PIXELS < 4 ? 4 : PIXELS;
        if (p % RUN == 0) look_ahead(s.ahead, RUN * s.channels);
        sweep(p, Count<PIXELS>{});
    }
    for (; p < patch.pixels; p++) sweep(p, Count<1>{});
}

template <class T> void depthwise(const Slide *slide, const Patch *pixels) {
    const Slide s = *slide;
    const Patch patch = *pixels;
    for_pixels<T, 6>(s, patch, [&](ptrdiff_t p, auto count, ptrdiff_t c, auto width) INLINED {
        constexpr int N = count.value;
        Vec<T> sums[N];
        const char *source[N];
        UNROLLED for (int n = 0; n < N; n++) {
            sums[n] = s.bias ? load(as<T>(s.bias + c), width) : Vec<T>{};
            source[n] = s.source + patch.sources[p + n] + c;
        }
        for (ptrdiff_t t = 0; t < patch.taps; t++) {
            Vec<T> weight = load(as<T>(s.weights + patch.tap_ids[t] * s.weight_stride + c), width);
            UNROLLED for (int n = 0; n < N; n++)
                sums[n] = fma(load(as<T>(source[n] + patch.tap_offsets[t]), width), weight, sums[n]);
        }
        UNROLLED for (int n = 0; n < N; n++) store(as<T>(s.target + patch.targets[p + n] + c), sums[n], width);
    });
}

// Adds source times target, summed over the pixels, to the weights.
template <class T> void depthwise_grad(const Slide *slide, const Patch *pixels) {
    constexpr int MOST_TAPS = 9;
    constexpr ptrdiff_t RUN = 32;  // pixels whose channels stay in the first-level cache
    const Slide s = *slide;
    const Patch patch = *pixels;
    for (ptrdiff_t start = 0; start < patch.pixels; start += RUN)
        for (ptrdiff_t tap = 0; tap < patch.taps; tap += MOST_TAPS)
            with_count<MOST_TAPS>(patch.taps - tap, [&](auto count) {
                constexpr int N = count.value;
                ptrdiff_t offsets[N], stop = lesser(start + RUN, patch.pixels);
                UNROLLED for (int t = 0; t < N; t++) offsets[t] = patch.tap_offsets[tap + t];
                for_vectors<T>(s.channels, [&](ptrdiff_t c, auto width) INLINED {
                    if (tap == 0) look_ahead(s.ahead, (stop - start) * lanes<T>);
                    Vec<T> sums[N] = {};
                    for (ptrdiff_t p = start; p < stop; p++) {
                        Vec<T> gy = load(as<T>(s.target + patch.targets[p]) + c, width);
                        const char *x = s.source + patch.sources[p] + c * sizeof(T);
                        UNROLLED for (int t = 0; t < N; t++)
                            sums[t] = fma(load(as<T>(x + offsets[t]), width), gy, sums[t]);
                    }
                    UNROLLED for (int t = 0; t < N; t++) {
                        T *weight = as<T>(s.weights + patch.tap_ids[tap + t] * s.weight_stride) + c;
                        store(weight, load(weight, width) + sums[t], width);
                    }
                });
            });
}

template <class T> void sum_window(const Slide *slide, const Patch *pixels) {
    constexpr ptrdiff_t RUN = 64;  // a long sum in runs loses less to rounding
    const Slide s = *slide;
    const Patch patch = *pixels;
    for_pixels<T, 4>(s, patch, [&](ptrdiff_t p, auto count, ptrdiff_t c, auto width) INLINED {
        constexpr int N = count.value;
        Vec<T> totals[N] = {};
        for (ptrdiff_t start = 0; start < patch.taps; start += RUN) {
            Vec<T> sums[N] = {};
            for (ptrdiff_t t = start; t < lesser(start + RUN, patch.taps); t++)
                UNROLLED for (int n = 0; n < N; n++)
                    sums[n] += load(as<T>(s.source + patch.sources[p + n] + c + patch.tap_offsets[t]), width);
            UNROLLED for (int n = 0; n < N; n++) totals[n] += sums[n];
        }
        UNROLLED for (int n = 0; n < N; n++) store(as<T>(s.target + patch.targets[p + n] + c), totals[n] * T(s.scale), width);
    });
}

// Up to eight bytes, in a register. A memcpy of a run-time size would be a call, and stall the next load.
template <class Body> INLINE void for_pieces(int count, Body body) {
    if (count & 8) return body(0, uint64_t{});
    if (count & 4) body(0, uint32_t{});
    if (count & 2) body(count & 4, uint16_t{});
    if (count & 1) body(count & 6, uint8_t{});
}
INLINE uint64_t read_bytes(const char *p, int count) {
    uint64_t bytes = 0;
    for_pieces(count, [&](int i, auto piece) INLINED { memcpy(&piece, p + i, sizeof piece), bytes |= uint64_t(piece) << 8 * i; });
    return bytes;
}
INLINE void write_bytes(char *p, uint64_t bytes, int count) {
    for_pieces(count, [&](int i, auto piece) INLINED { piece = bytes >> 8 * i, memcpy(p + i, &piece, sizeof piece); });
}

// Tap ids lie like the pooled image, in smaller elements: `offset` is that of the image's element.
template <class T, class Id> struct Ids {
    template <class Byte> static INLINE Byte *at(Byte *all, ptrdiff_t offset) { return all + size_t(offset) / sizeof(T) * sizeof(Id); }
    template <class Width> static INLINE IntVec<T> read(const char *all, ptrdiff_t offset, Width width) {
#if defined(__AVX512F__)  // GCC widens bytes one at a time
        if constexpr (sizeof(Id) == 1 && sizeof(T) == 4) {
            const __m128i ids = _mm_maskz_loadu_epi8(bits(Part{count_of<T>(width)}), at(all, offset));
            return (IntVec<T>)_mm512_maskz_cvtepu8_epi32(0xFFFF, ids);
        }
#elif defined(__AVX2__) && VECTOR_BYTES == 32
        if constexpr (sizeof(Id) == 1 && sizeof(T) == 4)
            return (IntVec<T>)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read_bytes(at(all, offset), count_of<T>(width))));
#endif
        Beside<T, Id> ids{};
        memcpy(&ids, at(all, offset), count_of<T>(width) * sizeof(Id));
        return __builtin_convertvector(ids, IntVec<T>);
    }
    template <class Width> static INLINE void write(char *all, ptrdiff_t offset, IntVec<T> wide, Width width) {
#if defined(__AVX512F__)  // and narrows them so
        if constexpr (sizeof(Id) == 1 && sizeof(T) == 4)
            return _mm_mask_storeu_epi8(at(all, offset), bits(Part{count_of<T>(width)}), _mm512_maskz_cvtepi32_epi8(0xFFFF, (__m512i)wide));
#elif defined(__AVX2__) && VECTOR_BYTES == 32
        if constexpr (sizeof(Id) == 1 && sizeof(T) == 4) {
            __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)wide), _mm256_extracti128_si256((__m256i)wide, 1));
            return write_bytes(at(all, offset), _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)), count_of<T>(width));
        }
#endif
        Beside<T, Id> ids = __builtin_convertvector(wide, Beside<T, Id>);
        memcpy(at(all, offset), &ids, count_of<T>(width) * sizeof(Id));
    }
};

// Every window has a tap inside the input.
template <class T, class Id, bool NORMALIZES, bool NESTS> void max_window(const Slide s, const Patch patch) {
    for_pixels<T, 2>(s, patch, [&](ptrdiff_t p, auto count, ptrdiff_t c, auto width) INLINED {
        constexpr int N = count.value;
        Vec<T> best[N];
        IntVec<T> winner[N];
        const char *source[N];
        auto read = [&](int n, ptrdiff_t t) INLINED {
            Vec<T> v = load(as<T>(source[n] + patch.tap_offsets[t]), width);
            if (!NORMALIZES) return v;
            auto factor = [&](const char *row) INLINED { return load(as<T>(row + c), width); };
            v = fma(v - factor(s.norm.center), factor(s.norm.scale), factor(s.norm.shift));
            return clamp<T>(v, splat<T>(s.norm.tail.low), splat<T>(s.norm.tail.high));
        };
        auto id_of = [&](int n, ptrdiff_t t) INLINED {
            if (!NESTS) return IntVec<T>{} + Int<T>(patch.tap_ids[t]);
            const IntVec<T> inner = Ids<T, Id>::read(s.inner, source[n] + patch.tap_offsets[t] - s.source, width);
            return inner + Int<T>(patch.tap_ids[t] * s.inner_taps);
        };
        UNROLLED for (int n = 0; n < N; n++) {
            source[n] = s.source + patch.sources[p + n] + c;
            best[n] = read(n, 0);
            winner[n] = id_of(n, 0);
        }
        for (ptrdiff_t t = 1; t < patch.taps; t++) {
            UNROLLED for (int n = 0; n < N; n++) {
                const Vec<T> v = read(n, t);
                const IntVec<T> id = id_of(n, t);
                IntVec<T> keeps = (v <= best[n]) | (best[n] != best[n]);  // a NaN wins, and stays
                best[n] = keeps ? best[n] : v;
                winner[n] = keeps ? winner[n] : id;
            }
        }
        UNROLLED for (int n = 0; n < N; n++) {
            store(as<T>(s.target + patch.targets[p + n] + c), best[n], width);
            Ids<T, Id>::write(s.chosen, patch.targets[p + n] + c, winner[n], width);
        }
    });
}

// Sums the source elements whose tap was chosen. The pooled image is the source for a scatter, which
// thus writes each element once, and the target for a gather.
template <class T, class Id, bool SCATTER, int TAPS> void sum_chosen(const Slide s, const Patch patch) {
    // A store may change any table, so the few taps of the usual windows are copied out of them.
    ptrdiff_t offsets[TAPS + 1];
    IntVec<T> ids[TAPS + 1];
    UNROLLED for (int t = 0; t < TAPS; t++) offsets[t] = patch.tap_offsets[t], ids[t] = IntVec<T>{} + Int<T>(patch.tap_ids[t]);
    for (ptrdiff_t p = 0; p < patch.pixels; p++) {
        if (p % 8 == 0) look_ahead(s.ahead, 8 * s.channels);
        const ptrdiff_t source = patch.sources[p], target = patch.targets[p];
        for_vectors<T>(s.channels, [&](ptrdiff_t channel, auto width) INLINED {
            const ptrdiff_t c = channel * sizeof(T);
            Vec<T> sum{};
            auto add = [&](ptrdiff_t offset, IntVec<T> id) INLINED {
                IntVec<T> is_chosen = Ids<T, Id>::read(s.chosen, SCATTER ? source + offset + c : target + c, width) == id;
                sum += (Vec<T>)((IntVec<T>)load(as<T>(s.source + source + offset + c), width) & is_chosen);
            };
            UNROLLED for (int t = 0; t < TAPS; t++) add(offsets[t], ids[t]);
            for (ptrdiff_t t = 0; !TAPS && t < patch.taps; t++) add(patch.tap_offsets[t], IntVec<T>{} + Int<T>(patch.tap_ids[t]));
            store(as<T>(s.target + target + c), sum, width);
        });
    }
}

// Undoes pooling whose windows tile the image, by a forward sweep: each target pixel fills its window in the source.
template <class T, bool CHOOSES> void fill_windows(const Slide s, const Patch patch) {
    constexpr int TOGETHER = 4;  // vectors, so that the stores to a pixel fill whole lines
    for (ptrdiff_t p = 0; p < patch.pixels; p++) {
        if (p % 4 == 0) look_ahead(s.ahead, 4 * s.channels);
        const ptrdiff_t pooled = patch.targets[p];
        char *const window = const_cast<char *>(s.source) + patch.sources[p];
        auto fill = [&](ptrdiff_t c, auto count, auto width) INLINED {
            Vec<T> values[count.value];
            IntVec<T> chosen[count.value];
            UNROLLED for (int v = 0; v < count.value; v++) {
                const ptrdiff_t at = pooled + c * sizeof(T) + v * VECTOR_BYTES;
                values[v] = load(as<T>(s.target + at), width);
                if constexpr (CHOOSES) chosen[v] = Ids<T, uint8_t>::read(s.chosen, at, width);
                else values[v] *= T(s.scale);
            }
            for (ptrdiff_t t = 0; t < patch.taps; t++) {
                T *const pixel = as<T>(window + patch.tap_offsets[t]) + c;
                const IntVec<T> id = IntVec<T>{} + Int<T>(patch.tap_ids[t]);
                UNROLLED for (int v = 0; v < count.value; v++)
                    store(pixel + v * lanes<T>, CHOOSES ? (Vec<T>)((IntVec<T>)values[v] & (chosen[v] == id)) : values[v], width);
            }
        };
        for_groups<T, TOGETHER>(s.channels, fill);
    }
}

template <class T> void spread(const Slide *s, const Patch *patch) {
    (s->chosen ? fill_windows<T, true> : fill_windows<T, false>)(*s, *patch);
}

template <class T> void max_pool(const Slide *s, const Patch *patch) {
    if (s->norm.is_clipped) return max_window<T, uint8_t, true, false>(*s, *patch);
    if (s->inner) return (s->chosen_size == 1 ? max_window<T, uint8_t, false, true> : max_window<T, int32_t, false, true>)(*s, *patch);
    (s->chosen_size == 1 ? max_window<T, uint8_t, false, false> : max_window<T, int32_t, false, false>)(*s, *patch);
}

template <class T, bool SCATTER> void move_chosen(const Slide *s, const Patch *patch) {
    if (s->chosen_size != 1) return sum_chosen<T, int32_t, SCATTER, 0>(*s, *patch);
    if (SCATTER && patch->taps == 1) return sum_chosen<T, uint8_t, true, 1>(*s, *patch);
    if (SCATTER && patch->taps == 2) return sum_chosen<T, uint8_t, true, 2>(*s, *patch);
    sum_chosen<T, uint8_t, SCATTER, 0>(*s, *patch);
}

}  // namespace
