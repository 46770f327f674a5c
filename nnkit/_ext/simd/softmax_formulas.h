// Softmax, its logarithm and cross-entropy. Each formula is written once, for a Row or for Columns.
#pragma once

#include "softmax/interface.h"
#include "vector.h"

namespace {

// Gives every lane the join of them all.
template <class T, class Join> INLINE Vec<T> join_lanes(Vec<T> v, Join join) {
    UNROLLED for (int step = lanes<T> / 2; step; step /= 2) {
        Vec<T> other;
        UNROLLED for (int i = 0; i < lanes<T>; i++) other[i] = v[i ^ step];
        v = join(v, other);
    }
    return v;
}

// For a finite x of at least 1, or NaN. With x = 2^n m, log(m) = 2 atanh((m - 1) / (m + 1)).
template <class T> INLINE Vec<T> log_from_one(Vec<T> x) {
    constexpr int fraction_bits = sizeof(T) == 4 ? 23 : 52, terms = sizeof(T) == 4 ? 5 : 11;
    IntVec<T> n = ((IntVec<T>)(x == x ? x : splat<T>(1)) - (IntVec<T>)splat<T>(0.7071067811865476)) >> fraction_bits;
    Vec<T> m = (Vec<T>)((IntVec<T>)x - (n << fraction_bits)), s = (m - 1) / (m + 1), series{};
    UNROLLED for (int k = terms - 1; k >= 0; k--) series = fma(series, s * s, splat<T>(2.0 / (2 * k + 1)));
    return fma(__builtin_convertvector(n, Vec<T>), splat<T>(0.6931471805599453), series * s);
}

// log(a + b), which keeps the digits of a tiny b when a is 1.
template <class T> INLINE Vec<T> log_of_sum(Vec<T> a, Vec<T> b) {
    Vec<T> total = a + b, rounding = (a - total) + b;
    return log_from_one<T>(total) + rounding / total;
}

template <int FORMULA> constexpr bool has_lines_out = FORMULA != CROSS_ENTROPY && FORMULA != LOGSUMEXP;

// The next lines arrive while the exponentials keep the arithmetic units busy.
template <int FORMULA, class T> INLINE void fetch_lines(const T *x, const T *out, ptrdiff_t j) {
    if constexpr (FORMULA == SOFTMAX_GRAD || FORMULA == LOG_SOFTMAX_GRAD) return;
    __builtin_prefetch(x + j);
    if constexpr (has_lines_out<FORMULA>) __builtin_prefetch(out + j, 1);
}

// One line, whose classes are adjacent. `each` calls body(offset, width, classes) on some `steps`.
template <class T> struct Row {
    static constexpr int count = 1, stride = 1;
    ptrdiff_t classes;

    template <int FORMULA> INLINE void fetch(const T *x, const T *out, ptrdiff_t j) const {
        fetch_lines<FORMULA>(x, out, j + (classes < 256 ? 256 : classes));
    }
    INLINE ptrdiff_t steps() const { return (classes + lanes<T> - 1) / lanes<T>; }
    template <class Body> INLINE void each(ptrdiff_t first, ptrdiff_t end, Body body) const {
        first *= lanes<T>;
        for_vectors<T>(lesser(end * lanes<T>, classes) - first, [&](ptrdiff_t j, auto width) INLINED {
            body(first + j, width, lane_numbers<T, Int<T>>() + Int<T>(first + j));
        });
    }
    template <class Join> INLINE Vec<T> per_line(Vec<T> v, Join join) const { return join_lanes<T>(v, join); }
    // Returns a vector with value(i) in the lanes of line i.
    template <class U, class Value> INLINE Beside<T, U> of_lines(Value value) const {
        return U(value(0)) - Beside<T, U>{};
    }
};

// Adjacent lines, one in each of `count` lanes.
template <class T> struct Columns {
    ptrdiff_t classes, stride;
    int count;

    template <int FORMULA> INLINE void fetch(const T *x, const T *out, ptrdiff_t j) const {
        fetch_lines<FORMULA>(x, out, j + 2 * lanes<T>);
    }
    INLINE ptrdiff_t steps() const { return classes; }
    template <class Body> INLINE void each(ptrdiff_t first, ptrdiff_t end, Body body) const {
        if (count == lanes<T>)
            for (ptrdiff_t c = first; c < end; c++) body(c * stride, Whole{}, IntVec<T>{} + Int<T>(c));
        else
            for (ptrdiff_t c = first; c < end; c++) body(c * stride, Part{count}, IntVec<T>{} + Int<T>(c));
    }
    template <class Join> INLINE Vec<T> per_line(Vec<T> v, Join) const { return v; }
    template <class U, class Value> INLINE Beside<T, U> of_lines(Value value) const {
        U values[lanes<T>] = {};
        for (int i = 0; i < count; i++) values[i] = U(value(i));
        Beside<T, U> v;
        memcpy(&v, values, sizeof v);
        return v;
    }
};

// A NaN is passed over here, and spoils its line's sum instead.
template <class T, class Lines> INLINE Vec<T> peak_of(const Lines &lines, const T *x) {
    const Vec<T> lowest = splat<T>(-__builtin_inf());
    auto larger = [](Vec<T> a, Vec<T> b) INLINED { return b > a ? b : a; };
    Vec<T> peak = lowest;
    lines.each(0, lines.steps(), [&](ptrdiff_t j, auto width, auto) INLINED {
        peak = larger(peak, mask_of<T>(width) ? load(x + j, width) : lowest);
    });
    return lines.per_line(peak, larger);
}

// The sums of short runs are added in doubles, so that a long line's does not drift.
template <class T, class Lines, class Term> INLINE Vec<T> sum_of(const Lines &lines, Term term) {
    constexpr ptrdiff_t RUN = 32;
    const ptrdiff_t steps = lines.steps();
    Beside<T, double> total{};
    Vec<T> sum{};
    for (ptrdiff_t first = 0; first < steps; first += RUN) {
        sum = Vec<T>{};
        lines.each(first, lesser(first + RUN, steps), [&](ptrdiff_t j, auto width, IntVec<T> classes) INLINED {
            Vec<T> value = term(j, width, classes);
            sum += mask_of<T>(width) ? value : Vec<T>{};
        });
        if (steps > RUN) total += __builtin_convertvector(sum, Beside<T, double>);
    }
    if (steps > RUN) sum = __builtin_convertvector(total, Vec<T>);
    return lines.per_line(sum, [](Vec<T> a, Vec<T> b) INLINED { return a + b; });
}

template <class T, class Lines, class Value> INLINE void fill(const Lines &lines, T *out, Value value) {
    lines.each(0, lines.steps(), [&](ptrdiff_t j, auto width, IntVec<T> classes) INLINED {
        store(out + j, value(j, width, classes), width);
    });
}

#define ELEMENTS [&](ptrdiff_t j, auto width, [[maybe_unused]] IntVec<T> classes) INLINED

// `line` is the number of the first line. `out` may be `x`.
template <int FORMULA, class T, class Lines>
void compute(const Lines lines, const Scores &s, ptrdiff_t line, const T *x, const T *gy, T *out) {
    if constexpr (FORMULA == SOFTMAX_GRAD) {
        Vec<T> mean = sum_of<T>(lines, ELEMENTS { return load(x + j, width) * load(gy + j, width); });
        fill(lines, out, ELEMENTS {
            lines.template fetch<FORMULA>(x, out, j);
            return load(x + j, width) * (load(gy + j, width) - mean);
        });
    } else if constexpr (FORMULA == LOG_SOFTMAX_GRAD) {
        Vec<T> total = sum_of<T>(lines, ELEMENTS { return load(gy + j, width); });
        fill(lines, out, ELEMENTS {
            lines.template fetch<FORMULA>(x, out, j);
            return load(gy + j, width) - exponential<T>(load(x + j, width)) * total;
        });
    } else {
        const Vec<T> peak = peak_of(lines, x);
        auto power = ELEMENTS {
            lines.template fetch<FORMULA>(x, out, j);
            Vec<T> e = exponential<T>(load(x + j, width) - peak);
            if constexpr (FORMULA == SOFTMAX || FORMULA == CROSS_ENTROPY_GRAD) store(out + j, e, width);
            return e;
        };
        if constexpr (FORMULA == SOFTMAX) {
            Vec<T> factor = 1 / sum_of<T>(lines, power);
            fill(lines, out, ELEMENTS { return load(out + j, width) * factor; });
        } else if constexpr (FORMULA == LOG_SOFTMAX) {
            Vec<T> log = log_from_one<T>(sum_of<T>(lines, power));
            fill(lines, out, ELEMENTS { return load(x + j, width) - peak - log; });
        } else if constexpr (FORMULA == LOGSUMEXP) {
            // The peaks are counted apart, which also serves infinite ones.
            Vec<T> peaks = sum_of<T>(lines, ELEMENTS { return load(x + j, width) == peak ? splat<T>(1) : Vec<T>{}; });
            Vec<T> others = sum_of<T>(lines, ELEMENTS {
                Vec<T> e = power(j, width, classes);
                return load(x + j, width) == peak ? Vec<T>{} : e;
            });
            store(as<T>(s.out) + line, log_of_sum<T>(peaks, others) + peak, Part{lines.count});
        } else {
            // Another thread may have changed the labels since the caller checked them.
            const IntVec<T> label = lines.template of_lines<Int<T>>([&](int i) INLINED {
                int64_t given = s.labels[line + i];
                return given != s.ignore && 0 <= given && given < s.classes ? given : -1;
            });
            const Vec<T> score = lines.template of_lines<T>(
                [&](int i) INLINED { return label[i] < 0 ? 0 : x[label[i] * lines.stride + i]; });
            // With the label's term apart, a confident line keeps the digits of its tiny loss.
            const Vec<T> own = exponential<T>(score - peak), others = sum_of<T>(lines, ELEMENTS {
                Vec<T> e = power(j, width, classes);
                return classes == label ? Vec<T>{} : e;
            });
            if constexpr (FORMULA == CROSS_ENTROPY) {
                Vec<T> loss = log_of_sum<T>(own, others) + (peak - score);
                store(as<T>(s.out) + line, label < 0 ? Vec<T>{} : loss, Part{lines.count});
            } else {
                auto scale = [&](int i) INLINED { return as<T>(s.scale)[line + i]; };
                Vec<T> factor = lines.template of_lines<T>(scale) / (own + others);
                fill(lines, out, ELEMENTS {
                    Vec<T> gx = (classes == label ? -others : load(out + j, width)) * factor;
                    return label < 0 ? Vec<T>{} : gx;
                });
            }
        }
    }
}

}  // namespace
