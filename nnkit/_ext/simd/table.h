// Gathers the primitives into the one symbol that an instruction set's stub exports.
#pragma once

#include "channels.h"
#include "gates.h"
#include "dots.h"
#include "pointwise.h"
#include "product.h"
#include "rows.h"
#include "sliding.h"
#include "winograd.h"

namespace {

// Constant, so that no code compiled for a wide set runs when the library is loaded.
template <class T> constexpr Primitives primitives() {
    Primitives p{};
    p.lanes = lanes<T>;
    p.panel = TILE_VECTORS * lanes<T>;
    p.product = product<T>;
    p.dots = dots<T>;
    p.transpose = transpose<T>;
    p.pack_rows = pack_rows<T>;
    p.pack_panels = pack_panels<T>;
    p.slide[SLIDE_DEPTHWISE] = depthwise<T>;
    p.slide[SLIDE_DEPTHWISE_GRAD] = depthwise_grad<T>;
    p.slide[SLIDE_SUM] = sum_window<T>;
    p.slide[SLIDE_MAX] = max_pool<T>;
    p.slide[SLIDE_GATHER] = move_chosen<T, false>;
    p.slide[SLIDE_SCATTER] = move_chosen<T, true>;
    p.slide[SLIDE_SPREAD] = spread<T>;
    p.winograd[0][0] = winograd<T, 2, 1>(), p.winograd[1][0] = winograd<T, 2, 2>();
    p.winograd[0][1] = winograd<T, 3, 1>(), p.winograd[1][1] = winograd<T, 3, 2>();
    p.winograd[0][2] = winograd<T, 5, 1>(), p.winograd[1][2] = winograd<T, 5, 2>();
    p.level = level<T>;
    p.filled = filled<T>;
    p.channels[CHANNEL_MOMENTS] = channel_moments<T>;
    p.channels[CHANNEL_GRAD_SUMS] = channel_grad_sums<T>;
    p.channels[CHANNEL_AFFINE] = channel_affine<T>;
    p.channels[CHANNEL_NORM_GRAD] = channel_norm_grad<T>;
    p.pointwise = POINTWISE<T>;
    p.add = POINTWISE<T>[0].run;
    p.dropout = dropout<T>;
    p.gates[CELL_LSTM] = lstm<T>;
    p.gates[CELL_GRU] = gru<T>;
    p.gates[CELL_TANH] = plain_cell<T, CELL_TANH>;
    p.gates[CELL_RELU] = plain_cell<T, CELL_RELU>;
    p.gates_grad[CELL_LSTM] = lstm_grad<T>;
    p.gates_grad[CELL_GRU] = gru_grad<T>;
    p.gates_grad[CELL_TANH] = plain_cell_grad<T, CELL_TANH>;
    p.gates_grad[CELL_RELU] = plain_cell_grad<T, CELL_RELU>;
    return p;
}

}  // namespace

#define EXPORT_INSTRUCTION_SET(name) \
    extern "C" constexpr InstructionSet nnkit_##name = {#name, primitives<float>(), primitives<double>()};
