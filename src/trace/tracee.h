/* What the tracer keeps for each process, in parts that each have one owner. */
#pragma once

#include "examine/process.h"
#include "probe/memory_keeper.h"
#include "trace/stack_cache.h"
#include "trace/watchpoints.h"

/* How glibc behaves in this process; code_sync.c reads the hooks. */
struct heap_habits {
    bool has_shown_chunk_layout; /* a block has been freed whose header was as we expect */
    bool has_unknown_hooks;
    uint32_t hooked_allocator; /* the one that glibc passes its calls on to */
};

/* hang_monitor.c's. */
struct hang_state {
    struct map watched; /* tid to struct watched_thread */
    uint64_t last_snapshot_signature;
    bool has_had_snapshot;
    bool is_suspect;
    uint64_t suspect_since;
    bool seemed_gone;
    absent_vec at_own_fork;
};

/* sentinel.c's: what it could not learn any more after a crash. */
struct sighting {
    bool is_stranger; /* the model has not heard of it */
    bool is_dying;
    uint8_t sightings;
    int root; /* a descriptor + 1 */
    string_vec labels;
    struct module_file *program;
};

struct tracee {
    uint32_t pid;
    char name[16];
    bool is_traced;   /* or only watched for hangs */
    bool is_silent;   /* it is not ours to report on */
    bool is_stale;    /* a load or an exec may have been among lost records */
    bool is_launcher; /* our own child, before its exec */
    bool has_debugger, is_left_to_debugger;
    bool is_refused;         /* attaching to it has failed */
    bool shares_memory;      /* with its parent, until it calls exec */
    bool is_ending;          /* it has called _exit */
    bool children_call_exec; /* as the latest has */
    uint32_t forked_by;
    uint64_t keep_memory_at; /* or 0 */
    uint32_t lost;
    uint64_t started; /* or called exec */
    uint64_t program_inode;
    uint32_t python_for_bpf;

    struct examined_process examined; /* its image, its Python runtime and what a fork has left behind */
    struct stack_cache stacks;
    struct heap_habits heap;
    watchpoint_vec watchpoints;
    struct kept_memory kept;
    uint32_t lifetime_at_exit;
    VEC(struct event) at_exit; /* damage that stands only if no other thread takes the block meanwhile */
    struct hang_state hang;
    struct sighting sighted;
};

void tracee_inherit(struct tracee *child, struct tracee *parent, uint32_t epoch);
/* At exec and at exit. */
void tracee_forget_program(struct tracee *tracee);
void tracee_free(struct tracee *tracee);
