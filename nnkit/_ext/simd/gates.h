// The cells of recurrent layers, forwards and backwards. reference/recurrent.py has the formulas.
#pragma once

#include "vector.h"

namespace {

// The same few units in each block of a row.
template <class T, class Width> struct Units {
    ptrdiff_t first, block_size;
    Width width;
    INLINE Vec<T> get(const char *row, int block = 0) const {
        return load(as<T>(row) + block * block_size + first, width);
    }
    template <class... Blocks> INLINE void put(char *row, Blocks... blocks) const {
        ptrdiff_t block = 0;
        (store(as<T>(row) + block++ * block_size + first, blocks, width), ...);
    }
};

template <class T, class Body> INLINE void for_units(const Gates *gates, Body body) {
    const Gates p = *gates;
    for_vectors<T>(p.units, [&](ptrdiff_t first, auto width) INLINED {
        body(p, Units<T, decltype(width)>{first, p.block, width});
    });
}

template <class U> INLINE auto gate_input(const Gates &p, U u, int gate) {
    return u.get(p.projected, gate) + u.get(p.recurrent, gate);
}

// h goes both to the next step and to the output.
template <class U> INLINE auto h_gradient(const Gates &p, U u) {
    return p.y ? u.get(p.state) + u.get(p.y) : u.get(p.state);
}

template <class T> void lstm(const Gates *gates) {
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> i = logistic<T>(gate_input(p, u, 0)), f = logistic<T>(gate_input(p, u, 1));
        Vec<T> a = hyperbolic_tangent<T>(gate_input(p, u, 2)), o = logistic<T>(gate_input(p, u, 3));
        Vec<T> h = u.get(p.state), c = u.get(p.state, 1);
        u.put(p.saved, h, c, i, f, a, o);
        u.put(p.state, o, f * c + i * a);  // o waits in the place of h
    });
    // In one loop the chain of exponentials would be too long for the CPU to overlap with the next.
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> h = u.get(p.state) * hyperbolic_tangent<T>(u.get(p.state, 1));
        u.put(p.state, h);
        u.put(p.y, h);
    });
}

template <class T> void lstm_grad(const Gates *gates) {
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> c = u.get(p.saved, 1), i = u.get(p.saved, 2), f = u.get(p.saved, 3);
        Vec<T> a = u.get(p.saved, 4), o = u.get(p.saved, 5);
        Vec<T> t = hyperbolic_tangent<T>(f * c + i * a), gh = h_gradient(p, u);
        Vec<T> gc = u.get(p.state, 1) + gh * o * (1 - t * t);
        u.put(p.projected, gc * a * i * (1 - i), gc * c * f * (1 - f), gc * i * (1 - a * a),
              gh * t * o * (1 - o));
        u.put(p.state, Vec<T>{}, gc * f);
    });
}

template <class T> void gru(const Gates *gates) {
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> r = logistic<T>(gate_input(p, u, 0)), z = logistic<T>(gate_input(p, u, 1));
        Vec<T> h = u.get(p.state), recalled = u.get(p.recurrent, 2);
        Vec<T> a = hyperbolic_tangent<T>(u.get(p.projected, 2) + r * recalled);
        u.put(p.saved, h, r, z, a, recalled);
        h = (1 - z) * a + z * h;
        u.put(p.state, h);
        u.put(p.y, h);
    });
}

template <class T> void gru_grad(const Gates *gates) {
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> h = u.get(p.saved), r = u.get(p.saved, 1), z = u.get(p.saved, 2);
        Vec<T> a = u.get(p.saved, 3), recalled = u.get(p.saved, 4), gh = h_gradient(p, u);
        Vec<T> ga = gh * (1 - z) * (1 - a * a);
        Vec<T> gr = ga * recalled * r * (1 - r), gz = gh * (h - a) * z * (1 - z);
        u.put(p.projected, gr, gz, ga);
        u.put(p.recurrent, gr, gz, ga * r);
        u.put(p.state, gh * z);
    });
}

template <class T, int CELL> void plain_cell(const Gates *gates) {
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> sum = gate_input(p, u, 0);
        Vec<T> h = CELL == CELL_TANH ? hyperbolic_tangent<T>(sum) : sum <= 0 ? Vec<T>{} : sum;
        u.put(p.saved, u.get(p.state), h);
        u.put(p.state, h);
        u.put(p.y, h);
    });
}

template <class T, int CELL> void plain_cell_grad(const Gates *gates) {
    for_units<T>(gates, [](const Gates &p, auto u) INLINED {
        Vec<T> h = u.get(p.saved, 1), gh = h_gradient(p, u);
        u.put(p.projected, CELL == CELL_TANH ? gh * (1 - h * h) : h > 0 ? gh : Vec<T>{});
        u.put(p.state, Vec<T>{});
    });
}

}  // namespace
