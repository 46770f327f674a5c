// Dropout on whole rows, and the hash that draws its mask.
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

}  // namespace
