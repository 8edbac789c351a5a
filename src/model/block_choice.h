/* One block of a program, named so that a second run can find it again: the value of --guard-block.
 *
 * Addresses and the catalog's ids change from run to run. So the name is "the nth block from this stack",
 * with the stack as a fingerprint. */
#pragma once

#include "model/heap.h"

struct block_choice {
    uint64_t stack; /* the fingerprint of the whole allocation stack */
    uint64_t size;
    uint64_t ordinal; /* among the blocks from that stack, counted from 1; 0 for all of this size */
    int64_t offset;   /* of the byte to watch. One inside the block is watched once that is freed. */
};

/* Returns what a choice has as its `stack` for blocks from this one. */
uint64_t block_choice_stack(struct catalog *catalog, uint32_t stack);
/* Names a block, and leaves the offset to the caller. `is_superseded` says that the same stack has since been
 * given the address once more. `has_all` says that the history began with the program. Without that, blocks
 * cannot be counted, and the ordinal is 0. */
struct block_choice block_choice_of(struct catalog *catalog, const struct heap_history *history,
                                    struct located_block chosen, bool is_superseded, bool has_all);
/* Returns "STACK,size=N,offset=N[,nth=N]". The caller frees it. */
char *block_choice_format(const struct block_choice *choice);
/* Reads that form, and allows spaces. Returns false for any other text. */
bool block_choice_parse(const char *text, struct block_choice *choice);
