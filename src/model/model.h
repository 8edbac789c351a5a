/* What is known about the traced processes, built from events alone. */
#pragma once

#include "model/blind_spots.h"
#include "model/catalog.h"
#include "model/event.h"
#include "model/footprint.h"
#include "model/heap.h"
#include "model/own_mappings.h"

struct mapping {
    uint64_t start, end, bias;
    uint32_t module;
    uint32_t allocator;
    uint32_t load_stack, unload_stack;
    uint32_t first_of_load; /* the module that the dlopen asked for; this one may be a dependency */
    uint32_t order;         /* of loading */
    bool is_later_part;     /* of an image that has a gap, in which other memory may lie */
};

/* An address space. vfork shares one between two processes. */
struct space {
    uint32_t references;
    struct heap heap;
    struct heap pools; /* the blocks of declared pools, which lie inside others */
    struct own_mappings own_mappings;
    struct map ended_threads;     /* by thread pointer: where it was started, plus one */
    bool is_scanned;              /* for leaks */
    VEC(struct mapping) mappings; /* sorted */
    VEC(struct mapping) unloaded; /* the latest last */
    uint32_t loads;
    uint32_t overflow_writer; /* the latest stack that --guard has caught past the end of a block */
    bool has_had_threads;
    bool is_seen_from_start;
    bool has_only_silent_damage; /* writes to freed blocks, which the allocator has not noticed */
    uint64_t main_stack_start, main_stack_end;
    uint32_t module_flags; /* of every module that it ever had */
    bool is_heap_broken;   /* after a first error, crashes in the allocator are its consequences */
};

struct initializer {
    uint64_t word;
    uint32_t tid;
    uint32_t stack;
    uint32_t module; /* for a constructor, the library; 0 until it is loaded */
    enum init_kind kind;
};

typedef VEC(struct initializer) initializer_vec;

/* A thread at one moment. See EVENT_THREAD_STATE. */
struct thread_view {
    uint32_t tid;
    uint32_t stack;
    struct thread_id owner;
    uint16_t flags;
    enum wait_kind wait;
    uint64_t address;
    uint64_t stalled;
    uint64_t running_once;
    uint32_t spawn_stack;
    uint32_t runtime; /* the module that started it */
    uint32_t pid;
    uint32_t first_link, links; /* in its snapshot's list */
};

typedef VEC(struct thread_view) thread_view_vec;

/* A process as the latest EVENT_FAMILY has it. */
struct standing {
    thread_view_vec threads;
    event_vec links;
    uint16_t flags; /* of its snapshot */
};

/* A child that a signal has killed, other than one that asks it to end. */
struct lost_child {
    uint32_t pid, name, signal;
    uint64_t time;
};

/* A fork, and the parent as it was then. The children that it concerns share it. */
struct fork_scene {
    uint32_t references;
    bool has_snapshot;
    bool is_at_fork;              /* or the threads were seen later */
    struct map worker_of_runtime; /* a module, to a thread of `left_behind` that it started */
    uint32_t parent;
    uint32_t forker;
    uint32_t stack;
    thread_view_vec left_behind;
    initializer_vec initializers;
};

/* A thread's latest free that history could not vouch for, and what was on record before it. */
struct unverified_free {
    struct event release;
    struct block block;
    bool has_block;
};

struct thread {
    uint32_t spawn_stack, runtime;           /* where it came from */
    uint32_t next_spawn_stack, next_runtime; /* the same for the thread that it is starting */
    bool is_unsettled;
    bool is_hang_reported, is_possible_hang_reported;
    struct fork_scene *fork; /* while it is in fork() */
    u64_vec touched_during_fork;
    struct unverified_free unverified_free;
};

struct cuda_use {
    uint32_t pid; /* that initialized it; 0 if none has */
    uint32_t stack;
    uint32_t fork_stack; /* the first fork since */
    bool is_reported;
};

struct process {
    uint32_t pid;
    uint32_t parent;
    uint32_t name;
    struct space *space;
    struct map threads;
    u32_vec labels;
    initializer_vec initializers;
    struct fork_scene *origin; /* if fork() made it, and it has not called exec */
    thread_view_vec snapshot;  /* the states that the next EVENT_SNAPSHOT will close */
    event_vec links;           /* those that go with them */
    struct standing standing;
    struct lost_child lost_child; /* the latest */
    uint32_t fork_stack;          /* that made it; this outlasts an exec */
    struct event damage;
    uint32_t object_type; /* see EVENT_OBJECT_TYPE */
    uint32_t crash_stack;
    bool has_crash_finding;
    struct cuda_use cuda;
    uint32_t unsettled_threads;
    uint64_t settled_by;
    uint32_t forks_under_way;
    uint64_t resident;
    struct footprint *footprint; /* the model's, or NULL */
};

struct killed_process {
    uint32_t pid, name, signal;
    uint32_t stack; /* where it raised the signal, if it did */
};

struct model {
    struct catalog *catalog;
    struct map processes;
    struct process *latest;
    struct heap_history history, pool_history;
    VEC(struct footprint *) footprints;
    event_vec leaks;
    u32_vec unscanned; /* the names of programs that left blocks and were not searched for leaks */
    uint64_t resident, peak_resident; /* of all processes together */
    uint64_t time;
    uint64_t hang_timeout;
    uint64_t started_at; /* by the wall clock */
    uint32_t host;
    uint32_t command, command_pid; /* see EVENT_COMMAND */
    uint16_t session_flags;
    uint64_t events; /* allocations and frees */
    uint64_t lost;
    blind_spot_vec blind_spots;
    VEC(struct killed_process) killed;
    bool allocator_used[MAX_ALLOCATORS + 1];
};

struct process *model_find_process(const struct model *model, uint32_t pid);
/* Adds it if it is not there yet. */
struct thread *process_thread(struct process *process, uint32_t tid);

bool signal_asks_to_end(uint32_t signal);
/* Of its blocks and its own mappings. */
uint64_t space_live_bytes(const struct space *space);

/* Of those that were called. */
string_vec model_allocator_names(const struct model *model);

const struct mapping *space_find_mapping(const struct space *space, uint64_t address);
/* The latest that has had the address. */
const struct mapping *space_find_unloaded(const struct space *space, uint64_t address);
const struct mapping *space_find_allocator(const struct space *space, uint32_t allocator);
const struct initializer *initializers_find(const initializer_vec *initializers, uint64_t word);
struct event thread_view_to_event(const struct thread_view *view);
