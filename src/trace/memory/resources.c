#include "trace/memory/resources.h"

#include <sys/sysmacros.h>

#include "examine/memory/resource_census.h"
#include "target/processes.h"
#include "trace/memory/growth.h"

/* The report needs only the last round. The others are for a process that ends before that. */
#define ROUND_INTERVAL (500 * MILLISECOND)
/* The next round waits for so many times the CPU time that one has taken. */
#define ROUND_DELAY_FACTOR 100
#define KERNEL_MINOR_BITS 20

/* It is kept by the session and not with the tracee, because descriptors and files outlast an exec. */
struct watched_process {
    struct resource_history history;
    uint32_t parent; /* or 0 */
    uint64_t order;  /* in which the processes became known, so a parent's is below its children's */
};

struct resources {
    struct resource_census census;
    struct map processes; /* by pid */
    uint64_t processes_seen;
    uint64_t next_round; /* by the clock */
};

static struct resources *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_RESOURCES];
}

/* Adds the process if it is new. */
static struct watched_process *process_of(const struct tracer *tracer, const struct tracee *tracee)
{
    struct resources *resources = state_of(tracer);
    struct map_entry *entry = map_put(&resources->processes, tracee->pid);
    if (!entry->pointer) {
        struct watched_process *process = must_alloc(sizeof(*process));
        process->order = resources->processes_seen++;
        entry->pointer = process;
    }
    return entry->pointer;
}

static void take_inventory(struct tracer *tracer, struct tracee *tracee)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory))
        resource_census_take(&state_of(tracer)->census, &memory, &process_of(tracer, tracee)->history);
    live_target_close(&memory);
}

static void take_round(struct tracer *tracer)
{
    struct resources *resources = state_of(tracer);
    VEC(struct ordered_tracee {
        uint64_t order; /* first, for compare_u64() */
        struct tracee *tracee;
    })
    tracees = {0};
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (tracee->is_traced && !tracee->shares_memory)
            vec_push(&tracees, (struct ordered_tracee){process_of(tracer, tracee)->order, tracee});
    }
    vec_sort(&tracees, compare_u64);
    resource_census_end_round(&resources->census);
    vec_each(item, &tracees)
        take_inventory(tracer, item->tracee);
    vec_free(&tracees);
}

static struct attach_failure attach(struct tracer *tracer, struct tracee *tracee)
{
    struct resources *resources = state_of(tracer);
    struct process_status status;
    if (process_read_status(tracee->pid, &status))
        process_of(tracer, tracee)->parent = status.parent;
    take_inventory(tracer, tracee);
    resources->next_round = clock_now() + ROUND_INTERVAL;
    return (struct attach_failure){0};
}

static void begin(struct tracer *tracer)
{
    /* Files get their times from the coarse clock. */
    state_of(tracer)->census = (struct resource_census){.emitter = &tracer->emitter,
                                                        .started_at = clock_read(CLOCK_REALTIME_COARSE)};
}

/* A new descriptor whose record is still in the ring would count as one from no known stack. */
static void caught_up(struct tracer *tracer)
{
    struct resources *resources = state_of(tracer);
    if (clock_now() < resources->next_round)
        return;
    uint64_t cpu_time = clock_read(CLOCK_THREAD_CPUTIME_ID);
    take_round(tracer);
    uint64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_time;
    resources->next_round = clock_now() + MAX(ROUND_INTERVAL, ROUND_DELAY_FACTOR * cost);
}

static void handle_new_descriptor(struct tracer *tracer, struct tracee *tracee,
                                  const struct hw_record *record, size_t size)
{
    uint32_t device = record->descriptor.device;
    struct new_descriptor descriptor = {
        .number = record->descriptor.number,
        .stack = growth_read_stack(tracer, tracee, record, size),
        .device = makedev(device >> KERNEL_MINOR_BITS, device & ((1U << KERNEL_MINOR_BITS) - 1)),
        .inode = record->descriptor.inode,
        .is_in_memory = record->flags & HW_IN_MEMORY,
        .is_created = record->flags & HW_CREATED};
    resource_history_add_descriptor(&process_of(tracer, tracee)->history, &descriptor);
}

static void handle_thread_origin(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 size_t size)
{
    resource_history_add_thread(&process_of(tracer, tracee)->history, record->child.id,
                                growth_read_stack(tracer, tracee, record, size));
}

static void handle_thread_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)size;
    resource_history_end_thread(&process_of(tracer, tracee)->history, record->tid,
                                record->thread_exit.thread_pointer);
}

static void forked(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                   const struct hw_record *record)
{
    (void)record;
    process_of(tracer, child)->parent = parent->pid;
}

static void free_process(struct watched_process *process)
{
    resource_history_free(&process->history);
    free(process);
}

static void process_ends(struct tracer *tracer, struct tracee *tracee)
{
    struct resources *resources = state_of(tracer);
    struct watched_process *process = process_of(tracer, tracee);
    struct watched_process *parent = map_get_pointer(&resources->processes, process->parent);
    if (parent)
        resource_history_inherit_files(&parent->history, &process->history);
    map_remove(&resources->processes, tracee->pid);
    free_process(process);
}

static void close_resources(struct tracer *tracer)
{
    struct resources *resources = state_of(tracer);
    map_each(entry, &resources->processes)
        free_process(entry->pointer);
    map_free(&resources->processes);
    resource_census_free(&resources->census);
}

static const struct activity resources_activity = {
    .id = ACTIVITY_RESOURCES,
    .state_size = sizeof(struct resources),
    .begin = begin,
    .caught_up = caught_up,
    .stop = take_round,
    .close = close_resources,
    .on_record = {[HW_NEW_DESCRIPTOR] = handle_new_descriptor,
                  [HW_THREAD_ORIGIN] = handle_thread_origin,
                  [HW_THREAD_EXIT] = handle_thread_exit},
    .attach = attach,
    .forked = forked,
    .process_ends = process_ends,
};

void resources_add(struct tracer *tracer)
{
    tracer->setup.kernel.sees_new_resources = true;
    tracer_add_activity(tracer, &resources_activity);
}
