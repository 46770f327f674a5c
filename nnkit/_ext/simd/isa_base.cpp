// The portable baseline: SSE2's 16 registers on x86-64, NEON's 32 on aarch64.
#define VECTOR_BYTES 16
#if defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#include "export.h"

EXPORT_INSTRUCTION_SET(base)
