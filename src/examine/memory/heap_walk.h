/* Goes through the heaps of all allocators in a process, with no probe and no history.
 *
 * A *copy* is one allocator in one file. A process may have several: glibc's, and a jemalloc and a mimalloc
 * that a library has built in. The hook `walk_heap` of a copy's descriptor reads the allocator's own records.
 * It reports the *spans*, which are the memory that the allocator has taken for blocks, and the blocks in use
 * inside them. The rest of a span is free.
 *
 * The process may be running, so its records can change under the walk. All is read through a page_reader,
 * which gives the target no new pages. */
#pragma once

#include "examine/memory/present_pages.h"
#include "examine/process.h"
#include "freed.h"

struct allocator_copy {
    const struct allocator_kind *kind;
    const struct module_file *file;
    uint64_t bias; /* of that file */
    /* NULL if the walk saw all of its heap. Otherwise a constant text that can follow a colon. */
    const char *problem;
};

typedef VEC(struct allocator_copy) allocator_copy_vec;

/* The caller sets the first group, all of which is borrowed, and zeroes the rest. */
struct heap_walk {
    struct examined_process *process;
    struct target *memory;
    struct page_reader *reader;
    const struct area_list *areas; /* from target_measure_areas() */
    uint64_t deadline;             /* by clock_now(), or 0 */
    void (*visit_block)(void *context, uint64_t address, uint64_t usable_size);
    void *context;

    /* The spans of all copies so far, which the caller frees. Each walk appends to them. */
    address_range_vec spans;
    struct allocator_copy *copy; /* the one that is being walked */
    size_t first_span;           /* of that copy */
    uint64_t steps_left;
};

/* Lists the copies in the process's files, used or not. The C libraries' come last, and must be walked last,
 * because they search the memory that is in no other's spans. The caller frees the vector. */
allocator_copy_vec allocator_copies_find(const struct image *image);
/* Whether the copy probably is the process's malloc, and does not serve just one library. */
bool allocator_copy_serves_process(const struct allocator_copy *copy);

/* Walks one copy, and sets its `problem`. Returns whether it has any span. */
bool heap_walk_copy(struct heap_walk *walk, struct allocator_copy *copy);

/* Whether it is private memory with no file behind it, as that of a heap is. */
bool area_is_anonymous(const struct memory_area *area);

/* The rest is for the hooks. */

/* Spans may come in any order, but must not overlap. Returns false, and adds nothing, unless both ends lie in
 * mapped memory. */
bool heap_walk_add_span(struct heap_walk *walk, uint64_t start, uint64_t size);

/* Counts one step of a loop whose length the target controls. Returns false once the walk is late, or has
 * taken more steps than a real heap of the process's size needs. The hook must then give up. */
bool heap_walk_step(struct heap_walk *walk);

static inline void heap_walk_add_block(struct heap_walk *walk, uint64_t address, uint64_t usable_size)
{
    if (heap_walk_step(walk))
        walk->visit_block(walk->context, address, usable_size);
}

static inline uint64_t heap_walk_word(const struct heap_walk *walk, uint64_t address)
{
    return page_reader_word(walk->reader, address);
}

/* Reads a number of 1, 2, 4 or 8 bytes, which is aligned to that size. */
uint64_t heap_walk_field(const struct heap_walk *walk, uint64_t address, size_t size);
/* Whether the address lies in an anonymous area that is writable. */
bool heap_walk_is_anonymous(const struct heap_walk *walk, uint64_t address);

/* Returns false to end the search. */
typedef bool data_word_visitor(void *context, uint64_t place, uint64_t word);
/* Visits each word other than 0 in the global variables of the copy's file. Allocators keep the roots of
 * their records there, under names that a stripped file lacks. */
void heap_walk_search_globals(struct heap_walk *walk, data_word_visitor *visit, void *context);

/* Returns how many bytes from `address` on need no further look, or 0 for just this page. */
typedef uint64_t anonymous_page_visitor(void *context, uint64_t address);
/* Visits the present, anonymous pages at multiples of `alignment` that are in no span so far. */
void heap_walk_search_pages(struct heap_walk *walk, uint64_t alignment, anonymous_page_visitor *visit,
                            void *context);
