"""Runs the elementwise formulas of simd/pointwise.h, the optimizer updates among them."""

cimport cython

from nnkit._ext.arithmetic cimport ceil_div
from nnkit._ext.primitives cimport MAX_OPERANDS, Pointwise
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.tensor cimport C_ORDER, CHANNELS_LAST, Dense, describe, require

cdef enum:
    TASK_ELEMENTS = 1 << 14


cdef struct Job:
    const Pointwise *formula
    ptrdiff_t size, itemsize
    char *arrays[MAX_OPERANDS]
    double scalars[MAX_OPERANDS]


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef char *arrays[MAX_OPERANDS]
    cdef ptrdiff_t i, first = index * TASK_ELEMENTS
    for i in range(job.formula.arrays):
        arrays[i] = job.arrays[i] + first * job.itemsize
    job.formula.run(arrays, job.scalars, min(TASK_ELEMENTS, job.size - first))


@cython.final
cdef class Formula:
    """The formula of that name."""

    cdef int number

    def __cinit__(self, str name):
        cdef const Pointwise *formulas = primitives(4).pointwise
        while formulas[self.number].name != NULL:
            if formulas[self.number].name.decode() == name:
                return
            self.number += 1
        raise ValueError(f"No pointwise formula is named {name!r}.")

    @property
    def arrays(self):
        """How many arrays it takes."""
        return primitives(4).pointwise[self.number].arrays

    def run(self, tuple arrays not None, tuple scalars not None):
        """Returns False, having done nothing, unless the arrays are dense in one order."""
        cdef Job job
        cdef Dense array
        cdef int i, order = C_ORDER | CHANNELS_LAST
        job.size = job.itemsize = 0
        job.formula = &primitives(4).pointwise[self.number]
        require(len(arrays) == job.formula.arrays, "the formula's number of arrays")
        require(len(scalars) == job.formula.scalars, "the formula's number of scalars")
        for i in range(job.formula.arrays):
            array = describe(arrays[i], job.formula.written >> i & 1)
            if i == 0:
                job.size, job.itemsize = array.size, array.itemsize
            require(array.size == job.size, "arrays of one size")
            require(array.itemsize == job.itemsize, "arrays of one dtype")
            job.arrays[i], order = array.data, order & array.order
        if not order:
            return False
        for i in range(job.formula.scalars):
            job.scalars[i] = scalars[i]
        job.formula = &primitives(job.itemsize).pointwise[self.number]
        run(task, &job, ceil_div(job.size, TASK_ELEMENTS), 0)
        return True
