/* What the tracer keeps for each process, in parts that each have one owner. */
#pragma once

#include "examine/heap/heap_exam.h"
#include "examine/memory/leak_scan.h"
#include "examine/memory/page_owners.h"
#include "examine/memory/sampled_pages.h"
#include "examine/process.h"
#include "target/memory_copy.h"
#include "trace/heap/watchpoints.h"
#include "trace/probing/sent_code.h"
#include "trace/stacks/stack_cache.h"

/* It stands only if the calls that other threads were still making do not explain it. */
struct exit_damage {
    struct compared_block block;
    event_vec events;
};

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
    uint64_t family_signature; /* 0 unless it may be waiting for another process for good */
    uint64_t examined_family_signature;
    bool has_had_snapshot;
    bool is_suspect;
    uint64_t suspect_since;
    bool seemed_gone;
    absent_vec at_own_fork;
};

/* sentinel.c's: what it could not learn any more after a crash. */
struct sighting {
    bool is_stranger; /* the model has not heard of it */
    uint8_t sightings;
    int root; /* a descriptor + 1 */
    string_vec labels;
    uint32_t parent;
    uint64_t start_time;
    uint64_t aborted_at;
    struct hw_process_context *surroundings; /* while it is dying */
    uint64_t program;
};

/* standing_growth.c's. */
struct standing_growth {
    struct sampled_pages pages;
    uint64_t anonymous, least_anonymous; /* the second is 0 until it has been measured */
    uint32_t listed_epoch;
};

/* resident.c's and growth.c's. */
struct memory_watch {
    uint64_t resident;          /* as last told */
    uint64_t gap, surveyed_gap; /* between that and its blocks: at the last sample, and at the last survey */
    uint64_t image_read_at;
    uint64_t mapped_file_at; /* by the clock; 0 once the image has been read after that */
    struct page_owners *pages;
};

/* leak_check.c's: the scans at the exit, until it is known which holds. */
struct exit_scans {
    struct leak_scan exact, careful;
    bool is_beyond_doubt;
    bool has_later_calls;
};

/* crashes.c's: the memory that BPF sends ahead of a fault's record. */
struct crash_copy {
    struct memory_copy memory;
    bool has_changed; /* another thread sent a record meanwhile, so the pages may not agree with each other */
};

/* withdrawal.c's. */
struct breakpoint_state {
    bool is_withdrawn;
    bool may_have_read_one;   /* it was withdrawn only after it had the chance to */
    uint64_t checked_program; /* the inode that was examined while the process was paused at its exec */
    uint64_t retry_at;        /* when a withdrawn process is to be examined afresh, or 0 */
};

struct tracee {
    uint32_t pid;
    char name[16];
    bool is_traced;   /* or only watched for hangs */
    bool is_silent;   /* it is not ours to report on */
    bool is_stale;    /* a load or an exec may have been among lost records */
    bool is_launcher; /* our own child, before its exec */
    bool has_debugger, is_left_to_debugger;
    bool is_refused;    /* attaching to it has failed */
    bool shares_memory; /* with its parent, until it calls exec */
    bool is_ending;     /* it has called _exit */
    uint32_t lost;
    uint64_t covered_at; /* by the clock, where nothing pauses: until then its probes were missing or going
                            back in */
    uint64_t started;    /* or called exec */
    uint64_t program_inode;
    uint32_t python_for_bpf;
    uint64_t python_sought_at; /* where no thread pauses for that */

    struct examined_process examined; /* its image, its Python runtime and what a fork has left behind */
    struct stack_cache stacks;
    sent_area_vec sent_areas; /* ahead of the record of a load */
    struct breakpoint_state breakpoints;
    struct heap_habits heap;
    watchpoint_vec watchpoints;
    struct crash_copy *crash_copy; /* or NULL */
    struct exit_damage *at_exit;   /* or NULL */
    struct hang_state hang;
    struct sighting sighted;
    struct standing_growth grown;
    struct memory_watch memory;
    struct exit_scans leaks;
};

void tracee_inherit(struct tracee *child, struct tracee *parent, uint32_t epoch);
void tracee_drop_crash_copy(struct tracee *tracee);
/* At exec and at exit. */
void tracee_forget_program(struct tracee *tracee);
void tracee_free(struct tracee *tracee);
