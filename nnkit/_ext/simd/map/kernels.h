// Runs the operations over blocks, and moves blocks between buffers and strided arrays.
#pragma once

#include "halves.h"
#include "interface.h"
#include "trigonometric.h"
#include "whole_rows.h"

namespace {

// A short operation takes several vectors together, or its loop would cost more than itself.
template <class T, Vec<T> (*operation)(const Vec<T> *), int ARGUMENTS, int TOGETHER = 1>
void over_rows(const Rows *values, const int *slots, const Rows *ahead, ptrdiff_t rows, ptrdiff_t columns) {
    Rows t[ARGUMENTS + 1];
    Rows next[AHEAD];
    bool is_one_row = true;
    UNROLLED for (int k = 0; k < AHEAD; k++) {
        next[k] = ahead ? ahead[k] : values[slots[0]];
        is_one_row &= next[k].row_stride == columns * ptrdiff_t(sizeof(T));
    }
    UNROLLED for (int a = 0; a <= ARGUMENTS; a++) {
        t[a] = values[slots[a]];
        is_one_row &= t[a].row_stride == (columns * ptrdiff_t(sizeof(T)) & t[a].step);
    }
    if (is_one_row) columns *= rows, rows = 1;
    auto take = [&](ptrdiff_t at, auto count, auto width) INLINED {
        constexpr int N = count.value;
        if (ahead)
            UNROLLED for (int k = 0; k < AHEAD; k++)
                UNROLLED for (int i = 0; i < N * VECTOR_BYTES; i += 64) __builtin_prefetch(next[k].data + at + i, 0, 2);
        UNROLLED for (int n = 0; n < N; n++) {
            Vec<T> v[ARGUMENTS];
            UNROLLED for (int a = 1; a <= ARGUMENTS; a++) v[a - 1] = load(as<T>(t[a].data + (at & t[a].step)) + n * lanes<T>, width);
            store(as<T>(t[0].data + at) + n * lanes<T>, operation(v), width);
        }
    };
    const size_t whole = size_t(columns) / lanes<T> * VECTOR_BYTES, grouped = whole - whole % (TOGETHER * VECTOR_BYTES);
    const int rest = size_t(columns) % lanes<T>;
    for (; rows > 0; rows--) {
        size_t at = 0;
        if constexpr (TOGETHER > 1)
            for (; at < grouped; at += TOGETHER * VECTOR_BYTES) take(at, Count<TOGETHER>{}, Whole{});
        for (; at < whole; at += VECTOR_BYTES) take(at, Count<1>{}, Whole{});
        if (rest) take(at, Count<1>{}, Part{rest});
        UNROLLED for (int a = 0; a <= ARGUMENTS; a++) t[a].data += t[a].row_stride;
        UNROLLED for (int k = 0; k < AHEAD; k++) next[k].data += next[k].row_stride;
    }
}

// By its bits, since even `splat` would flush a denormal.
template <class T> INLINE Int<T> element(const char *p, bool is_bool) {
    Int<T> bits;
    const T truth = *p != 0;
    memcpy(&bits, is_bool ? static_cast<const void *>(&truth) : p, sizeof bits);
    return bits;
}

// Reads floats of the other size.
template <class T, class From> void convert_block(const Strided &s, char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    for (ptrdiff_t r = 0; r < rows; r++) {
        const char *from = s.data + r * s.row_stride;
        T *to = as<T>(buffer) + r * columns;
        ptrdiff_t i = 0;
        for (; s.column_stride == sizeof(From) && i + lanes<T> <= columns; i += lanes<T>) {
            Beside<T, From> values;
            memcpy(&values, from + i * sizeof(From), sizeof values);
            store(to + i, __builtin_convertvector(values, Vec<T>));
        }
        for (From value; i < columns; i++) memcpy(&value, from + i * s.column_stride, sizeof value), to[i] = T(value);
    }
}

// For rows of one value each. If they all have the same, a step may take them as one long row.
template <class T> Rows repeat_block(const Strided s, char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    constexpr int MOST = REPEATED_BYTES / VECTOR_BYTES;
    const ptrdiff_t length = s.row_stride ? columns : rows * columns;
    const ptrdiff_t vectors = lesser((length + lanes<T> - 1) / lanes<T>, MOST);
    auto each_row = [&](auto count, bool is_bool) INLINED {
        for (ptrdiff_t r = 0; r < (s.row_stride ? rows : 1); r++) {
            const Vec<T> value = (Vec<T>)(IntVec<T>{} + element<T>(s.data + r * s.row_stride, is_bool));
            UNROLLED for (int v = 0; v < count.value; v++) store(as<T>(buffer) + (r * count.value + v) * lanes<T>, value);
        }
    };
    with_count<MOST>(vectors, [&](auto count) INLINED {
        s.itemsize == 1 ? each_row(count, true) : each_row(count, false);
    });
    return {buffer, s.row_stride ? vectors * VECTOR_BYTES : 0, 0};
}

template <class T> Rows read_block(const Strided *source, char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    const Strided s = *source;
    const Rows dense = {buffer, columns * ptrdiff_t(sizeof(T)), -1};
    if (rows > 1 && s.column_stride && s.row_stride == columns * s.column_stride)
        return read_block<T>(source, buffer, 1, rows * columns), dense;
    if (s.itemsize == 2) return read_halves(s, as<float>(buffer), rows, columns), dense;
    if (sizeof(T) == 4 && s.itemsize == 8) return convert_block<T, double>(s, buffer, rows, columns), dense;
    if (sizeof(T) == 8 && s.itemsize == 4) return convert_block<T, float>(s, buffer, rows, columns), dense;
    const bool is_bool = s.itemsize == 1;
    if (!s.column_stride) return repeat_block<T>(s, buffer, rows, columns);
    for (ptrdiff_t r = 0; r < (s.row_stride ? rows : 1); r++) {
        const char *from = s.data + r * s.row_stride;
        T *to = as<T>(buffer) + r * columns;
        ptrdiff_t i = 0;
        if (is_bool) {
            for (; s.column_stride == 1 && i + lanes<T> <= columns; i += lanes<T>) {
                IntVec<T> flags;
                UNROLLED for (int k = 0; k < lanes<T>; k++) flags[k] = uint8_t(from[i + k]);
                store(to + i, truth<T>(flags != 0));
            }
            for (; i < columns; i++) to[i] = from[i * s.column_stride] != 0;
        } else if (s.column_stride == 2 * sizeof(T)) {  // a known stride lets the compiler shuffle
            for (; i < columns; i++) memcpy(to + i, from + i * 2 * sizeof(T), sizeof(T));
        } else {
            _Pragma("GCC unroll 4") for (; i < columns; i++) memcpy(to + i, from + i * s.column_stride, sizeof(T));
        }
    }
    return {buffer, s.row_stride ? dense.row_stride : 0, -1};
}

// A product spreads eight lanes' bits over as many bytes.
template <class T> void write_bools(const Strided &t, const T *values, ptrdiff_t rows, ptrdiff_t columns) {
    constexpr int RUN = lanes<T> < 8 ? 8 : lanes<T>;
    for (char *row = t.data; rows > 0; rows--, row += t.row_stride, values += columns) {
        ptrdiff_t i = 0;
        for (; t.column_stride == 1 && i + RUN <= columns; i += RUN) {
            uint64_t bits = 0;
            UNROLLED for (int k = 0; k < RUN; k += lanes<T>) bits |= nonzero_lanes<T>(load(values + i + k)) << k;
            UNROLLED for (int k = 0; k < RUN; k += 8) {
                const uint64_t bytes = ((bits >> k & 0x7F) * 0x2040810204081 & 0x0101010101010101) | (bits >> k & 0x80) << 49;
                memcpy(row + i + k, &bytes, 8);
            }
        }
        for (; i < columns; i++) row[i * t.column_stride] = values[i] != 0;
    }
}

template <class T> void write_block(const Strided *target, const char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    const Strided t = *target;
    if (t.row_stride == columns * t.column_stride) columns *= rows, rows = 1;
    if (t.itemsize == 1) return write_bools(t, as<T>(buffer), rows, columns);
    if (t.itemsize == 2) return write_halves(t, as<float>(buffer), rows, columns);
    if (t.column_stride == sizeof(T)) {
        for (ptrdiff_t r = 0; r < rows; r++) memcpy(t.data + r * t.row_stride, as<T>(buffer) + r * columns, columns * sizeof(T));
        return;
    }
    if (rows == 2 && t.row_stride == sizeof(T) && t.column_stride == 2 * sizeof(T)) {
        for (ptrdiff_t i = 0; i < columns; i++)
            UNROLLED for (int r = 0; r < 2; r++)
                memcpy(t.data + (2 * i + r) * sizeof(T), as<T>(buffer) + r * columns + i, sizeof(T));
        return;
    }
    for (ptrdiff_t r = 0; r < rows; r++)
        _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < columns; i++)
            memcpy(t.data + r * t.row_stride + i * t.column_stride, as<T>(buffer) + r * columns + i, sizeof(T));
}

// Each row's last vector runs over into the next row, which is written after it.
template <class T> void flatten_block(const Strided *source, char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    const Strided s = *source;
    const ptrdiff_t whole = (columns - 1) / lanes<T> * lanes<T>;
    auto each_row = [&](auto read) INLINED {
        T *to = as<T>(buffer);
        for (const char *from = s.data; rows > 0; rows--, from += s.row_stride, to += columns) {
            for (ptrdiff_t i = 0; i < whole; i += lanes<T>) store(to + i, read(from, i, Whole{}));
            store(to + whole, read(from, whole, Part{int(columns - whole)}));
        }
    };
    if (s.column_stride) each_row([](const char *row, ptrdiff_t i, auto width) INLINED { return load(as<T>(row) + i, width); });
    else each_row([](const char *row, ptrdiff_t, auto) INLINED { return (Vec<T>)(IntVec<T>{} + element<T>(row, false)); });
}

#define NAMED(name, arguments, cycles) {#name, arguments, cycles, false, false, over_rows<T, op_##name<T>, arguments>}
#define UNFLUSHED(name, arguments, cycles) {#name, arguments, cycles, true, false, over_rows<T, op_##name<T>, arguments>}
#define SHORT(name, arguments) {#name, arguments, arguments, false, false, over_rows<T, op_##name<T>, arguments, SEVERAL<T>>}
#define ALONG_ROWS(name, formula, arguments, cycles) {#name, arguments, cycles, false, true, along_rows<T, formula, arguments>}
#define WITH_GRADIENT(name, cycles, grad_cycles, together)                               \
    {#name, 1, cycles, false, false, over_rows<T, as_operation<T, name<T>, 1>, 1, together>}, \
    {#name "_grad", 2, grad_cycles, false, false, over_rows<T, as_operation<T, name##_grad<T>, 2>, 2, together>}

template <class T> constexpr int SEVERAL = sizeof(T) == 4 ? (VECTOR_BYTES > 32 ? 2 : 4) : 1;
static_assert(SEVERAL<float> * VECTOR_BYTES <= REPEATED_BYTES);
template <class T> constexpr int PAIR = sizeof(T) == 4 && VECTOR_BYTES == 32 ? 2 : 1;

template <class T> constexpr Operation OPERATIONS[] = {
    SHORT(copy, 1), NAMED(negative, 1, 2), NAMED(absolute, 1, 2), NAMED(sign, 1, 3), NAMED(rint, 1, 3),
    NAMED(exp, 1, 10), NAMED(expm1, 1, 20), NAMED(log1p, 1, 20), NAMED(erf, 1, 30),
    SHORT(add, 2), SHORT(subtract, 2), SHORT(multiply, 2), SHORT(normalize, 4),
    SHORT(maximum, 2), SHORT(minimum, 2), SHORT(less, 2), SHORT(less_equal, 2), SHORT(equal, 2),
    SHORT(where, 3), SHORT(clip, 3), SHORT(clip_grad, 4), NAMED(softplus, 1, 20),
    NAMED(tanh_gelu, 1, 12), NAMED(tanh_gelu_grad, 2, 16), NAMED(hard_swish, 1, 4), NAMED(hard_swish_grad, 2, 4),
    SHORT(leaky_relu, 2), SHORT(leaky_relu_grad, 3), NAMED(elu, 2, 10), NAMED(elu_grad, 3, 10),
    NAMED(sin, 1, 20), NAMED(cos, 1, 20), NAMED(tan, 1, 20), NAMED(arcsin, 1, 20), NAMED(arccos, 1, 20),
    NAMED(arctan, 1, 20), NAMED(sinh, 1, 10), NAMED(cosh, 1, 10), NAMED(arctanh, 1, 30),
    UNFLUSHED(sqrt, 1, 5), UNFLUSHED(log, 1, 10), UNFLUSHED(log2, 1, 10), UNFLUSHED(log10, 1, 10),
    UNFLUSHED(erfc, 1, 30), UNFLUSHED(divide, 2, 4), UNFLUSHED(fmod, 2, 10), UNFLUSHED(power, 2, 80),
    UNFLUSHED(arctan2, 2, 20),
    WITH_GRADIENT(relu, 1, 2, SEVERAL<T>), WITH_GRADIENT(tanh, 12, 2, PAIR<T>), WITH_GRADIENT(sigmoid, 9, 2, PAIR<T>),
    WITH_GRADIENT(silu, 9, 14, PAIR<T>), WITH_GRADIENT(gelu, 12, 14, PAIR<T>),
    ALONG_ROWS(softmax, SOFTMAX, 1, 16), ALONG_ROWS(softmax_grad, SOFTMAX_GRAD, 2, 4),
    ALONG_ROWS(log_softmax, LOG_SOFTMAX, 1, 16), ALONG_ROWS(log_softmax_grad, LOG_SOFTMAX_GRAD, 2, 12),
    {},
};

template <class T> constexpr MapTable table() {
    return {OPERATIONS<T>, read_block<T>, write_block<T>, flatten_block<T>, keep_denormals, set_float_mode};
}

}  // namespace
