from libc.stdint cimport uint64_t


cdef extern from "map/interface.h":
    enum: AHEAD, REPEATED_BYTES

    ctypedef struct Rows:
        char *data
        ptrdiff_t row_stride, step

    ctypedef struct Strided:
        char *data
        ptrdiff_t row_stride, column_stride, itemsize

    ctypedef struct Operation:
        const char *name
        int arguments, cycles
        bint needs_denormals
        void (*run)(const Rows *, const int *, const Rows *, ptrdiff_t, ptrdiff_t) noexcept nogil

    ctypedef struct MapTable:
        const Operation *operations
        Rows (*read)(const Strided *, char *, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*write)(const Strided *, const char *, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*sum)(const Strided *, const char *, ptrdiff_t, ptrdiff_t) noexcept nogil
        uint64_t (*keep_denormals)() noexcept nogil
        void (*set_float_mode)(uint64_t) noexcept nogil


cdef enum:
    MAX_OPERANDS = 24  # with the results and the constants
    MAX_SLOTS = 48
    MAX_STEPS = 64
    BLOCK_BYTES = 8192
    VECTOR_BYTES = 64  # the widest


cdef struct Step:
    int operation
    int slots[5]


cdef struct Code:
    Step steps[MAX_STEPS]
    double constants[MAX_OPERANDS]
    int step_count, result_count, input_count, operand_count, slot_count
    bint needs_denormals


cdef const Code *code_of(program) except NULL
cdef const MapTable *map_table(ptrdiff_t itemsize) except NULL
