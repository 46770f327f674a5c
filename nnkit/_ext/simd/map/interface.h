/* The steps of an elementwise program, each over one block of rows. Strides are in bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { AHEAD = 3, REPEATED_BYTES = 128 };

/* A block that vectors can load. `step` is all ones, or 0 if a row is one value, in whole vectors
 * up to REPEATED_BYTES. */
typedef struct { char *data; ptrdiff_t row_stride, step; } Rows;

/* A block of an array as it lies in memory, with any strides and alignment. */
typedef struct { char *data; ptrdiff_t row_stride, column_stride, itemsize; } Strided;

/* `slots` holds the places in `values` of the result, and then of the arguments.
 * Meanwhile the operation prefetches `ahead`, AHEAD operands of the next block, unless that is NULL. */
typedef struct {
    const char *name;
    int arguments;
    int cycles;          /* for a vector, roughly */
    int needs_denormals; /* whether flushing them would spoil a normal result */
    int needs_rows;      /* whole ones of the last axis, which earlier steps have written */
    void (*run)(const Rows *values, const int *slots, const Rows *ahead, ptrdiff_t rows, ptrdiff_t columns);
} Operation;

typedef struct {
    const Operation *operations; /* ends with a null name */
    Rows (*read)(const Strided *source, char *buffer, ptrdiff_t rows, ptrdiff_t columns);
    void (*write)(const Strided *target, const char *buffer, ptrdiff_t rows, ptrdiff_t columns);
    /* Lays short rows, dense or of one value each, end to end. It may write a vector more. */
    void (*flatten)(const Strided *source, char *buffer, ptrdiff_t rows, ptrdiff_t columns);
    uint64_t (*keep_denormals)(void); /* returns the floating-point mode to set afterwards */
    void (*set_float_mode)(uint64_t mode);
} MapTable;
