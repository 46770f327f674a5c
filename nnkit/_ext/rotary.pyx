"""Rotary positions, on rows that lie anywhere: the leading axes may have any strides."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer

from nnkit._ext.arithmetic cimport ceil_div, cut
from nnkit._ext.family cimport table_for
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport elements, require


cdef extern from "rotary/interface.h":
    ctypedef struct Rotation:
        const char *x
        const char *turns
        char *y
        ptrdiff_t rows, width, x_stride, turns_stride
        int interleaved, inverse

    ctypedef struct RotaryTable:
        void (*rotate)(const Rotation *) noexcept nogil

cdef enum:
    TASK_ELEMENTS = 1 << 14
    MOST_AXES = 64  # NumPy's limit


cdef struct Rows:
    const char *data
    ptrdiff_t stride[MOST_AXES]


cdef struct Job:
    const RotaryTable *simd
    Rotation whole
    Rows x, turns
    ptrdiff_t extent[MOST_AXES]
    ptrdiff_t axes, tasks, itemsize


cdef int open_rows(Rows *rows, array, ptrdiff_t itemsize) except -1:
    cdef Py_buffer view
    cdef int axis
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef size_t offsets = <size_t>view.buf
    cdef bint is_gapless = view.itemsize == itemsize == view.strides[view.ndim - 1]
    rows.data = <const char *>view.buf
    for axis in range(view.ndim - 1):
        rows.stride[axis] = view.strides[axis] if view.shape[axis] > 1 else 0
        offsets |= rows.stride[axis]
    PyBuffer_Release(&view)
    return require(is_gapless and offsets % itemsize == 0, "aligned, gapless rows of one dtype")


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef Rotation block = job.whole
    cdef ptrdiff_t axis, rest, length = job.extent[job.axes - 1]
    cdef ptrdiff_t row = cut(job.whole.rows, job.tasks, index)
    cdef ptrdiff_t stop = cut(job.whole.rows, job.tasks, index + 1)
    while row < stop:  # a run along the last of the leading axes at a time
        block.x, block.turns, rest = job.x.data, job.turns.data, row
        for axis in range(job.axes - 1, -1, -1):
            block.x += rest % job.extent[axis] * job.x.stride[axis]
            block.turns += rest % job.extent[axis] * job.turns.stride[axis]
            rest //= job.extent[axis]
        block.y = job.whole.y + row * block.width * job.itemsize
        block.rows = min(stop - row, length - row % length)
        job.simd.rotate(&block)
        row += block.rows


def rotate(x, turns, y, bint interleaved, bint inverse, Schedule schedule=None):
    """Writes the turned rows of ``x`` to the C-contiguous ``y``. ``turns`` has as many axes as
    ``x``, and is repeated along those of size 1."""
    cdef Job job
    cdef tuple shape = x.shape, turns_shape = turns.shape
    cdef ptrdiff_t axis, size = x.size
    job.axes, job.itemsize = len(shape) - 1, x.itemsize
    require(1 <= job.axes <= MOST_AXES and len(turns_shape) == len(shape), "rows of one rank")
    job.whole.width = shape[job.axes]
    require(job.whole.width % 2 == 0, "rows of pairs")
    require(turns_shape[job.axes] == 2 * job.whole.width, "a cosine and a sine for each element")
    for axis in range(job.axes):
        job.extent[axis] = shape[axis]
        require(turns_shape[axis] in (1, shape[axis]), "turns that broadcast")
    job.simd = <const RotaryTable *>table_for(job.itemsize)
    job.whole.y = elements(y, size, job.itemsize, True)
    if size == 0:
        return
    open_rows(&job.x, x, job.itemsize)
    open_rows(&job.turns, turns, job.itemsize)
    job.whole.rows, job.tasks = size // job.whole.width, ceil_div(size, TASK_ELEMENTS)
    job.whole.x_stride = job.x.stride[job.axes - 1]
    job.whole.turns_stride = job.turns.stride[job.axes - 1]
    job.whole.interleaved, job.whole.inverse = interleaved, inverse
    submit(schedule, task, &job, sizeof(job), job.tasks, 0, (x, turns, y))
