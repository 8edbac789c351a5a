/* The model: what is known about the traced processes, built from events alone.
 *
 *     model --> process --> thread
 *                 |  +----> fork_state     the parent at the fork; shared with the parent's other descendants
 *                 +-------> space          an address space; shared only after a vfork
 *                             +--> heap, pools, mappings
 *
 * Each owns what it points at, and the two that are shared count their references. The catalog is borrowed.
 * Fields called `name`, `stack`, `module` or `allocator`, or that end so, are ids in the catalog.
 *
 * apply.h changes the model for each event. Detectors see an event before that happens. They read the model,
 * and keep in it what they must remember about a process, such as what they have reported. */
#pragma once

#include "model/abort_account.h"
#include "model/blind_spots.h"
#include "model/catalog.h"
#include "model/cluster.h"
#include "model/devices.h"
#include "model/event.h"
#include "model/footprint.h"
#include "model/heap.h"
#include "model/own_mappings.h"
#include "model/tasks.h"

/* A module as it is loaded into an address space. */
struct mapping {
    uint64_t start, end;
    uint64_t bias; /* what the loader has added to the file's own addresses */
    uint32_t module;
    uint32_t allocator;                /* one that the module defines, or 0 */
    uint32_t load_stack, unload_stack; /* of the dlopen and the dlclose, if they were seen */
    uint32_t first_of_load; /* the module that the dlopen asked for; this one may be a dependency */
    uint32_t order;         /* how many were loaded before it */
    bool is_later_part;     /* of an image that has a gap, in which other memory may lie */
};

/* An address space. vfork shares one between two processes. */
struct space {
    uint32_t references;
    struct heap heap;
    struct heap pools; /* the blocks of declared pools, which lie inside the heap's */
    struct own_mappings own_mappings;
    struct map ended_threads;     /* by thread pointer: the stack that started the thread, plus one */
    bool is_scanned;              /* it has been searched for leaks */
    VEC(struct mapping) mappings; /* sorted by address */
    VEC(struct mapping) unloaded; /* the last few, and the latest last */
    uint32_t loads;               /* how many mappings it has ever had */
    uint32_t overflow_writer;     /* the latest stack that --guard has caught past the end of a block */
    bool has_had_threads;         /* other than the main one */
    bool is_exec_seen;            /* the session has followed heap calls since before its exec */
    bool is_seen_from_start;      /* it has been traced since its exec, without a gap */
    bool has_only_silent_damage;  /* writes to freed blocks, which the allocator has not noticed */
    uint64_t main_stack_start, main_stack_end;
    uint32_t module_flags; /* of every module that it ever had */
    bool is_heap_broken;   /* after a first error, crashes in the allocator are its consequences */
};

/* A one-time initialization that a thread has begun and not finished: a pthread_once routine, the constructor
 * of a C++ static, or a dlopen with its library's constructors. */
struct initializer {
    uint64_t
        word; /* the address of the once's or the static's control word; for a dlopen, one on the stack */
    uint32_t tid;
    uint32_t stack;  /* where it was entered */
    uint32_t module; /* for a dlopen, the library; 0 until it is loaded */
    enum init_kind kind;
};

typedef VEC(struct initializer) initializer_vec;

/* A thread at one moment. The fields up to `running_once` are those of its EVENT_THREAD_STATE. */
struct thread_view {
    uint32_t tid;
    uint32_t stack;
    uint32_t name;
    struct thread_id owner;
    uint16_t flags;
    enum wait_kind wait;
    uint64_t address;
    uint64_t stalled;
    uint64_t running_once;
    uint32_t spawn_stack; /* of the pthread_create that started it */
    uint32_t runtime;     /* the module that started it, such as an OpenMP library */
    uint32_t pid;
    uint32_t first_link, links; /* the index and the count of its EVENT_WAIT_LINKs, in its snapshot's list */
    uint32_t details;           /* how many EVENT_THREAD_DETAILs follow those there */
};

typedef VEC(struct thread_view) thread_view_vec;

/* A process's snapshot, kept until an EVENT_FAMILY says that its relatives' have arrived too. */
struct family_snapshot {
    thread_view_vec threads;
    event_vec links;
    uint16_t flags; /* of its snapshot */
};

/* A child that a signal has killed, other than one that asks it to end. */
struct lost_child {
    uint32_t pid, name, signal;
    uint64_t time;
};

/* A fork, and the state of the parent at that moment. The thread that forks has a reference until fork()
 * returns, and so has each process that the fork has left without those threads. */
struct fork_state {
    uint32_t references;
    uint32_t parent; /* a pid */
    uint32_t forker; /* the tid of the thread that called fork(), or 0 if that was before we came */
    uint32_t stack;  /* of that call, or 0 if it was not seen */

    bool has_snapshot;            /* without one, the fields below are empty */
    bool is_at_fork;              /* the snapshot is from the moment of the fork, and not from later */
    thread_view_vec left_behind;  /* the parent's other threads, which the child does not have */
    struct map worker_of_runtime; /* by module: a thread in `left_behind` that the module started */
    initializer_vec initializers; /* those that were running in the parent */
};

/* A thread's latest free that could be proved neither right nor wrong, and what was on record before it. If
 * the allocator dies in that free, it is judged again. */
struct unverified_free {
    struct event release;
    struct block block;
    bool has_block;
};

struct thread {
    uint32_t spawn_stack, runtime;           /* see struct thread_view */
    uint32_t next_spawn_stack, next_runtime; /* the same for the thread that it is starting */
    bool may_be_in_unseen_call;              /* an allocator call that began before the probes were there */
    bool is_hang_reported, is_possible_hang_reported;
    struct fork_state *fork;     /* while it is in fork(), else NULL */
    u64_vec touched_during_fork; /* the blocks that other threads have allocated or freed meanwhile */
    struct unverified_free unverified_free;
};

/* A fault inside an allocator that went to a handler, and the EVENT_DAMAGE that came with it, if any. */
struct handled_fault {
    struct event crash, damage;
};

/* Who initialized CUDA. A child inherits this, and cannot use what its parent has initialized. */
struct cuda_use {
    uint32_t pid;        /* 0 if no process has */
    uint32_t stack;      /* of the call that did it */
    uint32_t fork_stack; /* of the first fork since */
    bool has_no_device;  /* the attempt has failed, so there is no state that a fork could break */
    bool is_reported;
};

/* An exec resets all but `pid`, `parent`, `labels` and `fork_stack`. */
struct process {
    uint32_t pid;
    uint32_t parent; /* a pid */
    uint32_t name;
    uint32_t script; /* a text: see EVENT_SCRIPT */
    struct space *space;
    struct map threads; /* by tid: a struct thread, for those that an event has needed one for */
    u32_vec labels;     /* texts: see EVENT_LABEL */
    initializer_vec initializers;
    struct fork_state *birth_fork; /* if fork() made it, and it has not called exec */
    thread_view_vec snapshot;      /* the states that the next EVENT_SNAPSHOT will close */
    event_vec links;               /* the EVENT_WAIT_LINKs that go with them */
    struct family_snapshot family_snapshot;
    struct task_list tasks;
    struct map locals;                  /* see locals.h */
    struct lost_child lost_child;       /* the latest; its pid is 0 if there is none */
    uint32_t fork_stack;                /* of the fork that made it */
    struct event damage;                /* the EVENT_DAMAGE that explains the next EVENT_CRASH, or zeros */
    uint32_t object_type;               /* see EVENT_OBJECT_TYPE */
    struct abort_account abort;         /* what explains the next EVENT_CRASH */
    uint32_t crash_stack;               /* of the latest crash, unless a finding tells of that */
    struct handled_fault handled_fault; /* the latest */
    event_vec clues;                    /* to the next EVENT_CRASH */
    bool has_crash_finding;
    struct cuda_use cuda;
    device_vec devices;            /* the model owns them */
    struct device_refusal refusal; /* the latest, while it is not known whether the process survives it */
    bool has_refusal, is_refusal_reported;
    uint32_t threads_in_unseen_calls; /* how many have `may_be_in_unseen_call` */
    uint64_t unseen_calls_end_by;     /* the time by which those calls are taken to have returned */
    uint32_t forks_under_way;         /* how many threads have a `fork` */
    uint64_t resident;                /* bytes, by the latest EVENT_RESIDENT */
    struct footprint *footprint;      /* the model owns it; NULL until there is a figure */
};

/* A process that a signal has ended. */
struct killed_process {
    uint32_t pid, name, signal;
    uint32_t stack; /* where it raised the signal, if it did */
};

struct model {
    struct catalog *catalog;
    struct map processes;   /* by pid: a struct process, for each that is being traced */
    struct process *latest; /* a cache for model_process(), or NULL */
    struct heap_history history, pool_history;
    VEC(struct footprint *) footprints; /* of some ended processes too */
    device_vec devices;                 /* the same */
    struct cluster cluster;
    event_vec leaks;   /* every EVENT_LEAK */
    u32_vec unscanned; /* the names of programs that left blocks and were not searched for leaks */
    uint64_t resident, peak_resident; /* of all processes together */
    uint64_t time;                    /* of the latest event */

    /* From the latest EVENT_SESSION and EVENT_COMMAND. */
    uint64_t hang_timeout;
    uint64_t started_at;
    uint32_t host;
    uint32_t command, command_pid;
    uint16_t session_flags;

    uint64_t events; /* how many allocations and frees there were */
    uint64_t lost;   /* how many events are known to be lost */
    blind_spot_vec blind_spots;
    VEC(struct killed_process) killed;
    bool allocator_used[MAX_ALLOCATORS + 1]; /* by id: whether it has been called */
};

/* The text by which a user knows it. */
static inline uint32_t process_title(const struct process *process)
{
    return process->script ? process->script : process->name;
}

/* Returns NULL if the process is not known, or has ended. */
struct process *model_find_process(const struct model *model, uint32_t pid);
/* Returns the thread, and adds it if it is not there yet. A tid of 0 is the main thread. */
struct thread *process_thread(struct process *process, uint32_t tid);
/* Whether it is one of the process's threads, and has not ended. */
bool process_has_thread(const struct process *process, uint32_t tid);

/* Whether the signal is an ordinary way to end a process, as pipelines and service managers do. */
bool signal_asks_to_end(uint32_t signal);
/* Whether the profile has pages that stacks have made resident, and not traced blocks. */
static inline bool model_profile_is_of_growth(const struct model *model)
{
    return model->session_flags & (SESSION_OF_MEMORY | SESSION_WITHOUT_HEAP);
}

/* Returns the bytes in the space's own live blocks and own mappings. */
uint64_t space_live_bytes(const struct space *space);

/* Returns the names of the allocators that were called, sorted and each once. The caller frees them. */
string_vec model_allocator_names(const struct model *model);

/* These four return NULL if there is none. The result is good until the next event. */

/* Finds the loaded module that has the address. */
const struct mapping *space_find_mapping(const struct space *space, uint64_t address);
/* Finds the module that had the address and was unloaded most recently. */
const struct mapping *space_find_unloaded(const struct space *space, uint64_t address);
/* Finds the module that was loaded first among those that define the allocator. */
const struct mapping *space_find_allocator(const struct space *space, uint32_t allocator);
const struct initializer *initializers_find(const initializer_vec *initializers, uint64_t word);

/* Returns the EVENT_THREAD_STATE that would give this view. The caller fills in the pid. */
struct event thread_view_to_event(const struct thread_view *view);
