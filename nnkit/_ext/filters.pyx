"""Convolution weights, between the user's order and the register tile's.

A packed block is (source channel, tap, target channel), with rows padded to whole vectors. Users
write into weights in place, so packing cannot be cached; each task packs the block that it is
about to use, which also brings it into that core's cache.
"""

from libc.string cimport memcpy

from nnkit._ext.arithmetic cimport ceil_div, round_up
from nnkit._ext.memory cimport allocate
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.tensor cimport cells, require


cdef Filters filters(
    W, ptrdiff_t groups, ptrdiff_t sources, ptrdiff_t targets, ptrdiff_t taps, ptrdiff_t itemsize,
    bint backward, bint writable,
) except *:
    """Checks ``W`` against the total channel counts of the source and the target."""
    require(groups > 0 and sources > 0 and targets > 0, "channels and groups")
    require(sources % groups == 0 and targets % groups == 0, "channels that divide into groups")
    require(W is not None, "weights")
    cdef ptrdiff_t size = <object>(sources // groups) * <object>targets * <object>taps
    return Filters(
        primitives(itemsize), cells(W, size, itemsize, writable), itemsize, groups,
        sources // groups, targets // groups, taps, size, backward,
    )


cdef ptrdiff_t packed_row_bytes(const Filters *W, ptrdiff_t columns) noexcept nogil:
    return round_up(columns, W.simd.lanes) * W.itemsize


cdef void pack(
    const Filters *W, ptrdiff_t group, ptrdiff_t source, ptrdiff_t count, ptrdiff_t target,
    ptrdiff_t columns, char *packed,
) noexcept nogil:
    """Packs ``count`` source channels by ``columns`` target channels."""
    cdef ptrdiff_t c, zero = 0, row = packed_row_bytes(W, columns), window = W.taps * W.itemsize
    cdef const char *first = W.data + group * W.sources * W.targets * window
    if not W.backward:
        first += (target * W.sources + source) * window
        W.simd.transpose(first, W.sources * window, columns, count * W.taps, packed, row, True)
        return
    for c in range(count):
        if W.taps == 1:
            W.simd.pack_rows(
                first + ((source + c) * W.targets + target) * window, &zero, 1, columns,
                packed + c * row,
            )
        else:
            W.simd.transpose(
                first + ((source + c) * W.targets + target) * window, window, columns, W.taps,
                packed + c * W.taps * row, row, True,
            )


cdef void unpack(
    const Filters *W, ptrdiff_t part, ptrdiff_t group, ptrdiff_t source, ptrdiff_t count,
    ptrdiff_t target, ptrdiff_t columns, const char *packed,
) noexcept nogil:
    """Writes a packed block of a gradient to its place in one of the partial sums."""
    cdef ptrdiff_t window = W.taps * W.itemsize
    cdef char *first = W.data + part * W.size * W.itemsize
    first += ((group * W.targets + target) * W.sources + source) * window
    W.simd.transpose(
        packed, packed_row_bytes(W, columns), count * W.taps, columns, first, W.sources * window,
        False,
    )


cdef Block split_into_parts(Filters *gW, ptrdiff_t parts):
    """Points ``gW`` at room for that many partial sums, if more than one, and returns the room.

    The number of parts must follow from the shapes alone, or the bits would vary with the threads.
    """
    cdef Block room = None
    if parts > 1:
        room = allocate(parts * gW.size * gW.itemsize)
        gW.data = room.data
    return room


cdef enum:
    SUM_CELLS = 2048


cdef struct Sum:
    const Filters *gW
    ptrdiff_t parts
    char *total


cdef void sum_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Sum *job = <Sum *>pointer
    cdef const Filters *gW = job.gW
    cdef ptrdiff_t part, first = index * SUM_CELLS, count = min(SUM_CELLS, gW.size - first)
    cdef char *operands[3]
    operands[0] = operands[2] = job.total + first * gW.itemsize
    memcpy(operands[0], gW.data + first * gW.itemsize, count * gW.itemsize)
    for part in range(1, job.parts):
        operands[1] = gW.data + (part * gW.size + first) * gW.itemsize
        gW.simd.add(operands, NULL, count)


cdef int add_parts(const Filters *gW, ptrdiff_t parts, char *total) except -1:
    """Adds up, in a fixed order, what ``split_into_parts`` made room for."""
    cdef Sum job = Sum(gW, parts, total)
    return run(sum_task, &job, ceil_div(gW.size, SUM_CELLS), 0) if parts > 1 else 0
