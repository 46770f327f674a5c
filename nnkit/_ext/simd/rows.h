// Operations on whole rows: dropout and softmax cross-entropy.
#pragma once

#include "vector.h"

namespace {

template <class Bits> INLINE Bits mix(Bits bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}

template <class T> void dropout(const Dropout *block) {
    const Dropout p = *block;
    const Beside<T, uint32_t> spread = lane_numbers<T, uint32_t>() * p.step;
    for (ptrdiff_t r = 0; r < p.rows; r++)
        for_vectors<T>(p.columns, [&](ptrdiff_t j, auto width) INLINED {
            uint32_t counter = p.first + uint32_t(r) + uint32_t(j) * p.step;
            auto bits = mix(mix(spread + (counter + uint32_t(p.key))) ^ uint32_t(p.key >> 32));
            IntVec<T> kept = __builtin_convertvector(bits >= p.threshold, IntVec<T>);
            Vec<T> x = load(as<T>(p.x) + r * p.columns + j, width);
            store(as<T>(p.y) + r * p.columns + j, kept ? x * T(p.scale) : Vec<T>{}, width);
        });
}

template <class T>
void cross_entropy(const char *logits, ptrdiff_t classes, ptrdiff_t label, const char *scale, char *result) {
    const T *x = as<T>(logits);
    T *out = as<T>(result);
    Vec<T> tops = splat(x[0]);
    for_vectors<T>(classes, [&](ptrdiff_t j, auto width) INLINED {
        Vec<T> v = load(x + j, width);
        tops = (mask_of<T>(width) & (v > tops)) ? v : tops;
    });
    T top = x[0];
    UNROLLED for (int i = 0; i < lanes<T>; i++) top = tops[i] > top ? tops[i] : top;

    Beside<T, double> sums{};
    for_vectors<T>(classes, [&](ptrdiff_t j, auto width) INLINED {
        Vec<T> e = exponential<T>(load(x + j, width) - top);
        sums += __builtin_convertvector(mask_of<T>(width) ? e : Vec<T>{}, Beside<T, double>);
        if (scale) store(out + j, e, width);
    });
    double total = 0;
    UNROLLED for (int i = 0; i < lanes<T>; i++) total += sums[i];

    if (!scale) {
        *out = T(__builtin_log(total) - (double(x[label]) - top));
        return;
    }
    double factor = *as<T>(scale), at_label = (out[label] / total - 1) * factor;
    for_vectors<T>(classes, [&](ptrdiff_t j, auto width) INLINED {
        store(out + j, load(out + j, width) * T(factor / total), width);
    });
    out[label] = T(at_label);
}

}  // namespace
