# Integer helpers for cutting work and scratch memory into pieces.

cdef inline ptrdiff_t ceil_div(ptrdiff_t a, ptrdiff_t b) noexcept nogil:
    """Rounds up, for a positive ``b`` and any ``a``."""
    return (a + b - 1) // b if a > 0 else a // b


cdef inline ptrdiff_t round_up(ptrdiff_t a, ptrdiff_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline ptrdiff_t clamp(ptrdiff_t a, ptrdiff_t low, ptrdiff_t high) noexcept nogil:
    """``low`` wins if the bounds cross."""
    return max(low, min(a, high))


cdef inline ptrdiff_t cut(ptrdiff_t total, ptrdiff_t parts, ptrdiff_t part) noexcept nogil:
    """Where a part begins, when ``total`` is cut into nearly equal ``parts``."""
    return total // parts * part + total % parts * part // parts


cdef inline ptrdiff_t even_block(ptrdiff_t total, ptrdiff_t most) noexcept nogil:
    """The smallest block size that needs no more blocks than a size of ``most`` does."""
    return max(1, ceil_div(total, max(1, ceil_div(total, max(1, most)))))


cdef inline ptrdiff_t power_of_two(ptrdiff_t most) noexcept nogil:
    """The largest one up to ``most``, or 1. That many parts share out evenly on most machines."""
    cdef ptrdiff_t power = 1
    while 2 * power <= most:
        power *= 2
    return power


cdef inline ptrdiff_t reserve(ptrdiff_t *used, ptrdiff_t size) noexcept nogil:
    """Claims ``size`` bytes of a scratch area, on a cache line, and returns their offset."""
    cdef ptrdiff_t offset = used[0]
    used[0] += round_up(size, 64)
    return offset


cdef inline ptrdiff_t *progression(char *table, ptrdiff_t count, ptrdiff_t step) noexcept nogil:
    """Fills a table of offsets with 0, step, 2 step, ..."""
    cdef ptrdiff_t i
    for i in range(count):
        (<ptrdiff_t *>table)[i] = i * step
    return <ptrdiff_t *>table
