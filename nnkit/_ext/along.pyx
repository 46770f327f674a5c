"""Picking, adding back, multiplying and finding peaks and leaders along an axis.

A task takes whole lines, so each element's terms come in their order.
"""

from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, even_block
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.tensor cimport C_ORDER, Dense, dense, elements, require


cdef extern from "along/interface.h":
    enum: MOST_LEADERS

    ctypedef struct AlongTable:
        void (*peaks)(
            const char *x, ptrdiff_t start, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t lines,
            char *peaks, int64_t *places,
        ) noexcept nogil
        void (*leaders)(
            const char *x, ptrdiff_t length, ptrdiff_t count, bint descending, int64_t *places
        ) noexcept nogil

MOST_TO_LEAD = MOST_LEADERS

cdef enum:
    MOST_LINES = 1024  # side by side in one piece

cdef enum Work:
    TAKE, ADD, MULTIPLY, PEAKS


cdef struct Job:
    const AlongTable *simd
    const int64_t *bins  # the start and the length of each
    Work work
    Dense whole, picked
    int64_t *places
    ptrdiff_t block, blocks, tasks


cdef void work_on(
    const Job *job, floating *whole, floating *picked, int64_t *places, ptrdiff_t lines,
    double *products,
) noexcept nogil:
    cdef ptrdiff_t i, j, at, place, length = job.whole.channels, inner = job.whole.pixels
    cdef Work work = job.work
    if work == PEAKS:
        for j in range(job.picked.channels):
            place = clamp(job.bins[2 * j], 0, length - 1)
            job.simd.peaks(
                <char *>whole, place, clamp(job.bins[2 * j + 1], 1, length - place), inner, lines,
                <char *>(picked + j * inner), places + j * inner,
            )
        return
    if work == MULTIPLY:
        for i in range(lines):
            products[i] = 1
        for j in range(length):
            for i in range(lines):
                products[i] *= whole[j * inner + i]
                picked[j * inner + i] = <floating>products[i]
        return
    if work == ADD and lines == inner:
        memset(whole, 0, length * inner * sizeof(floating))
    elif work == ADD:
        for j in range(length):
            memset(whole + j * inner, 0, lines * sizeof(floating))
    for j in range(job.picked.channels):
        for i in range(lines):
            at = j * inner + i
            place = clamp(places[at] + length * (places[at] < 0), 0, length - 1) * inner + i
            if work == TAKE:
                picked[at] = whole[place]
            else:
                whole[place] += picked[at]


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t piece, first, lines, in_whole, in_picked, inner = job.whole.pixels
    cdef ptrdiff_t pieces = job.whole.batch * job.blocks
    cdef int64_t *places = NULL
    for piece in range(cut(pieces, job.tasks, index), cut(pieces, job.tasks, index + 1)):
        first = piece % job.blocks * job.block
        lines = min(job.block, inner - first)
        in_whole = piece // job.blocks * job.whole.channels * inner + first
        in_picked = piece // job.blocks * job.picked.channels * inner + first
        if job.places != NULL:
            places = job.places + in_picked
        if job.whole.itemsize == 4:
            work_on(
                job, <float *>job.whole.data + in_whole, <float *>job.picked.data + in_picked,
                places, lines, <double *>scratch,
            )
        else:
            work_on(
                job, <double *>job.whole.data + in_whole, <double *>job.picked.data + in_picked,
                places, lines, <double *>scratch,
            )


cdef int run_work(Work work, whole, picked, places, bins=None) except -1:
    cdef Job job
    job.work, job.whole, job.picked = work, dense(whole, work == ADD), dense(picked, work != ADD)
    require(job.whole.size > 0 and job.picked.size > 0, "arrays that are not empty")
    require(job.whole.order & job.picked.order & C_ORDER, "arrays in C order")
    require(
        job.whole.batch == job.picked.batch and job.whole.pixels == job.picked.pixels
        and job.whole.itemsize == job.picked.itemsize and job.whole.itemsize in (4, 8)
        and (job.whole.size == job.picked.size if work == MULTIPLY else places is not None),
        "arrays of floats that differ only in their length",
    )
    job.places = <int64_t *>elements(places, job.picked.size, sizeof(int64_t), work == PEAKS)
    job.simd = <const AlongTable *>table_for(job.whole.itemsize)
    job.bins = <int64_t *>elements(bins, 2 * job.picked.channels, sizeof(int64_t), False)
    job.block = even_block(job.whole.pixels, MOST_LINES)
    job.blocks = ceil_div(job.whole.pixels, job.block)
    cdef double cycles = 3.0 * job.picked.size + job.whole.size / (1.0 if work == PEAKS else 4.0)
    job.tasks = min(job.whole.batch * job.blocks, useful_tasks(cycles, 4))
    return run(task, &job, job.tasks, job.block * sizeof(double))


def take(x, places, out):
    """``out[n, j, i] = x[n, places[n, j, i], i]``, for int64 places."""
    run_work(TAKE, x, out, places)


def add(values, places, out):
    """The adjoint of ``take``. It overwrites ``out``."""
    run_work(ADD, out, values, places)


def bin_max(bins not None, x, places, out):
    """Writes each bin's largest element and its place. ``bins`` has starts and lengths."""
    require(dense(x, False).channels < 1 << 31, "an axis of fewer than 2**31 elements")
    run_work(PEAKS, x, out, places, bins)


def cumprod(x, out):
    """Writes the running products, which are made in float64."""
    run_work(MULTIPLY, x, out, None)


cdef struct Ranking:
    const AlongTable *simd
    Dense x
    int64_t *places
    ptrdiff_t count, tasks
    bint descending


cdef void ranking_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Ranking *job = <Ranking *>pointer
    cdef ptrdiff_t row, rows = job.x.batch, length = job.x.channels
    for row in range(cut(rows, job.tasks, index), cut(rows, job.tasks, index + 1)):
        job.simd.leaders(
            job.x.data + row * length * job.x.itemsize, length, job.count, job.descending,
            job.places + row * job.count,
        )


def leaders(x, bint descending, places not None):
    """Fills each row of ``places`` with the first ones in a stable sort of that row of ``x``."""
    cdef Ranking job
    job.x, job.count, job.descending = dense(x, False), dense(places, True).channels, descending
    require(x.ndim == 2 and job.x.size > 0 and job.x.order & C_ORDER, "a matrix in C order")
    require(0 < job.count <= min(job.x.channels, <ptrdiff_t>MOST_LEADERS), "fewer places")
    job.places = <int64_t *>elements(places, job.x.batch * job.count, sizeof(int64_t), True)
    job.simd = <const AlongTable *>table_for(job.x.itemsize)
    job.tasks = min(job.x.batch, useful_tasks(job.x.size + 60.0 * job.x.batch * job.count, 4))
    run(ranking_task, &job, job.tasks, 0)
