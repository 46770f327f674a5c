/* Convolution in small groups, each with as many outputs as inputs: 2, 4, 8 or 16. */
#pragma once

#include "simd.h"

/* The weights are (channels / BLOCK, taps, members, BLOCK), with `weight_stride` between blocks.
 * Member j of a source channel c is its weight for the target channel c ^ j. */
enum { BLOCK = 16 };

/* For groups of 2, 4, 8 and 16. The second adds source times target to the weights. */
typedef struct { SlideFunction convolve[4], grad_weight[4]; } GroupedTable;
