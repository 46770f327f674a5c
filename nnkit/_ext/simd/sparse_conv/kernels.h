// Both gradients are weighted sums of a few rows: of the weights for a pixel, or of windows for an output.
#pragma once

#include "finite.h"
#include "interface.h"

namespace {

constexpr int MOST_VECTORS = 12;  // of a tile

template <class T> struct Term { Int<T> offset; T value; };

// Calls body(output, value) for each element of a pixel that is not zero. Any that is not finite spoils `zeros`.
template <class T, class Body> INLINE void for_nonzeros(const T *gy, ptrdiff_t outputs, Vec<T> &zeros, Body body) {
    for (ptrdiff_t first = 0; first < outputs; first += 64) {
        uint64_t marks = 0;
        Vec<T> sum{};
        for_vectors<T>(lesser(64, outputs - first), [&](ptrdiff_t i, auto width) INLINED {
            const Vec<T> values = load(gy + first + i, width);
            marks |= nonzero_lanes<T>(values) << i, sum += values;
        });
        zeros = fma(sum, Vec<T>{}, zeros);
        for (; marks; marks &= marks - 1) {
            const ptrdiff_t output = first + __builtin_ctzll(marks);
            body(output, gy[output]);
        }
    }
}

template <class T, int N> INLINE void add_terms(const Term<T> *term, ptrdiff_t count, const char *rows, char *total) {
    Vec<T> sums[N] = {};
    for (; count > 0; count--, term++) {
        const T *row = as<T>(rows + term->offset);
        asm("" : "+r"(row));  // or GCC would work out each load's address from its parts
        const Vec<T> value = splat(term->value);
        UNROLLED for (int v = 0; v < N; v++) sums[v] = fma(value, load(row + v * lanes<T>), sums[v]);
    }
    UNROLLED for (int v = 0; v < N; v++) store(as<T>(total) + v * lanes<T>, load(as<T>(total) + v * lanes<T>) + sums[v]);
}

// Calls body(offset in the box, offset in the weights, Count<vectors>) for nearly equal pieces of each run.
template <class Body> INLINE void for_pieces(const Band &band, Body body) {
    const ptrdiff_t pieces = (band.vectors + MOST_VECTORS - 1) / MOST_VECTORS;
    for (ptrdiff_t run = 0; run < band.runs; run++)
        for (ptrdiff_t first = 0, left = pieces; left > 0; left--) {
            const ptrdiff_t vectors = (band.vectors - first) / left;
            with_count<MOST_VECTORS>(vectors, [&](auto count) {
                body(band.run_offsets[run] + first * VECTOR_BYTES, (run * band.pitch * band.vectors + first) * VECTOR_BYTES, count);
            });
            first += vectors;
        }
}

template <class T> int add_to_box(const Band *given) {
    const Band band = *given;
    const ptrdiff_t run_bytes = band.vectors * VECTOR_BYTES;
    Term<T> *const terms = as<Term<T>>(band.terms), *next = terms;
    Vec<T> zeros{};
    band.counts[0] = 0;
    for (ptrdiff_t p = 0; p < band.pixels; p++) {
        for_nonzeros(as<T>(band.gy) + p * band.pitch, band.outputs, zeros,
                     [&](ptrdiff_t output, T value) INLINED { *next++ = {Int<T>(output * run_bytes), value}; });
        band.counts[p + 1] = next - terms;
    }
    for_pieces(band, [&](ptrdiff_t in_box, ptrdiff_t in_weights, auto vectors) __attribute__((noinline)) {
        const Band b = band;
        for (ptrdiff_t p = 0; p < b.pixels; p++)
            if (const ptrdiff_t count = b.counts[p + 1] - b.counts[p])
                add_terms<T, vectors.value>(terms + b.counts[p], count, b.weights + in_weights, b.box + b.corners[p] + in_box);
    });
    return sum_of_lanes<T>(zeros) == 0;
}

template <class T> int add_to_weights(const Band *given) {
    const Band band = *given;
    const ptrdiff_t run_bytes = band.vectors * VECTOR_BYTES;
    constexpr ptrdiff_t LINE = 64 / sizeof(Term<T>);
    const ptrdiff_t room = ((band.pixels + LINE - 1) / LINE | 1) * LINE;  // odd, for the cache's sets
    Term<T> *const terms = as<Term<T>>(band.terms);
    Vec<T> zeros{};
    for (ptrdiff_t output = 0; output < band.outputs; output++) band.counts[output] = output * room;
    for (ptrdiff_t p = 0; p < band.pixels; p++) {
        const Int<T> corner = band.corners[p];
        for_nonzeros(as<T>(band.gy) + p * band.pitch, band.outputs, zeros,
                     [&](ptrdiff_t output, T value) INLINED { terms[band.counts[output]++] = {corner, value}; });
    }
    for_pieces(band, [&](ptrdiff_t in_box, ptrdiff_t in_weights, auto vectors) __attribute__((noinline)) {
        const Band b = band;
        for (ptrdiff_t output = 0; output < b.outputs; output++)
            if (const ptrdiff_t count = b.counts[output] - output * room)
                add_terms<T, vectors.value>(terms + output * room, count, b.box + in_box, b.weights + output * run_bytes + in_weights);
    });
    return sum_of_lanes<T>(zeros) == 0;
}

template <class T> constexpr SparseConvTable table() { return {add_to_box<T>, add_to_weights<T>, is_finite<T>}; }

}  // namespace
