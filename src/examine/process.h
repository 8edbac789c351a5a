/* What has been learnt about one process, and the tools that all examinations share. */
#pragma once

#include "examine/image.h"

struct examiner {
    struct catalog *catalog;
    struct modules *modules;
    struct emitter *emitter;
    uint64_t lifetimes_searched; /* see freed_bytes.h */
    u32_vec last_path;           /* the latest new stack and its callers, outermost first */
};

struct python_runtime {
    uint32_t setting; /* hw_python_setting(), once it is known */
    uint32_t attempts;
};

/* A thread of the parent, at the fork. */
struct absent_thread {
    uint32_t tid, inner_tid;
    uint64_t futex; /* that it waited on, or 0 */
    uint32_t futex_value;
    bool may_be_forker;
};

typedef VEC(struct absent_thread) absent_vec;

struct fork_remains {
    bool is_forked; /* and has not called exec since */
    absent_vec absent;
};

struct examined_process {
    struct examiner *examiner;
    struct image image;
    struct python_runtime python;
    struct fork_remains fork;
};

/* Leaves it as new. */
static inline void examined_process_clear(struct examined_process *process)
{
    vec_free(&process->image.parts);
    vec_free(&process->image.unloaded);
    vec_free(&process->fork.absent);
    *process = (struct examined_process){.examiner = process->examiner};
}
