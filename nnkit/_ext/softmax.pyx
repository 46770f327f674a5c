"""Softmax, its logarithm and cross-entropy, along an axis of dense arrays in one memory order."""

from libc.stdint cimport INT32_MAX, int64_t

from nnkit._ext.arithmetic cimport ceil_div, cut
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport useful_tasks
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport C_ORDER, Dense, dense, elements, require


cdef extern from "softmax/interface.h":
    enum:
        SOFTMAX, LOG_SOFTMAX, SOFTMAX_GRAD, LOG_SOFTMAX_GRAD, CROSS_ENTROPY, CROSS_ENTROPY_GRAD
        LOGSUMEXP

    ctypedef struct Scores:
        const char *x
        const char *gy
        char *out
        const int64_t *labels
        const char *scale
        int64_t ignore
        ptrdiff_t classes, inner

    ctypedef struct SoftmaxTable:
        void (*formulas[7])(const Scores *, ptrdiff_t first, ptrdiff_t end) noexcept nogil


cdef struct Job:
    const SoftmaxTable *simd
    Scores scores
    int formula
    ptrdiff_t lines, group, groups, tasks  # a task takes whole groups of lines


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t first = cut(job.groups, job.tasks, index) * job.group
    cdef ptrdiff_t end = min(cut(job.groups, job.tasks, index + 1) * job.group, job.lines)
    job.simd.formulas[job.formula](&job.scores, first, end)


cdef int launch(
    Job *job, Dense x, ptrdiff_t classes, ptrdiff_t inner, Schedule schedule=None, operands=None
) except -1:
    if x.size == 0:
        return 0
    require(classes > 0 and inner > 0 and x.size % (classes * inner) == 0, "an axis of the array")
    job.simd = <const SoftmaxTable *>table_for(x.itemsize)
    job.scores.x, job.scores.classes, job.scores.inner = x.data, classes, inner
    job.lines, job.group = x.size // classes, 1 if inner == 1 else 16
    job.groups = ceil_div(job.lines, job.group)
    job.tasks = min(job.groups, useful_tasks(2.0 * x.size + 20.0 * job.lines, 4))
    return submit(schedule, task, job, sizeof(Job), job.tasks, 0, operands)


cdef char *alike(array, Dense x, bint writable) except? NULL:
    cdef Dense found = dense(array, writable)
    require(found.size == x.size and found.itemsize == x.itemsize, "arrays of one size and dtype")
    require(found.order & x.order, "arrays in one memory order")
    return found.data


def softmax(x, gy, out, ptrdiff_t classes, ptrdiff_t inner, bint log, Schedule schedule=None):
    """Writes the result or, given the result as ``x`` and ``gy``, the gradient.

    The axis has ``classes`` elements, which are ``inner`` elements apart.
    """
    cdef Job job
    cdef Dense scores = dense(x, False)
    job.scores.out = alike(out, scores, True)
    if gy is None:
        job.formula = LOG_SOFTMAX if log else SOFTMAX
    else:
        job.formula = LOG_SOFTMAX_GRAD if log else SOFTMAX_GRAD
        job.scores.gy = alike(gy, scores, False)
    launch(&job, scores, classes, inner, schedule, (x, gy, out))


def logsumexp(x, out, ptrdiff_t classes, ptrdiff_t inner):
    """Writes one number for each line, in the order in which the lines lie in memory."""
    cdef Job job
    cdef Dense scores = dense(x, False), sums = dense(out, True)
    require(sums.size * classes == scores.size and sums.itemsize == scores.itemsize, "a sum a line")
    job.formula, job.scores.out = LOGSUMEXP, sums.data
    launch(&job, scores, classes, inner)


def cross_entropy(x, labels, int64_t ignore, scale, out):
    """Writes each label's loss to ``out`` or, given a ``scale`` for each, the gradient of ``x``."""
    cdef Job job
    cdef Dense scores = dense(x, False)
    cdef ptrdiff_t lines = scores.batch * scores.pixels
    require(labels is not None and out is not None, "labels and an output")
    require(0 < scores.channels <= INT32_MAX, "from 1 to 2**31 - 1 classes")
    job.scores.labels = <int64_t *>elements(labels, lines, sizeof(int64_t), False)
    job.scores.scale, job.scores.ignore = elements(scale, lines, scores.itemsize, False), ignore
    if scale is None:
        job.formula, job.scores.out = CROSS_ENTROPY, elements(out, lines, scores.itemsize, True)
    else:
        job.formula, job.scores.out = CROSS_ENTROPY_GRAD, alike(out, scores, True)
    launch(&job, scores, scores.channels, scores.pixels if scores.order == C_ORDER else 1)
