// AVX-512: 32 registers hold a tile of 6 rows by 4 vectors.
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "export.h"

EXPORT_INSTRUCTION_SET(avx512)
