"""Max pooling's gradient, one element at a time.

The sweep in pooling.pyx tests each tap of a window, a vector at a time. This goes straight to the
chosen one, which is quicker if windows overlap much or the channels fill no vector. A task owns a
box of the image, and adds to it in the order of the windows, so the cut cannot change the bits.
"""

from cython cimport floating
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport primitives, run, useful_tasks
from nnkit._ext.tensor cimport Image, channels_last, require
from nnkit._ext.window_axis cimport WindowAxis, first_window, read_axes, windows_before

cdef enum:
    SLICE = 16  # channels, so that tasks share no cache lines
    CYCLES = 4  # of one element

ctypedef fused tap_id:
    uint8_t
    int32_t


cdef struct Tap:
    ptrdiff_t offset  # in elements
    ptrdiff_t place[3]


cdef struct Job:
    Image x, y, ids
    WindowAxis axes[3]
    const Tap *taps
    ptrdiff_t tap_count, outer  # the first axis that the image has, which bands cut
    ptrdiff_t slices, bands, tasks


cdef struct Box:
    ptrdiff_t sample, channel, channels
    ptrdiff_t start[3]
    size_t size[3]


cdef inline void add_window(
    const Job *job, const Box *box, const ptrdiff_t *corner, floating *x, const floating *y,
    const tap_id *ids,
) noexcept nogil:
    """``corner`` is the window's place in the box, and ``x`` points at it."""
    cdef const Tap *taps = job.taps
    cdef const Tap *tap = taps + job.tap_count - 1
    cdef ptrdiff_t c, d = corner[0], h = corner[1], w = corner[2]
    cdef size_t count = job.tap_count
    cdef size_t depth = box.size[0], height = box.size[1], width = box.size[2]
    cdef bint is_inside = min(d, h, w) >= 0 and <size_t>(d + tap.place[0]) < depth
    if is_inside and <size_t>(h + tap.place[1]) < height and <size_t>(w + tap.place[2]) < width:
        for c in range(box.channels):
            if <size_t>ids[c] < count:
                x[taps[ids[c]].offset + c] += y[c]
        return
    for c in range(box.channels):
        if <size_t>ids[c] < count:
            tap = taps + ids[c]
            is_inside = <size_t>(d + tap.place[0]) < depth and <size_t>(h + tap.place[1]) < height
            if is_inside and <size_t>(w + tap.place[2]) < width:
                x[tap.offset + c] += y[c]


cdef inline ptrdiff_t element(
    const Image *image, const Box *box, ptrdiff_t d, ptrdiff_t h, ptrdiff_t w
) noexcept nogil:
    cdef ptrdiff_t row = (box.sample * image.extent[1] + d) * image.extent[2] + h
    return (row * image.extent[3] + w) * image.channels + box.channel


cdef void add_windows(
    const Job *job, const Box *box, floating *x, const floating *y, const tap_id *ids
) noexcept nogil:
    cdef const WindowAxis *a = &job.axes[0]
    cdef ptrdiff_t i, d, h, at, to, channels = job.x.channels
    cdef ptrdiff_t first[3]
    cdef ptrdiff_t stop[3]
    cdef ptrdiff_t corner[3]
    for i in range(3):  # the windows that reach the box
        first[i] = first_window(a + i, box.start[i])
        stop[i] = windows_before(a + i, box.start[i] + box.size[i])
    for d in range(first[0], stop[0]):
        for h in range(first[1], stop[1]):
            corner[0], corner[1] = d * a[0].stride - a[0].pad, h * a[1].stride - a[1].pad
            corner[2] = first[2] * a[2].stride - a[2].pad
            at = element(&job.y, box, d, h, first[2])
            to = element(&job.x, box, corner[0], corner[1], corner[2])
            for i in range(3):
                corner[i] -= box.start[i]
            for _ in range(stop[2] - first[2]):
                add_window(job, box, corner, x + to, y + at, ids + at)
                at, to = at + channels, to + a[2].stride * channels
                corner[2] += a[2].stride


cdef void fill_box(const Job *job, const Box *box, floating *x) noexcept nogil:
    cdef floating *first = x + element(&job.x, box, box.start[0], box.start[1], box.start[2])
    cdef const floating *y = <const floating *>job.y.data
    cdef ptrdiff_t i, pixels = box.size[0] * box.size[1] * box.size[2]
    cdef ptrdiff_t together = pixels if job.slices == 1 else 1
    for i in range(pixels // together):
        memset(first + i * job.x.channels, 0, together * box.channels * sizeof(floating))
    if job.ids.itemsize == 1:
        add_windows(job, box, x, y, <const uint8_t *>job.ids.data)
    else:
        add_windows(job, box, x, y, <const int32_t *>job.ids.data)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t i, unit, part, units = job.x.extent[0] * job.bands * job.slices
    cdef ptrdiff_t lines = ceil_div(job.x.channels, SLICE), rows = job.axes[job.outer].size
    cdef Box box
    for i in range(3):
        box.start[i], box.size[i] = 0, job.axes[i].size
    for unit in range(cut(units, job.tasks, index), cut(units, job.tasks, index + 1)):
        box.sample, part = unit // job.slices // job.bands, unit % job.slices
        box.channel = cut(lines, job.slices, part) * SLICE
        box.channels = min(cut(lines, job.slices, part + 1) * SLICE, job.x.channels) - box.channel
        part = unit // job.slices % job.bands
        box.start[job.outer] = cut(rows, job.bands, part)
        box.size[job.outer] = cut(rows, job.bands, part + 1) - box.start[job.outer]
        if job.x.itemsize == 4:
            fill_box(job, &box, <float *>job.x.data)
        else:
            fill_box(job, &box, <double *>job.x.data)


cdef Block list_taps(Job *job):
    cdef const WindowAxis *a = &job.axes[0]
    cdef Block table = allocate(job.tap_count * sizeof(Tap))
    cdef Tap *tap = <Tap *>table.data
    cdef ptrdiff_t i, rest, axis, step
    for i in range(job.tap_count):
        rest, step, tap[i].offset = i, job.x.channels, 0
        for axis in range(2, -1, -1):
            tap[i].place[axis] = rest % a[axis].ksize * a[axis].dilate
            tap[i].offset += tap[i].place[axis] * step
            rest, step = rest // a[axis].ksize, step * a[axis].size
    job.taps = tap
    return table


def scatter(window, y, ids, x):
    """Fills ``x`` with the sums of the values in ``y`` whose ``ids`` name each element."""
    cdef Job job
    cdef WindowAxis *a
    job.x, job.y = channels_last(x, True), channels_last(y, False)
    job.ids = channels_last(ids, False)
    primitives(job.x.itemsize)  # checks the dtype
    require(job.x.itemsize == job.y.itemsize and x.shape[:2] == y.shape[:2], "images that match")
    require(job.ids.itemsize in (1, 4) and ids.shape == y.shape, "a tap id for each pooled element")
    require(x.shape[2:] == window.in_size and y.shape[2:] == window.out_size, "the window's sizes")
    read_axes(window, job.axes)
    if not x.size:
        return
    job.tap_count, job.outer = window.taps, 3 - window.rank
    _table = list_taps(&job)
    job.tasks = useful_tasks(CYCLES * y.size + x.size / 4, 2)
    job.slices = clamp(ceil_div(job.tasks, len(x)), 1, job.x.channels // (4 * SLICE))
    a = &job.axes[job.outer]  # windows that reach two bands are visited twice
    job.bands = clamp(ceil_div(job.tasks, len(x) * job.slices), 1, a.size // a.ksize)
    job.tasks = min(job.tasks, len(x) * job.slices * job.bands)
    run(task, &job, job.tasks, 0)
