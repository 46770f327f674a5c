"""Turns the phases of a window's stride into channels, with the window's padding written out."""

from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.reorder cimport copy_runs
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.tensor cimport Image, image, pixel_rows, require


cdef struct Job:
    Image x, out
    ptrdiff_t stride[2]
    ptrdiff_t pad[2]
    ptrdiff_t rows, tasks


cdef void deal(const Job *job, const char *line, char *target) noexcept nogil:
    """Gives each pixel of a row of ``out`` its run of one line of ``x``, or zeros for NULL."""
    cdef ptrdiff_t run = job.stride[1], pad = job.pad[1], size = job.x.itemsize, i, phase, column
    cdef ptrdiff_t pixels = job.out.extent[3], pitch = job.out.stride[3], step = job.x.stride[3]
    cdef ptrdiff_t width = 0 if line == NULL else job.x.extent[3]
    cdef ptrdiff_t first = min(ceil_div(pad, run), pixels)
    cdef ptrdiff_t count = clamp((width + pad) // run, first, pixels) - first
    for i in range(pixels - count):  # those that have padding
        i += count if i >= first else 0
        memset(target + i * pitch, 0, run * size)
        for column in range(max(i * run - pad, 0), min((i + 1) * run - pad, width)):
            memcpy(target + i * pitch + (column + pad) % run * size, line + column * step, size)
    cdef ptrdiff_t piece = size
    while step == size and piece < 16 and run * size % (2 * piece) == 0:
        piece *= 2
    for i in range(run * size // piece if count else 0):
        phase = i * piece // size
        source, column = line + (first * run - pad + phase) * step, first * pitch + i * piece
        # A size that the compiler knows makes each copy one move.
        if piece == 4:
            copy_runs(target + column, pitch, source, run * step, count, 4)
        elif piece == 8:
            copy_runs(target + column, pitch, source, run * step, count, 8)
        else:
            copy_runs(target + column, pitch, source, run * step, count, 16)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Image *x = &job.x
    cdef ptrdiff_t row, top, channel, y, height = job.out.extent[2]
    cdef const char *plane
    cdef char *target
    for row in range(cut(job.rows, job.tasks, index), cut(job.rows, job.tasks, index + 1)):
        target, top = job.out.data + row * job.out.stride[2], row % height * job.stride[0]
        for channel in range(x.channels):
            plane = x.data + row // height * x.stride[0] + channel * x.channel_stride
            for y in range(top - job.pad[0], top - job.pad[0] + job.stride[0]):
                deal(job, plane + y * x.stride[2] if 0 <= y < x.extent[2] else NULL, target)
                target += job.stride[1] * x.itemsize


def space_to_depth(x, tuple stride, tuple pad, out, Schedule schedule=None):
    """Writes ``x[n, c, i * stride[0] + a - pad[0], j * stride[1] + b - pad[1]]``, or 0 outside
    ``x``, to ``out[n, (c, a, b), i, j]``. ``x`` has any strides, and ``out`` is channels-last."""
    cdef Job job
    job.x, job.out = image(x, False), pixel_rows(out, True)
    primitives(job.x.itemsize)  # checks the dtype
    require(x.ndim == out.ndim == 4 and len(x) == len(out), "as many images, of two axes")
    require(job.x.itemsize == job.out.itemsize, "images of one dtype")
    require(0 < min(stride) and 0 <= min(pad) and max(stride + pad) < 2**31, "usual sizes")
    require(out.shape[1] == x.shape[1] * stride[0] * stride[1], "a channel for each phase")
    job.stride, job.pad, job.rows = stride, pad, job.out.extent[0] * job.out.extent[2]
    job.tasks = min(job.rows, tasks_of(schedule, out.size, 4))
    submit(schedule, task, &job, sizeof(job), job.tasks, 0, (x, out))
