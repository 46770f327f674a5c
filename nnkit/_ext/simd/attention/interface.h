/* Attention by blocks, as its driver sees it. Strides and offsets count bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    KEY_BLOCK = 96,    /* a multiple of every vector's lanes, and of the register tile's rows */
    QUERY_BYTES = 256, /* a block's scores for one key */
    LINE_BYTES = 320,  /* from those to the next key's, so that a panel uses all sets of the cache */
    FEW_QUERIES = 4,   /* up to this many in a head would leave most of a vector's lanes idle */
    FEW_ROWS = 8       /* how many such queries share one pass over their keys */
};

/* An array (samples, heads, rows, columns). Only a mask's columns may have gaps. */
typedef struct {
    char *data;
    ptrdiff_t sample_stride, head_stride, row_stride, column_stride;
} Heads;

/* The multiples of each stride that a product meets. Packed rows are padded to whole vectors. */
typedef struct {
    const ptrdiff_t *element, *line, *key, *value, *packed_key, *packed_value;
} Offsets;

typedef struct {
    ptrdiff_t samples, heads, key_heads, queries, keys, key_size, value_size;
    ptrdiff_t block, blocks; /* the queries in a block, and the blocks in a head */
    ptrdiff_t parts;         /* among which a key head's blocks are dealt, on the way back */
    Heads query, key, value, mask, y, statistics, gy, g_query, g_key, g_value, g_mask;
    Offsets offsets;
    int causal, mask_is_bool;
    double scale, kept_scale;
    uint64_t dropout_key;
    uint32_t threshold;
} Attention;

/* Does one unit of work, and tells whether all that it wrote is finite. */
typedef int (*AttentionUnit)(const Attention *, ptrdiff_t index, char *scratch);

typedef struct {
    AttentionUnit forward;     /* a block of one head's queries */
    AttentionUnit forward_few; /* FEW_ROWS of the queries that share a key head */
    AttentionUnit backward;    /* a part of a key head */
    ptrdiff_t (*scratch_bytes)(const Attention *, int backward);
} AttentionTable;
