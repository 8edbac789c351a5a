/* Finds the live blocks that no pointer leads to, and the threads that have ended without being joined.
 *
 * This is the mark phase of a conservative garbage collector. It starts from the roots (leak_roots.h), and
 * takes every aligned word that points into a block for a pointer. A block that it does not reach is *lost*.
 * A lost block that no other lost block leads to is the *root* of its group, and is the one to fix:
 *
 *     roots --> A --> B           A and B are reached
 *               C --> D --> E     all three are lost, and C is their root
 *
 * A lost cycle has one root for each line that has allocated its members, since none of them comes first. In
 * a Python process the blocks of pymalloc are searched too, and python_leaks.h says which blocks are no
 * leaks.
 *
 * Before a block is called lost, a slower *thorough pass* looks for the rare ways to keep it: by a pointer
 * that is not aligned, that points just past its end, or that lies in a shared page which the process has not
 * mapped now.
 *
 * A running program can move a pointer from memory that the scan has yet to read into memory that it has read
 * already. So one scan of a running process proves nothing. The caller repeats it, and passes each result to
 * the next scan. */
#pragma once

#include "examine/memory/leak_roots.h"

struct lost_block {
    uint64_t address, size;
    uint64_t checksum;    /* of its contents; 0 if the process stood still */
    uint32_t stack, tick; /* where and when it was allocated */
    uint32_t root_stack;  /* where the root of its group was allocated */
    uint32_t type;        /* a text: that of the Python object in the root of its group, or 0 */
    bool is_root;
    bool is_in_cycle;   /* it is a root, and blocks from other stacks are roots of the same group */
    bool is_pooled;     /* it is pymalloc's, so the ledger does not have it, and its stack and tick are 0 */
    bool is_reportable; /* this process has allocated it, and we would have seen its free */
};

typedef VEC(struct lost_block) lost_vec;

struct unjoined_thread {
    uint64_t control_block, stack_size;
    uint32_t spawn_stack; /* the call that created it */
    bool has_handle;      /* the program still has its pthread_t, so it may yet be joined */
};

struct leak_scan {
    lost_vec lost; /* in the order of their addresses */
    VEC(struct unjoined_thread) unjoined;
    bool is_whole;             /* all of the memory could be read; otherwise the lists prove nothing */
    uint32_t unsearched_file;  /* the text of a mapping's path, if that is why it is not whole */
    uint32_t device_allocator; /* one that has live blocks, which are neither searched nor judged; or 0 */
    bool has_python_objects; /* they lie where the search looks, and not in an allocator that it cannot see */
    size_t doubtful_objects; /* Python's: they are lost, but too few to be told from the interpreter's own */
};

struct leak_scan_options {
    bool is_still;       /* see struct root_search */
    const u64_vec *kept; /* more roots: words that the kernel keeps for the process, such as epoll's data */
    /* What the previous scan found, or NULL. If given, a block can be lost only if it is in this list, has
     * not changed since, and was allocated no later than `oldest_tick`. */
    const lost_vec *earlier;
    uint32_t oldest_tick;
    /* Called now and then during a long scan, so that the caller can keep a thread paused. */
    void (*keep_waiting)(void *context);
    void *context;
};

/* Scans once. `memory` must be a target that page_reader.h can read. Free the result
 * with leak_scan_free(). */
struct leak_scan leak_scan(struct examined_process *process, const struct space *space, struct target *memory,
                           const hw_thread_vec *threads, const struct leak_scan_options *options);
void leak_scan_free(struct leak_scan *scan);
