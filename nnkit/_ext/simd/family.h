/* A family is the vector code of one driver, NAME.pyx, and is linked into that driver alone.
 * NAME/interface.h declares its table of functions in C, and NAME/kernels.h fills it. */
#ifndef NNKIT_FAMILY_H
#define NNKIT_FAMILY_H

#include <stddef.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct { const void *float32, *float64; } Family;
extern const Family family_base, family_avx2, family_avx512, family_wide;

static inline const void *family_table(const char *instruction_set, ptrdiff_t itemsize) {
    const Family *family = &family_base;
    (void)instruction_set;
#if defined(__x86_64__)
    if (!strcmp(instruction_set, "avx512") || !strcmp(instruction_set, "amx")) family = &family_avx512;
    else if (!strcmp(instruction_set, "avx2")) family = &family_avx2;
#if defined(NNKIT_WITH_WIDE)
    else if (!strcmp(instruction_set, "wide")) family = &family_wide;
#endif
#endif
    return itemsize == 4 ? family->float32 : family->float64;
}

#ifdef __cplusplus
}
#endif
#endif
