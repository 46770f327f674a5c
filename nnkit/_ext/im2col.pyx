"""im2col and col2im, between an image and C-contiguous columns (N, C, *ksize, *out_size)."""

from cython cimport floating

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.tensor cimport Image, elements, image, require, three_axes

cdef enum:
    TASK_ELEMENTS = 1 << 15


cdef struct Job:
    Image x
    char *col
    double fill
    bint folds
    ptrdiff_t planes, tasks, plane_elements  # a plane is one channel of one sample
    ptrdiff_t ksize[3]
    ptrdiff_t stride[3]
    ptrdiff_t pad[3]
    ptrdiff_t dilate[3]
    ptrdiff_t out[3]


cdef void move_tap(const Job *job, char *plane, floating *col, ptrdiff_t *start) noexcept nogil:
    """Moves the elements of one tap, which reads ``start`` at the first output position."""
    cdef const Image *x = &job.x
    cdef ptrdiff_t d, h, w, z, y, first, stop, width = job.out[2], step = job.stride[2]
    cdef ptrdiff_t low = clamp(ceil_div(-start[2], step), 0, width)
    cdef ptrdiff_t high = clamp(ceil_div(x.extent[3] - start[2], step), low, width)
    cdef char *row = plane
    for d in range(job.out[0]):
        z = start[0] + d * job.stride[0]
        for h in range(job.out[1]):
            y = start[1] + h * job.stride[1]
            first = stop = 0
            if 0 <= z < x.extent[1] and 0 <= y < x.extent[2]:
                first, stop, row = low, high, plane + z * x.stride[1] + y * x.stride[2]
            if job.folds:
                for w in range(first, stop):
                    (<floating *>(row + (start[2] + w * step) * x.stride[3]))[0] += col[w]
            else:
                for w in range(first):
                    col[w] = job.fill
                for w in range(first, stop):
                    col[w] = (<floating *>(row + (start[2] + w * step) * x.stride[3]))[0]
                for w in range(stop, width):
                    col[w] = job.fill
            col += width


cdef void move_plane(const Job *job, char *plane, floating *col) noexcept nogil:
    cdef ptrdiff_t start[3]
    cdef ptrdiff_t d, h, w
    for d in range(job.ksize[0]):
        start[0] = d * job.dilate[0] - job.pad[0]
        for h in range(job.ksize[1]):
            start[1] = h * job.dilate[1] - job.pad[1]
            for w in range(job.ksize[2]):
                start[2] = w * job.dilate[2] - job.pad[2]
                move_tap(job, plane, col, start)
                col += job.out[0] * job.out[1] * job.out[2]


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Image *x = &job.x
    cdef ptrdiff_t i
    cdef char *plane
    for i in range(cut(job.planes, job.tasks, index), cut(job.planes, job.tasks, index + 1)):
        plane = x.data + i // x.channels * x.stride[0] + i % x.channels * x.channel_stride
        if x.itemsize == 4:
            move_plane(job, plane, <float *>job.col + i * job.plane_elements)
        else:
            move_plane(job, plane, <double *>job.col + i * job.plane_elements)


cdef int move(window, x, col, bint folds, double fill) except -1:
    cdef Job job
    job.x, job.folds, job.fill = image(x, folds), folds, fill
    primitives(job.x.itemsize)  # checks the dtype
    require(col is not None, "columns")
    plane_elements = 1
    for i, row in enumerate(three_axes(window)):
        size, ksize, stride, pad, dilate, positions = row
        require(min(ksize, stride, dilate, positions, pad + 1) >= 1, "positive sizes")
        require(pad + ksize * dilate + positions * stride < 2**62, "offsets that fit in 64 bits")
        require(size == job.x.extent[<int>i + 1], "an image of the window's size")
        job.ksize[i], job.stride[i], job.pad[i], job.dilate[i], job.out[i] = row[1:]
        plane_elements *= ksize * positions
    job.planes, job.plane_elements = job.x.extent[0] * job.x.channels, plane_elements
    job.col = elements(col, job.planes * plane_elements, job.x.itemsize, not folds)
    job.tasks = min(job.planes, ceil_div(job.planes * job.plane_elements, TASK_ELEMENTS))
    return run(task, &job, job.tasks, 0)


def im2col(window, x, col, double fill):
    """Writes the elements that the window sees in ``x`` to ``col``, with ``fill`` for padding."""
    move(window, x, col, False, fill)


def col2im(window, col, x):
    """Adds each element of ``col`` to the element of ``x`` that it stands for."""
    move(window, x, col, True, 0)
