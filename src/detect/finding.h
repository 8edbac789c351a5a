/* A finding: one distinct bug, as data. It has no sentences and no names; `output/words/` makes those.
 *
 * A finding has a *kind*, which the user sees and can suppress, and a *fingerprint*, which is the same for
 * the same bug in every run. It describes the bug's first *occurrence*, and only counts the later ones.
 * Stacks, texts, modules and allocators are ids in the analysis's catalog, where 0 is none. The analysis's
 * list owns every finding. */
#pragma once

#include "detect/facts.h"
#include "model/block_choice.h"

enum finding_kind {
    FINDING_DOUBLE_FREE,
    FINDING_INVALID_FREE,
    FINDING_ALLOCATOR_MISMATCH,
    FINDING_HEAP_CORRUPTION,
    FINDING_ALLOCATOR_ABORT,
    FINDING_API_MISMATCH,
    FINDING_FORK_IN_INIT,
    FINDING_FORK_DEADLOCK,
    FINDING_FORK_CRASH,
    FINDING_DEADLOCK,
    FINDING_CUDA_AFTER_FORK,
    FINDING_LEAK,
    FINDING_POSSIBLE_HANG,
    FINDING_USE_AFTER_FREE,
    FINDING_CRASH,
    FINDING_OUT_OF_MEMORY,
    FINDING_DEVICE_OUT_OF_MEMORY,
    FINDING_ABORT,
    FINDING_KINDS,
};

struct finding_kind_info {
    const char *name; /* part of every fingerprint, so it never changes */
    bool is_error;    /* otherwise it is a warning */
};

extern const struct finding_kind_info finding_kinds[FINDING_KINDS];

/* What a stack has to do with the finding. They are shown in this order. */
enum stack_role {
    STACK_MAIN,          /* where the finding was made */
    STACK_TERMINATE,     /* where an exception ended the program, if that is not where it was thrown */
    STACK_WRITE,         /* the bad write, if it was caught as it happened */
    STACK_FREE,          /* of the block */
    STACK_ALLOC,         /* of the block */
    STACK_EARLIER_FREE,  /* of the block that had the address before */
    STACK_EARLIER_ALLOC, /* of the same */
    STACK_OTHER_ALLOC,   /* of a second block that explains the damage as well */
    STACK_OTHER_FREE,    /* of the same */
    STACK_UNLOAD,        /* the dlclose of the library */
    STACK_LOAD,          /* the dlopen of the library */
    STACK_OTHER_LOAD,    /* the dlopen of a second copy of it */
    STACK_FORK,
    STACK_INIT,  /* where an initializer was entered */
    STACK_OWNER, /* where a thread was that the fork did not copy */
    STACK_SPAWN, /* where that thread was started */
    STACK_ROLES,
};

/* The field of the JSON report for each role. */
extern const char *const stack_role_keys[STACK_ROLES];

struct finding_stack {
    uint32_t stack;
    uint32_t tid;  /* 0 if unknown */
    uint64_t time; /* meaningful only with a tid */
};

/* Threads that have the same stack. */
struct thread_group {
    struct thread_view first;
    u32_vec tids;
};

struct finding {
    enum finding_kind kind;
    uint64_t fingerprint;
    bool is_error; /* as its kind says, except for leaks and for a refusal of device memory */
    bool is_suppressed;

    /* All occurrences. */
    uint64_t count;
    uint32_t latest_pid;
    u32_vec hosts;

    /* The first occurrence. A leak has no process. */
    uint32_t pid, tid, process_name, script;
    uint64_t time;
    u32_vec labels;
    struct finding_stack stacks[STACK_ROLES];
    bool is_found_by_chance; /* the main stack only came upon the damage, and did not cause it */

    /* What several types of fault have. Each is 0 where it does not apply. */
    uint64_t address;
    uint64_t size;
    bool has_size;
    int64_t offset; /* of the access, from the start of the block */
    bool has_offset;
    uint32_t signal;
    uint32_t allocator, freed_by;
    uint32_t library;       /* the module to blame */
    uint32_t variable;      /* the global at the address */
    uint32_t damaged_bytes; /* a text, in hex */
    uint32_t abort_message; /* a text: what the allocator printed last */
    uint32_t object_type;   /* a text: the Python type that the block had */

    /* For a death, and for an error in the heap. */
    event_vec related; /* an EVENT_RELATED_THREAD for each other thread that bears on it */
    /* An EVENT_SYMBOL_CLASH, EVENT_WRAPPED_INDEX or EVENT_BAD_INSTRUCTION that explains it, if `has_clue`. */
    struct event clue;
    bool has_clue;

    /* For a hang. */
    thread_view_vec blocked;   /* the threads that are involved, each followed by those it waits for */
    event_vec links;           /* the list that `first_link` of a blocked thread refers to */
    struct map lock_variables; /* see finding_lock_variable() */
    VEC(struct thread_group) other_threads;
    struct task_list blocked_tasks;

    struct facts facts;

    /* What a second run would add. */
    struct block_choice block_to_watch;
    bool has_block_to_watch;
    bool is_without_heap;        /* the session followed no heap calls at the time */
    bool is_exec_seen;           /* so `run` would have seen no more of the process */
    uint32_t command;            /* a text: the session's, or 0 */
    uint32_t instances_to_trace; /* of the program, which the agent will now trace in full */
};

struct finding_list {
    VEC(struct finding *) in_order; /* of their first occurrences */
    struct map by_fingerprint;
};

/* Frees the findings too, and leaves the list empty. */
void finding_list_free(struct finding_list *list);

/* Whether it is a kind of fault that the history of the heap's blocks could explain, and names no block. */
bool finding_lacks_history(const struct finding *finding);

/* Notes which thread was at the role's stack, and when. */
void finding_set_moment(struct finding *finding, enum stack_role role, uint32_t tid, uint64_t time);
/* The text by which a user knows its process. */
static inline uint32_t finding_process_title(const struct finding *finding)
{
    return finding->script ? finding->script : finding->process_name;
}

/* Appends a thread to `blocked`. `links` is the list of the thread's snapshot, and `lock_variable` the global
 * that it waits on, or 0. */
void finding_add_blocked(struct finding *finding, const struct thread_view *thread, const event_vec *links,
                         uint32_t lock_variable);
/* The global that a blocked thread waits on, or 0. */
uint32_t finding_lock_variable(const struct finding *finding, const struct thread_view *thread);

/* The role of the stack that is closest to the cause. Damage is found wherever the process happens to be, so
 * for that it is one of the block's stacks. */
enum stack_role finding_cause_role(const struct finding *finding);
/* That role's stack or, if it has none, the first blocked thread's. */
uint32_t finding_cause_stack(const struct finding *finding);
