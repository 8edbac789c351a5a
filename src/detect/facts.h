/* What each detector has found out, beyond what every finding has: one struct for each type of fault.
 *
 * These are plain values. Stacks, texts, modules and allocators are ids in the catalog, where 0 is none, so
 * facts stay valid after their process has gone. `output/words/` turns them into sentences. A *variable* is a
 * frame with FRAME_DATA, whose name is looked up only when it is shown.
 *
 * Facts do not correspond one to one with kinds. A use-after-free, for example, can come from damaged bytes
 * or from a watchpoint, and a cycle of processes can be a deadlock, a fork-deadlock or a possible-hang. */
#pragma once

#include "detect/job_verdict.h"
#include "model/abort_account.h"
#include "model/model.h"

enum facts_type {
    FACTS_DOUBLE_FREE,
    FACTS_INVALID_FREE,
    FACTS_ALLOCATOR_MISMATCH,
    FACTS_API_MISMATCH,
    FACTS_ALLOCATOR_ABORT,
    FACTS_DAMAGE,
    FACTS_WATCHED_ACCESS,
    FACTS_CRASH,
    FACTS_ABORT,
    FACTS_FORK_CRASH,
    FACTS_FORK_IN_INIT,
    FACTS_CUDA_AFTER_FORK,
    FACTS_HUNG_FORK,
    FACTS_HUNG_CHILD,
    FACTS_THREAD_DEADLOCK,
    FACTS_DESTROYED_CONDITION,
    FACTS_GIL_STARVATION,
    FACTS_PROCESS_CYCLE,
    FACTS_DEAD_OWNER,
    FACTS_LOST_WORKER,
    FACTS_STUCK_JOB,
    FACTS_TASK_CYCLE,
    FACTS_BLOCKED_LOOP,
    FACTS_LEAK,
    FACTS_OUT_OF_MEMORY,
    FACTS_DEVICE_REFUSAL,
    FACTS_TYPES,
};

struct double_free_facts {
    bool is_realloc;
    bool is_in_pool;
    /* Another module has allocated and freed the address between the two frees, from `later_allocation`. */
    bool was_address_reused;
    uint32_t later_allocation;
    /* The address held another block before this one. See STACK_EARLIER_ALLOC and STACK_EARLIER_FREE. */
    bool has_earlier_block;
    uint64_t earlier_size;
};

/* Where a pointer that is no block points. */
enum pointer_place {
    POINTER_UNMAPPED,
    POINTER_ON_STACK,
    POINTER_INSIDE_BLOCK,
    POINTER_IN_STATIC_DATA, /* of the finding's `library` */
    POINTER_IN_OTHER_MAPPING,
};

struct invalid_free_facts {
    bool is_realloc;
    bool is_in_pool;
    enum pointer_place place;
    uint64_t offset; /* into the block, or into the library's file */
    /* For static data of one copy of libstdc++: the module with the other copy, which freed it. */
    uint32_t other_libstdcxx;
};

/* The finding's `allocator` made the block, and its `freed_by` was given it. */
struct allocator_mismatch_facts {
    bool is_owner_guessed; /* the block is older than the tracing */
    /* The one of the two that a dlopen brought in, and its module. The finding's `library` is what that
     * dlopen asked for. Both are 0 if the program started with both allocators. */
    uint32_t late_allocator, late_module;
};

enum api_fault {
    API_WRONG_FUNCTION,
    API_WRONG_SIZE,
    API_WRONG_ALIGNMENT,
};

struct api_mismatch_facts {
    enum api_fault fault;
    enum api allocated_with, released_with;
    bool is_realloc;
    uint64_t alignment;                     /* that new was given */
    uint64_t stated_size, stated_alignment; /* that delete was given */
};

struct allocator_abort_facts {
    bool is_history_complete;
    bool may_be_in_python_pool;
    u32_vec allocator_libraries; /* loaded beside libc; listed only if the history is incomplete */
};

/* Where damaged bytes lie, as seen from a block. */
enum block_side {
    SIDE_NONE,
    SIDE_BEFORE,
    SIDE_INSIDE,
    SIDE_BEHIND,
};

struct damage_facts {
    enum damage_cause cause;
    enum evidence evidence;
    uint64_t address;       /* of the first damaged byte */
    bool has_suspect;       /* the examination named a block */
    bool is_block_known;    /* and the history has it */
    bool is_undecided;      /* the block is only one of several candidates, and is given as the other block */
    bool is_python_object;  /* as DAMAGE_PYTHON_OBJECT */
    bool is_faulting_write; /* the access that crashed is the bad write itself */
    uint64_t fault_address;
    /* A second block that explains the bytes as well. See STACK_OTHER_ALLOC. */
    enum block_side side_of_other_block;
    uint64_t other_size;
};

/* An access that a hardware watchpoint of --guard has caught. */
struct watched_access_facts {
    uint64_t address;
    bool is_read;
};

enum access_kind {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_JUMP,
};

enum crash_cause {
    CRASH_CAUSE_UNLOADED_LIBRARY, /* the finding's `library` */
    CRASH_CAUSE_RECURSION,
    CRASH_CAUSE_STACK_OVERFLOW, /* without a recursion */
    CRASH_CAUSE_NULL_POINTER,
    CRASH_CAUSE_SHORT_FILE,
    CRASH_CAUSE_NO_PAGE, /* SIGBUS in a mapping, for another reason than a file that is known to be short */
    CRASH_CAUSE_UNMAPPED,
    CRASH_CAUSE_NOT_PERMITTED,
    CRASH_CAUSE_UNKNOWN_ADDRESS, /* the processor did not report one */
    CRASH_CAUSE_ARITHMETIC,
    CRASH_CAUSE_ILLEGAL_INSTRUCTION,
    CRASH_CAUSE_BREAKPOINT,
    CRASH_CAUSE_OUR_BREAKPOINT,
    CRASH_CAUSE_PROBABLY_OUR_BREAKPOINT,
};

/* Whether all that is known of the crash is that its pointer was null or wild. */
static inline bool crash_cause_is_bad_pointer(enum crash_cause cause)
{
    return cause == CRASH_CAUSE_NULL_POINTER || cause == CRASH_CAUSE_UNMAPPED ||
           cause == CRASH_CAUSE_NOT_PERMITTED || cause == CRASH_CAUSE_UNKNOWN_ADDRESS;
}

struct crash_facts {
    enum crash_cause cause;
    enum access_kind access;
    enum fault_region region;
    uint32_t culprit;    /* the part of the stack that starts at the code to blame */
    uint32_t short_file; /* a text */
    uint32_t module;     /* that contains the fault's address */
    bool is_history_complete;
    bool may_be_in_python_pool;
};

struct abort_facts {
    struct abort_account account;
    bool is_at_throw;        /* STACK_MAIN is where the exception was first thrown */
    bool follows_heap_error; /* that has been reported before */
};

/* The child died in the finding's `library`. */
struct fork_crash_facts {
    uint32_t signal;
    uint32_t parent;
    uint32_t absent_tid; /* a thread of the parent */
    bool is_worker;      /* that thread was the library's own; otherwise it was running its initializer */
};

/* A once routine, a static local's initializer, or a library's constructors. */
struct initializer_facts {
    enum init_kind kind;
    uint32_t tid, stack;
    uint32_t module;   /* for constructors */
    uint32_t variable; /* for a once routine: its flag */
};

struct fork_in_init_facts {
    struct initializer_facts initializer;
    bool is_on_forking_thread;
};

struct cuda_after_fork_facts {
    uint32_t initializing_pid;
};

/* A call of fork() does not return. */
struct hung_fork_facts {
    bool is_in_signal_handler;
    bool is_in_initializer;
    struct initializer_facts initializer;
};

enum child_wait {
    CHILD_WAITS_FOR_LOCK,             /* that was held at the fork */
    CHILD_WAITS_FOR_POOL,             /* the worker threads of the finding's `library` */
    CHILD_WAITS_FOR_SIGNALLED_THREAD, /* it has woken a thread that only the parent has */
};

/* A forked child waits for a thread that the fork did not copy. The first blocked thread is the waiter. */
struct hung_child_facts {
    enum child_wait wait;
    uint32_t parent;
    bool was_fork_seen;
    bool was_parent_seen_at_fork; /* otherwise the parent's stacks were taken later */
    uint32_t absent_tid;          /* the parent's thread, or 0 if it is not known. See STACK_OWNER. */
    thread_view_vec candidates;   /* the parent's threads that may have held the lock */
};

/* Threads of one process cannot go on. The first blocked thread is the waiter. */
struct thread_deadlock_facts {
    size_t cycle_length; /* 0 if there is no cycle, but no thread is left to release the lock */
};

/* The blocked threads, of one process or several, wait for each other in a cycle. */
struct process_cycle_facts {
    /* A process that has only inherited what the first blocked thread waits for, or 0. */
    uint32_t inheriting_pid;
    bool may_have_hidden_waker; /* it is not proved that all who could end the waits are known */
    bool has_full_pipe;
    bool has_only_main_threads;
};

/* A process waits for work from a child that has died. The finding's `signal` killed it. */
struct lost_worker_facts {
    uint32_t child_pid, child_name; /* 0 if no death was seen, and only an idle pool suggests one */
};

/* asyncio tasks wait for each other. The finding's blocked tasks start with those of the cycle. */
struct task_cycle_facts {
    size_t cycle_length;
    size_t stuck_tasks; /* those, and all that wait behind them */
};

/* The first blocked thread has `stalled` in one callback of its event loop. */
struct blocked_loop_facts {
    uint32_t running_task; /* its name; 0 if the callback is no task's */
    uint32_t waiting_tasks;
};

enum reachability {
    REACHABILITY_UNKNOWN,
    REACHABLE,
    UNREACHABLE,
};

struct leak_facts {
    bool is_of_threads; /* the blocks are the stacks of threads that were never joined */
    bool is_in_cycle;   /* they and other lost blocks point at each other */
    uint64_t blocks;
    enum reachability reachability;
    struct amount indirect;    /* lost blocks that only these point at */
    uint64_t reachable_blocks; /* from the same stack, beside the lost ones */
};

struct out_of_memory_facts {
    event_vec figures;   /* the resident memory by part, and the limit */
    growth_vec grown;    /* the stacks that account for the most, largest first */
    uint64_t unsurveyed; /* those bytes of PART_OTHER that may be of any anonymous part */
};

/* `type` says which member is filled in. FACTS_DEAD_OWNER, FACTS_DESTROYED_CONDITION and FACTS_GIL_STARVATION
 * have none: their blocked threads say it all. */
struct facts {
    enum facts_type type;
    union {
        struct double_free_facts double_free;
        struct invalid_free_facts invalid_free;
        struct allocator_mismatch_facts allocator_mismatch;
        struct api_mismatch_facts api_mismatch;
        struct allocator_abort_facts allocator_abort;
        struct damage_facts damage;
        struct watched_access_facts watched_access;
        struct crash_facts crash;
        struct abort_facts abort;
        struct fork_crash_facts fork_crash;
        struct fork_in_init_facts fork_in_init;
        struct cuda_after_fork_facts cuda_after_fork;
        struct hung_fork_facts hung_fork;
        struct hung_child_facts hung_child;
        struct thread_deadlock_facts thread_deadlock;
        struct process_cycle_facts process_cycle;
        struct lost_worker_facts lost_worker;
        struct task_cycle_facts task_cycle;
        struct blocked_loop_facts blocked_loop;
        const struct job_verdict *stuck_job; /* one of the analysis's */
        struct leak_facts leak;
        struct out_of_memory_facts out_of_memory;
        struct device_refusal device_refusal;
    };
};

/* Whether the damage concerns a block that had been freed, as opposed to the edge of a live one. */
static inline bool cause_is_after_free(enum damage_cause cause)
{
    return cause == CAUSE_WRITE_AFTER_FREE || cause == CAUSE_USE_AFTER_FREE;
}
