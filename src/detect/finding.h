/* A finding, and the list of those made so far. Stacks are ids in the analysis's catalog. */
#pragma once

#include "model/model.h"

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
    FINDING_KINDS,
};

struct finding_kind_info {
    const char *name;
    bool is_error;
    const char *meaning;
};

extern const struct finding_kind_info finding_kinds[FINDING_KINDS];

/* In the order in which they are shown. */
enum stack_role {
    STACK_MAIN,
    STACK_WRITE,
    STACK_FREE,
    STACK_ALLOC,
    STACK_EARLIER_FREE,
    STACK_EARLIER_ALLOC,
    STACK_OTHER_ALLOC,
    STACK_OTHER_FREE,
    STACK_UNLOAD,
    STACK_LOAD,
    STACK_FORK,
    STACK_INIT,
    STACK_OWNER,
    STACK_SPAWN,
    STACK_ROLES,
};

extern const char *const stack_role_keys[STACK_ROLES];

struct finding_stack {
    uint32_t stack;
    char *title;
    uint32_t tid;  /* 0 if unknown */
    uint64_t time; /* meaningful with a tid */
};

/* Threads that stand in the same place. */
struct thread_group {
    struct thread_view first;
    u32_vec tids;
};

enum reachability {
    REACHABILITY_UNKNOWN,
    REACHABLE,
    UNREACHABLE,
};

struct finding {
    enum finding_kind kind;
    uint64_t fingerprint;
    uint64_t count;
    bool is_error; /* as its kind is, but for a leak */
    bool is_suppressed;
    bool is_found_by_chance; /* its main stack is a bystander's */
    uint32_t pid, tid, process_name;
    uint32_t latest_pid; /* of its occurrences */
    uint64_t time;
    u32_vec labels;
    u32_vec hosts;

    uint64_t address; /* 0 if it has none */
    uint64_t size;
    bool has_size;
    int64_t offset; /* from the start of the block */
    bool has_offset;
    uint32_t signal;
    uint64_t blocks;
    enum reachability reachability;
    struct amount hanging; /* lost blocks that only these lead to */
    event_vec figures;     /* of a process that was killed for its memory */
    growth_vec grown;
    const char *region;
    const char *allocator, *freed_by;
    const char *library; /* the module to blame, beside the stacks */
    const char *symbol;
    const char *damaged_bytes, *abort_message;
    const char *object_type;
    char *message, *hint;
    char *evidence, *other_cause;
    string_vec rerun;

    struct finding_stack stacks[STACK_ROLES];
    string_vec chain;
    thread_view_vec blocked;
    VEC(struct thread_group) bystanders;
};

struct finding_list {
    VEC(struct finding *) in_order;
    struct map by_fingerprint;
};

void finding_list_free(struct finding_list *list);
/* `title` is a printf format. A stack of 0 is left out. */
void finding_set_stack(struct finding *finding, enum stack_role role, uint32_t stack, const char *title, ...)
    PRINTF_LIKE(4, 5);
void finding_set_moment(struct finding *finding, enum stack_role role, uint32_t tid, uint64_t time);
/* The stack that holds the cause. Damage is found wherever the process happens to be, so there it is the
 * block's. */
enum stack_role finding_cause_role(const struct finding *finding);
/* The same, or failing that a blocked thread's. */
uint32_t finding_cause_stack(const struct finding *finding);
