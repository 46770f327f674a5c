"""The recurrence of a layer, forwards and backwards, on C-contiguous matrices.

Sequences never meet, so each task takes some of them through all the steps and waits for nobody.
They are dealt out like cards, which gives each task its share of the long ones. Every step
multiplies by the same weights, so those are packed once, for all tasks.
"""

from libc.string cimport memcpy

from nnkit._ext.arithmetic cimport ceil_div, cut, progression, reserve, round_up
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.primitives cimport (
    CELL_COUNT, CELL_GRU, CELL_LSTM, GateFunction, Gates, Primitives, Product, new_product,
)
from nnkit._ext.runtime cimport primitives, run, useful_tasks
from nnkit._ext.tensor cimport Dense, dense, elements, require

cdef enum:
    # The sequences of one task. It streams all the weights at each step, so few are wasteful.
    LEAST_SEQUENCES = 4
    MOST_SEQUENCES = 96


cdef struct Step:
    ptrdiff_t start, count


cdef struct Weights:
    # The right operand of a step's product, `depth` by `columns`: W backwards, else its transpose.
    const char *source
    char *packed
    const ptrdiff_t *source_rows
    ptrdiff_t depth, columns, panels, tasks


cdef struct Job:
    const Primitives *simd
    GateFunction gates
    bint backward
    Weights weights
    const Step *steps
    const char *bias
    const char *initial
    char *final
    char *projected
    char *recurrent
    char *saved
    char *y
    ptrdiff_t size, units, step_count, batch, tasks
    ptrdiff_t gates_stride, state_stride, saved_stride
    ptrdiff_t states, products, state_rows, gates_rows  # offsets into scratch


cdef void pack(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Weights *w = &job.weights
    cdef ptrdiff_t panel, column, columns, length = w.depth * job.size
    for panel in range(cut(w.panels, w.tasks, index), cut(w.panels, w.tasks, index + 1)):
        column = panel * job.simd.panel
        columns = min(job.simd.panel, w.columns - column)
        if job.backward:
            job.simd.pack_rows(
                w.source + column * job.size, w.source_rows, w.depth, columns,
                w.packed + column * length,
            )
        else:
            job.simd.transpose(
                w.source + column * length, length, columns, w.depth, w.packed + column * length,
                round_up(columns, job.simd.lanes) * job.size, True,
            )


cdef void multiply(const Job *job, Product p, ptrdiff_t step) noexcept nogil:
    """Completes and runs a product whose left operand and result are set."""
    cdef const Weights *w = &job.weights
    cdef char *c = p.c
    cdef ptrdiff_t i, panel, column
    p.depth, p.run, p.a_step, p.accumulate = w.depth, w.depth, job.size, job.backward
    for i in range(w.panels):
        # To and fro, so that a step starts on the panels that are still in the cache.
        panel = w.panels - 1 - i if step % 2 else i
        column = panel * job.simd.panel
        p.columns = min(job.simd.panel, w.columns - column)
        p.b, p.c = w.packed + column * w.depth * job.size, c + column * job.size
        p.b_step = round_up(p.columns, job.simd.lanes) * job.size
        p.bias = job.bias + column * job.size if job.bias != NULL else NULL
        job.simd.product(&p)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t i, t, row, first, mine = ceil_div(job.batch - index, job.tasks)
    cdef ptrdiff_t stride = job.state_stride
    cdef char *states = scratch + job.states
    cdef char *products = scratch + job.products
    cdef const Step *step
    cdef Gates gates
    cdef Product p = new_product()
    gates.units = job.units
    if job.backward:
        p.a_rows = progression(scratch + job.gates_rows, mine, job.tasks * job.gates_stride)
        p.c, p.c_rows = states, progression(scratch + job.state_rows, mine, stride)
    else:
        p.a, p.a_rows = states, progression(scratch + job.state_rows, mine, stride)
        p.c, p.c_rows = products, progression(scratch + job.gates_rows, mine, job.gates_stride)

    for i in range(mine):
        memcpy(states + i * stride, job.initial + (index + i * job.tasks) * stride, stride)
    for t in range(job.step_count):
        step = &job.steps[job.step_count - 1 - t if job.backward else t]
        first, p.rows = step.start + index, ceil_div(step.count - index, job.tasks)
        if p.rows <= 0:
            continue
        if not job.backward:
            multiply(job, p, t)
        for i in range(p.rows):
            row = first + i * job.tasks
            gates.state, gates.saved = states + i * stride, job.saved + row * job.saved_stride
            gates.y = job.y + row * job.units * job.size if job.y != NULL else NULL
            gates.projected = job.projected + row * job.gates_stride
            if job.backward:
                gates.recurrent = job.recurrent + row * job.gates_stride
            else:
                gates.recurrent = products + i * job.gates_stride
            job.gates(&gates)
        if job.backward:
            p.a = job.recurrent + first * job.gates_stride
            multiply(job, p, t)
    for i in range(mine):
        memcpy(job.final + (index + i * job.tasks) * stride, states + i * stride, stride)


cdef Block read_steps(Job *job, tuple steps, ptrdiff_t rows):
    """Lists the steps in the job, in memory that the caller has to keep."""
    cdef Block memory = allocate(len(steps) * sizeof(Step))
    cdef Step *listed = <Step *>memory.data
    cdef ptrdiff_t t, start, count
    for t in range(len(steps)):
        start, count = steps[t]
        require(0 <= count <= job.batch and 0 <= start <= rows - count, "steps inside the arrays")
        listed[t].start, listed[t].count = start, count
    job.steps, job.step_count = listed, len(steps)
    return memory


cdef Block pack_weights(Job *job, ptrdiff_t width):
    """Packs the job's weights, ``width`` by ``units``, in memory that the caller has to keep."""
    cdef Weights *w = &job.weights
    w.depth, w.columns = (width, job.units) if job.backward else (job.units, width)
    w.panels = ceil_div(w.columns, job.simd.panel)
    cdef ptrdiff_t padded = round_up(w.columns, job.simd.lanes), size = job.size
    cdef ptrdiff_t table = round_up(w.depth * sizeof(ptrdiff_t), 64)
    cdef Block memory = allocate(table + w.depth * padded * size)
    w.source_rows = progression(memory.data, w.depth, job.units * size)
    w.packed = memory.data + table
    w.tasks = min(w.panels, useful_tasks(0.25 * width * job.units, 1))
    run(pack, job, w.tasks, 0)
    return memory


def recur(int cell, bint backward, tuple steps, W, bias, initial, final, projected, recurrent,
          saved, y):
    """Takes the states from ``initial`` to ``final``, and writes ``saved`` and ``y``.

    Going ``backward``, all but ``W`` and ``saved`` are gradients: it reads ``saved`` and ``y``,
    which may be None, and writes ``projected`` and ``recurrent``. Those two must be one array
    unless the cell is a GRU.
    """
    cdef Job job
    cdef Dense weights = dense(W, False)
    cdef ptrdiff_t size = weights.itemsize, units = weights.channels, used = 0
    cdef ptrdiff_t rows = dense(saved, False).batch
    cdef ptrdiff_t width = units * (4 if cell == CELL_LSTM else 3 if cell == CELL_GRU else 1)
    cdef ptrdiff_t state_width = units * (2 if cell == CELL_LSTM else 1)
    cdef ptrdiff_t saved_width = state_width + width + (units if cell == CELL_GRU else 0)
    require(0 <= cell < CELL_COUNT, "a known cell")
    require(final is not None and projected is not None, "its arrays")
    require((recurrent if backward else y) is not None, "its outputs")
    job.simd, job.backward, job.size, job.units = primitives(size), backward, size, units
    job.gates = job.simd.gates_grad[cell] if backward else job.simd.gates[cell]
    job.batch = dense(initial, False).batch
    job.weights.source = elements(W, <object>width * units, size, False)
    job.bias = elements(bias, width, size, False)
    job.initial = elements(initial, <object>job.batch * state_width, size, False)
    job.final = elements(final, <object>job.batch * state_width, size, True)
    job.projected = elements(projected, <object>rows * width, size, backward)
    job.recurrent = elements(recurrent, <object>rows * width, size, True)
    job.saved = elements(saved, <object>rows * saved_width, size, not backward)
    job.y = elements(y, <object>rows * units, size, not backward)
    job.gates_stride, job.state_stride = width * size, state_width * size
    job.saved_stride = saved_width * size
    kept = [read_steps(&job, steps, rows)]
    if job.batch == 0 or units == 0:
        return
    kept.append(pack_weights(&job, width))

    cdef double cycles = <double>rows * (units + 32) * ceil_div(width, job.simd.lanes) / 2
    cdef ptrdiff_t threads = min(useful_tasks(cycles, 1), ceil_div(job.batch, LEAST_SEQUENCES))
    job.tasks = round_up(ceil_div(job.batch, MOST_SEQUENCES), threads)
    cdef ptrdiff_t sequences = ceil_div(job.batch, job.tasks)
    job.states = reserve(&used, sequences * job.state_stride)
    job.products = reserve(&used, 0 if backward else sequences * job.gates_stride)
    job.state_rows = reserve(&used, sequences * sizeof(ptrdiff_t))
    job.gates_rows = reserve(&used, sequences * sizeof(ptrdiff_t))
    run(task, &job, job.tasks, used)
