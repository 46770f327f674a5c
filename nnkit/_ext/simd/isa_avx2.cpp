// AVX2 and FMA: 16 registers hold a tile of 6 rows by 2 vectors.
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "export.h"

EXPORT_INSTRUCTION_SET(avx2)
