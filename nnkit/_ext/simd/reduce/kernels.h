// Sums, products, maxima and minima of the rows or the columns of a matrix.
#pragma once

#include "interface.h"
#include "shuffles.h"
#include "widen.h"

namespace {

// In doubles, a float32 sum neither drifts nor overflows on the way to a mean.
struct Add {
    typedef double Total;
    static constexpr Total neutral = 0;
    static constexpr bool compares = false;
    template <class V> static INLINE V join(V a, V b) { return a + b; }
};

struct Multiply {
    typedef double Total;
    static constexpr Total neutral = 1;
    static constexpr bool compares = false;
    template <class V> static INLINE V join(V a, V b) { return a * b; }
};

template <class T, bool LARGEST> struct Extreme {
    typedef T Total;
    static constexpr Total neutral = LARGEST ? -__builtin_inf() : __builtin_inf();
    static constexpr bool compares = true;
    template <class V> static INLINE V join(V a, V b) {
        // A NaN always wins. The result is one of the two, whereas a max instruction would flush it.
        return ((LARGEST ? b > a : b < a) | (b != b)) ? b : a;
    }
};

// Joins N vectors that are `stride` apart, as a tree.
template <class Op, int N, class T, class Width>
INLINE Vec<typename Op::Total> joined(const T *x, ptrdiff_t stride, Width width) {
    if constexpr (N == 1) return load_as<typename Op::Total>(x, width);
    else
        return Op::join(joined<Op, N / 2>(x, stride, width),
                        joined<Op, N / 2>(x + N / 2 * stride, stride, width));
}

// The vectors run along the kept axis. Rows come from four parts of the slab at once, since one core gets
// up to twice as much from memory along several streams.
template <class Op, class T> INLINE void fold_across(const Slab &s, typename Op::Total *totals) {
    constexpr int STREAMS = 4, RUN = 4;  // short rows go in runs, or each would wait for the last one's totals
    const ptrdiff_t length = s.reduced / STREAMS, stride = s.reduced_stride;
    auto take = [&](ptrdiff_t r, auto streams, auto run) INLINED {
        for_vectors<typename Op::Total>(s.kept, [&](ptrdiff_t k, auto width) INLINED {
            const T *x = as<T>(s.x) + r * stride + k;
            auto v = joined<Op, streams.value>(x, length * stride, width);
            UNROLLED for (int i = 1; i < run.value; i++) v = Op::join(v, joined<Op, streams.value>(x + i * stride, length * stride, width));
            store(totals + k, Op::join(load(totals + k), v));
        });
    };
    ptrdiff_t r = 0;
    for (; s.kept <= 2 * lanes<T> && r + RUN <= length; r += RUN) take(r, Count<STREAMS>{}, Count<RUN>{});
    for (; r < length; r++) take(r, Count<STREAMS>{}, Count<1>{});
    for (r = STREAMS * length; r < s.reduced; r++) take(r, Count<1>{}, Count<1>{});
}

// The vectors run along the reduced axis. As many rows as there are lanes share the joins across them.
template <class Op, class T> INLINE void fold_along(const Slab &s, typename Op::Total *totals) {
    typedef typename Op::Total Total;
    constexpr int L = lanes<Total>;
    const Vec<Total> neutral = splat<Total>(Op::neutral);
    const ptrdiff_t long_part = s.reduced - s.reduced % (8 * L);
    for (ptrdiff_t k = 0; k < s.kept; k += L) {
        const T *x[L];
        Vec<Total> v[L];
        UNROLLED for (int i = 0; i < L; i++) x[i] = as<T>(s.x) + lesser(k + i, s.kept - 1) * s.kept_stride, v[i] = neutral;
        if (long_part) {
            Vec<Total> heads[L];  // a loop that indexed v would keep it out of the registers
            for (int i = 0; i < L; i++) {
                Vec<Total> head = neutral;
                for (ptrdiff_t r = 0; r < long_part && k + i < s.kept; r += 8 * L) head = Op::join(head, joined<Op, 8>(x[i] + r, L, Whole{}));
                heads[i] = head;
            }
            UNROLLED for (int i = 0; i < L; i++) v[i] = heads[i];
        }
        for_vectors<Total>(s.reduced - long_part, [&](ptrdiff_t j, auto width) INLINED {
            UNROLLED for (int i = 0; i < L; i++)
                v[i] = Op::join(v[i], mask_of<Total>(width) ? load_as<Total>(x[i] + long_part + j, width) : neutral);
        });
        const Vec<Total> rows = join_each<Total>(v, [](auto a, auto b) INLINED { return Op::join(a, b); });
        store(totals + k, Op::join(load(totals + k), rows));
    }
}

// Comparing one element at a time would branch, so a few terms for each total are lined up first.
template <class Op, class T> INLINE void fold_gathered(const Slab &s, typename Op::Total *totals) {
    constexpr ptrdiff_t RUN = 256;
    T terms[RUN];
    for (ptrdiff_t first = 0; first < s.kept; first += RUN)
        for (ptrdiff_t r = 0, count = lesser(RUN, s.kept - first); r < s.reduced; r++) {
            const T *x = as<T>(s.x) + first * s.kept_stride + r * s.reduced_stride;
            for (ptrdiff_t k = 0; k < count; k++) terms[k] = x[k * s.kept_stride];
            fold_across<Op, T>({(const char *)terms, count, 1, 1, 0}, totals + first);
        }
}

template <class Op, class T> void fold(const Slab *slab, char *memory) {
    typedef typename Op::Total Total;
    const Slab s = *slab;
    Total *totals = as<Total>(memory);
    if (s.kept_stride == 1) return fold_across<Op, T>(s, totals);
    if (s.reduced_stride == 1 && s.reduced > 4) return fold_along<Op, T>(s, totals);
    if constexpr (Op::compares) {
        if (s.reduced <= 4) return fold_gathered<Op, T>(s, totals);
    } else if (s.reduced > 0 && s.reduced <= 4)
        return with_count<4>(s.reduced, [&](auto count) {
            for (ptrdiff_t k = 0; k < s.kept; k++) {
                Total total = totals[k];
                UNROLLED for (int r = 0; r < count.value; r++)
                    total = Op::join(total, Total(as<T>(s.x)[k * s.kept_stride + r * s.reduced_stride]));
                totals[k] = total;
            }
        });
    // One element at a time, in bands so that either axis may be the one with the long stride.
    for (ptrdiff_t first = 0; first < s.reduced; first += 16)
        for (ptrdiff_t k = 0; k < s.kept; k++) {
            Total total = totals[k];
            for (ptrdiff_t r = first; r < lesser(first + 16, s.reduced); r++)
                total = Op::join(total, Total(as<T>(s.x)[k * s.kept_stride + r * s.reduced_stride]));
            totals[k] = total;
        }
}

template <class Op> void start(char *totals, ptrdiff_t count) {
    typedef typename Op::Total Total;
    for (ptrdiff_t k = 0; k < count; k += lanes<Total>) store(as<Total>(totals) + k, splat<Total>(Op::neutral));
}

template <class T> void finish_scaled(const char *totals, ptrdiff_t count, double scale, char *out) {
    ptrdiff_t k = 0;
    for (; k + lanes<double> <= count; k += lanes<double>) {
        auto v = __builtin_convertvector(load(as<double>(totals) + k) * scale, Beside<double, T>);
        memcpy(as<T>(out) + k, &v, sizeof v);
    }
    for (; k < count; k++) as<T>(out)[k] = T(as<double>(totals)[k] * scale);
}

template <class T> void finish_extreme(const char *totals, ptrdiff_t count, double, char *out) {
    memcpy(out, totals, count * sizeof(T));
}

template <class T> void scan(const Slab *slab, char *totals, char *out) {
    const Slab s = *slab;
    if (s.kept == 1) {
        double total = 0;
        for (ptrdiff_t r = 0; r < s.reduced; r++)
            as<T>(out)[r * s.reduced_stride] = T(total += as<T>(s.x)[r * s.reduced_stride]);
        return;
    }
    start<Add>(totals, s.kept);
    for (ptrdiff_t r = 0; r < s.reduced; r++) {
        const ptrdiff_t offset = r * s.reduced_stride * ptrdiff_t(sizeof(T));
        fold_across<Add, T>({s.x + offset, s.kept, 1, 1, 0}, as<double>(totals));
        finish_scaled<T>(totals, s.kept, 1, out + offset);
    }
}

template <class T> constexpr ReduceTable table() {
    return {{
        {start<Add>, fold<Add, T>, finish_scaled<T>},
        {start<Multiply>, fold<Multiply, T>, finish_scaled<T>},
        {start<Extreme<T, true>>, fold<Extreme<T, true>, T>, finish_extreme<T>},
        {start<Extreme<T, false>>, fold<Extreme<T, false>, T>, finish_extreme<T>},
    }, scan<T>};
}

}  // namespace
