"""Convolution with one filter for each channel. Weights are (taps, channels) here."""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport clamp, power_of_two
from nnkit._ext.epilogue cimport Epilogue, finish_of
from nnkit._ext.filters cimport Filters, add_parts, filters, split_into_parts
from nnkit._ext.pooling cimport Sliding, cached_pixels, run_sliding, slide_part, sliding
from nnkit._ext.primitives cimport SLIDE_DEPTHWISE, SLIDE_DEPTHWISE_GRAD, Slide
from nnkit._ext.runtime cimport run
from nnkit._ext.schedule cimport Schedule
from nnkit._ext.sweep cimport Plan, Sweep, cut_regions, walk_bytes
from nnkit._ext.tensor cimport elements, require

cdef enum:
    MOST_PARTS = 128


cdef Filters use_weights(Sliding *job, W, bint writable) except *:
    cdef ptrdiff_t channels = job.slide.channels, itemsize = job.plan.source.itemsize
    cdef Filters found = filters(
        W, channels, channels, channels, job.plan.taps, itemsize, False, writable
    )
    require(found.packed == NULL, "weights by tap")
    job.slide.weights, job.slide.weight_stride = found.data, channels * itemsize
    return found


def convolve(
    Sweep sweep not None, source, W, bias, target, Epilogue epilogue=None, Schedule schedule=None
):
    """Writes the forward pass or, on a backward sweep, the input gradient to ``target``."""
    cdef Sliding job = sliding(sweep, SLIDE_DEPTHWISE, source, target, True)
    use_weights(&job, W, False)
    job.slide.bias = elements(bias, job.slide.channels, job.plan.source.itemsize, False)
    job.finish = finish_of(epilogue, &job.plan.target)
    run_sliding(&job, sweep, schedule, (source, W, bias, target, epilogue))


cdef struct Gradient:
    Sliding sliding
    Filters gW


cdef void grad_weight_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Gradient *job = <Gradient *>pointer
    cdef ptrdiff_t size = job.gW.size * job.gW.itemsize
    cdef Slide slide = job.sliding.slide
    slide.weights = <char *>memset(job.gW.data + part * size, 0, size)
    slide_part(&job.sliding, part, &slide, scratch)


def grad_weight(Sweep sweep not None, x, gy, gW):
    """Writes the weight gradient to ``gW``."""
    cdef Gradient job
    job.sliding = sliding(sweep, SLIDE_DEPTHWISE_GRAD, x, gy, False)
    job.gW = use_weights(&job.sliding, gW, True)
    cdef Plan *plan = &job.sliding.plan
    cdef char *total = job.gW.data
    cut_regions(plan, max(cached_pixels(plan), 32))
    job.sliding.parts = power_of_two(clamp(plan.regions // 2, min(plan.regions, 8), MOST_PARTS))
    _room = split_into_parts(&job.gW, job.sliding.parts)
    run(grad_weight_task, &job, job.sliding.parts, walk_bytes(plan))
    add_parts(&job.gW, job.sliding.parts, total)
