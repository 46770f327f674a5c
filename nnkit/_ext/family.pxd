from nnkit._ext.runtime cimport instruction_set, primitives


cdef extern from "family.h":
    const void *family_table(const char *instruction_set, ptrdiff_t itemsize) nogil


cdef inline const void *table_for(ptrdiff_t itemsize) except NULL:
    """Returns the table of the driver's own family, for the chosen instruction set."""
    primitives(itemsize)  # refuses other dtypes
    return family_table(instruction_set(), itemsize)
