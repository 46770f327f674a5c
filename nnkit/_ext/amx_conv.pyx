"""The forward convolution on AMX: see amx.pyx.

A task splits what a block of pixels sees of some channels, tap by tap and with zeros for padding.
That stays in the second cache while the weights pass it. They are split as they come, since their
pieces would take half as much again to read from memory, which is what bounds a small batch.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from nnkit._ext.amx cimport STEP, STEP_BYTES, STRIP, Amx, Lines, Pixels, StripProduct, tiles
from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, even_block, reserve
from nnkit._ext.epilogue cimport Epilogue, Finish, finish_of, finish_run
from nnkit._ext.filters cimport (
    Filters, Section, aim_at_section, filters, packed_row_bytes, packed_section,
)
from nnkit._ext.lookahead cimport SOURCE, TARGET, WEIGHTS, aim, aim_at_pixels, clear
from nnkit._ext.primitives cimport Lookahead
from nnkit._ext.schedule cimport Schedule, submit, threads_of
from nnkit._ext.tensor cimport Image, elements, pixel_rows, require, three_axes

cdef enum:
    SIZE = 4  # of a float32
    PANEL = 2 * STRIP
    MOST_TAPS = 64
    MOST_STEPS = 18  # of a chunk, unless the taps alone are more
    # How many steps of all strips the second cache holds of the pixels, and of the weights.
    PIXEL_STEPS = 168
    WEIGHT_STEPS = 32
    RESIDENT_STEPS = 128
    RESIDENT_STRIPS = 2
    # Splitting a channel's weights costs like multiplying them by this many pixels, and so on.
    WEIGHT_COST = 30
    PIXEL_COST = 24
    LEAST_TASK_STEPS = 32


cdef struct Job:
    const Amx *amx
    const Finish *finish
    const char *bias
    Image source, target
    Filters W
    ptrdiff_t ksize[3]
    ptrdiff_t stride[3]
    ptrdiff_t pad[3]
    ptrdiff_t dilate[3]
    ptrdiff_t pixels, strips, panels  # in all
    ptrdiff_t chunk, chunks, steps  # the source channels that are split at once
    ptrdiff_t tall, wide  # the strips of pixels, and the panels, that are split at once
    ptrdiff_t runs, parts  # tasks share out the pixels in runs, and the panels in parts
    bint resident  # whether a task splits all its weights just once
    ptrdiff_t split_pixels, split_weights  # offsets into scratch


cdef inline ptrdiff_t steps_of(const Job *job, Section s) noexcept nogil:
    return ceil_div(s.sources, STEP) * job.W.taps


cdef inline Section section_at(
    const Job *job, ptrdiff_t chunk, ptrdiff_t panel, ptrdiff_t stop
) noexcept nogil:
    cdef ptrdiff_t source = chunk * job.chunk, target = panel * PANEL
    cdef ptrdiff_t end = min(min(panel + job.wide, stop) * PANEL, job.W.targets)
    return Section(0, source, min(job.chunk, job.W.sources - source), target, end - target)


cdef void split_weights(const Job *job, Section s, char *block) noexcept nogil:
    cdef const Filters *W = &job.W
    cdef ptrdiff_t tap, j, column, row, run = ceil_div(s.sources, STEP) * STEP_BYTES
    cdef const char *first
    cdef Lines b = Lines(NULL, 0, s.sources, W.sources * SIZE, SIZE)
    for j in range(ceil_div(s.targets, STRIP)):
        column = s.target + j * STRIP
        b.lines, row = min(STRIP, W.targets - column), 0
        if W.packed == NULL:
            first = W.data + (column * W.sources + s.source) * SIZE
        else:
            row = packed_row_bytes(W, min(PANEL, W.targets - column // PANEL * PANEL))
            first = packed_section(W, Section(0, s.source, 0, column // PANEL * PANEL, 0))
            first += column % PANEL * SIZE
            b.line_stride, b.term_stride = SIZE, W.taps * row
        for tap in range(W.taps):
            b.data = first + tap * row
            job.amx.split_b(&b, block + (j * W.taps + tap) * run)


cdef void split_pixels(const Job *job, ptrdiff_t strip, Section s, char *block) noexcept nogil:
    cdef const Image *source = &job.source
    cdef ptrdiff_t offsets[STRIP]
    cdef uint32_t inside[3][MOST_TAPS]  # for each axis and tap, the pixels that it is inside for
    cdef ptrdiff_t at[4]
    cdef ptrdiff_t r, i, k, d, h, w, start, rest = strip * STRIP
    cdef Pixels p = Pixels(NULL, &offsets[0], 0, min(STRIP, job.pixels - rest), s.sources)
    for i in range(3, -1, -1):
        at[i], rest = rest % job.target.extent[i], rest // job.target.extent[i]
    for i in range(3):
        memset(inside[i], 0, job.ksize[i] * sizeof(uint32_t))
    for r in range(p.count):
        offsets[r] = at[0] * source.stride[0] + s.source * SIZE
        for i in range(3):
            start = at[i + 1] * job.stride[i] - job.pad[i]
            offsets[r] += start * source.stride[i + 1]
            for k in range(job.ksize[i]):
                if 0 <= start + k * job.dilate[i] < source.extent[i + 1]:
                    inside[i][k] |= <uint32_t>1 << r
        i = 3
        at[i] += 1
        while i > 0 and at[i] == job.target.extent[i]:  # like an odometer
            at[i], i = 0, i - 1
            at[i] += 1
    for d in range(job.ksize[0]):
        for h in range(job.ksize[1]):
            for w in range(job.ksize[2]):
                p.data = source.data + d * job.dilate[0] * source.stride[1]
                p.data += h * job.dilate[1] * source.stride[2]
                p.data += w * job.dilate[2] * source.stride[3]
                p.inside = inside[0][d] & inside[1][h] & inside[2][w]
                job.amx.split_pixels(&p, block)
                block += ceil_div(s.sources, STEP) * STEP_BYTES


cdef void multiply(
    const Job *job, ptrdiff_t first, ptrdiff_t stop, Section s, const char *weights,
    Lookahead *ahead, char *scratch,
) noexcept nogil:
    """Takes the split strips of pixels from ``first`` to ``stop`` past a section of weights."""
    cdef ptrdiff_t strip, offset, pitch = job.target.stride[3]
    cdef StripProduct p
    p.columns, p.steps, p.c_stride = s.targets, steps_of(job, s), pitch
    p.b, p.ahead = weights, ahead
    p.bias, p.accumulate = job.bias + s.target * SIZE if job.bias != NULL else NULL, s.source > 0
    for strip in range(first, stop):
        p.a = scratch + job.split_pixels + (strip - first) * p.steps * STEP_BYTES
        p.rows, offset = min(STRIP, job.pixels - strip * STRIP), strip * STRIP * pitch
        p.c = job.target.data + offset + s.target * SIZE
        ahead.streams[TARGET].lines = 0
        if s.source == 0 and strip + 1 < job.strips:
            aim(
                &ahead.streams[TARGET], p.c + STRIP * pitch, STRIP, s.targets * SIZE, pitch,
                p.steps * ceil_div(s.targets, STRIP),
            )
        job.amx.multiply(&p)
        if s.source + s.sources == job.W.sources:
            finish_run(job.finish, offset, pitch, p.rows, s.target, s.targets)


cdef void aim_at_strips(
    const Job *job, Lookahead *ahead, ptrdiff_t first, ptrdiff_t stop, Section s, ptrdiff_t work
) noexcept nogil:
    cdef ptrdiff_t lead = job.dilate[1] * (job.ksize[1] // 2) * job.source.extent[3]
    aim_at_pixels(
        &ahead.streams[SOURCE], &job.source, s.source, s.sources, <double>first / job.strips,
        <double>stop / job.strips, lead if s.source == 0 else 0, work,
    )


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One run of strips of pixels, for one part of the panels."""
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t part = index // job.runs, run = index % job.runs
    cdef ptrdiff_t low = cut(job.panels, job.parts, part)
    cdef ptrdiff_t high = cut(job.panels, job.parts, part + 1)
    cdef ptrdiff_t start = cut(job.strips, job.runs, run), end = cut(job.strips, job.runs, run + 1)
    cdef ptrdiff_t tall = even_block(end - start, job.tall), first = start
    cdef ptrdiff_t stop, chunk, strip, panel, work, following
    cdef char *weights
    cdef Section s, upcoming
    cdef Lookahead ahead
    clear(&ahead)
    job.amx.begin()
    while first < end:
        stop, weights = min(first + tall, end), scratch + job.split_weights
        for chunk in range(job.chunks):
            s, following = section_at(job, chunk, low, high), (chunk + 1) % job.chunks
            for strip in range(first, stop):
                split_pixels(
                    job, strip, s,
                    scratch + job.split_pixels + (strip - first) * steps_of(job, s) * STEP_BYTES,
                )
            work = (stop - first) * steps_of(job, s) * ceil_div(
                min(high * PANEL, job.W.targets) - s.target, STRIP
            )
            upcoming = section_at(job, following, low, high)
            if following:
                aim_at_strips(job, &ahead, first, stop, upcoming, work)
            else:
                aim_at_strips(job, &ahead, stop, min(stop + tall, end), upcoming, work)
            panel = low
            while panel < high:
                s, panel = section_at(job, chunk, panel, high), panel + job.wide
                work = steps_of(job, s) * ceil_div(s.targets, STRIP)
                if first == start or not job.resident:
                    split_weights(job, s, weights)
                    aim_at_section(
                        &ahead.streams[WEIGHTS], &job.W,
                        section_at(job, chunk, panel, high) if panel < high else upcoming,
                        work * (stop - first),
                    )
                multiply(job, first, stop, s, weights, &ahead, scratch)
                weights += work * STEP_BYTES if job.resident else 0
        first = stop
    job.amx.end()


cdef void cut_tasks(Job *job, ptrdiff_t threads) noexcept:
    """Picks the cut that the threads finish soonest. More tasks repeat more splitting."""
    cdef ptrdiff_t runs, parts, strips, panels, splits, steps = job.steps * job.chunks
    cdef double cost, least = 0
    cdef bint resident
    for parts in range(1, min(job.panels, 4 * threads) + 1):
        for runs in range(1, min(job.strips, ceil_div(4 * threads, parts)) + 1):
            strips, panels = ceil_div(job.strips, runs), ceil_div(job.panels, parts)
            resident = 2 * panels * steps <= RESIDENT_STEPS
            splits = 1 if resident else ceil_div(strips, max(1, PIXEL_STEPS // job.steps))
            cost = strips * STRIP * (panels * PANEL + PIXEL_COST)
            cost += splits * panels * PANEL * WEIGHT_COST + LEAST_TASK_STEPS * STRIP * STRIP / steps
            # Threads never finish together.
            cost *= ceil_div(runs * parts, threads) + (0.15 if threads > 1 else 0)
            if cost < least or least == 0:
                least, job.runs, job.parts, job.resident = cost, runs, parts, resident


def convolve(window, source, W, bias, target, Epilogue epilogue=None, Schedule schedule=None):
    """Writes the forward pass of one group to ``target``. ``W`` is ``Packed``, or has one tap."""
    cdef Job job
    cdef ptrdiff_t i, used = 0, taps = 1
    job.amx, job.source, job.target = tiles(), pixel_rows(source, False), pixel_rows(target, True)
    job.finish, job.pixels = finish_of(epilogue, &job.target), job.target.extent[0]
    require(job.source.itemsize == job.target.itemsize == SIZE, "images of float32")
    require(job.source.extent[0] == job.pixels > 0, "images of one batch size above 0")
    for i, (size, ksize, stride, pad, dilate, positions) in enumerate(three_axes(window)):
        require(0 < ksize <= MOST_TAPS // taps and positions > 0, "a window of fewer taps")
        require(0 <= min(stride, pad, dilate) <= max(stride, pad, dilate) < 2**31, "usual sizes")
        require(size == job.source.extent[i + 1], "a source of the window's size")
        require(positions == job.target.extent[i + 1], "a target of the window's size")
        job.ksize[i], job.stride[i], job.pad[i], job.dilate[i] = ksize, stride, pad, dilate
        job.pixels, taps = job.pixels * positions, taps * ksize
    job.W = filters(W, 1, job.source.channels, job.target.channels, taps, SIZE, False, False)
    require(job.W.simd.panel == PANEL and (taps == 1 or job.W.packed != NULL), "packed weights")
    job.bias = elements(bias, job.W.targets, SIZE, False)

    job.strips, job.panels = ceil_div(job.pixels, STRIP), ceil_div(job.W.targets, PANEL)
    job.chunk = even_block(ceil_div(job.W.sources, STEP), MOST_STEPS // taps) * STEP
    job.chunks, job.steps = ceil_div(job.W.sources, job.chunk), job.chunk // STEP * taps
    cut_tasks(&job, threads_of(schedule))
    cdef ptrdiff_t panels = ceil_div(job.panels, job.parts), strip_bytes = job.steps * STEP_BYTES
    job.wide = clamp(WEIGHT_STEPS // 2 // job.steps, 1, panels)
    job.tall = clamp(PIXEL_STEPS // job.steps, 1, RESIDENT_STRIPS if job.resident else job.strips)
    job.split_pixels = reserve(&used, job.tall * strip_bytes)
    job.split_weights = reserve(
        &used, 2 * (panels * job.chunks if job.resident else job.wide) * strip_bytes
    )
    operands = source, W, bias, target, epilogue
    submit(schedule, task, &job, sizeof(job), job.runs * job.parts, used, operands)
