"""The recurrence of a layer, forwards and backwards, on C-contiguous matrices.

Sequences never meet, so a task can take a *group* of them through all steps and wait for nobody.
They are dealt out like cards, which gives each group its share of the long ones.

But such a task reads all the weights at every step. If they are many, or the sequences few, the
units are cut into *parts* too, and each step is a loop of its own. A thread then mostly meets the
same part, whose weights stay in its cache. Neither cut changes the bits.
"""

from libc.string cimport memcpy

from nnkit._ext.arithmetic cimport ceil_div, cut, even_block, progression, reserve, round_up
from nnkit._ext.lookahead cimport SOURCE, TARGET, aim, clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.primitives cimport (
    CELL_COUNT, CELL_GRU, CELL_LSTM, GateFunction, Gates, Lookahead, Primitives, Product,
    new_product,
)
from nnkit._ext.runtime cimport (
    Planned, cache_bytes, primitives, run, run_loops, thread_count, useful_tasks,
)
from nnkit._ext.sweep cimport Slice
from nnkit._ext.tensor cimport Dense, dense, elements, require

cdef enum:
    LINE = 64
    LEAST_SEQUENCES = 4  # of a group
    MOST_SEQUENCES = 96
    MOST_DEPTH = 1024  # of one product, so that its panel stays in the second cache
    LEAST_UNITS = 32  # of a part
    LEAST_PART_CYCLES = 7000  # of one step; a loop's handover takes about half of that


cdef struct Step:
    ptrdiff_t start, count


cdef struct Weights:
    # The right operand of a step's product: W backwards, else its transpose. A part has `runs` runs
    # of adjacent columns, and room for `panels` panels in each.
    const char *source
    char *packed
    ptrdiff_t depth, block, runs, panels, tasks  # a block of the depth is one product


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
    char *states  # by group
    char *handed  # likewise, h as the next step's products read it; twice, for odd and even steps
    ptrdiff_t size, units, width, step_count, batch, groups, sequences, parts
    ptrdiff_t gates_stride, state_stride, saved_stride, handed_stride
    ptrdiff_t products, a_rows, c_rows  # offsets into scratch


cdef struct Stages:
    # Stage t ends step t - 1 and begins step t. The parts must all finish one before the next.
    const Job *job
    ptrdiff_t first, stop


cdef inline Slice units_of(const Job *job, ptrdiff_t part) noexcept nogil:
    cdef ptrdiff_t lanes = job.simd.lanes, vectors = ceil_div(job.units, lanes)
    cdef ptrdiff_t first = cut(vectors, job.parts, part) * lanes
    return Slice(first, min(cut(vectors, job.parts, part + 1) * lanes, job.units) - first)


cdef inline Slice columns_of(const Job *job, Slice units, ptrdiff_t panel) noexcept nogil:
    """Those of one of a part's panels, which may be none."""
    cdef const Weights *w = &job.weights
    cdef ptrdiff_t first = units.first, count = units.count
    if job.parts == 1 and not job.backward:
        count = job.width
    while panel >= w.panels:
        first, panel = first + job.units, panel - w.panels
    cdef ptrdiff_t skipped = panel * job.simd.panel
    return Slice(first + skipped, min(job.simd.panel, count - skipped))


cdef inline char *packed_panel(const Job *job, ptrdiff_t part, ptrdiff_t panel) noexcept nogil:
    cdef const Weights *w = &job.weights
    return w.packed + (part * w.runs * w.panels + panel) * w.depth * job.simd.panel * job.size


cdef void pack(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Weights *w = &job.weights
    cdef ptrdiff_t i, each = w.runs * w.panels, all = job.parts * each
    cdef ptrdiff_t size = job.size, row_bytes = job.units * size
    cdef ptrdiff_t *rows = progression(scratch, w.depth, row_bytes)
    cdef Slice columns
    cdef char *packed
    for i in range(cut(all, w.tasks, index), cut(all, w.tasks, index + 1)):
        columns = columns_of(job, units_of(job, i // each), i % each)
        packed = packed_panel(job, 0, i)
        if columns.count <= 0:
            continue
        if job.backward:
            job.simd.pack_rows(
                w.source + columns.first * size, rows, w.depth, columns.count, packed
            )
        else:
            job.simd.transpose(
                w.source + columns.first * row_bytes, row_bytes, columns.count, w.depth, packed,
                round_up(columns.count, job.simd.lanes) * size, True,
            )


cdef void multiply(
    const Job *job, Product p, ptrdiff_t part, Slice units, ptrdiff_t step
) noexcept nogil:
    """Completes and runs a product whose left operand and result are set."""
    cdef const Weights *w = &job.weights
    cdef const char *a = p.a
    cdef char *c = p.c
    cdef ptrdiff_t i, panel, k, panels = w.runs * w.panels
    cdef Slice columns
    p.a_step = job.size
    for i in range(panels):
        # To and fro, so that a step starts on the panels that are still in the cache.
        panel = panels - 1 - i if step % 2 else i
        columns, k = columns_of(job, units, panel), 0
        p.columns, p.c = columns.count, c + columns.first * job.size
        p.b_step = round_up(p.columns, job.simd.lanes) * job.size
        p.bias = job.bias + columns.first * job.size if job.bias != NULL else NULL
        while k < w.depth and p.columns > 0:
            p.depth = p.run = min(w.block, w.depth - k)
            p.a, p.b = a + k * job.size, packed_panel(job, part, panel) + k * p.b_step
            p.accumulate, k = job.backward or k > 0, k + w.block
            job.simd.product(&p)


cdef inline char *states_of(const Job *job, ptrdiff_t group) noexcept nogil:
    return job.states + group * job.sequences * job.state_stride


cdef void run_gates(
    const Job *job, const Step *step, ptrdiff_t group, Slice units, char *scratch
) noexcept nogil:
    cdef ptrdiff_t i, row, offset = units.first * job.size
    cdef char *states = states_of(job, group) + offset
    cdef Gates gates
    gates.units, gates.block = units.count, job.units
    for i in range(ceil_div(step.count - group, job.groups)):
        row = step.start + group + i * job.groups
        gates.state = states + i * job.state_stride
        gates.saved = job.saved + row * job.saved_stride + offset
        gates.y = job.y + row * job.units * job.size + offset if job.y != NULL else NULL
        gates.projected = job.projected + row * job.gates_stride + offset
        if job.backward:
            gates.recurrent = job.recurrent + row * job.gates_stride + offset
        else:
            gates.recurrent = scratch + job.products + i * job.gates_stride + offset
        job.gates(&gates)


cdef void aim_at_gates(
    const Job *job, Lookahead *ahead, const Step *step, ptrdiff_t group
) noexcept nogil:
    """Fetches a step's rows during its product. On the way back, that gains nothing."""
    cdef ptrdiff_t row = step.start + group, count = ceil_div(step.count - group, job.groups)
    cdef ptrdiff_t read = job.gates_stride, written = job.saved_stride
    cdef ptrdiff_t work = count * job.weights.panels * job.weights.depth
    aim(&ahead.streams[SOURCE], job.projected + row * read, count, read, job.groups * read, work)
    aim(
        &ahead.streams[TARGET], job.saved + row * written, count, written, job.groups * written,
        work,
    )


cdef inline char *handed_rows(const Job *job, ptrdiff_t group, ptrdiff_t step) noexcept nogil:
    if job.parts == 1:
        return states_of(job, group)
    return job.handed + (step % 2 * job.groups + group) * job.sequences * job.handed_stride


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Stages *stages = <Stages *>pointer
    cdef const Job *job = stages.job
    cdef ptrdiff_t group = index % job.groups, part = index // job.groups, i, t
    cdef char *states = states_of(job, group)
    cdef Slice units = units_of(job, part)
    cdef ptrdiff_t offset = units.first * job.size, length = units.count * job.size
    cdef const Step *step
    cdef Product p = new_product()
    cdef Lookahead ahead
    clear(&ahead)
    p.ahead = &ahead if job.parts == 1 and not job.backward else NULL
    if job.backward:
        p.a_rows = progression(scratch + job.a_rows, job.sequences, job.groups * job.gates_stride)
        p.c, p.c_rows = states, progression(scratch + job.c_rows, job.sequences, job.state_stride)
    else:
        p.a_rows = progression(scratch + job.a_rows, job.sequences, job.handed_stride)
        p.c = scratch + job.products
        p.c_rows = progression(scratch + job.c_rows, job.sequences, job.gates_stride)
    for t in range(stages.first, stages.stop):
        if t > 0 and job.steps[t - 1].count > group:
            step = &job.steps[t - 1]
            p.rows = ceil_div(step.count - group, job.groups)
            if job.backward:
                p.a = job.recurrent + (step.start + group) * job.gates_stride
            else:
                p.a = handed_rows(job, group, t - 1)
            if p.ahead != NULL:
                aim_at_gates(job, &ahead, step, group)
            multiply(job, p, part, units, t)
            if not job.backward:
                run_gates(job, step, group, units, scratch)
        if t == job.step_count:
            break
        if job.backward:
            run_gates(job, &job.steps[t], group, units, scratch)
        elif job.parts > 1:
            for i in range(ceil_div(job.steps[t].count - group, job.groups)):
                memcpy(
                    handed_rows(job, group, t) + i * job.handed_stride + offset,
                    states + i * job.state_stride + offset, length,
                )


cdef inline char *state_of(const Job *job, ptrdiff_t sequence) noexcept:
    return states_of(job, sequence % job.groups) + sequence // job.groups * job.state_stride


cdef Block read_steps(Job *job, tuple steps, ptrdiff_t rows):
    """Lists the steps in the order of the visit, in memory that the caller has to keep."""
    cdef Block memory = allocate(len(steps) * sizeof(Step))
    cdef Step *listed = <Step *>memory.data
    cdef ptrdiff_t t, start, count
    for t, (start, count) in enumerate(steps[::-1] if job.backward else steps):
        require(0 <= count <= job.batch and 0 <= start <= rows - count, "steps inside the arrays")
        listed[t].start, listed[t].count = start, count
    job.steps, job.step_count = listed, len(steps)
    return memory


cdef Block pack_weights(Job *job):
    """Packs the job's weights in memory that the caller has to keep."""
    cdef Weights *w = &job.weights
    cdef ptrdiff_t run_columns = round_up(ceil_div(job.units, job.parts), job.simd.lanes)
    w.depth, w.runs = job.units, job.width // job.units
    if job.backward:
        w.depth, w.runs = job.width, 1
    elif job.parts == 1:
        run_columns, w.runs = job.width, 1
    w.panels = ceil_div(run_columns, job.simd.panel)
    w.block = even_block(w.depth, MOST_DEPTH)
    cdef ptrdiff_t panels = job.parts * w.runs * w.panels
    cdef Block memory = allocate(panels * w.depth * job.simd.panel * job.size)
    w.packed, w.tasks = memory.data, min(panels, useful_tasks(0.25 * job.width * job.units, 1))
    run(pack, job, w.tasks, w.depth * sizeof(ptrdiff_t))
    return memory


cdef void share_out(Job *job, ptrdiff_t rows) noexcept:
    cdef double row_cycles = (job.units + 32.0) * ceil_div(job.width, job.simd.lanes) / 2
    cdef double step_cycles = (<double>rows / max(job.step_count, 1) + 1) * row_cycles
    cdef ptrdiff_t threads = thread_count(), groups = ceil_div(job.batch, LEAST_SEQUENCES)
    cdef bint is_large = job.width * job.units * job.size > 3 * cache_bytes()
    job.parts = min(threads if is_large else threads // groups, job.units // LEAST_UNITS)
    job.parts = max(<ptrdiff_t>min(job.parts, step_cycles / LEAST_PART_CYCLES), 1)
    threads = threads // job.parts if job.parts > 1 else useful_tasks(rows * row_cycles, 1)
    job.groups = round_up(ceil_div(job.batch, MOST_SEQUENCES), min(groups, threads))
    job.sequences = ceil_div(job.batch, job.groups)


cdef int run_stages(const Job *job, ptrdiff_t scratch_bytes) except -1:
    cdef ptrdiff_t t, count = job.step_count + 1 if job.parts > 1 else 1
    cdef Block memory = allocate(count * (sizeof(Planned) + sizeof(Stages)))
    cdef Planned *loops = <Planned *>memory.data
    cdef Stages *stages = <Stages *>(loops + count)
    for t in range(count):
        stages[t] = Stages(job, t, t + 1 if job.parts > 1 else job.step_count + 1)
        loops[t] = Planned(task, &stages[t], job.groups * job.parts)
    return run_loops(loops, count, scratch_bytes)


def recur(int cell, bint backward, tuple steps, W, bias, initial, final, projected, recurrent,
          saved, y):
    """Takes the states from ``initial`` to ``final``, and writes ``saved`` and ``y``.

    Going ``backward``, all but ``W`` and ``saved`` are gradients: it reads ``saved`` and ``y``,
    which may be None, and writes ``projected`` and ``recurrent``. Those two must be one array
    unless the cell is a GRU.
    """
    cdef Job job
    cdef Dense weights = dense(W, False)
    cdef ptrdiff_t size = weights.itemsize, units = weights.channels, used = 0, i
    cdef ptrdiff_t rows = dense(saved, False).batch
    cdef ptrdiff_t width = units * (4 if cell == CELL_LSTM else 3 if cell == CELL_GRU else 1)
    cdef ptrdiff_t state_width = units * (2 if cell == CELL_LSTM else 1)
    cdef ptrdiff_t saved_width = state_width + width + (units if cell == CELL_GRU else 0)
    require(0 <= cell < CELL_COUNT, "a known cell")
    require(final is not None and projected is not None, "its arrays")
    require((recurrent if backward else y) is not None, "its outputs")
    job.simd, job.backward, job.size = primitives(size), backward, size
    job.units, job.width = units, width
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
    share_out(&job, rows)
    kept.append(pack_weights(&job))

    job.handed_stride = round_up(units * size, LINE) if job.parts > 1 else job.state_stride
    cdef ptrdiff_t room = job.groups * job.sequences, stride = job.state_stride
    cdef Block states = allocate(room * stride)
    cdef Block handed = allocate(0 if backward or job.parts == 1 else 2 * room * job.handed_stride)
    job.states, job.handed = states.data, handed.data
    job.products = reserve(&used, 0 if backward else job.sequences * job.gates_stride)
    job.a_rows = reserve(&used, job.sequences * sizeof(ptrdiff_t))
    job.c_rows = reserve(&used, job.sequences * sizeof(ptrdiff_t))
    for i in range(job.batch):
        memcpy(state_of(&job, i), job.initial + i * stride, stride)
    run_stages(&job, used)
    for i in range(job.batch):
        memcpy(job.final + i * stride, state_of(&job, i), stride)
