"""A heap for large arrays and scratch, which keeps freed pages for the next step.

Fresh pages cost more than a pass over them, and the C library hands large blocks straight back to
the system. Freed extents merge with their neighbours here, so the pages of one layer's output
serve any later one. The GIL is the lock, or where Python has none, a critical section.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport free, realloc
from libc.string cimport memmove
from libc.time cimport time, time_t
from posix.mman cimport (
    MADV_DONTNEED, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap,
    munmap,
)
from posix.resource cimport RLIM_INFINITY, RLIMIT_AS, getrlimit, rlimit
from posix.stdlib cimport posix_memalign

from nnkit._ext.arithmetic cimport round_up


cdef extern from *:
    """
    #include <sys/mman.h>
    #include <unistd.h>
    #ifndef MADV_HUGEPAGE
    #define MADV_HUGEPAGE MADV_NORMAL
    #endif
    #define page_bytes() ((ptrdiff_t)sysconf(_SC_PAGESIZE))
    #define physical_memory() (sysconf(_SC_PHYS_PAGES) * page_bytes())
    """
    int MADV_HUGEPAGE
    ptrdiff_t page_bytes()
    ptrdiff_t physical_memory()


cdef enum:
    LARGEST_BLOCK = 1 << 30  # a larger one is mapped alone
    HUGE_PAGE = 1 << 21
    TRIM_SECONDS = 20


cdef struct Extent:
    char *start
    ptrdiff_t size


cdef object lock = object()
cdef Extent *holes = NULL  # sorted by address
cdef ptrdiff_t hole_count = 0, hole_capacity = 0
cdef ptrdiff_t live_bytes = 0, peak_bytes = 0  # the peak is since the last trim
cdef ptrdiff_t most_idle_bytes = physical_memory() // 4
cdef time_t last_trim = time(NULL)


cdef char *map_pages(ptrdiff_t size) noexcept:
    cdef void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if pages == MAP_FAILED:
        return NULL
    madvise(pages, size, MADV_HUGEPAGE)
    return <char *>pages


cdef void remove_hole(ptrdiff_t i) noexcept:
    global hole_count
    hole_count -= 1
    memmove(holes + i, holes + i + 1, (hole_count - i) * sizeof(Extent))


cdef void add_hole(char *start, ptrdiff_t size) noexcept:
    global holes, hole_count, hole_capacity
    cdef ptrdiff_t i = 0
    cdef void *grown
    while i < hole_count and holes[i].start < start:
        i += 1
    if i < hole_count and holes[i].start == start + size:
        size += holes[i].size
        remove_hole(i)
    if i > 0 and holes[i - 1].start + holes[i - 1].size == start:
        holes[i - 1].size += size
        return
    if hole_count == hole_capacity:
        grown = realloc(holes, (2 * hole_capacity + 64) * sizeof(Extent))
        if grown == NULL:
            return  # the extent is lost, which is safe
        holes, hole_capacity = <Extent *>grown, 2 * hole_capacity + 64
    memmove(holes + i + 1, holes + i, (hole_count - i) * sizeof(Extent))
    holes[i] = Extent(start, size)
    hole_count += 1


cdef char *take_best_fit(ptrdiff_t size) noexcept:
    cdef ptrdiff_t i, best = -1
    cdef char *start
    for i in range(hole_count):
        if holes[i].size >= size and (best < 0 or holes[i].size < holes[best].size):
            best = i
    if best < 0:
        return NULL
    start = holes[best].start
    holes[best] = Extent(start + size, holes[best].size - size)
    if holes[best].size == 0:
        remove_hole(best)
    return start


cdef ptrdiff_t region_bytes() noexcept:
    """How much address space to grow by. One large region wastes fewer pages than several."""
    cdef rlimit limit
    if getrlimit(RLIMIT_AS, &limit) != 0 or limit.rlim_cur != RLIM_INFINITY:
        return LARGEST_BLOCK
    return max(<ptrdiff_t>LARGEST_BLOCK, round_up(physical_memory() // 2, HUGE_PAGE))


cdef char *take(ptrdiff_t size) noexcept:
    cdef char *start = take_best_fit(size)
    cdef ptrdiff_t region = region_bytes() if start == NULL else 0  # which calls the system
    while start == NULL and region >= size:  # address space may be rationed
        start = map_pages(region)
        if start != NULL and region > size:
            add_hole(start + size, region - size)
        region //= 2
    return start


cdef void trim() noexcept:
    """Returns the pages of all holes to the system."""
    global peak_bytes, last_trim
    cdef ptrdiff_t i, first, stop
    for i in range(hole_count):
        first = round_up(<ptrdiff_t>holes[i].start, HUGE_PAGE)
        stop = (<ptrdiff_t>holes[i].start + holes[i].size) // HUGE_PAGE * HUGE_PAGE
        if stop > first:
            madvise(<void *>first, stop - first, MADV_DONTNEED)
    peak_bytes, last_trim = live_bytes, time(NULL)


@cython.final
@cython.no_gc
cdef class Block:
    """Bytes that start on a cache line, and return to the heap when their last view dies."""

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.size, False, flags)

    def discard(self):
        """Gives its whole pages back to the system, after which their contents are unknown."""
        cdef ptrdiff_t first = round_up(<ptrdiff_t>self.data, page_bytes())
        cdef ptrdiff_t stop = (<ptrdiff_t>self.data + self.size) // page_bytes() * page_bytes()
        if stop > first:
            madvise(<void *>first, stop - first, MADV_DONTNEED)

    def __dealloc__(self):
        global live_bytes
        if self.data == NULL:
            return
        if EXACT_BLOCKS:
            free(self.data)
            return
        if self.size > LARGEST_BLOCK:
            munmap(self.data, self.size)
            return
        with cython.critical_section(lock):
            add_hole(self.data, self.size)
            live_bytes -= self.size
            if peak_bytes - live_bytes > most_idle_bytes or time(NULL) - last_trim > TRIM_SECONDS:
                trim()


cdef Block allocate(ptrdiff_t size):
    global live_bytes, peak_bytes
    cdef Block block = Block.__new__(Block)
    if EXACT_BLOCKS:
        block.size = size
        if posix_memalign(<void **>&block.data, 64, size) == 0:
            return block
    elif 0 <= size < <ptrdiff_t>1 << 60:
        block.size = round_up(max(size, 1), 64)
        if block.size > LARGEST_BLOCK:
            block.data = map_pages(block.size)
        else:
            with cython.critical_section(lock):
                block.data = take(block.size)
                if block.data != NULL:
                    live_bytes += block.size
                    peak_bytes = max(peak_bytes, live_bytes)
    if block.data == NULL:
        raise MemoryError(f"Cannot allocate {size:,} bytes. Use a smaller batch or model.")
    return block
