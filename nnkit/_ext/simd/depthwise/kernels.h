// Neighbouring windows overlap, so each pixel that is loaded serves several sums.
#pragma once

#include "interface.h"
#include "tail.h"

namespace {

// Some of a row's pixels. Bit j of `inside` is set if the j-th pixel that they see is no padding.
struct Stretch { ptrdiff_t source, target; uint32_t inside; int count; };

template <int WIDTH, int STRIDE> constexpr int SEEN = (PIXELS - 1) * STRIDE + WIDTH;

template <int WIDTH, int STRIDE> INLINE Stretch stretch_at(const Row &p, ptrdiff_t first) {
    const ptrdiff_t start = first * STRIDE - p.pad, count = lesser(PIXELS, p.pixels - first);
    const ptrdiff_t low = start < 0 ? -start : 0;
    const ptrdiff_t high = lesser(p.source_pixels - start, (count - 1) * STRIDE + WIDTH);
    return {start * p.source_stride, first * p.target_stride, low < high ? (1u << high) - (1u << low) : 0, int(count)};
}

// A stretch hops from pixel to pixel, which the hardware's prefetcher does not follow. So each one
// fetches as many bytes of the next rows as it uses of these.
template <int BYTES> INLINE void fetch(const char *&next) {
    UNROLLED for (int i = 0; i < BYTES; i += 64) __builtin_prefetch(next + i, 0, 2);
    next += BYTES;
}
template <int STRIDE> INLINE void fetch_ahead(Row &p) {
    fetch<PIXELS * VECTOR_BYTES * STRIDE * STRIDE>(p.next_source);
    fetch<PIXELS * VECTOR_BYTES>(p.next_target);
}

// Calls body(pixel, tap, values) for each term of a stretch in one row of the source.
template <class T, int WIDTH, int STRIDE, class Width, class Body>
INLINE void for_terms(const Row &p, uint32_t inside, ptrdiff_t offset, Width width, Body body) {
    UNROLLED for (int j = 0; j < SEEN<WIDTH, STRIDE>; j++, offset += p.source_stride) {
        if (!(inside >> j & 1)) continue;
        const Vec<T> values = in_register(load(as<T>(p.source + offset), width));
        UNROLLED for (int n = 0; n < PIXELS; n++)
            if (j - n * STRIDE >= 0 && j - n * STRIDE < WIDTH) body(n, j - n * STRIDE, values);
    }
}

template <class T, int WIDTH, int STRIDE, bool IS_WHOLE, class Width>
INLINE void convolve_stretch(Row &p, const Stretch s, ptrdiff_t c, Width width) {
    fetch_ahead<STRIDE>(p);
    Vec<T> sums[PIXELS][1];
    const Vec<T> bias = p.bias ? load(as<T>(p.bias) + c, width) : Vec<T>{};
    UNROLLED for (int n = 0; n < PIXELS; n++) sums[n][0] = bias;
    if (p.accumulates)
        UNROLLED for (int n = 0; n < PIXELS; n++)
            if (IS_WHOLE || n < s.count) sums[n][0] = load(as<T>(p.target + s.target + n * p.target_stride) + c, width);
    for (ptrdiff_t row = 0; row < p.rows; row++) {
        Vec<T> weights[WIDTH];
        UNROLLED for (int t = 0; t < WIDTH; t++)
            weights[t] = load(as<T>(p.weights + p.weight_rows[row] + t * p.weight_stride) + c, width);
        for_terms<T, WIDTH, STRIDE>(p, IS_WHOLE ? ~0u : s.inside, p.source_rows[row] + s.source + c * sizeof(T), width,
            [&](int n, int t, Vec<T> values) INLINED { sums[n][0] = fma(values, weights[t], sums[n][0]); });
    }
    // Pixels past the end go to the first one's place, and are stored before it.
    Vec<T> reversed[PIXELS][1];
    UNROLLED for (int n = 0; n < PIXELS; n++) reversed[PIXELS - 1 - n][0] = sums[n][0];
    store_sums<T>(reversed, p.tail, p.target, c, [&](int r) INLINED {
        const int n = PIXELS - 1 - r;
        return s.target + (IS_WHOLE || n < s.count ? n * p.target_stride : 0);
    }, width);
}

// Calls body(stretch, Count<is_whole>, channel, width).
template <class T, int WIDTH, int STRIDE, class Body> INLINE void for_stretches(const Row &p, Body body) {
    // A large window takes a band of channels along the row, whose weights then stay in the first cache.
    const ptrdiff_t band = WIDTH > 3 ? 64 : p.channels;
    for (ptrdiff_t start = 0; start < p.channels; start += band)
        for (ptrdiff_t first = 0, stop = lesser(start + band, p.channels); first < p.pixels; first += PIXELS) {
            const Stretch s = stretch_at<WIDTH, STRIDE>(p, first);
            ptrdiff_t c = start;
            if (s.inside + 1 == 1u << SEEN<WIDTH, STRIDE>)
                for (; c + lanes<T> <= stop; c += lanes<T>) body(s, Count<true>{}, c, Whole{});
            for (; c + lanes<T> <= stop; c += lanes<T>) body(s, Count<false>{}, c, Whole{});
            if (c < stop) body(s, Count<false>{}, c, Part{int(stop - c)});
        }
}

template <class T, int WIDTH, int STRIDE> void convolve(const Row *row) {
    Row p = *row;
    for_stretches<T, WIDTH, STRIDE>(p, [&](const Stretch s, auto is_whole, ptrdiff_t c, auto width) INLINED {
        convolve_stretch<T, WIDTH, STRIDE, is_whole.value>(p, s, c, width);
    });
}

template <class T, int WIDTH, int STRIDE, bool IS_WHOLE, class Width>
INLINE void grad_stretch(Row &p, const Stretch s, ptrdiff_t c, Width width) {
    fetch_ahead<STRIDE>(p);
    Vec<T> gy[PIXELS];
    UNROLLED for (int n = 0; n < PIXELS; n++)
        gy[n] = IS_WHOLE || n < s.count ? load(as<T>(p.target + s.target + n * p.target_stride) + c, width) : Vec<T>{};
    for (ptrdiff_t row = 0; row < p.rows; row++) {
        Vec<T> sums[WIDTH] = {};
        for_terms<T, WIDTH, STRIDE>(p, IS_WHOLE ? ~0u : s.inside, p.source_rows[row] + s.source + c * sizeof(T), width,
            [&](int n, int t, Vec<T> values) INLINED {
                if (IS_WHOLE || n < s.count) sums[t] = fma(values, gy[n], sums[t]);
            });
        UNROLLED for (int t = 0; t < WIDTH; t++) {
            T *weight = as<T>(p.weights + p.weight_rows[row] + t * p.weight_stride) + c;
            store(weight, load(weight, width) + sums[t], width);
        }
    }
}

template <class T, int WIDTH, int STRIDE> void grad_weight(const Row *row) {
    Row p = *row;
    for_stretches<T, WIDTH, STRIDE>(p, [&](const Stretch s, auto is_whole, ptrdiff_t c, auto width) INLINED {
        grad_stretch<T, WIDTH, STRIDE, is_whole.value>(p, s, c, width);
    });
}

// The kernels above have prefetched the row, so this can go along it in strips, with their factors in registers.
template <class T> void normalize(const Channels *row, ptrdiff_t pitch) {
    const Channels p = *row;
    const Vec<T> low = splat<T>(p.tail.low), high = splat<T>(p.tail.high);
    auto strip = [&](ptrdiff_t c, auto count, auto width) INLINED {
        Vec<T> center[count.value], scale[count.value], shift[count.value];
        auto read = [&](const char *values, int v) INLINED { return load(as<T>(values) + c + v * lanes<T>, width); };
        UNROLLED for (int v = 0; v < count.value; v++) center[v] = read(p.center, v), scale[v] = read(p.scale, v), shift[v] = read(p.shift, v);
        for (ptrdiff_t i = 0; i < p.rows; i++)
            UNROLLED for (int v = 0; v < count.value; v++) {
                const Vec<T> y = fma(read(p.x + i * p.stride, v) - center[v], scale[v], shift[v]);
                store(as<T>(p.out + i * pitch) + c + v * lanes<T>, clamp<T>(y, low, high), width);
            }
    };
    for_groups<T, 4>(p.channels, strip);
}

#define EACH_WINDOW(f) {{f<T, 3, 1>, f<T, 5, 1>, f<T, 7, 1>}, {f<T, 3, 2>, f<T, 5, 2>, f<T, 7, 2>}}

template <class T> constexpr DepthwiseTable table() { return {EACH_WINDOW(convolve), EACH_WINDOW(grad_weight), normalize<T>}; }

}  // namespace
