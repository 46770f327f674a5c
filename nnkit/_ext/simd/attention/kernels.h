#pragma once

#include "backward.h"
#include "forward.h"

namespace {

template <class T> ptrdiff_t scratch_bytes(const Attention *p, int is_backward) {
    return Scratch<T>(*p, nullptr, is_backward).size;
}

template <class T> constexpr AttentionTable table() {
    return {forward<T>, forward_few<T>, backward<T>, scratch_bytes<T>};
}

}  // namespace
