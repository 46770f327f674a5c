"""Sums over the alignments of frames with a path, a sample in each task.

The way forward is in logarithms, and notes each move's share of the probability that arrives. The
way back only hands the visits out by those shares, so it takes no logarithm or exponential.
"""

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport clamp, cut
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.tensor cimport Dense, dense, elements, require

cdef enum:
    MOVES = 3  # stay, step and skip
    BORDER = 2  # places that nothing reaches, so that each real one has two before it


cdef struct Job:
    double *values
    double *totals
    const char *can_skip
    const int64_t *frames
    const int64_t *places
    ptrdiff_t batch, steps, size, tasks


cdef inline double log_sum(double *terms) noexcept nogil:
    """Returns the logsumexp of the ``MOVES`` terms, and replaces each by its share."""
    cdef double peak = max(terms[0], terms[1], terms[2]), total = 0
    cdef int i
    for i in range(MOVES):
        terms[i] = 0 if terms[i] == -INFINITY else 1 if terms[i] == peak else exp(terms[i] - peak)
        total += terms[i]
    if total == 0:
        return -INFINITY
    cdef double inverse = 1 / total
    for i in range(MOVES):
        terms[i] *= inverse
    return peak + log(total)


cdef void align_sample(const Job *job, ptrdiff_t n, double *scratch) noexcept nogil:
    cdef ptrdiff_t t, s, size = job.size
    cdef ptrdiff_t frames = clamp(job.frames[n], 0, job.steps)
    cdef ptrdiff_t places = clamp(job.places[n], 1, size)
    cdef double *values = job.values + n * job.steps * size
    cdef double *line = scratch + BORDER  # the places' log probabilities, and then their visits
    cdef double *moves = line + size
    cdef double *shares
    cdef double visits
    cdef double ends[MOVES]
    for s in range(-BORDER, places):
        line[s] = -INFINITY if s else 0
    for t in range(frames):
        for s in range(places - 1, -1, -1):
            shares = moves + (t * places + s) * MOVES
            shares[0], shares[1] = line[s], line[s - 1]
            shares[2] = line[s - 2] if job.can_skip[n * size + s] else -INFINITY
            line[s] = log_sum(shares) + values[t * size + s]
    ends[0], ends[1], ends[2] = line[places - 1], line[places - 2], -INFINITY
    job.totals[n] = log_sum(ends)

    memset(values, 0, job.steps * size * sizeof(double))
    memset(scratch, 0, (BORDER + size) * sizeof(double))
    line[places - 1], line[places - 2] = ends[0], ends[1]
    for t in range(frames - 1, -1, -1):
        for s in range(places):
            shares, visits = moves + (t * places + s) * MOVES, line[s]
            values[t * size + s], line[s] = visits, shares[0] * visits
            line[s - 1] += shares[1] * visits
            line[s - 2] += shares[2] * visits


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t n
    for n in range(cut(job.batch, job.tasks, index), cut(job.batch, job.tasks, index + 1)):
        align_sample(job, n, <double *>scratch)


def align(values, can_skip, lengths, totals):
    """The kernel ``alignments``, for C-contiguous float64. ``lengths`` has its frames and places.

    ``values``, (N, T, S), holds the log probabilities, and receives the gradient.
    """
    cdef Job job
    cdef Dense found = dense(values, True)
    job.batch, job.steps, job.size = found.batch, found.channels, found.pixels
    require(job.batch > 0 and job.size > 0, "samples with places")
    require(can_skip is not None and lengths is not None and totals is not None, "four arrays")
    job.values = <double *>elements(values, found.size, sizeof(double), True)
    job.totals = <double *>elements(totals, job.batch, sizeof(double), True)
    job.can_skip = elements(can_skip, job.batch * job.size, 1, False)
    job.frames = <int64_t *>elements(lengths, 2 * job.batch, sizeof(int64_t), False)
    job.places = job.frames + job.batch
    job.tasks = min(job.batch, useful_tasks(60.0 * found.size, 4))
    run(task, &job, job.tasks, (BORDER + job.size * (1 + job.steps * MOVES)) * sizeof(double))
