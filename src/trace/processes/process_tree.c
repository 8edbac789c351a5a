#include "trace/processes/process_tree.h"

#include "examine/sources/source_files.h"
#include "trace/heap/heap_checks.h"
#include "trace/probing/unpaused.h"
#include "trace/processes/announce.h"
#include "trace/processes/image_update.h"

#define PREFETCH_DISTANCE 512

/* A child runs the same code at the same addresses as its parent. */
static void inherit_program(struct tracee *child, struct tracee *parent, uint32_t epoch)
{
    struct examined_process *to = &child->examined;
    const struct examined_process *from = &parent->examined;
    memcpy(child->name, parent->name, sizeof(child->name));
    child->python_for_bpf = parent->python_for_bpf;
    child->program_inode = parent->program_inode;
    to->image.is_listed = from->image.is_listed;
    to->image.version = from->image.version;
    vec_append(&to->image.parts, &from->image.parts);
    vec_append(&to->image.unloaded, &from->image.unloaded);
    to->python = from->python;
    to->signal_return = from->signal_return;
    stack_cache_inherit(&child->stacks, &parent->stacks, epoch);
}

/* For a child with a copy of its parent's memory. */
static void note_copied_memory(struct tracee *child, struct tracee *parent)
{
    const struct fork_remains *earlier = &parent->examined.fork;
    child->examined.fork.is_forked = true;
    /* If the parent itself came from a fork that we missed, the child lacks those unknown threads too. */
    child->examined.fork.is_seen = !earlier->is_forked || earlier->is_seen;
    child->stacks.shares_epoch = true;
    parent->stacks.shares_epoch = true;
}

static void handle_new_process(struct tracer *tracer, struct tracee *parent, const struct hw_record *record,
                               size_t size)
{
    (void)size;
    struct tracee *child = tracee_add(tracer, record->child.id, /*is_traced=*/true);
    struct event event = {
        .type = EVENT_FORK, .pid = record->pid, .tid = record->tid, .fork.child = child->pid};
    inherit_program(child, parent, record->epoch);
    child->lost = record->lost;
    child->shares_memory = record->flags & HW_SHARES_MEMORY;
    if (record->flags & HW_THREADED)
        event.flags |= FORK_THREADED;
    if (child->shares_memory)
        event.flags |= FORK_SHARES_MEMORY;
    else
        note_copied_memory(child, parent);
    activities_call(&tracer->activities, inherit, tracer, parent, child, record);
    emit(&tracer->emitter, event);
    activities_call(&tracer->activities, forked, tracer, parent, child, record);
}

static void handle_new_thread(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    (void)size;
    emit(&tracer->emitter, (struct event){.type = EVENT_THREAD_START,
                                          .pid = tracee->pid,
                                          .tid = record->tid,
                                          .thread_start.tid = record->child.id});
}

static void handle_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    (void)size;
    heap_checks_report_held_damage(tracer, tracee, NULL);
    tracee_forget_program(tracer, tracee);
    tracee_set_name(tracee, record_name(record));
    tracee->program_inode = record->exec.inode;
    tracee->started = tracer_now(tracer);
    emit(&tracer->emitter, (struct event){.type = EVENT_EXEC,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .process.name = catalog_add_text(tracer->catalog, tracee->name)});
    activities_call(&tracer->activities, exec, tracer, tracee, record);
}

static void handle_thread_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)size;
    stack_cache_forget_thread(&tracee->stacks, record->tid);
    tracee_announce_thread_name(tracer, tracee, record->tid, record_name(record));
    emit(&tracer->emitter, (struct event){.type = EVENT_THREAD_EXIT,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .thread_exit.thread_pointer = record->thread_exit.thread_pointer});
}

/* The process has called _exit, and its other threads still run. */
static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)tracer, (void)record, (void)size;
    tracee->is_ending = true;
}

static void handle_process_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                size_t size)
{
    (void)size;
    source_files_note_last_user(tracer->catalog, record->pid, record->process_exit.user);
    tracee_announce_thread_name(tracer, tracee, record->tid, record_name(record));
    activities_call(&tracer->activities, process_ends, tracer, tracee);
    emit(&tracer->emitter, (struct event){.type = EVENT_EXIT,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .exit.status = record->process_exit.wait_status});
    tracee_remove(tracer, tracee);
}

static void detach(struct tracer *tracer, struct tracee *tracee)
{
    const struct process_tree_parameters *parameters = tracer->states[ACTIVITY_PROCESS_TREE];
    if (!parameters->detaches_at_stop)
        return;
    tracee_announce_thread_names(tracer, tracee);
    tracee_emit(tracer, tracee, (struct event){.type = EVENT_DETACH});
}

/* For a process that BPF follows, but the record of whose fork was lost. */
static struct tracee *add_unknown_sender(struct tracer *tracer, const struct hw_record *record)
{
    struct tracee *tracee = tracee_add(tracer, record->pid, /*is_traced=*/true);
    tracee->was_found_running = true;
    tracee->is_withdrawn = kernel_is_withdrawn(tracer->kernel, record->pid);
    tracee_announce_identity(tracer, tracee);
    tracee_update_image(tracer, tracee, record->tid, 0);
    /* With its parent's code epoch, BPF would send hashes of stacks that we have only under the parent. */
    kernel_renew_epoch(tracer->kernel, record->pid);
    return tracee;
}

/* Returns NULL if the record is only the end of a process that we never knew. */
static struct tracee *find_sender(struct tracer *tracer, const struct hw_record *record)
{
    struct tracee *tracee = tracer->latest_sender;
    if (tracee && tracee->pid == record->pid)
        return tracee;
    tracee = tracee_find(tracer, record->pid);
    bool is_exit = record->type == HW_THREAD_EXIT || record->type == HW_PROCESS_EXIT;
    if (!tracee && !is_exit)
        tracee = add_unknown_sender(tracer, record);
    tracer->latest_sender = tracee;
    return tracee;
}

static bool is_unwanted(const struct tracee *tracee, const struct hw_record *record)
{
    /* Calls that were in the ring when a process was withdrawn would start a history that nothing
     * continues. A mapping call starts none, and may still put a copy of a breakpoint in place. */
    bool is_part_of_history = record->site != 0 && record->type != HW_MAPPING_CALL;
    return tracee->is_left_to_debugger || (tracee->is_withdrawn && is_part_of_history);
}

static void check_for_loss(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    /* The count may wrap, and another thread's record may still have an older one. */
    int32_t newly_lost = (int32_t)(record->lost - tracee->lost);
    if (newly_lost <= 0)
        return;
    tracee->lost = record->lost;
    tracee->is_stale = true;
    tracee_discard_history(tracer, tracee);
}

static void receive(void *context, const struct hw_record *record, size_t size)
{
    struct tracer *tracer = context;
    /* Each record is a cache line that another CPU wrote, and libbpf's barriers hide the pattern. */
    __builtin_prefetch((const char *)record + PREFETCH_DISTANCE);
    struct tracee *tracee = find_sender(tracer, record);
    if (!tracee || is_unwanted(tracee, record)) {
        kernel_resume(tracer->kernel, record, 0, 0);
        return;
    }
    tracer_advance(tracer, record->time);
    check_for_loss(tracer, tracee, record);
    if (tracee->on_every_record)
        tracee->on_every_record(tracee, record);
    if (!tracer_lacks_pauses(tracer) || unpaused_admit_record(tracer, tracee, record, size))
        tracer_deliver(tracer, tracee, record, size);
    if (record->ticket)
        tracer_resume(tracer, record, 0);
}

static const struct activity process_tree_activity = {
    .id = ACTIVITY_PROCESS_TREE,
    .state_size = sizeof(struct process_tree_parameters),
    .receive = receive,
    .on_record = {[HW_NEW_PROCESS] = handle_new_process,
                  [HW_NEW_THREAD] = handle_new_thread,
                  [HW_EXEC] = handle_exec,
                  [HW_THREAD_EXIT] = handle_thread_exit,
                  [HW_EXIT_CALL] = handle_exit_call,
                  [HW_PROCESS_EXIT] = handle_process_exit},
    .detach = detach,
};

void process_tree_add(struct tracer *tracer, struct process_tree_parameters parameters)
{
    struct process_tree_parameters *state = tracer_add_activity(tracer, &process_tree_activity);
    *state = parameters;
}
