/* The kernel's half of a session: the loaded BPF programs, the maps that we share with them, and the ring
 * buffer through which they send *records* (records.h).
 *
 * A record may have *paused* its thread, which then waits until we resume it or PAUSE_LIMIT has passed. An
 * *epoch* names one arrangement of code in a process, and keys the unwind rules and stacks that BPF has
 * cached for it.
 *
 * A struct kernel owns the programs, the maps and the mappings of those. Other code may use the mapped memory
 * and the descriptors until kernel_close(). kernel.c loads and closes it, kernel_ring.c has the ring and the
 * pauses, kernel_maps.c the maps, and kernel_iterators.c the lists of threads and processes. */
#pragma once

#include "base/map.h"
#include "freed.h"
#include "maps.h"
#include "probe/known_stacks.h"
#include "probe/programs.h"
#include "probe/record_tails.h"
#include "records.h"
#include "rules.h"
#include "target/target.h"

/* The record, whose size includes what follows it, is good only during the call. */
typedef void record_handler(void *context, const struct hw_record *record, size_t size);

struct kernel {
    struct tracer_bpf *object;
    enum kernel_support support;

    /* Memory that BPF uses at the same time. All but `control` are NULL in a mode that does not need them. */
    struct hw_control *control;
    struct hw_site_table *sites;
    struct hw_rule_bucket *rules;
    const struct hw_freed *freed;

    /* The descriptors of programs that other modules attach or run, in the modes that have them. */
    int entry_program, return_program; /* for uprobes */
    int wait_program;                  /* for uprobes too: it carries out a pause */
    int write_program;                 /* for watchpoints */
    int fault_program;                 /* see fault_events.h */
    int count_program;                 /* see removal.h */
    bool waits_on_return;              /* a return probe may pause its thread too */

    struct ring_buffer *ring;          /* NULL with KERNEL_SNAPSHOTS */
    struct short_pauses *short_pauses; /* may be NULL */
    record_handler *handle;
    void *handler_context;
    struct map unfinished_records; /* by thread: a byte_vec of the parts so far; see struct hw_part */
    size_t drain_budget;           /* that a drain may still handle; if any remain, it emptied the ring */

    uint32_t last_epoch;
    struct known_stacks known_stacks;
    uint64_t failures; /* of our own updates of the maps */
};

/* Loads the best build that the kernel accepts, and attaches its tracepoints. On failure it logs what is
 * wrong and how to put it right, and returns NULL. */
struct kernel *kernel_open(const struct kernel_options *options, record_handler *handle, void *context);
/* Accepts NULL. Paused threads go on. */
void kernel_close(struct kernel *kernel);

/* The ring and the pauses. */

/* These two are steps of kernel_open() and kernel_close(). The second needs no success of the first. */
bool kernel_ring_open(struct kernel *kernel);
void kernel_ring_close(struct kernel *kernel);
/* Passes the records in the ring to the handler, up to a bounded number, and returns how many there were. */
size_t kernel_drain(struct kernel *kernel);
/* Sleeps until a record needs attention, `other_fd` is readable or the time is up. Returns true in the second
 * case. */
bool kernel_wait(struct kernel *kernel, int other_fd, uint64_t timeout);
/* Resumes the thread that the record has paused, if any. `epoch` and `python` are as in struct hw_resume. */
void kernel_resume(struct kernel *kernel, const struct hw_record *record, uint32_t epoch, uint32_t python);
/* Whether the record's pause has been ended: by us, or because its thread was killed. */
bool kernel_is_resumed(const struct kernel *kernel, const struct hw_record *record);
/* Whether the record's thread is sure to be waiting still. */
bool kernel_is_paused(const struct kernel *kernel, const struct hw_record *record);
/* Keeps paused threads waiting for another PAUSE_LIMIT. Call it often during a long task. */
void kernel_stay_paused(struct kernel *kernel);

/* BPF's caches of unwind rules and stacks. */

/* Returns an epoch that no process has had. */
uint32_t kernel_new_epoch(struct kernel *kernel);
/* Makes BPF forget the rules and stacks of a process. What it sends next counts as after a loss. */
void kernel_renew_epoch(struct kernel *kernel, uint32_t pid);
/* Tells BPF how to unwind at `ip`. Returns false if it had that rule already. */
bool kernel_cache_rule(struct kernel *kernel, uint32_t epoch, uint64_t ip, enum hw_rule_kind kind,
                       struct hw_frame frame);
/* Call this for each stack that BPF has sent whole: see known_stacks.h. */
void kernel_count_stack(struct kernel *kernel, bool is_repeated);

/* What BPF is to look out for. */

/* Sets whether the sentinel waits for the next start of the program that has this key. */
void kernel_await_program(struct kernel *kernel, uint64_t program, bool is_awaited);
/* The key is a stack's hash or an hw_block_key(). From now on, an allocation from that stack pauses its
 * thread, or the free of that block does. */
void kernel_guard(struct kernel *kernel, uint64_t key);

/* BPF's map of the traced processes. BPF adds their children itself. `python` is a setting of python.h. */

/* Returns false if the process is there already, or the map is full. */
bool kernel_add_process(struct kernel *kernel, uint32_t pid, uint32_t python);
/* The same, for a process whose calls BPF is to ignore for now: see trace/probing/withdrawal.h. */
bool kernel_add_withdrawn_process(struct kernel *kernel, uint32_t pid);
void kernel_remove_process(struct kernel *kernel, uint32_t pid);
bool kernel_has_process(const struct kernel *kernel, uint32_t pid);
bool kernel_is_withdrawn(const struct kernel *kernel, uint32_t pid);
void kernel_set_withdrawn(struct kernel *kernel, uint32_t pid, bool is_withdrawn);
void kernel_set_python(struct kernel *kernel, uint32_t pid, uint32_t python);
/* Stops the sentinel from sampling the process's faults. */
void kernel_ignore_process(struct kernel *kernel, uint32_t pid);
/* Returns the map's descriptor, which stays the kernel object's. */
int kernel_process_map(const struct kernel *kernel);

/* Lists. The caller frees each vector. */

/* Returns the traced processes, also those whose fork is still in the ring. One may be listed more
 * than once. */
u32_vec kernel_list_processes(const struct kernel *kernel);
/* The same, without those that are withdrawn. */
u32_vec kernel_list_probed_processes(const struct kernel *kernel);
/* Returns the threads of any process without stopping them, or with a pid of 0 those of the host. It always
 * sets errno: to 0 on success, which includes an empty list for a process that has gone. */
hw_thread_vec kernel_list_threads(const struct kernel *kernel, uint32_t pid);

typedef VEC(struct hw_process_figures) process_figures_vec;
/* For the sentinel. Returns the figures of each process of the host. */
process_figures_vec kernel_measure_processes(const struct kernel *kernel);
