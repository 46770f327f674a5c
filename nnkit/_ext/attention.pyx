"""Attention by blocks with a running maximum (Dao et al. 2022), which never stores the scores."""

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, progression, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport primitives, run, useful_tasks
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport require

import numpy as np


cdef extern from "attention/interface.h":
    enum:
        KEY_BLOCK, QUERY_BYTES, LINE_BYTES, FEW_QUERIES, FEW_ROWS

    ctypedef struct Heads:
        char *data
        ptrdiff_t sample_stride, head_stride, row_stride, column_stride

    ctypedef struct Offsets:
        const ptrdiff_t *element
        const ptrdiff_t *line
        const ptrdiff_t *key
        const ptrdiff_t *value
        const ptrdiff_t *packed_key
        const ptrdiff_t *packed_value

    ctypedef struct Attention:
        ptrdiff_t samples, heads, key_heads, queries, keys, key_size, value_size
        ptrdiff_t block, blocks, parts
        Heads query, key, value, mask, y, statistics, gy, g_query, g_key, g_value, g_mask
        Offsets offsets
        int causal, mask_is_bool
        double scale, kept_scale
        uint64_t dropout_key
        uint32_t threshold

    ctypedef int (*AttentionUnit)(const Attention *, ptrdiff_t, char *) noexcept nogil

    ctypedef struct AttentionTable:
        AttentionUnit forward, forward_few, backward
        ptrdiff_t (*scratch_bytes)(const Attention *, int) noexcept nogil


cdef enum:
    WRITABLE = 1
    BROADCAST = 2  # any axis may have one element, and columns may have gaps

    ENOUGH_UNITS = 16  # with fewer key heads in the batch, the backward pass cuts each into parts
    LEAST_PART_BLOCKS = 4  # a part has gradients of its own to clear and add up


cdef struct Job:
    const Attention *attention
    AttentionUnit unit
    ptrdiff_t units, tasks
    ptrdiff_t sample_sums, head_sums  # the first two extents of the mask's gradient
    char *is_finite  # for each task


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t i
    cdef bint is_finite = True
    for i in range(cut(job.units, job.tasks, index), cut(job.units, job.tasks, index + 1)):
        is_finite &= job.unit(job.attention, i, scratch)
    job.is_finite[index] = is_finite


cdef void summing_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """The backward pass of the samples and heads that add to one part of the mask's gradient."""
    cdef const Job *job = <Job *>pointer
    cdef Attention p = job.attention[0]
    cdef ptrdiff_t n, k, count = min(job.head_sums, p.key_heads)
    cdef ptrdiff_t row = index // count, column = index % count
    cdef bint is_finite = True
    p.g_mask.data += row * p.g_mask.sample_stride
    p.g_mask.sample_stride = 0
    if job.head_sums < p.heads:
        p.g_mask.data += column * p.g_mask.head_stride
        p.g_mask.head_stride = 0
    for n in range(cut(p.samples, job.sample_sums, row), cut(p.samples, job.sample_sums, row + 1)):
        for k in range(cut(p.key_heads, count, column), cut(p.key_heads, count, column + 1)):
            is_finite &= job.unit(&p, n * p.key_heads + k, scratch)
    job.is_finite[index] = is_finite


cdef Heads heads(array, tuple shape, ptrdiff_t itemsize, int flags) except *:
    cdef Py_buffer view
    cdef ptrdiff_t strides[4]
    cdef int axis
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES | (PyBUF_WRITABLE if flags & WRITABLE else 0))
    try:
        require(view.ndim == 4 and view.itemsize == itemsize, "arrays of four axes and one dtype")
        for axis in range(4):
            require(
                view.shape[axis] == shape[axis] or (flags & BROADCAST and view.shape[axis] == 1),
                "arrays of matching shapes",
            )
            strides[axis] = view.strides[axis] if view.shape[axis] > 1 else 0
            require(strides[axis] % itemsize == 0, "an aligned array")
        require(<size_t>view.buf % itemsize == 0, "an aligned array")
        require(flags & BROADCAST or view.shape[3] == 1 or strides[3] == itemsize, "gapless rows")
        return Heads(<char *>view.buf, strides[0], strides[1], strides[2], strides[3])
    finally:
        PyBuffer_Release(&view)


cdef class Plan:
    """One call's inputs, and how its work is cut up."""

    cdef Attention p
    cdef const AttentionTable *table
    cdef ptrdiff_t itemsize, lanes
    cdef bytearray offsets
    cdef tuple arrays

    def __cinit__(
        self, query, key, value, mask, bint causal, double scale,
        uint64_t dropout_key, uint32_t threshold, double kept_scale,
    ):
        cdef Attention *p = &self.p
        memset(p, 0, sizeof(Attention))
        self.itemsize, self.arrays = query.itemsize, (query, key, value, mask)
        self.table = <const AttentionTable *>table_for(self.itemsize)
        self.lanes = primitives(self.itemsize).lanes
        p.samples, p.heads, p.queries, p.key_size = query.shape
        p.key_heads, p.keys, p.value_size = value.shape[1:]
        require(query.size and value.size, "arrays that are not empty")
        require(p.heads % p.key_heads == 0, "heads in whole groups")
        p.query = self.per_query(query, p.key_size, 0)
        p.key = self.per_key(key, 1, p.key_size, 0)
        p.value = self.per_key(value, 1, p.value_size, 0)
        if mask is not None:
            p.mask_is_bool = mask.itemsize == 1
            shape = p.samples, p.heads, p.queries, p.keys
            p.mask = heads(mask, shape, 1 if p.mask_is_bool else self.itemsize, BROADCAST)
        p.causal, p.scale = causal, scale
        p.dropout_key, p.threshold, p.kept_scale = dropout_key, threshold, kept_scale
        cdef ptrdiff_t most = QUERY_BYTES // self.itemsize
        if causal and p.keys <= 6 * most:  # half of each block on the diagonal is wasted
            most = max(most // 2, primitives(self.itemsize).panel)
        p.blocks = ceil_div(p.queries, most)
        p.block = round_up(ceil_div(p.queries, p.blocks), self.lanes)
        self.fill_offsets()

    cdef int fill_offsets(self) except -1:
        cdef Attention *p = &self.p
        cdef ptrdiff_t count = max(<ptrdiff_t>KEY_BLOCK, p.key_size, p.value_size)
        cdef ptrdiff_t size = count * sizeof(ptrdiff_t)
        cdef ptrdiff_t key_bytes = round_up(p.key_size, self.lanes) * self.itemsize
        cdef ptrdiff_t value_bytes = round_up(p.value_size, self.lanes) * self.itemsize
        self.offsets = bytearray(6 * size)
        cdef char *tables = self.offsets
        p.offsets.element = progression(tables, count, self.itemsize)
        p.offsets.line = progression(tables + size, count, LINE_BYTES)
        p.offsets.key = progression(tables + 2 * size, count, p.key.row_stride)
        p.offsets.value = progression(tables + 3 * size, count, p.value.row_stride)
        p.offsets.packed_key = progression(tables + 4 * size, count, key_bytes)
        p.offsets.packed_value = progression(tables + 5 * size, count, value_bytes)
        return 0

    cdef Heads per_query(self, array, ptrdiff_t size, int flags) except *:
        shape = self.p.samples, self.p.heads, self.p.queries, size
        return heads(array, shape, self.itemsize, flags)

    cdef Heads per_key(self, array, ptrdiff_t parts, ptrdiff_t size, int flags) except *:
        shape = parts * self.p.samples, self.p.key_heads, self.p.keys, size
        return heads(array, shape, self.itemsize, flags)

    cdef int set_results(self, y, statistics, int flags) except -1:
        shape = self.p.samples, self.p.heads, 2, self.p.queries
        self.p.y = self.per_query(y, self.p.value_size, flags)
        self.p.statistics = heads(statistics, shape, self.itemsize, flags)
        return 0

    cdef object run_units(
        self, AttentionUnit unit, ptrdiff_t units, bint is_backward, Schedule schedule=None
    ):
        cdef const Attention *p = &self.p
        cdef double scores = <double>p.samples * p.heads * max(p.queries, FEW_QUERIES) * p.keys
        cdef double cycles = scores * (p.key_size + p.value_size + 32) / (2 * self.lanes)
        cdef ptrdiff_t tasks = min(units, useful_tasks(cycles * (3 if is_backward else 1), 32))
        cdef bytearray is_finite = bytearray(tasks)
        cdef Job job = Job(p, unit, units, tasks, 0, 0, is_finite)
        cdef ptrdiff_t used = self.table.scratch_bytes(p, is_backward)
        submit(schedule, task, &job, sizeof(job), tasks, used, self)
        if schedule is not None:
            schedule.add_range_check(np.frombuffer(is_finite, np.int8), 1, 2)
        return 0 not in is_finite

    def forward(self, y, statistics, Schedule schedule=None):
        """Fills the arrays, and tells whether ``y`` is finite. A schedule checks that instead."""
        cdef const Attention *p = &self.p
        cdef ptrdiff_t units = p.samples * p.heads * p.blocks
        self.set_results(y, statistics, WRITABLE)
        self.arrays += y, statistics
        if p.queries > FEW_QUERIES:
            return self.run_units(self.table.forward, units, False, schedule)
        units = p.samples * p.key_heads * ceil_div(p.heads // p.key_heads * p.queries, FEW_ROWS)
        return self.run_units(self.table.forward_few, units, False, schedule)

    def parts(self):
        """How many partial gradients of the keys and values to make, by the shapes alone."""
        cdef const Attention *p = &self.p
        cdef ptrdiff_t most = p.heads // p.key_heads * p.blocks // LEAST_PART_BLOCKS
        return clamp(ENOUGH_UNITS // (p.samples * p.key_heads), 1, max(most, 1))

    def mask_sums(self, ptrdiff_t samples, ptrdiff_t heads):
        """How many samples and heads to give the gradient of a mask that has so many.

        Where the mask is shared, the gradient has just enough partial sums to keep threads busy.
        """
        cdef const Attention *p = &self.p
        cdef ptrdiff_t tasks = min(p.key_heads, <ptrdiff_t>ENOUGH_UNITS)
        return max(samples, min(p.samples, ENOUGH_UNITS // tasks)), max(heads, tasks)

    cdef object run_summing(self, ptrdiff_t sample_sums, ptrdiff_t head_sums):
        cdef const Attention *p = &self.p
        require(0 < sample_sums <= p.samples, "no more sums than samples")
        require(0 < head_sums <= p.key_heads or head_sums == p.heads, "sums of whole groups")
        cdef ptrdiff_t tasks = sample_sums * min(head_sums, p.key_heads)
        cdef bytearray is_finite = bytearray(tasks)
        cdef Job job = Job(p, self.table.backward, 0, tasks, sample_sums, head_sums, is_finite)
        run(summing_task, &job, tasks, self.table.scratch_bytes(p, True))
        return 0 not in is_finite

    def backward(self, y, statistics, gy, ptrdiff_t parts, g_query, g_key, g_value, g_mask):
        """Fills the gradients, and tells whether the first three are finite.

        Those of the keys and values have a batch for each part. ``g_mask`` is None, or zeros with
        the shape of the scores; with one part, it may have one row for all of a head's queries,
        and the samples and heads of ``mask_sums``.
        """
        cdef Attention *p = &self.p
        require(0 < parts <= self.parts(), "no more parts than it planned")
        self.set_results(y, statistics, 0)
        p.parts, p.gy = parts, self.per_query(gy, p.value_size, 0)
        p.g_query = self.per_query(g_query, p.key_size, WRITABLE)
        p.g_key = self.per_key(g_key, parts, p.key_size, WRITABLE)
        p.g_value = self.per_key(g_value, parts, p.value_size, WRITABLE)
        p.g_mask.data = NULL
        if g_mask is not None and parts == 1:
            sums, rows = g_mask.shape[:2], 1 if g_mask.shape[2] == 1 else p.queries
            p.g_mask = heads(g_mask, (*sums, rows, p.keys), self.itemsize, WRITABLE)
            if sums != (p.samples, p.heads):
                return self.run_summing(sums[0], sums[1])
        elif g_mask is not None:
            p.g_mask = self.per_query(g_mask, p.keys, WRITABLE)
        return self.run_units(self.table.backward, p.samples * p.key_heads * parts, True)
