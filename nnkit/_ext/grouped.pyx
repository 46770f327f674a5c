"""Convolution in groups too small to fill a vector, as in ResNeXt. It is swept like pooling.

A group has 2, 4, 8 or 16 members, both in the source and in the target.
"""

from nnkit._ext.arithmetic cimport clamp, power_of_two, round_up
from nnkit._ext.epilogue cimport Epilogue, finish_of
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, add_parts, cleared_part, filters, split_into_parts
from nnkit._ext.pooling cimport Sliding, cached_pixels, run_sliding, slide_part, sliding
from nnkit._ext.primitives cimport SLIDE_DEPTHWISE, Slide, SlideFunction
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.sweep cimport Plan, Sweep, cut_regions, walk_bytes
from nnkit._ext.tensor cimport elements, require


cdef extern from "grouped/interface.h":
    enum:
        BLOCK

    ctypedef struct GroupedTable:
        SlideFunction convolve[4]
        SlideFunction grad_weight[4]


cdef enum:
    MOST_PARTS = 128

MEMBERS = 2, 4, 8, 16
BLOCK_CHANNELS = BLOCK


cdef struct Job:
    Sliding sliding
    Filters W


cdef Job describe(Sweep sweep, source, W, target, bint is_gradient) except *:
    cdef Job job
    cdef Sliding *swept = &job.sliding
    swept[0] = sliding(sweep, SLIDE_DEPTHWISE, source, target, not is_gradient)
    cdef ptrdiff_t members = W.shape[2], size = swept.plan.source.itemsize
    cdef ptrdiff_t channels = round_up(swept.slide.channels, BLOCK)
    require(members in MEMBERS and swept.slide.channels % members == 0, "small, whole groups")
    job.W = filters(W, 1, members, channels, swept.plan.taps, size, False, is_gradient)
    require(job.W.packed == NULL, "weights in blocks")
    cdef const GroupedTable *table = <const GroupedTable *>table_for(size)
    cdef int i = MEMBERS.index(members)
    swept.function = table.grad_weight[i] if is_gradient else table.convolve[i]
    swept.slide.weights = job.W.data
    swept.slide.weight_stride = swept.plan.taps * members * BLOCK * size
    return job


def convolve(
    Sweep sweep not None, source, W, bias, target, Epilogue epilogue=None, Schedule schedule=None
):
    """Writes the forward pass or, on a backward sweep, the input gradient to ``target``.

    The weights lie as simd/grouped/interface.h says."""
    cdef Job job = describe(sweep, source, W, target, False)
    job.sliding.slide.bias = elements(bias, job.sliding.slide.channels, job.W.itemsize, False)
    job.sliding.finish = finish_of(epilogue, &job.sliding.plan.target)
    run_sliding(&job.sliding, sweep, schedule, (source, W, bias, target, epilogue))


cdef void grad_weight_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef Slide slide = job.sliding.slide
    slide.weights = cleared_part(&job.W, part)
    slide_part(&job.sliding, part, &slide, scratch)


def grad_weight(Sweep sweep not None, x, gy, gW, Schedule schedule=None):
    """Writes the weight gradient to ``gW``, which lies like the forward pass's weights."""
    require(not sweep.backward, "a forward sweep")
    cdef Job job = describe(sweep, x, gW, gy, True)
    cdef Plan *plan = &job.sliding.plan
    cdef char *total = job.W.data
    cut_regions(plan, max(cached_pixels(plan), 32))
    # The partial sums together stay much smaller than an image.
    cdef ptrdiff_t parts = plan.total_pixels // (8 * plan.taps * gW.shape[2])
    parts = job.sliding.parts = power_of_two(min(clamp(parts, 2, MOST_PARTS), plan.regions))
    operands = sweep, x, gy, gW, split_into_parts(&job.W, parts)
    submit(schedule, grad_weight_task, &job, sizeof(job), parts, walk_bytes(plan), operands)
    add_parts(&job.W, parts, total, schedule)
