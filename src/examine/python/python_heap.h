/* What a search for leaks must know of CPython's memory.
 *
 * Small objects lie in pymalloc's pools, and are no blocks of malloc's. And the collector keeps every
 * container in a doubly linked list. Those *links* point at the container's *head*, just before the object,
 * and keep nothing alive:
 *
 *     ... <-> | next, previous | count, type ... | <-> | next, previous | count, type ... | <-> ...
 *             ^ head           ^ object */
#pragma once

#include "examine/present_memory.h"
#include "examine/process.h"
#include "examine/python/python_reader.h"
#include "examine/threads/thread_stacks.h"

struct python_heap {
    VEC(struct address_range) pools, pooled_blocks; /* in order; the second are those in use */

    struct page_reader *reader; /* borrowed */
    struct present_memory *memory;
    struct python_reader objects;
};

/* The object in a block. Zeroed, there is none. */
struct block_object {
    uint64_t address;
    uint32_t references; /* or PYTHON_IMMORTAL */
    const struct python_type *type;
};

/* Returns NULL for a process without an interpreter that we can read. The arguments are borrowed. */
struct python_heap *python_heap_open(struct examined_process *process, struct target *memory,
                                     struct page_reader *reader, const struct area_list *areas);
/* Accepts NULL. */
void python_heap_close(struct python_heap *heap);

/* An object that has been freed, and waits on one of the interpreter's free lists, counts as none. */
struct block_object python_heap_object_in(struct python_heap *heap, struct address_range block);
/* Returns the address of the head in a block, or 0 unless the block is in one of the collector's lists. */
uint64_t python_heap_head_in(struct python_heap *heap, struct address_range block);

/* The low bits of a link are flags. */
static inline uint64_t python_link_target(uint64_t link)
{
    return link & ~3ULL;
}
