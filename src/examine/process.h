/* The state that examinations keep from one to the next.
 *
 * An *examination* reads a target and gives events: a crash, a snapshot of the threads, a survey of memory. A
 * session has one `struct examiner` for all of them, and one `struct examined_process` for each process. The
 * modules in this folder fill those in, and the session owns them. */
#pragma once

#include "base/allowance.h"
#include "examine/image.h"
#include "target/page_losses.h"

struct examiner {
    /* These three are borrowed. */
    struct catalog *catalog;
    struct modules *modules;
    struct emitter *emitter;

    uint64_t lifetimes_searched;                     /* see freed_bytes.h */
    struct allowance time_to_ask, time_to_ask_ahead; /* private to vouching.c */
    struct allowance time_to_measure;                /* private to block_room.c */
    struct page_losses page_losses;
    struct map overwriting_stacks; /* by stack + 1: those that call calloc or realloc */
    /* Private to unwind.c: room for the stack that is being made, and a cache of frames. */
    u32_vec frame_ids;
    struct located_frame *located;
};

static inline void examiner_free(struct examiner *examiner)
{
    map_free(&examiner->overwriting_stacks);
    vec_free(&examiner->frame_ids);
    free(examiner->located);
}

/* Read this through python_runtime.h. */
struct python_runtime {
    uint32_t setting;  /* a hw_python_setting(), or 0 until it is known */
    uint32_t attempts; /* the searches for it that have failed */
    uint32_t version;  /* plus one; it is known before the setting is */
};

#define MAX_HELD_LOCKS 16

/* The Python locks that a thread holds, by the keys of python_holdings.h. */
struct held_locks {
    uint64_t keys[MAX_HELD_LOCKS];
    size_t count;
};

/* A fork copies all of a process's memory, but only the thread that calls it, the *forker*. The others are
 * *absent* in the child, where a lock that one of them held is never released. This is such a thread as it
 * was in the parent. The forker is listed among them. */
struct absent_thread {
    uint32_t tid;
    uint32_t inner_tid; /* its id in its own PID namespace */
    /* The futex on which it waited for work, or 0, and the value that this had. If the value changes in the
     * child, the child has tried to wake the thread. */
    uint64_t futex;
    uint32_t futex_value;
    bool may_be_forker;
    bool runs_python;
    uint64_t control_block;
    struct held_locks held;
};

typedef VEC(struct absent_thread) absent_vec;

/* What is known of the fork that made a process. */
struct fork_remains {
    bool is_forked; /* the process has not called exec since */
    bool is_seen;   /* we saw it happen, so `absent` is exact, and not the parent's threads at a later time */
    bool awaits_signals; /* see SNAPSHOT_AWAITS_SIGNALS */
    absent_vec absent;
};

#define ODD_LINKS_KEPT 32

/* A block that was handed out with a first word that may be an overwritten link. That is believed only if the
 * allocator later crashes on it. */
struct odd_link {
    uint64_t block, stored;
    uint64_t overflowed;  /* the block below, if its contents ran on into this one */
    uint64_t other_block; /* a second block that fits the evidence too, or 0 */
    uint32_t lifetime;
    uint32_t moment;                     /* at which it was handed out: see heap/past_blocks.h */
    bool has_trail, is_right_after_free; /* as in `struct damage` */
};

struct odd_links {
    struct odd_link latest[ODD_LINKS_KEPT];
    size_t count;
};

/* When an allocator has last dealt with blocks in a call that names none. A child inherits this. */
struct unseen_uses {
    uint32_t taken_after; /* the latest lifetime that had ended when it may last have reused freed memory */
    uint32_t released_at; /* the tick at which it has last released a heap whole */
    bool has_released;
};

/* What a process has asked dlsym for. A child inherits this. */
struct symbol_lookups {
    uint32_t size_classes; /* size_classes_told_by() of all the names */
    bool has_unknown_name; /* BPF could not read one */
};

/* See heap/vouching.h. A child inherits these. */
struct allocator_answer {
    uint32_t allocator;
    const char *doubt; /* a constant; NULL if the module vouches */
};

struct examined_process {
    struct examiner *examiner;
    struct image image;
    uint64_t signal_return; /* where its signal handlers return to, if that is in no file; or 0 */
    struct python_runtime python;
    struct fork_remains fork;

    /* The rest is for judging damage to its heap. */
    struct odd_links *odd_links;       /* or NULL */
    struct kept_changes *kept_changes; /* or NULL; see heap/kept_changes.h */
    VEC(struct allocator_answer) answers;
    struct unseen_uses unseen;
    struct symbol_lookups lookups;
    uint64_t
        exec_time; /* by the clock: of the exec that started its program, or 0 if we have not seen that */
    uint32_t aligned_after; /* the latest lifetime that had ended when it last asked for an aligned block */
    uint32_t first_small_call_after; /* the same for a call in which a thread may have made its cache */
    uint64_t largest_alignment;      /* that it has asked for */
    struct map cache_progress;       /* by tid: which of such calls the thread has behind it */
    /* The threads that are inside a realloc or an aligned allocation. Such a call splits a chunk and frees
     * the remainder before we hear of its result. */
    struct map splitting_threads;
};

/* Frees what it owns, and leaves it as for a new process. */
static inline void examined_process_clear(struct examined_process *process)
{
    vec_free(&process->image.parts);
    vec_free(&process->image.unloaded);
    vec_free(&process->fork.absent);
    free(process->odd_links);
    free(process->kept_changes);
    vec_free(&process->answers);
    map_free(&process->cache_progress);
    map_free(&process->splitting_threads);
    *process = (struct examined_process){.examiner = process->examiner};
}
