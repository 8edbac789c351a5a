/* What has been learnt about one process, and the tools that all examinations share. */
#pragma once

#include "examine/image.h"

struct examiner {
    struct catalog *catalog;
    struct modules *modules;
    struct emitter *emitter;
    uint64_t lifetimes_searched; /* see freed_bytes.h */
    /* unwind.c's. */
    u32_vec frame_ids;
    struct located_frame *located;
};

static inline void examiner_free(struct examiner *examiner)
{
    vec_free(&examiner->frame_ids);
    free(examiner->located);
}

struct python_runtime {
    uint32_t setting; /* hw_python_setting(), once it is known */
    uint32_t attempts;
    uint32_t version; /* plus one, even while there is no setting */
};

/* See python_holdings.h. */
struct held_locks {
    uint64_t keys[16];
    size_t count;
};

/* A thread of the parent, at the fork. */
struct absent_thread {
    uint32_t tid, inner_tid;
    uint64_t futex; /* that it waited on, or 0 */
    uint32_t futex_value;
    bool may_be_forker;
    bool runs_python;
    uint64_t control_block;
    struct held_locks held;
};

typedef VEC(struct absent_thread) absent_vec;

struct fork_remains {
    bool is_forked;      /* and has not called exec since */
    bool is_seen;        /* as it happened, so that `absent` is all there was */
    bool awaits_signals; /* see SNAPSHOT_AWAITS_SIGNALS */
    absent_vec absent;
};

#define ODD_LINKS_KEPT 32

/* A block that was handed out with a first word that may be an overwritten link. That is believed only if the
 * allocator later crashes on it. */
struct odd_link {
    uint64_t block, stored;
    uint64_t overflowed; /* the block below, if its contents ran on into this one */
    uint32_t lifetime;
};

struct odd_links {
    struct odd_link latest[ODD_LINKS_KEPT];
    size_t count;
};

struct examined_process {
    struct examiner *examiner;
    struct image image;
    uint64_t signal_return; /* where its handlers return to, if that is in no file; or 0 */
    struct python_runtime python;
    struct fork_remains fork;
    struct odd_links *odd_links; /* or NULL */
    uint32_t aligned_after; /* the latest lifetime that had ended when it last asked for an aligned block */
    /* The same for its first small malloc or free, whichever was later. glibc 2.42 and 2.43 make the cache
     * then. */
    uint32_t first_small_call_after;
    bool has_made_small_block, has_freed_small_block;
    /* The threads that are inside a realloc or an aligned allocation. Such a call splits a chunk and frees
     * the remainder before we hear of its result. */
    struct map splitting_threads;
};

/* Leaves it as new. */
static inline void examined_process_clear(struct examined_process *process)
{
    vec_free(&process->image.parts);
    vec_free(&process->image.unloaded);
    vec_free(&process->fork.absent);
    free(process->odd_links);
    map_free(&process->splitting_threads);
    *process = (struct examined_process){.examiner = process->examiner};
}
