"""Softmax cross-entropy of C-contiguous logits, (N, C), and int64 labels, (N,)."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, cut
from nnkit._ext.primitives cimport Primitives
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.tensor cimport Dense, dense, elements, require

cdef enum:
    TASK_ELEMENTS = 1 << 14


cdef struct Job:
    const Primitives *simd
    Dense x
    const int64_t *labels
    int64_t ignore
    const char *scale
    char *out
    ptrdiff_t out_stride, tasks


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t row, classes = job.x.channels, size = job.x.itemsize
    cdef int64_t label
    for row in range(cut(job.x.batch, job.tasks, index), cut(job.x.batch, job.tasks, index + 1)):
        label = job.labels[row]
        # Another thread may have changed the labels since the caller checked them.
        if label == job.ignore or not 0 <= label < classes:
            memset(job.out + row * job.out_stride, 0, job.out_stride)
        else:
            job.simd.cross_entropy(
                job.x.data + row * classes * size, classes, label,
                job.scale + row * size if job.scale != NULL else NULL,
                job.out + row * job.out_stride,
            )


def cross_entropy(x, labels, int64_t ignore, scale, out):
    """Writes each row's loss to ``out`` or, given a ``scale`` for each row, its gradient."""
    cdef Job job
    job.x = dense(x, False)
    require(job.x.pixels == 1 and labels is not None and out is not None, "rows and their labels")
    cdef ptrdiff_t size = job.x.itemsize, width = 1 if scale is None else job.x.channels
    job.simd, job.ignore = primitives(size), ignore
    job.labels = <int64_t *>elements(labels, job.x.batch, sizeof(int64_t), False)
    job.scale = elements(scale, job.x.batch, size, False)
    job.out, job.out_stride = elements(out, job.x.batch * width, size, True), width * size
    job.tasks = min(job.x.batch, ceil_div(job.x.size + job.x.batch, TASK_ELEMENTS))
    run(task, &job, job.tasks, 0)
