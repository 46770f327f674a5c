// AVX-512's shapes with AVX2's flags, so that a development build can test them on any machine.
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "export.h"

EXPORT_INSTRUCTION_SET(wide)
