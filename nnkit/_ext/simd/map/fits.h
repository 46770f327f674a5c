// Constants of the circular functions. In a polynomial the highest power comes first.
#pragma once

namespace {

// mpmath.chebyfit of (sin(x) / x - 1) / z, for z = x * x from 0 to 0.64.
template <class T> constexpr T SINE_FIT[] = {
    -0.0001957844396, 0.008332703724, -0.1666666443,
};
template <> constexpr double SINE_FIT<double>[] = {
    -7.584436884170301e-13, 1.6058492556729892e-10, -2.5052105981350752e-08, 2.7557319218602575e-06,
    -0.000198412698412641, 0.008333333333333331, -0.16666666666666666,
};

// mpmath.chebyfit of (asin(x) / x - 1) / z, for z = x * x from 0 to 0.25.
template <class T> constexpr T ARCSINE_FIT[] = {
    0.0336908472, 0.01714923836, 0.03110066274, 0.04459940153, 0.07500094543, 0.1666666634,
};
template <> constexpr double ARCSINE_FIT<double>[] = {
    0.028757851367421566, -0.014851887071247204, 0.01740087944269402, 0.005457506718640358,
    0.01032281435018578, 0.011479177415184906, 0.013971212973552933, 0.017352392720869973,
    0.02237217294214989, 0.030381944138531247, 0.04464285714635543, 0.07499999999998433, 0.16666666666666669,
};

// mpmath.chebyfit of (atan(x) / x - 1) / z, for z = x * x from 0 to 0.172.
template <class T> constexpr T ARCTANGENT_FIT[] = {
    -0.06446719462, 0.1074215792, -0.1426380983, 0.1999953627, -0.3333333174,
};
template <> constexpr double ARCTANGENT_FIT<double>[] = {
    -0.019140021905694565, 0.03920151873355892, -0.050844051701967326, 0.05857949051651406,
    -0.06664488411798739, 0.07692181553432291, -0.0909090450755384, 0.11111111013517383, -0.14285714284644896,
    0.19999999999995416, -0.3333333333333333,
};

// mpmath.chebyfit of (cos(x) - 1) / z, for z = x * x from 0 to 0.64.
template <class T> constexpr T COSINE_FIT[] = {
    2.445119543e-05, -0.001388749021, 0.04166664878, -0.4999999996,
};
template <> constexpr double COSINE_FIT<double>[] = {
    -1.1364159788213591e-11, 2.0875820392919242e-09, -2.755731513986505e-07, 2.480158729244238e-05,
    -0.0013888888888879136, 0.04166666666666663, -0.5,
};

// pi / 2 as a sum. The first two parts have 11 or 26 bits, so their small multiples are exact.
template <class T> constexpr T RIGHT_ANGLE[] = {
    1.5703125, 0.000483751297, 7.549789955e-08,
};
template <> constexpr double RIGHT_ANGLE<double>[] = {
    1.5707963407039642, -1.3909067675399456e-08, 6.123233995736766e-17,
};

}  // namespace
