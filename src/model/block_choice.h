/* One block of a program, named so that a second run can find it again: the value of --guard-block. */
#pragma once

#include "model/heap.h"

struct block_choice {
    uint64_t stack; /* the fingerprint of the whole allocation stack */
    uint64_t size;
    uint64_t ordinal; /* among the blocks from that stack, counted from 1; 0 for all of this size */
    int64_t offset;   /* of the byte to watch. One inside the block is watched once that is freed. */
};

uint64_t block_choice_stack(struct catalog *catalog, uint32_t stack);
/* `is_superseded`: the same stack has been given the address once more. Without `has_all` the counts mean
 * nothing. */
struct block_choice block_choice_of(struct catalog *catalog, const struct heap_history *history,
                                    struct located_block chosen, bool is_superseded, bool has_all);
/* From malloc. */
char *block_choice_format(const struct block_choice *choice);
bool block_choice_parse(const char *text, struct block_choice *choice);
