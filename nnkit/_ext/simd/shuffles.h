// Moving values between the lanes of several vectors.
#pragma once

#include "vector.h"

namespace {

template <int... I> struct Indices {};
template <int N, int... I> struct UpTo : UpTo<N - 1, N - 1, I...> {};
template <int... I> struct UpTo<0, I...> { typedef Indices<I...> type; };

// Picks lanes by their numbers, which run through `a` and then `b`.
template <class T, int... I> INLINE Vec<T> shuffled(Vec<T> a, Vec<T> b) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, I...);
#else
    return __builtin_shuffle(a, b, IntVec<T>{I...});
#endif
}

// Exchanges the odd runs of RUN lanes in `a` with the even ones in `b`.
template <class T, int RUN, int... I> INLINE void exchange(Vec<T> &a, Vec<T> &b, Indices<I...>) {
    constexpr int L = lanes<T>;
    const Vec<T> low = shuffled<T, (I & RUN ? L + I - RUN : I)...>(a, b);
    b = shuffled<T, (I & RUN ? L + I : I + RUN)...>(a, b);
    a = low;
}

template <class T, int RUN = lanes<T> / 2> INLINE void transpose_square(Vec<T> *rows) {
    UNROLLED for (int i = 0; i < lanes<T>; i++)
        if (!(i & RUN)) exchange<T, RUN>(rows[i], rows[i + RUN], typename UpTo<lanes<T>>::type{});
    if constexpr (RUN > 1) transpose_square<T, RUN / 2>(rows);
}

template <class T>
void transpose(const char *source, ptrdiff_t source_stride, ptrdiff_t rows, ptrdiff_t columns,
               char *target, ptrdiff_t target_stride, int pad) {
    for_vectors<T>(rows, [&](ptrdiff_t i, auto height) INLINED {
        for_vectors<T>(columns, [&](ptrdiff_t j, auto width) INLINED {
            Vec<T> square[lanes<T>];
            const char *from = source + i * source_stride + j * sizeof(T);
            UNROLLED for (int r = 0; r < lanes<T>; r++)
                square[r] = r < count_of<T>(height) ? load(as<T>(from + r * source_stride), width) : Vec<T>{};
            transpose_square<T>(square);
            char *to = target + j * target_stride + i * sizeof(T);
            UNROLLED for (int r = 0; r < lanes<T>; r++) {
                if (r >= count_of<T>(width)) break;
                T *row = as<T>(to + r * target_stride);
                pad ? store(row, square[r]) : store(row, square[r], height);
            }
        });
    });
}

// Returns in lane i * lanes / COUNT the join of the lanes of vectors[i], all of which it overwrites.
// COUNT is a power of two, up to the lanes.
template <class T, int COUNT = lanes<T>, int RUN = lanes<T> / 2, class Join> INLINE Vec<T> join_each(Vec<T> *vectors, Join join) {
    constexpr int HALF = COUNT / 2, LEFT = HALF ? HALF : 1;  // the last vector pairs with itself
    UNROLLED for (int i = 0; i < LEFT; i++) {
        Vec<T> other = vectors[i + HALF];
        exchange<T, RUN>(vectors[i], other, typename UpTo<lanes<T>>::type{});
        vectors[i] = join(vectors[i], other);
    }
    if constexpr (RUN > 1) return join_each<T, LEFT, RUN / 2>(vectors, join);
    else return vectors[0];
}

template <class T, int COUNT = lanes<T>> INLINE Vec<T> sum_each(Vec<T> *vectors) {
    return join_each<T, COUNT>(vectors, [](Vec<T> a, Vec<T> b) INLINED { return a + b; });
}

}  // namespace
