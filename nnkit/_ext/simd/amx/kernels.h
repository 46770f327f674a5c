// Splitting floats into three bfloat16 pieces, and the product of two strips of such pieces.
#pragma once

#include "interface.h"

#if VECTOR_BYTES == 64
#include "product.h"
#include "tiles.h"

namespace {

typedef Vec<float> Floats;
typedef Beside<float, uint32_t> Bits;
constexpr int PIECE_BYTES = 2 * TILE_BYTES;  // a step is 3 pieces, each of two tiles

INLINE Floats rounded(Floats x) { return (Floats)(((Bits)x + 0x8000) & 0xFFFF0000); }

// Rounding may overflow, so these values are cut instead. An infinity or a NaN goes in the last
// piece, which meets only the other operand's first one and so keeps the product's sign.
__attribute__((noinline, cold)) void split_huge(Floats x, Floats *pieces) {
    for (int i = 0; i < 16; i++) {
        if (__builtin_fabsf(x[i]) < 0x1p127f) continue;
        bool is_finite = __builtin_isfinite(x[i]);
        pieces[0][i] = is_finite ? ((Floats)((Bits)x & 0xFFFF0000))[i] : __builtin_copysignf(1, x[i]);
        pieces[1][i] = is_finite ? rounded(x - pieces[0])[i] : 0;
        pieces[2][i] = x[i] == x[i] ? x[i] - pieces[0][i] - pieces[1][i] : __builtin_nanf("");
    }
}

INLINE bool any_huge(Floats x) {
#if defined(__AVX512F__)
    return _mm512_cmp_ps_mask(_mm512_abs_ps(x), splat(0x1p127f), _CMP_NLT_UQ);
#else
    bool found = false;
    for (int i = 0; i < 16; i++) found |= !(__builtin_fabsf(x[i]) < 0x1p127f);
    return found;
#endif
}

struct Pieces { Floats of[3]; };

INLINE Pieces split(Floats x) {
    Floats first = rounded(x), second = rounded(x - first);
    Pieces pieces = {{first, second, x - first - second}};
    if (__builtin_expect(any_huge(x), 0)) {
        Pieces careful = pieces;
        split_huge(x, careful.of);
        pieces = careful;
    }
    return pieces;
}

// A tile's rows hold pairs of terms. Term k of a step is paired with term k + 16.
INLINE void store_pairs(Floats low, Floats high, char *row) {
    Pieces lows = split(low), highs = split(high);
    UNROLLED for (int i = 0; i < 3; i++)
        store(as<float>(row + i * PIECE_BYTES), (Floats)((Bits)lows.of[i] >> 16 | (Bits)highs.of[i]));
}

// Loads a square of 16 by 16 values, with zeros beyond `rows` and `columns`.
INLINE void load_square(const char *data, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t columns, Floats *square) {
    if (rows >= 16 && columns >= 16) {
        UNROLLED for (int r = 0; r < 16; r++) square[r] = load(as<float>(data + r * stride));
        return;
    }
    Part width{int(lesser(columns, 16))};
    UNROLLED for (int r = 0; r < 16; r++)
        square[r] = r < rows && columns > 0 ? load(as<float>(data + r * stride), width) : Floats{};
}

// The vectors of a's tiles run along the terms, and those of b's along the lines.
template <bool ALONG_TERMS> void split_strip(const Lines *from, char *strip) {
    const Lines s = *from;
    const bool terms_adjacent = s.term_stride == sizeof(float);
    const ptrdiff_t stride = terms_adjacent ? s.line_stride : s.term_stride;
    for (ptrdiff_t k = 0; k < s.depth; k += STEP, strip += STEP_BYTES)
        for (ptrdiff_t line = 0; line < s.lines; line += 16) {
            const char *data = s.data + line * s.line_stride + k * s.term_stride;
            const ptrdiff_t lines = s.lines - line, terms = s.depth - k, half = 16 * s.term_stride;
            char *tile = strip + line * 64;
            if (terms_adjacent == ALONG_TERMS && lines >= 16 && terms >= STEP) {
                for (int r = 0; r < 16; r++, data += stride)
                    store_pairs(load(as<float>(data)), load(as<float>(data + half)), tile + r * 64);
                continue;
            }
            Floats halves[2][16];
            for (int h = 0; h < 2; h++) {
                Floats square[16];
                ptrdiff_t left = terms - 16 * h;
                load_square(data + h * half, stride, terms_adjacent ? lines : left, terms_adjacent ? left : lines, square);
                if (terms_adjacent != ALONG_TERMS) transpose_square<float>(square);
                UNROLLED for (int r = 0; r < 16; r++) halves[h][r] = square[r];
            }
            for (int r = 0; r < 16; r++) store_pairs(halves[0][r], halves[1][r], tile + r * 64);
        }
}

void split_pixels(const Pixels *from, char *strip) {
    const Pixels p = *from;
    const int rows = p.count > 16 ? 32 : 16;
    auto step = [&](ptrdiff_t k, auto low, auto high) INLINED {
        for (int r = 0; r < rows; r++) {
            char *row = strip + k / STEP * STEP_BYTES + r * 64;
            if (p.inside >> r & 1) {
                const float *pixel = as<float>(p.data + p.offsets[r]) + k;
                store_pairs(load(pixel, low), load(pixel + 16, high), row);
            } else {
                UNROLLED for (int i = 0; i < 3; i++) store(as<float>(row + i * PIECE_BYTES), Floats{});
            }
        }
    };
    ptrdiff_t k = 0;
    for (; k + STEP <= p.channels; k += STEP) step(k, Whole{}, Whole{});
    if (int rest = p.channels - k) step(k, Part{rest < 16 ? rest : 16}, Part{rest < 16 ? 0 : rest - 16});
}

// Tiles 0 to 3 are the sums, 4 and 5 a piece of a, and 6 and 7 a piece of b.
template <bool TALL, bool WIDE> struct Block : Tiles {
    INLINE void with_a(const char *a) {
        load<4>(a), multiply<0, 4, 6>();
        if (WIDE) multiply<1, 4, 7>();
        if (TALL) load<5>(a + TILE_BYTES), multiply<2, 5, 6>();
        if (TALL && WIDE) multiply<3, 5, 7>();
    }
    INLINE void with_b(const char *b) {
        load<6>(b), multiply<0, 4, 6>();
        if (TALL) multiply<2, 5, 6>();
        if (WIDE) load<7>(b + TILE_BYTES), multiply<1, 4, 7>();
        if (TALL && WIDE) multiply<3, 5, 7>();
    }

    // Of the nine products of pieces, the other three are below float32's last digit.
    INLINE void sum(const char *a, const char *b, ptrdiff_t steps, Lookahead *ahead, float *sums) {
        zero<0>(), zero<1>(), zero<2>(), zero<3>();
        for (; steps > 0; steps--, a += STEP_BYTES, b += STEP_BYTES) {
            load<4>(a);
            if (TALL) load<5>(a + TILE_BYTES);
            with_b(b + 2 * PIECE_BYTES);
            with_b(b + PIECE_BYTES);
            look_ahead(ahead, 1);
            with_a(a + PIECE_BYTES);
            with_b(b);
            with_a(a + 2 * PIECE_BYTES);
            with_a(a);
        }
        constexpr ptrdiff_t stride = STRIP * sizeof(float);
        char *c = reinterpret_cast<char *>(sums);
        store<0>(c, stride);
        if (WIDE) store<1>(c + 64, stride);
        if (TALL) store<2>(c + 16 * stride, stride);
        if (TALL && WIDE) store<3>(c + 16 * stride + 64, stride);
    }
};

void multiply(const StripProduct *product) {
    const StripProduct p = *product;
    alignas(64) float sums[STRIP * STRIP];
    for (ptrdiff_t column = 0; column < p.columns; column += STRIP) {
        const char *b = p.b + column / STRIP * p.steps * STEP_BYTES;
        const ptrdiff_t columns = lesser(STRIP, p.columns - column);
        with_count<2>((p.rows + 15) / 16, [&](auto tall) {
            with_count<2>((columns + 15) / 16, [&](auto wide) {
                Block<tall.value == 2, wide.value == 2> block;
                block.sum(p.a, b, p.steps, p.ahead, sums);
            });
        });
        for_vectors<float>(columns, [&](ptrdiff_t j, auto width) INLINED {
            const Floats bias = p.bias ? load(as<float>(p.bias) + column + j, width) : Floats{};
            for (ptrdiff_t r = 0; r < p.rows; r++) {
                float *c = as<float>(p.c + r * p.c_stride) + column + j;
                store(c, load(sums + r * STRIP + j) + (p.accumulate ? load(c, width) : bias), width);
            }
        });
    }
}

template <class T> constexpr Amx table() {
    return {Tiles::configure, Tiles::release, split_strip<true>, split_strip<false>, split_pixels, multiply};
}

}  // namespace
#else
template <class T> constexpr Amx table() { return {}; }
#endif
