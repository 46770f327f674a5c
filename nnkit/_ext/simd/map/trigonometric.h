// Circular and hyperbolic functions, within a few units in the last place.
#pragma once

#include "fits.h"
#include "operations.h"

namespace {

// x (1 + z fit(z)), for z = x * x.
template <class T, int N> INLINE Vec<T> odd_fit(const T (&fit)[N], Vec<T> x, Vec<T> z) {
    return fma(x * z, polynomial<T>(fit, z), x);
}

// |x| = r + quarters * pi / 2 with |r| <= pi / 4. That is accurate while size < limit: the limit
// falls with r, since next to a multiple of pi / 2 the subtraction cancels.
template <class T> struct Angle { Vec<T> sine, cosine, size, limit; IntVec<T> quarters; };

template <class T> INLINE Angle<T> angle(Vec<T> x) {
    constexpr T most = sizeof(T) == 4 ? 8192 : 1 << 26, digits = T(1ll << (sizeof(T) == 4 ? 22 : 50));
    Vec<T> size = size_of<T>(x), rounded = fma(size, splat<T>(2 / PI), splat(ROUNDER<T>));
    Vec<T> n = rounded - ROUNDER<T>, r = size;
    UNROLLED for (T part : RIGHT_ANGLE<T>) r = fma(n, splat(-part), r);
    Vec<T> z = r * r, limit = fma(size_of<T>(r), splat(digits), splat<T>(0.5));
    Vec<T> cosine = fma(z, polynomial<T>(COSINE_FIT<T>, z), splat<T>(1));
    return {odd_fit<T>(SINE_FIT<T>, r, z), cosine, size, limit < most ? limit : splat(most), (IntVec<T>)rounded};
}

template <class T> INLINE Vec<T> turned_sine(const Angle<T> &a, IntVec<T> quarters) {
    Vec<T> y = (quarters & 1) != 0 ? a.cosine : a.sine;
    return (quarters & 2) != 0 ? -y : y;
}

OPERATION(sin) {
    Angle<T> a = angle<T>(v[0]);
    return below<T>(a.size, a.limit, times_sign<T>(turned_sine(a, a.quarters), v[0]), LIBRARY(sin(a)), v[0]);
}

OPERATION(cos) {
    Angle<T> a = angle<T>(v[0]);
    return below<T>(a.size, a.limit, turned_sine(a, (a.quarters & 3) + 1), LIBRARY(cos(a)), v[0]);
}

OPERATION(tan) {
    Angle<T> a = angle<T>(v[0]);
    IntVec<T> odd = (a.quarters & 1) != 0;
    Vec<T> y = (odd ? -a.cosine : a.sine) / (odd ? a.sine : a.cosine);
    return below<T>(a.size, a.limit, times_sign<T>(y, v[0]), LIBRARY(tan(a)), v[0]);
}

// arcsin(size) up to 0.5, and beyond that arccos(size) / 2 = arcsin(sqrt((1 - size) / 2)).
template <class T> INLINE Vec<T> small_arc(Vec<T> size) {
    Vec<T> z = size > T(0.5) ? (1 - size) * T(0.5) : size * size;
    return odd_fit<T>(ARCSINE_FIT<T>, size > T(0.5) ? square_root<T>(z) : size, z);
}

OPERATION(arcsin) {
    Vec<T> size = size_of<T>(v[0]), arc = small_arc<T>(size);
    return times_sign<T>(size > T(0.5) ? T(PI / 2) - 2 * arc : arc, v[0]);
}

OPERATION(arccos) {
    Vec<T> size = size_of<T>(v[0]), arc = times_sign<T>(small_arc<T>(size), v[0]);
    return size > T(0.5) ? (v[0] < 0 ? T(PI) + 2 * arc : 2 * arc) : T(PI / 2) - arc;
}

// The point is mirrored into the first octant, and turned back by pi / 4 if it lies past pi / 8.
OPERATION(arctan2) {
    Vec<T> rise = size_of<T>(v[0]), run = size_of<T>(v[1]), sum = rise + run;
    Vec<T> low = rise > run ? run : rise, high = rise > run ? rise : run;
    IntVec<T> turned = low > high * T(0.41421356237309503);
    Vec<T> t = (turned ? low - high : low) / (turned ? sum : high == 0 ? splat<T>(1) : high);
    Vec<T> y = odd_fit<T>(ARCTANGENT_FIT<T>, t, t * t);
    y = turned ? y + T(PI / 4) : y;
    y = rise > run ? T(PI / 2) - y : y;
    y = (IntVec<T>)v[1] < 0 ? T(PI) - y : y;
    return below<T>(sum, splat(INFINITE<T>), times_sign<T>(y, v[0]), LIBRARY(atan2(a, b)), v[0], v[1]);
}

OPERATION(arctan) {
    const Vec<T> point[] = {v[0], splat<T>(1)};
    return op_arctan2<T>(point);
}

OPERATION(sinh) {
    Vec<T> size = size_of<T>(v[0]);
    Exponential<T> e = exponential_parts<T>(size);
    Vec<T> m = fma(e.series * e.r, e.power, e.power - 1), y = (m + m / (m + 1)) * T(0.5);
    return below<T>(size, splat(LARGE_EXPONENT<T>), times_sign<T>(y, v[0]), LIBRARY(sinh(a)), v[0]);
}

OPERATION(cosh) {
    Vec<T> size = size_of<T>(v[0]), e = exponential<T>(size);
    return below<T>(size, splat(LARGE_EXPONENT<T>), (e + 1 / e) * T(0.5), LIBRARY(cosh(a)), v[0]);
}

OPERATION(arctanh) {
    Vec<T> size = size_of<T>(v[0]), ratio = 2 * size / (1 - size);
    return times_sign<T>(op_log1p<T>(&ratio) * T(0.5), v[0]);
}

}  // namespace
