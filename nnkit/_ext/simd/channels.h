// Per-channel sums and maps over the rows of a channels-last array.
#pragma once

#include "lookahead.h"
#include "strips.h"

namespace {

template <class T, class Width> INLINE Vec<T> factors_at(const char *row, ptrdiff_t offset, Width width) {
    return load(as<T>(row + offset), width);
}
template <class T, class Width> INLINE Vec<T> values_at(const char *array, ptrdiff_t offset, Width width) {
    return load_streaming(as<T>(array + offset), width);
}

template <class T> void sum_deviations(const Channels p) {
    auto column = [&](ptrdiff_t c, auto width) INLINED {
        return [&p, width, center = factors_at<T>(p.center, c, width)](ptrdiff_t at, TwoSums<T> &sums) INLINED {
            const Vec<T> deviation = values_at<T>(p.x, at, width) - center;
            sums.first += deviation, sums.second = fma(deviation, deviation, sums.second);
        };
    };
    reduce_rows<T>(p, column);
}

// Writes the mean and the sum of squared deviations from it. `out` is a row of scratch.
template <class T> void channel_moments(const Channels *block) {
    const Channels &p = *block;
    // One pass is accurate if it measures from somewhere near the mean.
    T *guess = as<T>(p.out);
    const ptrdiff_t samples = lesser(p.rows, 16), spacing = p.rows / samples * p.stride;
    for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
        Vec<T> first = load(as<T>(p.x) + c, width), sum{};
        for (ptrdiff_t r = 1; r < samples; r++) sum += load(as<T>(p.x + r * spacing) + c, width) - first;
        store(guess + c, first + sum / T(samples), width);
    });
    Channels centered{};
    centered.rows = p.rows, centered.channels = p.channels, centered.stride = p.stride;
    centered.x = p.x, centered.center = p.out, centered.first = p.first, centered.second = p.second;
    side_by_side<T, true>(centered, sum_deviations<T>);
    const double share = 1.0 / p.rows;
    for_vectors<double>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
        const Vec<double> sum = load(p.first + c, width), error = sum * share, squares = load(p.second + c, width) - error * sum;
        store(p.second + c, at_least<double>(squares, Vec<double>{}), width);
        store(p.first + c, load_as<double>(guess + c, width) + error, width);
    });
}

// Returns `masked(offset, x - center)`, which reads gy, and clears what a clip has hidden.
template <class T, bool IS_CLIPPED, class Width> INLINE auto gy_reader(const Channels &p, ptrdiff_t c, Width width) {
    const Vec<T> low = splat<T>(p.tail.low), high = splat<T>(p.tail.high);
    const Vec<T> scale = IS_CLIPPED ? factors_at<T>(p.tail.scale, c, width) : Vec<T>{};
    const Vec<T> shift = IS_CLIPPED ? factors_at<T>(p.tail.shift, c, width) : Vec<T>{};
    return [=, &p](ptrdiff_t at, Vec<T> centered) INLINED {
        const Vec<T> gy = values_at<T>(p.gy, at, width), z = fma(centered, scale, shift);
        return IS_CLIPPED ? (Vec<T>)((IntVec<T>)gy & (z > low) & (z <= high)) : gy;
    };
}

template <class T, bool IS_CLIPPED> void sum_gradients(const Channels p) {
    auto column = [&](ptrdiff_t c, auto width) INLINED {
        const Vec<T> center = factors_at<T>(p.center, c, width);
        return [=, &p, masked = gy_reader<T, IS_CLIPPED>(p, c, width)](ptrdiff_t at, TwoSums<T> &sums) INLINED {
            const Vec<T> centered = values_at<T>(p.x, at, width) - center, gy = masked(at, centered);
            sums.first += gy, sums.second = fma(gy, centered, sums.second);
        };
    };
    reduce_rows<T>(p, column);
}

template <class T> void channel_grad_sums(const Channels *p) {
    side_by_side<T, true>(*p, p->is_clipped ? sum_gradients<T, true> : sum_gradients<T, false>);
}

template <class T, bool IS_CLIPPED, bool ADDS> void normalize_rows(const Channels p) {
    const Vec<T> low = splat<T>(p.tail.low), high = splat<T>(p.tail.high);
    auto column = [&](ptrdiff_t c, auto width) INLINED {
        auto read = [&](const char *factors) INLINED { return factors_at<T>(factors, c, width); };
        return [=, &p, center = read(p.center), scale = read(p.scale), shift = read(p.shift)](ptrdiff_t at) INLINED {
            Vec<T> y = fma(values_at<T>(p.x, at, width) - center, scale, shift);
            if (ADDS) y += values_at<T>(p.tail.residual, at, width);
            return IS_CLIPPED ? clamp<T>(y, low, high) : y;
        };
    };
    map_rows<T, 2>(p, column);
}

template <class T> void channel_affine(const Channels *p) {
    auto clipped = p->tail.residual ? normalize_rows<T, true, true> : normalize_rows<T, true, false>;
    side_by_side<T>(*p, p->is_clipped ? clipped : normalize_rows<T, false, false>);
}

template <class T, bool IS_CLIPPED> void input_gradient(const Channels p) {
    auto column = [&](ptrdiff_t c, auto width) INLINED {
        auto read = [&](const char *factors) INLINED { return factors_at<T>(factors, c, width); };
        const Vec<T> center = read(p.center), scale = read(p.scale), shift = read(p.shift), gy_scale = read(p.gy_scale);
        return [=, &p, masked = gy_reader<T, IS_CLIPPED>(p, c, width)](ptrdiff_t at) INLINED {
            const Vec<T> centered = values_at<T>(p.x, at, width) - center;
            return fma(masked(at, centered), gy_scale, fma(centered, scale, shift));
        };
    };
    map_rows<T, 4>(p, column);
}

template <class T> void channel_norm_grad(const Channels *p) {
    side_by_side<T>(*p, p->is_clipped ? input_gradient<T, true> : input_gradient<T, false>);
}

}  // namespace
