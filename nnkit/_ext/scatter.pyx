"""The input gradient of a convolution with few input channels: a product, and then col2im.

A forward pass of stride 1 to few channels runs here too, as that gradient of the mirrored window.
So few channels would leave most of a vector idle. Here the vectors run along all the terms that
one source pixel gives to its window, and the windows are then added up where they overlap.

A task owns a box of the target. It adds the windows that touch the box in a larger *canvas* in its
scratch, so none is ever clipped. They come in the source's order, whatever the boxes are.
"""

from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div, cut, even_block, progression, reserve, round_up
from nnkit._ext.epilogue cimport Epilogue, Finish, finish_of, finish_run
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, Packed, filters, packed_row_bytes, packed_section, section
from nnkit._ext.lookahead cimport SOURCE, aim, clear
from nnkit._ext.primitives cimport Lookahead, Product, new_product
from nnkit._ext.runtime cimport cache_bytes
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.tensor cimport Image, elements, pixel_rows, require, three_axes


cdef extern from "scatter/interface.h":
    ctypedef struct Windows:
        ptrdiff_t windows, runs, length, stride
        const char *terms
        char *image
        const ptrdiff_t *corners
        const ptrdiff_t *run_offsets

    ctypedef struct ScatterTable:
        void (*add)(const Windows *) noexcept nogil


cdef enum:
    BLOCK_PIXELS = 48  # of the source, in one product
    VECTOR = 64


cdef struct Axis:
    ptrdiff_t ksize, stride, pad
    ptrdiff_t boxes
    ptrdiff_t pitch  # of the canvas


cdef struct Job:
    const ScatterTable *table
    Image source, target
    Filters W  # its targets are all taps and channels of a window
    Axis axes[4]  # the samples are the first
    const char *bias
    const Finish *finish
    ptrdiff_t boxes, tasks, canvas_bytes, terms_stride
    ptrdiff_t canvas, terms, terms_rows, run_offsets  # offsets into scratch


cdef struct Side:
    # Along one axis: a box's pixels, and the source pixels whose windows touch them.
    ptrdiff_t start, size, first, count
    ptrdiff_t origin  # the target's pixel at which the canvas begins


cdef Side side_at(const Job *job, int i, ptrdiff_t box) noexcept nogil:
    cdef Axis axis = job.axes[i]
    cdef ptrdiff_t start = cut(job.target.extent[i], axis.boxes, box)
    cdef ptrdiff_t stop = cut(job.target.extent[i], axis.boxes, box + 1)
    cdef ptrdiff_t first = max(ceil_div(start + axis.pad - axis.ksize + 1, axis.stride), 0)
    cdef ptrdiff_t count = min(ceil_div(stop + axis.pad, axis.stride), job.source.extent[i]) - first
    return Side(
        start, stop - start, first, max(count, 0), min(start, first * axis.stride - axis.pad)
    )


cdef void fill_canvas(const Job *job, char *canvas) noexcept nogil:
    cdef ptrdiff_t done = job.axes[3].pitch
    if job.bias == NULL:
        memset(canvas, 0, job.canvas_bytes)
        return
    memcpy(canvas, job.bias, done)
    while done < job.canvas_bytes:
        memcpy(canvas + done, canvas, min(done, job.canvas_bytes - done))
        done *= 2


cdef void multiply(
    const Job *job, const ptrdiff_t *pixels, ptrdiff_t count, char *scratch
) noexcept nogil:
    """Writes the terms of the source pixels that are at those offsets."""
    cdef const Filters *W = &job.W
    cdef ptrdiff_t panel, panels = ceil_div(W.targets, W.simd.panel), pitch = job.source.stride[3]
    cdef Lookahead ahead
    cdef Product p = new_product()
    p.rows, p.a, p.a_rows, p.a_step = count, job.source.data, pixels, W.itemsize
    p.depth = p.run = W.sources
    p.c_rows, p.ahead = <ptrdiff_t *>(scratch + job.terms_rows), &ahead
    clear(&ahead)
    aim(
        &ahead.streams[SOURCE], p.a + pixels[count - 1] + pitch, count, W.sources * W.itemsize,
        pitch, count * p.depth * panels,
    )
    for panel in range(panels):
        block = section(W, panel, W.sources, W.simd.panel)
        p.b, p.b_step = packed_section(W, block), packed_row_bytes(W, block.targets)
        p.c, p.columns = scratch + job.terms + block.target * W.itemsize, p.b_step // W.itemsize
        W.simd.product(&p)


cdef void add_windows(const Job *job, const Side *sides, char *scratch) noexcept nogil:
    cdef ptrdiff_t pixels[BLOCK_PIXELS]
    cdef ptrdiff_t corners[BLOCK_PIXELS]
    cdef ptrdiff_t i, n, row, rest, at, pixel, corner, width = sides[3].count
    cdef ptrdiff_t rows = sides[0].count * sides[1].count * sides[2].count, left = rows * width
    cdef ptrdiff_t block = even_block(left, BLOCK_PIXELS)
    cdef const Axis *axes = &job.axes[0]
    cdef Windows w = Windows(
        0, axes[1].ksize * axes[2].ksize, axes[3].ksize * job.target.channels, job.terms_stride,
        scratch + job.terms, scratch + job.canvas, &corners[0],
        <ptrdiff_t *>(scratch + job.run_offsets),
    )
    for row in range(rows if width else 0):
        pixel, corner, rest = 0, 0, row * width
        for i in range(3, -1, -1):
            at, rest = sides[i].first + rest % sides[i].count, rest // sides[i].count
            pixel += at * job.source.stride[i]
            corner += (at * axes[i].stride - axes[i].pad - sides[i].origin) * axes[i].pitch
        for n in range(width):
            pixels[w.windows] = pixel + n * job.source.stride[3]
            corners[w.windows] = corner + n * axes[3].stride * axes[3].pitch
            w.windows, left = w.windows + 1, left - 1
            if w.windows == block or left == 0:
                multiply(job, pixels, w.windows, scratch)
                job.table.add(&w)
                w.windows = 0


cdef void write_box(const Job *job, const Side *sides, const char *canvas) noexcept nogil:
    cdef const Image *target = &job.target
    cdef ptrdiff_t i, row, rest, at, offset, width = sides[3].size, size = job.axes[3].pitch
    cdef const char *sums
    for row in range(sides[0].size * sides[1].size * sides[2].size):
        offset, sums, rest = 0, canvas, row * width
        for i in range(3, -1, -1):
            at, rest = sides[i].start + rest % sides[i].size, rest // sides[i].size
            offset += at * target.stride[i]
            sums += (at - sides[i].origin) * job.axes[i].pitch
        if target.stride[3] == size:
            memcpy(target.data + offset, sums, width * size)
        else:
            for i in range(width):
                memcpy(target.data + offset + i * target.stride[3], sums + i * size, size)
        finish_run(job.finish, offset, target.stride[3], width, 0, target.channels)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Axis *axes = &job.axes[0]
    cdef ptrdiff_t *run_offsets = <ptrdiff_t *>(scratch + job.run_offsets)
    cdef ptrdiff_t i, box, rest
    cdef Side sides[4]
    progression(scratch + job.terms_rows, BLOCK_PIXELS, job.terms_stride)
    for i in range(axes[1].ksize * axes[2].ksize):
        run_offsets[i] = i // axes[2].ksize * axes[1].pitch + i % axes[2].ksize * axes[2].pitch
    for box in range(cut(job.boxes, job.tasks, index), cut(job.boxes, job.tasks, index + 1)):
        rest = box
        for i in range(3, -1, -1):
            sides[i], rest = side_at(job, i, rest % axes[i].boxes), rest // axes[i].boxes
        fill_canvas(job, scratch + job.canvas)
        add_windows(job, sides, scratch)
        write_box(job, sides, scratch + job.canvas)


cdef void size_canvas(Job *job) noexcept:
    cdef ptrdiff_t size, reach
    cdef Axis *axis
    job.canvas_bytes, job.boxes = job.target.channels * job.W.itemsize, 1
    for i in range(3, -1, -1):
        axis, size = &job.axes[i], job.target.extent[i]
        reach = max(size + axis.pad, (job.source.extent[i] - 1) * axis.stride + axis.ksize)
        axis.pitch, job.boxes = job.canvas_bytes, job.boxes * axis.boxes
        job.canvas_bytes *= min(ceil_div(size, axis.boxes) + 2 * (axis.ksize - 1), reach)


cdef void cut_boxes(Job *job, ptrdiff_t tasks) noexcept:
    """Halves the side that has most to spare for its halo, whose windows two boxes compute."""
    cdef const Image *source = &job.source
    cdef ptrdiff_t side, pixels = source.extent[0] * source.stride[0] // source.stride[3]
    cdef double spare, most
    cdef bint is_large
    cdef int i, best
    while True:
        size_canvas(job)
        is_large = job.canvas_bytes > cache_bytes() // 4
        if not is_large and (job.boxes >= tasks or pixels < job.boxes * BLOCK_PIXELS):
            return
        best, most = -1, 2 if is_large else 8 if job.boxes * 4 < tasks else 32
        for i in range(4):
            side = job.target.extent[i] // job.axes[i].boxes
            spare = side / max(job.axes[i].ksize - job.axes[i].stride, 0.01)
            if side >= 2 * job.axes[i].stride and spare >= most:
                best, most = i, spare
        if best < 0:
            return
        job.axes[best].boxes *= 2


def convolve(
    window, source, Packed W not None, bias, target, Epilogue epilogue=None, Schedule schedule=None
):
    """Writes the input gradient to ``target``. ``W`` has a row of (*ksize, target channels) for
    each source channel."""
    cdef Job job
    cdef ptrdiff_t i, used = 0
    job.source, job.target = pixel_rows(source, False), pixel_rows(target, True)
    cdef ptrdiff_t size = job.source.itemsize
    require(job.target.itemsize == size, "images of one dtype")
    require(job.source.extent[0] == job.target.extent[0], "images of one batch size")
    job.axes[0], columns = Axis(1, 1, 0, 1, 0), job.target.channels
    for i, (extent, ksize, stride, pad, dilate, positions) in enumerate(three_axes(window), 1):
        require(min(extent, ksize, stride, positions) > 0 and dilate == 1, "an undilated window")
        require(pad >= 0 and max(ksize, stride, pad) < 2**31, "usual sizes")
        require(extent == job.target.extent[i], "a target of the window's size")
        require(positions == job.source.extent[i], "a source of the window's size")
        job.axes[i], columns = Axis(ksize, stride, pad, 1, 0), columns * ksize
    job.W = filters(W, 1, job.source.channels, columns, 1, size, True, False)
    job.table = <const ScatterTable *>table_for(size)
    job.bias = elements(bias, job.target.channels, size, False)
    job.finish = finish_of(epilogue, &job.target)
    if job.source.extent[0] == 0:
        return
    cdef double cycles = <double>source.size * ceil_div(job.W.targets, job.W.simd.lanes)
    job.tasks = tasks_of(schedule, cycles, 8)
    cut_boxes(&job, job.tasks)
    job.tasks = min(job.boxes, 2 * job.tasks - 1)
    job.terms_stride = round_up(job.W.targets * size, VECTOR) | VECTOR
    job.canvas = reserve(&used, job.canvas_bytes + VECTOR)
    job.terms = reserve(&used, BLOCK_PIXELS * job.terms_stride)
    job.terms_rows = reserve(&used, BLOCK_PIXELS * sizeof(ptrdiff_t))
    job.run_offsets = reserve(&used, job.axes[1].ksize * job.axes[2].ksize * sizeof(ptrdiff_t))
    submit(schedule, task, &job, sizeof(job), job.tasks, used, (source, W, bias, target, epilogue))
