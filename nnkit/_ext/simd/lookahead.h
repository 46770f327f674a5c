// Fetching the next block's memory, a few lines at a time, while this block's arithmetic runs.
//
// The hardware's prefetcher follows a stream only while it is being read. A blocked kernel reads in
// bursts, so without this its memory and its arithmetic take turns.
#pragma once

#include "vector.h"

namespace {

// Call this before each small piece of work, in the unit that the streams' paces were set for.
INLINE void look_ahead(Lookahead *ahead, ptrdiff_t work) {
    if (!ahead) return;
    for (Stream &s : ahead->streams) {
        if (s.lines <= 0) continue;
        s.credit += s.pace * work;
        ptrdiff_t count = lesser(s.credit >> PACE_BITS, s.lines), column = s.column;
        s.credit -= count << PACE_BITS;
        s.lines -= count;
        for (; count > 0; count--) {
            __builtin_prefetch(s.row + column, 0, 2);
            if ((column += 64) >= s.width) s.row += s.stride, column = 0;
        }
        s.column = column;
    }
}

// For the arrays that a plain pass reads. With AVX-512 a prefetch is one instruction for each line,
// and makes a sum up to 1.5 times as fast. With narrower vectors it costs more than it saves.
template <class T, class Width> INLINE Vec<T> load_streaming(const T *p, Width width) {
    if (VECTOR_BYTES == 64) __builtin_prefetch(p + 2048 / sizeof(T));
    return load(p, width);
}

}  // namespace
