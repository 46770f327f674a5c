# Aiming the streams of simd/lookahead.h at what a task will touch next.
from nnkit._ext.arithmetic cimport ceil_div, clamp
from nnkit._ext.primitives cimport PACE_BITS, Lookahead, Stream
from nnkit._ext.tensor cimport Image

cdef enum:
    SOURCE, TARGET, WEIGHTS
    MOST_LINES = 6144  # more would push the current block out of the cache


cdef inline void clear(Lookahead *ahead) noexcept nogil:
    ahead.streams[SOURCE].lines = ahead.streams[TARGET].lines = ahead.streams[WEIGHTS].lines = 0


cdef inline void aim(
    Stream *stream, const char *start, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t stride,
    ptrdiff_t work,
) noexcept nogil:
    """Spreads the fetching of ``rows`` of ``width`` bytes over that much work."""
    if stride - width < 64:
        rows, width = 1, rows * stride
    stream.row, stream.width, stream.stride = start, width, stride
    stream.column = stream.credit = 0
    stream.lines = clamp(rows * ceil_div(width, 64), 0, MOST_LINES)  # none if the stride is < 0
    stream.pace = ceil_div(stream.lines << PACE_BITS, max(work, 1))


cdef inline void aim_at_pixels(
    Stream *stream, const Image *image, ptrdiff_t channel, ptrdiff_t channels, double start,
    double stop, ptrdiff_t lead, ptrdiff_t work,
) noexcept nogil:
    """Aims at some channels of the pixels between two fractions of a channels-last image, shifted
    by ``lead`` pixels."""
    cdef ptrdiff_t pixels = image.extent[0] * image.extent[1] * image.extent[2] * image.extent[3]
    cdef ptrdiff_t first = clamp(<ptrdiff_t>(start * pixels) + lead, 0, pixels)
    cdef ptrdiff_t last = clamp(<ptrdiff_t>(stop * pixels) + lead, first, pixels)
    cdef ptrdiff_t size = image.itemsize
    stream.lines = 0
    if first < last and (image.channel_stride == size or image.channels == 1):
        aim(
            stream, image.data + first * image.stride[3] + channel * size, last - first,
            channels * size, image.stride[3], work,
        )
