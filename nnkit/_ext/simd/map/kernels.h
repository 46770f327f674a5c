// Runs the operations over blocks, and moves blocks between buffers and strided arrays.
#pragma once

#include "interface.h"
#include "trigonometric.h"

namespace {

template <class T, Vec<T> (*operation)(const Vec<T> *), int ARGUMENTS>
void over_rows(const Rows *values, const int *slots, const Rows *ahead, ptrdiff_t rows, ptrdiff_t columns) {
    Rows t[ARGUMENTS + 1];
    Rows next[AHEAD];
    bool is_one_row = true;
    UNROLLED for (int k = 0; k < AHEAD; k++) {
        next[k] = ahead[k];
        is_one_row &= next[k].row_stride == columns * ptrdiff_t(sizeof(T));
    }
    UNROLLED for (int a = 0; a <= ARGUMENTS; a++) {
        t[a] = values[slots[a]];
        is_one_row &= t[a].row_stride == (columns * ptrdiff_t(sizeof(T)) & t[a].step);
    }
    if (is_one_row) columns *= rows, rows = 1;
    for (ptrdiff_t r = 0; r < rows; r++) {
        T *row[ARGUMENTS + 1];
        UNROLLED for (int a = 0; a <= ARGUMENTS; a++) row[a] = as<T>(t[a].data + r * t[a].row_stride);
        const char *later[AHEAD];
        UNROLLED for (int k = 0; k < AHEAD; k++) later[k] = next[k].data + r * next[k].row_stride;
        for_vectors<T>(columns, [&](ptrdiff_t i, auto width) INLINED {
            UNROLLED for (const char *each : later) __builtin_prefetch(each + i * sizeof(T), 0, 2);
            Vec<T> v[ARGUMENTS];
            UNROLLED for (int a = 1; a <= ARGUMENTS; a++) v[a - 1] = load(row[a] + (i & t[a].step), width);
            store(row[0] + i, operation(v), width);
        });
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
template <class T, class From> Rows convert_block(const Strided &s, char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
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
    return {buffer, columns * ptrdiff_t(sizeof(T)), -1};
}

template <class T> Rows read_block(const Strided *source, char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    const Strided s = *source;
    if (sizeof(T) == 4 && s.itemsize == 8) return convert_block<T, double>(s, buffer, rows, columns);
    if (sizeof(T) == 8 && s.itemsize == 4) return convert_block<T, float>(s, buffer, rows, columns);
    const bool is_bool = s.itemsize == 1;
    const ptrdiff_t pitch = s.column_stride ? columns : lanes<T>;
    for (ptrdiff_t r = 0; r < (s.row_stride ? rows : 1); r++) {
        const char *from = s.data + r * s.row_stride;
        T *to = as<T>(buffer) + r * pitch;
        ptrdiff_t i = 0;
        if (!s.column_stride) {
            store(to, (Vec<T>)(IntVec<T>{} + element<T>(from, is_bool)));
        } else if (is_bool) {
            for (; s.column_stride == 1 && i + lanes<T> <= columns; i += lanes<T>) {
                IntVec<T> flags;
                UNROLLED for (int k = 0; k < lanes<T>; k++) flags[k] = uint8_t(from[i + k]);
                store(to + i, truth<T>(flags != 0));
            }
            for (; i < columns; i++) to[i] = from[i * s.column_stride] != 0;
        } else {
            _Pragma("GCC unroll 4") for (; i < columns; i++) memcpy(to + i, from + i * s.column_stride, sizeof(T));
        }
    }
    return {buffer, s.row_stride ? pitch * ptrdiff_t(sizeof(T)) : 0, s.column_stride ? -1 : 0};
}

template <class T> void write_block(const Strided *target, const char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    const Strided t = *target;
    for (ptrdiff_t r = 0; r < rows; r++)
        _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < columns; i++)
            memcpy(t.data + r * t.row_stride + i * t.column_stride, as<T>(buffer) + r * columns + i, sizeof(T));
}

template <class T> void sum_block(const Strided *target, const char *buffer, ptrdiff_t rows, ptrdiff_t columns) {
    const Strided t = *target;
    const ptrdiff_t together = t.row_stride ? 1 : rows;  // how many rows have one target
    for (ptrdiff_t r = 0; r < rows; r += together) {
        const T *from = as<T>(buffer) + r * columns;
        char *to = t.data + r * t.row_stride;
        Vec<T> total{};
        for_vectors<T>(columns, [&](ptrdiff_t i, auto width) INLINED {
            Vec<T> v = load(from + i, width);
            for (ptrdiff_t k = 1; k < together; k++) v += load(from + k * columns + i, width);
            if (!t.column_stride) total += v;
            else if (t.column_stride == sizeof(T)) store(as<T>(to) + i, load(as<T>(to) + i, width) + v, width);
            else for (int k = 0; k < count_of<T>(width); k++) *as<T>(to + (i + k) * t.column_stride) += v[k];
        });
        if (!t.column_stride) *as<T>(to) += sum_of_lanes<T>(total);
    }
}

#define NAMED(name, arguments) {#name, arguments, false, over_rows<T, op_##name<T>, arguments>}
#define UNFLUSHED(name, arguments) {#name, arguments, true, over_rows<T, op_##name<T>, arguments>}
#define WITH_GRADIENT(name)                                          \
    {#name, 1, false, over_rows<T, as_operation<T, name<T>, 1>, 1>}, \
    {#name "_grad", 2, false, over_rows<T, as_operation<T, name##_grad<T>, 2>, 2>}

template <class T> constexpr Operation OPERATIONS[] = {
    NAMED(copy, 1), NAMED(negative, 1), NAMED(absolute, 1), NAMED(sign, 1), NAMED(rint, 1),
    NAMED(exp, 1), NAMED(expm1, 1), NAMED(log1p, 1), NAMED(erf, 1),
    NAMED(add, 2), NAMED(subtract, 2), NAMED(multiply, 2), NAMED(multiply_add, 3),
    NAMED(maximum, 2), NAMED(minimum, 2), NAMED(less, 2), NAMED(less_equal, 2), NAMED(equal, 2),
    NAMED(where, 3), NAMED(clip, 3), NAMED(softplus, 1), NAMED(hard_swish, 1), NAMED(hard_swish_grad, 2),
    NAMED(sin, 1), NAMED(cos, 1), NAMED(tan, 1), NAMED(arcsin, 1), NAMED(arccos, 1), NAMED(arctan, 1),
    NAMED(sinh, 1), NAMED(cosh, 1), NAMED(arctanh, 1),
    UNFLUSHED(sqrt, 1), UNFLUSHED(log, 1), UNFLUSHED(log2, 1), UNFLUSHED(log10, 1), UNFLUSHED(erfc, 1),
    UNFLUSHED(divide, 2), UNFLUSHED(fmod, 2), UNFLUSHED(power, 2), UNFLUSHED(arctan2, 2),
    WITH_GRADIENT(relu), WITH_GRADIENT(tanh), WITH_GRADIENT(sigmoid), WITH_GRADIENT(silu), WITH_GRADIENT(gelu),
    {},
};

template <class T> constexpr MapTable table() {
    return {OPERATIONS<T>, read_block<T>, write_block<T>, sum_block<T>, keep_denormals, set_float_mode};
}

}  // namespace
