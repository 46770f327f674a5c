// Finding out whether skipping a zero could hide a NaN.
#pragma once

#include "vector.h"

namespace {

// Only a NaN or an infinity gives no zero when multiplied by zero. It reads whole vectors.
template <class T> int is_finite(const char *vectors, ptrdiff_t count) {
    constexpr int SUMS = 8;
    const T *values = as<T>(vectors);
    Vec<T> zeros[SUMS] = {};
    for (; count >= SUMS * lanes<T>; count -= SUMS * lanes<T>)
        UNROLLED for (int v = 0; v < SUMS; v++, values += lanes<T>) zeros[v] = fma(load(values), Vec<T>{}, zeros[v]);
    for (; count > 0; count -= lanes<T>, values += lanes<T>) zeros[0] = fma(load(values), Vec<T>{}, zeros[0]);
    UNROLLED for (int v = 1; v < SUMS; v++) zeros[0] += zeros[v];
    return sum_of_lanes<T>(zeros[0]) == 0;
}

}  // namespace
