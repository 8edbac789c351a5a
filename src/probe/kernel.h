/* The loaded BPF object: its programs, the maps that we share with it, and the ring. */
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

typedef void record_handler(void *context, const struct hw_record *record, size_t size);

struct kernel {
    struct tracer_bpf *object;
    enum kernel_support support;
    struct hw_control *control;
    struct hw_site_table *sites;
    struct hw_rule_bucket *rules;
    const struct hw_freed *freed;
    int entry_program, return_program, wait_program, write_program, fault_program, count_program;
    bool waits_on_return;
    struct ring_buffer *ring;
    record_handler *handle;
    void *handler_context;
    struct map unfinished_records; /* by thread: see struct hw_part */
    size_t records_left;           /* in this drain */
    uint32_t last_epoch;
    struct known_stacks known_stacks;
    uint64_t failures; /* of our own updates of the maps */
};

/* Logs what is wrong and how to put it right. */
struct kernel *kernel_open(const struct kernel_options *options, record_handler *handle, void *context);
void kernel_close(struct kernel *kernel);

/* Handles a bounded number of records, and returns how many. */
size_t kernel_drain(struct kernel *kernel);
/* Until a record needs attention, `other_fd` is readable (then true), or the time is up. */
bool kernel_wait(struct kernel *kernel, int other_fd, uint64_t timeout);
/* Releases the thread that the record has paused, if any. The rest is as in struct hw_resume. */
void kernel_resume(struct kernel *kernel, const struct hw_record *record, uint32_t epoch, uint32_t python);
/* Whether the record's pause has been ended: by us, or because its thread was killed. */
bool kernel_is_resumed(const struct kernel *kernel, const struct hw_record *record);
/* Whether the record's thread is sure to be waiting still. */
bool kernel_is_paused(const struct kernel *kernel, const struct hw_record *record);
uint32_t kernel_new_epoch(struct kernel *kernel);
/* Returns whether it is new. */
bool kernel_cache_rule(struct kernel *kernel, uint32_t epoch, uint64_t ip, enum hw_rule_kind kind,
                       struct hw_frame frame);
/* For each that BPF has sent whole. */
void kernel_count_stack(struct kernel *kernel, bool is_repeated);

void kernel_await_program(struct kernel *kernel, uint64_t program, bool is_awaited);
/* The sentinel samples its faults no more. */
void kernel_ignore_process(struct kernel *kernel, uint32_t pid);
/* From now on the allocations from a stack pause, given its hash, or the free of a block does, given its key.
 */
void kernel_guard(struct kernel *kernel, uint64_t key);

bool kernel_add_process(struct kernel *kernel, uint32_t pid, uint32_t python);
/* Adds a process whose calls BPF is to ignore for now: see trace/withdrawal.h. */
bool kernel_add_withdrawn_process(struct kernel *kernel, uint32_t pid);
bool kernel_is_withdrawn(const struct kernel *kernel, uint32_t pid);
void kernel_set_withdrawn(struct kernel *kernel, uint32_t pid, bool is_withdrawn);
bool kernel_has_process(const struct kernel *kernel, uint32_t pid);
/* Makes BPF forget the rules and stacks of a process. What it sends next counts as after a loss. */
void kernel_renew_epoch(struct kernel *kernel, uint32_t pid);
void kernel_set_python(struct kernel *kernel, uint32_t pid, uint32_t python);
/* Keeps paused threads waiting a little longer. To be called often during a long task. */
void kernel_stay_paused(struct kernel *kernel);
void kernel_remove_process(struct kernel *kernel, uint32_t pid);
int kernel_process_map(const struct kernel *kernel);
/* Also those whose fork is still in the ring. */
u32_vec kernel_list_processes(const struct kernel *kernel);
/* The same, without those that are withdrawn. */
u32_vec kernel_list_probed_processes(const struct kernel *kernel);
/* With a PID of 0, those of the host. Empty if the process is gone, and then errno is 0, or if it cannot be
 * listed. */
hw_thread_vec kernel_list_threads(const struct kernel *kernel, uint32_t pid);

typedef VEC(struct hw_process_figures) process_figures_vec;
/* For the sentinel: one for each process of the host. */
process_figures_vec kernel_measure_processes(const struct kernel *kernel);
