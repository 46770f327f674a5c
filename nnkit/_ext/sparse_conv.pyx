"""A convolution's gradients when most of gy is zero, as it is below max pooling.

A task takes a band of one sample's rows, with a padded copy of that part of the image: the box.
Each element of gy that is not zero then meets one whole window there, which is a few dense runs.
"""

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, even_block, power_of_two, reserve, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, add_parts, split_into_parts
from nnkit._ext.runtime cimport primitives, run, useful_tasks
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport Image, elements, pixel_rows, require
from nnkit._ext.window_axis cimport WindowAxis, first_window, reach, read_axes, windows_before


cdef extern from "sparse_conv/interface.h":
    ctypedef struct Band:
        const char *gy
        char *box
        char *weights
        const ptrdiff_t *corners
        const ptrdiff_t *run_offsets
        ptrdiff_t pixels, outputs, pitch, runs, vectors
        char *terms
        int32_t *counts

    ctypedef struct SparseConvTable:
        bint (*add_to_box)(const Band *) noexcept nogil
        bint (*add_to_weights)(const Band *) noexcept nogil
        bint (*is_finite)(const char *, ptrdiff_t) noexcept nogil


cdef enum:
    LINE = 64
    READ_BOX_BYTES = 32 << 10  # each output reads all of it
    WRITTEN_BOX_BYTES = 128 << 10
    BAND_ELEMENTS = 1 << 17  # of gy
    PARTS_BYTES = 2 << 20
    EVEN_PARTS = 32
    MOST_PART_BANDS = 256  # a longer run of additions would lose accuracy
    MOST_BAND_TERMS = 1024  # and so would a longer sum
    SLICE = 16  # outputs


cdef struct Job:
    const SparseConvTable *table
    Image x, gy
    Filters W
    WindowAxis axes[3]
    ptrdiff_t outer  # the first axis that the image has, which bands cut
    ptrdiff_t side[3]  # of the box, in pixels
    ptrdiff_t step[3]  # and in bytes
    ptrdiff_t rows, bands  # the most rows of gy in a band, and the bands of a sample
    ptrdiff_t parts, slices  # of all bands, and of the outputs
    Band band
    ptrdiff_t box, corners, run_offsets, terms, counts  # offsets into scratch
    char *is_spoilt


cdef struct Rows:
    # Those of one sample's gy, and those of its image that are copied to or from their box.
    ptrdiff_t sample, first, stop, top, bottom


cdef inline ptrdiff_t box_bytes(const Job *job) noexcept nogil:
    """The last run's last vector may pass the end."""
    return round_up(job.side[0] * job.step[0], LINE) + LINE


cdef inline ptrdiff_t row_pixels(const Job *job) noexcept nogil:
    return job.gy.stride[1 + job.outer] // job.gy.stride[3]


cdef const ptrdiff_t *list_places(
    char *table, const ptrdiff_t *counts, const ptrdiff_t *steps
) noexcept nogil:
    cdef ptrdiff_t d, h, w
    cdef ptrdiff_t *place = <ptrdiff_t *>table
    for d in range(counts[0]):
        for h in range(counts[1]):
            for w in range(counts[2]):
                place[0], place = d * steps[0] + h * steps[1] + w * steps[2], place + 1
    return <ptrdiff_t *>table


cdef Band start_task(const Job *job, char *scratch) noexcept nogil:
    cdef Band band = job.band
    cdef ptrdiff_t i
    cdef ptrdiff_t counts[3]
    cdef ptrdiff_t steps[3]
    band.box, band.terms = scratch + job.box, scratch + job.terms
    band.counts = <int32_t *>(scratch + job.counts)
    for i in range(3):
        counts[i] = job.rows if i == job.outer else job.axes[i].count
        steps[i] = job.axes[i].stride * job.step[i]
    band.corners = list_places(scratch + job.corners, counts, steps)
    for i in range(3):
        counts[i], steps[i] = job.axes[i].ksize, job.axes[i].dilate * job.step[i]
    counts[2] = band.runs // (counts[0] * counts[1])
    band.run_offsets = list_places(scratch + job.run_offsets, counts, steps)
    return band


cdef void start_band(const Job *job, Band *band, Rows rows) noexcept nogil:
    band.gy = job.gy.data + rows.sample * job.gy.stride[0]
    band.gy += rows.first * job.gy.stride[1 + job.outer]
    band.pixels = max(rows.stop - rows.first, 0) * row_pixels(job)
    memset(band.box, 0, box_bytes(job))


cdef void copy_box(const Job *job, char *box, Rows rows, bint fills_box) noexcept nogil:
    cdef ptrdiff_t i, corner, start, stop, d, h
    cdef ptrdiff_t counts[3]
    cdef char *image = job.x.data + rows.sample * job.x.stride[0]
    cdef char *ours
    cdef char *theirs
    for i in range(3):
        corner, start, stop = -job.axes[i].pad, 0, job.axes[i].size
        if i == job.outer:
            corner, start, stop = corner + rows.first * job.axes[i].stride, rows.top, rows.bottom
        start = max(start, corner)
        counts[i] = min(stop, corner + job.side[i]) - start
        box, image = box + (start - corner) * job.step[i], image + start * job.x.stride[1 + i]
    for d in range(counts[0] if counts[2] > 0 else 0):
        for h in range(counts[1]):
            ours = box + d * job.step[0] + h * job.step[1]
            theirs = image + d * job.x.stride[1] + h * job.x.stride[2]
            if fills_box:
                memcpy(ours, theirs, counts[2] * job.step[2])
            else:
                memcpy(theirs, ours, counts[2] * job.step[2])


cdef void input_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    """A band owns rows of the image, so windows that reach two bands are visited twice."""
    cdef const Job *job = <Job *>pointer
    cdef const WindowAxis *a = &job.axes[job.outer]
    cdef Band band = start_task(job, scratch)
    cdef ptrdiff_t unit, units = job.x.extent[0] * job.bands, size = job.x.stride[1 + job.outer]
    cdef Rows rows
    cdef char *owned
    for unit in range(cut(units, job.parts, part), cut(units, job.parts, part + 1)):
        rows.sample, rows.top = unit // job.bands, cut(a.size, job.bands, unit % job.bands)
        rows.bottom = cut(a.size, job.bands, unit % job.bands + 1)
        rows.first, rows.stop = first_window(a, rows.top), windows_before(a, rows.bottom)
        start_band(job, &band, rows)
        if not job.table.add_to_box(&band):
            job.is_spoilt[0] = True
        owned = job.x.data + rows.sample * job.x.stride[0] + rows.top * size
        memset(owned, 0, (rows.bottom - rows.top) * size)  # some may be outside all windows
        copy_box(job, band.box, rows, False)


cdef void weight_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One slice of the outputs, in one partial sum."""
    cdef const Job *job = <Job *>pointer
    cdef const WindowAxis *a = &job.axes[job.outer]
    cdef Band band = start_task(job, scratch)
    cdef ptrdiff_t i, unit, units = job.x.extent[0] * job.bands, size = job.x.itemsize
    cdef ptrdiff_t part = index // job.slices, row = band.vectors * job.W.simd.lanes * size
    cdef ptrdiff_t output = cut(band.pitch, job.slices, index % job.slices)
    cdef Rows rows = Rows(0, 0, 0, 0, a.size)
    band.outputs = cut(band.pitch, job.slices, index % job.slices + 1) - output
    band.weights = job.W.data + part * job.W.size * size + output * row
    for i in range(band.runs):
        memset(band.weights + i * band.pitch * row, 0, band.outputs * row)
    for unit in range(cut(units, job.parts, part), cut(units, job.parts, part + 1)):
        rows.sample, rows.first = unit // job.bands, cut(a.count, job.bands, unit % job.bands)
        rows.stop = cut(a.count, job.bands, unit % job.bands + 1)
        start_band(job, &band, rows)
        band.gy += output * size
        copy_box(job, band.box, rows, True)
        is_finite = job.table.is_finite(band.box, box_bytes(job) // size)
        if not (is_finite and job.table.add_to_weights(&band)):
            job.is_spoilt[0] = True


def run_taps(window):
    """Returns how many of a window's taps lie side by side."""
    return window.ksize[window.rank - 1] if window.dilate[window.rank - 1] == 1 else 1


def weight_shape(window, tuple W_shape, ptrdiff_t itemsize):
    """Returns (a window's runs, outputs, a run's elements in whole vectors)."""
    width, lanes = run_taps(window), primitives(itemsize).lanes
    return window.taps // width, W_shape[0], round_up(width * W_shape[1], lanes)


cdef int describe(Job *job, window, x, gy, W, bint writes_x) except -1:
    job.x, job.gy = pixel_rows(x, writes_x), pixel_rows(gy, False)
    cdef ptrdiff_t size = job.x.itemsize
    require(x.size and gy.size and len(x) == len(gy) and x.dtype == gy.dtype, "images that match")
    require(x.shape[2:] == window.in_size and gy.shape[2:] == window.out_size, "the window's sizes")
    require(job.x.stride[3] == job.x.channels * size, "an image without gaps")
    require(job.gy.stride[3] == job.gy.channels * size, "a gradient without gaps")
    require(W.shape == weight_shape(window, (gy.shape[1], x.shape[1]), size), "padded runs")
    require(W.nbytes < 2**31, "fewer weights")
    read_axes(window, job.axes)
    job.table, job.outer = <const SparseConvTable *>table_for(size), 3 - window.rank
    job.W.simd, job.W.itemsize, job.W.size = primitives(size), size, W.size
    job.W.data = job.band.weights = elements(W, job.W.size, size, not writes_x)
    job.band.runs, job.band.outputs, job.band.pitch = len(W), job.gy.channels, job.gy.channels
    job.band.vectors = W.shape[2] // job.W.simd.lanes
    return fit_box(job, 1)


cdef int fit_box(Job *job, ptrdiff_t rows) except -1:
    cdef ptrdiff_t i, step = job.x.stride[3]
    job.rows = rows
    for i in range(2, -1, -1):
        job.side[i] = reach(&job.axes[i], rows if i == job.outer else job.axes[i].count)
        require(<double>step * job.side[i] < 2**30, "a smaller box")
        job.step[i], step = step, step * job.side[i]
    return 0


cdef ptrdiff_t reserve_band(Job *job, ptrdiff_t rows) except -1:
    """Returns the bytes of scratch for so many rows of gy."""
    cdef ptrdiff_t used = 0, outputs = job.band.outputs, pixels = rows * row_pixels(job)
    require((pixels + LINE) * outputs < 2**31, "a smaller band")
    fit_box(job, rows)
    job.box = reserve(&used, box_bytes(job))
    job.corners = reserve(&used, pixels * sizeof(ptrdiff_t))
    job.run_offsets = reserve(&used, job.band.runs * sizeof(ptrdiff_t))
    job.counts = reserve(&used, (pixels + outputs + 1) * sizeof(int32_t))
    job.terms = reserve(&used, outputs * (2 * pixels * job.x.itemsize + 2 * LINE))
    return used


cdef ptrdiff_t rows_within(const Job *job, ptrdiff_t size) noexcept:
    """How many rows of gy suit a band whose box should have that size, and its halo's."""
    cdef const WindowAxis *a = &job.axes[job.outer]
    cdef ptrdiff_t rows = (size // job.step[job.outer] - reach(a, 1)) // a.stride + 1
    rows = max(rows, 4 * (reach(a, 1) - 1) // a.stride)
    return clamp(rows, 1, BAND_ELEMENTS // (row_pixels(job) * job.gy.channels))


def grad_input(window, gy, W, gx):
    """Writes the input gradient, and tells whether all of ``gy`` was finite."""
    cdef Job job
    cdef char is_spoilt = False
    describe(&job, window, gx, gy, W, True)
    cdef const WindowAxis *a = &job.axes[job.outer]
    cdef ptrdiff_t tasks = useful_tasks(gx.size + gy.size, 4), halo = reach(a, 1) - 1
    job.bands = clamp(ceil_div(tasks, 4 * len(gx)), 1, a.size // (halo + 1))
    job.bands = max(job.bands, ceil_div(a.size, rows_within(&job, WRITTEN_BOX_BYTES) * a.stride))
    job.parts, job.is_spoilt = min(len(gx) * job.bands, tasks), &is_spoilt
    cdef ptrdiff_t rows = min(ceil_div(ceil_div(a.size, job.bands) + halo, a.stride), a.count)
    run(input_task, &job, job.parts, reserve_band(&job, rows))
    return not is_spoilt


def grad_weight(window, x, gy, gW, is_spoilt not None, Schedule schedule):
    """Writes the weight gradient, and sets the bool ``is_spoilt`` unless the images are finite."""
    cdef Job job
    describe(&job, window, x, gy, gW, False)
    cdef ptrdiff_t count = job.axes[job.outer].count, rows = rows_within(&job, READ_BOX_BYTES)
    rows = even_block(count, min(rows, MOST_BAND_TERMS // row_pixels(&job)))
    job.bands, job.is_spoilt = ceil_div(count, rows), elements(is_spoilt, 1, 1, True)
    cdef ptrdiff_t units = len(x) * job.bands, used = reserve_band(&job, rows)
    job.parts = power_of_two(min(clamp(PARTS_BYTES // gW.nbytes, 2, EVEN_PARTS), units))
    job.parts = max(job.parts, ceil_div(units, MOST_PART_BANDS))
    job.slices = ceil_div(useful_tasks(x.size + gy.size, 1), job.parts)
    job.slices = clamp(job.slices, 1, job.band.pitch // SLICE)
    cdef char *total = job.W.data
    operands = x, gy, gW, is_spoilt, split_into_parts(&job.W, job.parts)
    submit(schedule, weight_task, &job, sizeof(job), job.parts * job.slices, used, operands)
    add_parts(&job.W, job.parts, total, schedule)
