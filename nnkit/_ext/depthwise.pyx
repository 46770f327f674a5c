"""Convolution with one filter for each channel. Weights are (taps, channels) here."""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport clamp, cut
from nnkit._ext.filters cimport Filters, add_parts, filters, split_into_parts
from nnkit._ext.pooling cimport Sliding, run_sliding, sliding
from nnkit._ext.primitives cimport SLIDE_DEPTHWISE, SLIDE_DEPTHWISE_GRAD, Slide
from nnkit._ext.runtime cimport run
from nnkit._ext.sweep cimport Sweep, Walk, cut_regions, next_patch, start_walk, walk_bytes
from nnkit._ext.tensor cimport cells

cdef enum:
    REGION_BYTES = 64 << 10
    MOST_PARTS = 128


cdef Filters use_weights(Sliding *job, W, bint writable) except *:
    cdef ptrdiff_t channels = job.slide.channels, itemsize = job.plan.source.itemsize
    cdef Filters found = filters(
        W, channels, channels, channels, job.plan.taps, itemsize, False, writable
    )
    job.slide.weights, job.slide.weight_stride = found.data, channels * itemsize
    return found


def convolve(Sweep sweep not None, source, W, bias, target):
    """Writes the forward pass or, on a backward sweep, the input gradient to ``target``."""
    cdef Sliding job = sliding(sweep, SLIDE_DEPTHWISE, source, target, True)
    use_weights(&job, W, False)
    job.slide.bias = cells(bias, job.slide.channels, job.plan.source.itemsize, False)
    run_sliding(&job, sweep)


cdef struct Gradient:
    Sliding sliding
    Filters gW
    ptrdiff_t parts


cdef void grad_weight_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Gradient *job = <Gradient *>pointer
    cdef ptrdiff_t region, regions = job.sliding.plan.regions, size = job.gW.size * job.gW.itemsize
    cdef Slide slide = job.sliding.slide
    cdef Walk walk
    slide.weights = <char *>memset(job.gW.data + part * size, 0, size)
    for region in range(cut(regions, job.parts, part), cut(regions, job.parts, part + 1)):
        walk = start_walk(&job.sliding.plan, region, scratch)
        while next_patch(&walk):
            job.sliding.function(&slide, &walk.patch)


def grad_weight(Sweep sweep not None, x, gy, gW):
    """Writes the weight gradient to ``gW``."""
    cdef Gradient job
    job.sliding = sliding(sweep, SLIDE_DEPTHWISE_GRAD, x, gy, False)
    job.gW = use_weights(&job.sliding, gW, True)
    cdef char *total = job.gW.data
    cut_regions(&job.sliding.plan, clamp(REGION_BYTES // job.sliding.slide.weight_stride, 64, 1024))
    job.parts = clamp(job.sliding.plan.regions // 2, 1, MOST_PARTS)
    _room = split_into_parts(&job.gW, job.parts)
    run(grad_weight_task, &job, job.parts, walk_bytes(&job.sliding.plan))
    add_parts(&job.gW, job.parts, total)
