/* Finding the blocks that no pointer leads to. Any aligned word that points into a block counts. */
#pragma once

#include "examine/memory/leak_roots.h"

/* A block that a scan has not reached. */
struct lost_block {
    uint64_t address, size;
    uint64_t checksum; /* of its contents */
    uint32_t stack, tick;
    uint32_t root_stack; /* of the lost block that it hangs on */
    bool is_root;
    bool is_reportable; /* this process has allocated it, and we would have seen its free */
};

typedef VEC(struct lost_block) lost_vec;

struct unjoined_thread {
    uint64_t control_block, stack_size;
    uint32_t spawn_stack;
    bool has_handle; /* so it may yet be joined */
};

struct leak_scan {
    lost_vec lost; /* in the order of their addresses */
    VEC(struct unjoined_thread) unjoined;
    bool is_whole; /* all of the memory could be read */
};

struct leak_scan_options {
    bool is_still;           /* see struct root_search */
    const u64_vec *kept;     /* words that the kernel keeps for the process */
    const lost_vec *earlier; /* or NULL. A block that is not in it as it is now counts as reached. */
    uint32_t oldest_tick;    /* with `earlier`, so does one from after this */
    void (*keep_waiting)(void *context); /* is called now and then */
    void *context;
};

struct leak_scan leak_scan(const struct examined_process *process, const struct space *space,
                           struct target *memory, const hw_thread_vec *threads,
                           const struct leak_scan_options *options);
void leak_scan_free(struct leak_scan *scan);
