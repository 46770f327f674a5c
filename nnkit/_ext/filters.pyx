"""Convolution weights, between the user's order and the register tile's.

A packed block is (source channel, tap, target channel), with rows padded to whole vectors. Users
write into weights in place, so in training each task packs the block that it is about to use, which
also brings it into that core's cache. Only weights that cannot change are ``Packed`` for good.
"""

cimport cython
from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div, round_up
from nnkit._ext.lookahead cimport aim
from nnkit._ext.memory cimport allocate
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.schedule cimport submit
from nnkit._ext.tensor cimport elements, require


cdef Filters filters(
    W, ptrdiff_t groups, ptrdiff_t sources, ptrdiff_t targets, ptrdiff_t taps, ptrdiff_t itemsize,
    bint backward, bint writable,
) except *:
    """Checks ``W``, an array or ``Packed``, against the channels of the source and the target."""
    require(groups > 0 and sources > 0 and targets > 0, "channels and groups")
    require(sources % groups == 0 and targets % groups == 0, "channels that divide into groups")
    require(W is not None, "weights")
    cdef ptrdiff_t size = <object>(sources // groups) * <object>targets * <object>taps
    cdef Filters found = Filters(
        primitives(itemsize), NULL, itemsize, groups, sources // groups, targets // groups, taps,
        size, backward, NULL,
    )
    if not isinstance(W, Packed):
        found.data = elements(W, size, itemsize, writable)
        return found
    cdef const Filters *own = &(<Packed>W).W
    require(
        own.simd.panel == found.simd.panel and own.itemsize == itemsize and own.groups == groups
        and own.sources == found.sources and own.targets == found.targets and own.taps == taps
        and own.backward == backward and not writable,
        "panels that were packed for this pass",
    )
    found.packed = own.packed
    return found


cdef ptrdiff_t packed_row_bytes(const Filters *W, ptrdiff_t columns) noexcept nogil:
    return round_up(columns, W.simd.lanes) * W.itemsize


cdef Filters reversed_filters(const Filters *W) noexcept nogil:
    """The same weights, seen from the other direction."""
    cdef Filters other = W[0]
    other.sources, other.targets, other.backward = W.targets, W.sources, not W.backward
    return other


cdef Section section(
    const Filters *W, ptrdiff_t index, ptrdiff_t chunk, ptrdiff_t panel
) noexcept nogil:
    """Sections of that many source and target channels are numbered by group, panel and chunk."""
    cdef ptrdiff_t chunks = ceil_div(W.sources, chunk), panels = ceil_div(W.targets, panel)
    cdef ptrdiff_t source = index % chunks * chunk, target = index // chunks % panels * panel
    return Section(
        index // chunks // panels, source, min(chunk, W.sources - source), target,
        min(panel, W.targets - target),
    )


cdef inline char *start_of(const Filters *W, Section s) noexcept nogil:
    cdef ptrdiff_t index = s.target * W.sources + s.source
    if W.backward:
        index = s.source * W.targets + s.target
    return W.data + (s.group * W.sources * W.targets + index) * W.taps * W.itemsize


cdef void aim_at_section(
    Stream *stream, const Filters *W, Section s, ptrdiff_t work
) noexcept nogil:
    """Aims at the packed panels, or else at what ``pack`` or ``unpack`` would touch."""
    cdef ptrdiff_t window = W.taps * W.itemsize
    cdef ptrdiff_t channel = W.taps * packed_row_bytes(W, min(s.targets, W.simd.panel))
    if W.packed != NULL:
        aim(
            stream, packed_section(W, s), ceil_div(s.targets, W.simd.panel), s.sources * channel,
            W.sources * channel, work,
        )
    elif W.backward:
        aim(stream, start_of(W, s), s.sources, s.targets * window, W.targets * window, work)
    else:
        aim(stream, start_of(W, s), s.targets, s.sources * window, W.sources * window, work)


cdef void pack(const Filters *W, Section s, char *packed) noexcept nogil:
    cdef ptrdiff_t zero = 0, row = packed_row_bytes(W, s.targets), window = W.taps * W.itemsize
    cdef const char *first = start_of(W, s)
    if not W.backward:
        W.simd.transpose(
            first, W.sources * window, s.targets, s.sources * W.taps, packed, row, True
        )
        return
    for _ in range(s.sources):
        if W.taps == 1:
            W.simd.pack_rows(first, &zero, 1, s.targets, packed)
        else:
            W.simd.transpose(first, window, s.targets, W.taps, packed, row, True)
        first, packed = first + W.targets * window, packed + W.taps * row


cdef const char *packed_section(const Filters *W, Section s) noexcept nogil:
    """Where a section that starts a panel lies. A panel holds all its source channels in turn."""
    cdef ptrdiff_t before = s.group * round_up(W.targets, W.simd.lanes) + s.target
    cdef ptrdiff_t row = packed_row_bytes(W, min(W.simd.panel, W.targets - s.target))
    return W.packed + (before * W.sources * W.itemsize + s.source * row) * W.taps


cdef void pack_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Filters *W = <Filters *>pointer
    cdef Section s = section(W, index, W.sources, W.simd.panel)
    pack(W, s, <char *>packed_section(W, s))


cdef void unpack_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Filters *W = <Filters *>pointer
    cdef Section s = section(W, index, W.sources, W.simd.panel)
    unpack(W, 0, s, packed_section(W, s))


@cython.final
cdef class Packed:
    """All panels of the weights (outputs, inputs, ...) for one direction, as they are now."""

    def __cinit__(self, W, ptrdiff_t groups, bint backward=False):
        outputs, inputs = W.shape[:2]
        taps = W.size // max(1, outputs * inputs)
        channels = (outputs, inputs * groups) if backward else (inputs * groups, outputs)
        self.W = filters(W, groups, channels[0], channels[1], taps, W.itemsize, backward, False)
        cdef ptrdiff_t row = packed_row_bytes(&self.W, self.W.targets)
        self.panels, self.transformed = allocate(groups * self.W.sources * taps * row), {}
        self.W.packed = self.panels.data
        run(pack_task, &self.W, groups * ceil_div(self.W.targets, self.W.simd.panel), 0)

    def unpack_into(self, W):
        """Writes the weights back in the user's order."""
        cdef Filters job = self.W
        job.data = elements(W, job.size, job.itemsize, True)
        run(unpack_task, &job, job.groups * ceil_div(job.targets, job.simd.panel), 0)


cdef void unpack(const Filters *W, ptrdiff_t part, Section s, const char *packed) noexcept nogil:
    """Writes a packed block of a gradient to its place in one of the partial sums."""
    cdef ptrdiff_t row = packed_row_bytes(W, s.targets), window = W.taps * W.itemsize
    cdef char *first = start_of(W, s) + part * W.size * W.itemsize
    if not W.backward:
        W.simd.transpose(
            packed, row, s.sources * W.taps, s.targets, first, W.sources * window, False
        )
        return
    for _ in range(s.sources):
        W.simd.transpose(packed, row, W.taps, s.targets, first, window, False)
        first, packed = first + W.targets * window, packed + W.taps * row


cdef Block split_into_parts(Filters *gW, ptrdiff_t parts):
    """Points ``gW`` at room for that many partial sums, if more than one, and returns the room.

    The number of parts must follow from the shapes alone, or the bits would vary with the threads.
    """
    cdef Block room = None
    if parts > 1:
        room = allocate(parts * gW.size * gW.itemsize)
        gW.data = room.data
    return room


cdef char *cleared_part(const Filters *gW, ptrdiff_t part) noexcept nogil:
    """Returns one of those partial sums, set to zero."""
    cdef ptrdiff_t size = gW.size * gW.itemsize
    return <char *>memset(gW.data + part * size, 0, size)


cdef enum:
    SUM_ELEMENTS = 2048


cdef struct Sum:
    Filters gW
    ptrdiff_t parts
    char *total


cdef void sum_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Sum *job = <Sum *>pointer
    cdef const Filters *gW = &job.gW
    cdef ptrdiff_t part, first = index * SUM_ELEMENTS, count = min(SUM_ELEMENTS, gW.size - first)
    cdef char *operands[3]
    operands[0] = operands[2] = job.total + first * gW.itemsize
    memcpy(operands[0], gW.data + first * gW.itemsize, count * gW.itemsize)
    for part in range(1, job.parts):
        operands[1] = gW.data + (part * gW.size + first) * gW.itemsize
        gW.simd.add(operands, NULL, count)


cdef int add_parts(
    const Filters *gW, ptrdiff_t parts, char *total, Schedule schedule=None
) except -1:
    """Adds up, in a fixed order, what ``split_into_parts`` made room for."""
    cdef Sum job = Sum(gW[0], parts, total)
    cdef ptrdiff_t tasks = ceil_div(gW.size, SUM_ELEMENTS)
    return submit(schedule, sum_task, &job, sizeof(job), tasks, 0, None) if parts > 1 else 0
