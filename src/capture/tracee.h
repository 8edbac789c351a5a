/* Inside capture: its state, and what it keeps for each process. */
#pragma once

#include "base/files.h"
#include "capture/capture.h"
#include "capture/kernel.h"
#include "capture/probes.h"
#include "capture/target_memory.h"

#define LAYOUTS_KEPT 4

struct loaded_module {
    uint64_t start, end, bias;
    uint64_t inode; /* as /proc gives it */
    struct module_file *file;
    bool is_later_part; /* the kernel leaves the gaps in a program or a loader free for other memory */
};

typedef VEC(struct loaded_module) loaded_vec;

/* The stacks that BPF sends as hashes, for as long as a process has that layout. */
struct layout {
    uint32_t id;
    uint32_t references;
    struct map stacks;
    u64_vec unfinished; /* the keys that serve once */
    size_t unfinished_expired;
    struct map python_code, python_frames;
};

/* A thread of the parent, at the fork. */
struct absent_thread {
    uint32_t tid, inner_tid;
    uint64_t futex; /* that it waited on, or 0 */
    uint32_t futex_value;
    bool may_be_forker;
};

typedef VEC(struct absent_thread) absent_vec;

struct watchpoint {
    uint64_t block, end;
    uint8_t last_value; /* of the byte at `end` */
    fd_vec links;       /* one for each thread */
};

struct tracee {
    uint32_t pid;
    char name[16];
    bool is_traced;   /* or only looked at */
    bool is_silent;   /* it is not ours to report on */
    bool is_synced;   /* `loaded` is of the present program */
    bool is_stale;    /* a load or an exec may have been among lost records */
    bool is_launcher; /* our own child, before its exec */
    bool shares_layout;
    bool has_debugger, is_left_to_debugger;
    bool is_refused;             /* attaching to it has failed */
    bool has_shown_chunk_layout; /* a block has been freed whose header was as we expect */
    bool has_unknown_hooks;
    uint32_t hooked_allocator; /* the one that glibc passes its calls on to */
    bool is_forked;            /* and has not called exec since */
    loaded_vec loaded;         /* sorted */
    size_t last_loaded;
    struct layout *layouts[LAYOUTS_KEPT]; /* the newest first */
    uint32_t lost;
    uint64_t started; /* or called exec */
    uint64_t program_inode;
    uint32_t python; /* hw_python_setting(), once it is known */
    uint32_t python_attempts;
    uint32_t python_for_bpf;
    struct map python_calls; /* by tid */
    VEC(struct watchpoint) watchpoints;

    struct map watched; /* tid to struct watched_thread */
    uint64_t last_look_signature;
    bool was_looked_at;
    bool is_suspect;
    uint64_t suspect_since;
    bool seemed_gone;
    absent_vec at_own_fork;
    absent_vec absent;

    /* The sentinel's. */
    bool is_stranger; /* the model has not heard of it */
    bool is_dying;
    uint8_t sightings;
    int root; /* a descriptor + 1 */
    string_vec labels;
    struct module_file *program;
};

struct capture {
    struct capture_options options;
    const struct model *model;
    struct catalog *catalog;
    struct event_sink sink;
    struct probes *probes;
    struct kernel *kernel;
    struct modules modules;
    struct map tracees;
    struct tracee *latest;
    size_t traced_count;
    uint64_t origin; /* the clock at time 0 */
    uint64_t time;
    uint64_t next_watch, next_chores, next_release;
    size_t files_at_release;
    uint64_t idle_wait;
    u32_vec last_path; /* the latest new stack and its callers, outermost first */
    bool has_seen_generated_code;
    uint64_t lost_reported;
    struct map blind_spots; /* texts already sent */
};

/* Stamps the event with the latest time seen. */
void capture_emit(struct capture *capture, struct event event);
/* For the hot path: copying an event that has just been filled in stalls the processor. */
void capture_emit_in_place(struct capture *capture, struct event *event);
void capture_advance(struct capture *capture, uint64_t clock);
void capture_blind_spot(struct capture *capture, const char *format, ...) PRINTF_LIKE(2, 3);
/* What came before, in this process, cannot be trusted. */
void capture_distrust(struct capture *capture, const struct tracee *tracee);
/* Releases the thread that the record holds. A nonzero `layout` becomes its process's. */
void capture_answer(struct capture *capture, const struct hw_record *record, uint32_t layout);
void capture_check_rewrites(struct capture *capture);
/* In file_release.c. Closes files that no process uses any more, if that is due. */
void capture_release_files(struct capture *capture);

/* In records.c. */
void capture_handle_record(void *capture, const struct hw_record *record, size_t size);

struct tracee *tracee_find(const struct capture *capture, uint32_t pid);
struct tracee *tracee_add(struct capture *capture, uint32_t pid, bool is_traced);
/* Announces a process that we found running. */
void tracee_introduce(struct capture *capture, struct tracee *tracee);
/* The same, with its modules as thread `tid` sees them and what a fork has left behind. */
void tracee_meet(struct capture *capture, struct tracee *tracee, uint32_t tid);
void tracee_emit_labels(struct capture *capture, const struct tracee *tracee, const string_vec *labels);
void tracee_free(struct tracee *tracee);
void tracee_remove(struct capture *capture, struct tracee *tracee);
void tracee_inherit(struct tracee *child, struct tracee *parent, uint32_t layout);
/* At exec and at exit. */
void tracee_drop_image(struct tracee *tracee);
/* Notes a blind spot if the process's allocations cannot be seen. */
void tracee_check_coverage(struct capture *capture, const struct tracee *tracee);
struct layout *tracee_layout(struct tracee *tracee, uint32_t id);

/* In mappings.c. */
struct sync_result {
    bool has_added, has_removed;
    bool has_new_probes;
};

/* Where a file lies whose code at `offset` is mapped at `start`. Fails if `file` is NULL or unreadable. */
bool loaded_module_place(struct loaded_module *module, struct module_file *file, uint64_t inode,
                         uint64_t start, uint64_t offset);
/* Appends the image as one part for each run of segments. */
void loaded_append_parts(loaded_vec *modules, const struct loaded_module *image);
/* Its EVENT_MAP, which still lacks the pid. */
struct event loaded_module_event(const struct loaded_module *module, uint32_t tid, uint32_t stack);
/* Brings `loaded` up to date as thread `tid` sees it, and probes what is new. `stack` is the load's. */
struct sync_result tracee_sync(struct capture *capture, struct tracee *tracee, uint32_t tid, uint32_t stack);
/* Puts probes back that the kernel has dropped, as it does for a set-user-ID program. */
void tracee_verify_probes(struct capture *capture, struct tracee *tracee, uint32_t tid);
/* Up to 2.33, glibc passes its calls on to whatever __free_hook and its kin point at. */
void tracee_read_hooks(struct capture *capture, struct tracee *tracee, uint32_t tid);
const struct loaded_module *tracee_module_at(struct tracee *tracee, uint64_t address);
/* The address of a variable in the first module that has it, or 0. */
uint64_t tracee_variable(const struct tracee *tracee, enum variable variable);
bool tracee_is_shared_memory(uint32_t tid, uint64_t address);
