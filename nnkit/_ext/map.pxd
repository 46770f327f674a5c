from nnkit._ext.map_blocks cimport (
    MAX_OPERANDS, MAX_STEPS, Job, MapTable, Operand, Rows, Step, Strided,
)


cdef struct Code:
    Step steps[MAX_STEPS]
    double constants[MAX_OPERANDS]
    int step_count, result_count, input_count, operand_count, slot_count
    bint needs_denormals, needs_rows


cdef struct Size:
    ptrdiff_t rows, columns


cdef struct Buffered:
    Size size  # no rows for a task's first block
    const char *source[MAX_OPERANDS]
    Rows values[MAX_OPERANDS]


cdef tuple plan(program, Job *job, tuple inputs, tuple targets)
cdef Size locate(const Job *job, ptrdiff_t block, ptrdiff_t *index) noexcept nogil
cdef Strided view_at(const Job *job, const Operand *operand, const ptrdiff_t *index) noexcept nogil
cdef Size run_block(const Job *job, ptrdiff_t number, Buffered *held, char *scratch) noexcept nogil
cdef const Code *code_of(program) except NULL
cdef const MapTable *map_table(ptrdiff_t itemsize) except NULL
