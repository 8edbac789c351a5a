/* Lists every block in use, of every allocator in a process or a core file. It needs no probe and no history,
 * and neither stops the process nor gives it a page. Time and memory are linear in the number of blocks.
 *
 * A freed block that waits in a thread's cache counts as free under glibc. Under jemalloc and gperftools it
 * is listed. The blocks of pymalloc, and of other pools that a program keeps itself, are not. */
#pragma once

#include "examine/memory/heap_walk.h"

struct directory_block {
    uint64_t address;
    uint64_t size : 56; /* usable: at least what the program asked for */
    uint64_t copy : 8;  /* its allocator, as an index into `copies` */
};

struct block_directory {
    VEC(struct directory_block) blocks; /* in the order of their addresses, and not overlapping */
    /* The allocators that the process uses. One with a `problem` has blocks that are not listed. */
    allocator_copy_vec copies;
    address_range_vec spans; /* in order: the memory of all those heaps, whether free or in use */
};

/* The process's image should be up to date. `reader` reads `memory`, and `areas` are from
 * target_measure_areas(). The caller frees the directory, which refers to the image's files. */
struct block_directory block_directory_read(struct examined_process *process, struct target *memory,
                                            struct page_reader *reader, const struct area_list *areas);
void block_directory_free(struct block_directory *directory);

/* Returns the block that has the address among its usable bytes, or NULL. It is a binary search. */
const struct directory_block *block_directory_find(const struct block_directory *directory, uint64_t address);
