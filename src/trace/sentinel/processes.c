#include "trace/sentinel/processes.h"

#include "target/labels.h"
#include "target/processes.h"
#include "trace/processes/announce.h"

/* A new process's root and labels are read twice, since a container's runtime may move it to its cgroup only
 * after its start. */
#define CONTEXT_READS 2

struct listed_process {
    uint64_t start_time; /* 0 until it has been in a listing */
    uint8_t context_reads;
    string_vec labels;
};

static const struct sentinel_hooks *hooks_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_SENTINEL_PROCESSES]);
    return tracer->states[ACTIVITY_SENTINEL_PROCESSES];
}

static struct listed_process *process_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_SENTINEL_PROCESSES];
}

string_vec *sentinel_labels(const struct tracee *tracee)
{
    return &process_of(tracee)->labels;
}

bool sentinel_ignores(const struct tracer *tracer, uint32_t pid)
{
    const struct sentinel_hooks *hooks = hooks_of(tracer);
    return hooks->is_ignored(hooks->context, pid);
}

/* For a new program, or another process with the same pid. */
static void reset(struct tracer *tracer, struct tracee *tracee)
{
    if (model_find_process(tracer->model, tracee->pid))
        tracee_emit(tracer, tracee, (struct event){.type = EVENT_DETACH});
    tracee_forget_program(tracer, tracee);
    tracee->is_unannounced = true;
}

struct tracee *sentinel_tracee(struct tracer *tracer, uint32_t pid)
{
    struct tracee *tracee = tracee_find(tracer, pid);
    if (!tracee) {
        tracee = tracee_add(tracer, pid, /*is_traced=*/false);
        reset(tracer, tracee);
    }
    return tracee;
}

static void read_root_and_labels(struct tracer *tracer, struct tracee *tracee)
{
    struct listed_process *process = process_of(tracee);
    if (process->context_reads >= CONTEXT_READS)
        return;
    int root = modules_keep_root(&tracer->modules, process_open_root(tracee->pid), tracee->pid);
    if (root < 0)
        return;
    process->context_reads++;
    tracee->root_plus_one = root + 1;
    string_vec_free(&process->labels);
    process->labels = labels_read(tracee->pid);
}

struct tracee *sentinel_note_listed_process(struct tracer *tracer, const struct hw_process_figures *figures)
{
    struct tracee *tracee = sentinel_tracee(tracer, figures->pid);
    struct listed_process *process = process_of(tracee);
    bool is_pid_reused = process->start_time && process->start_time != figures->start_time;
    if (is_pid_reused)
        reset(tracer, tracee);
    /* A new name most likely comes from an exec, which may have brought new labels. */
    bool is_renamed = strncmp(tracee->name, figures->name, sizeof(tracee->name)) != 0;
    if (is_renamed && process->context_reads == CONTEXT_READS)
        process->context_reads--;
    tracee_set_name(tracee, figures->name);
    tracee->parent = figures->parent;
    process->start_time = figures->start_time;
    read_root_and_labels(tracer, tracee);
    return tracee;
}

static void handle_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    (void)record, (void)size;
    reset(tracer, tracee);
    read_root_and_labels(tracer, tracee);
}

/* The parent may now wait for that child for good. */
static void handle_killed_child(struct tracer *tracer, struct tracee *parent, const struct hw_record *record,
                                size_t size)
{
    (void)size;
    char *name = must_format("%.*s", HW_NAME_SIZE - 1, record_name(record));
    /* With LINK_KILLED, the signal takes the place of a thread's id. */
    struct thread_id child = {.tid = record->killed_child.signal, .pid = record->killed_child.pid};
    tracee_announce_if_new(tracer, parent);
    tracee_emit(tracer, parent,
                (struct event){.type = EVENT_WAIT_LINK,
                               .flags = LINK_KILLED,
                               .link = {child, catalog_add_text(tracer->catalog, name)}});
    free(name);
}

static void receive(void *context, const struct hw_record *record, size_t size)
{
    struct tracer *tracer = context;
    const struct sentinel_hooks *hooks = hooks_of(tracer);
    tracer_advance(tracer, record->time);
    if (record->type == HW_EXEC)
        hooks->program_started(hooks->context, record->pid, record->exec.identity);
    /* A process outside our PID namespace has the pid 0. */
    if (record->pid && !sentinel_ignores(tracer, record->pid))
        tracer_deliver(tracer, sentinel_tracee(tracer, record->pid), record, size);
    else if (record->type == HW_PAGE_FAULT)
        kernel_ignore_process(tracer->kernel, record->pid);
}

static void forget_program(struct tracee *tracee)
{
    string_vec_free(&process_of(tracee)->labels);
}

static const struct activity sentinel_processes_activity = {
    .id = ACTIVITY_SENTINEL_PROCESSES,
    .state_size = sizeof(struct sentinel_hooks),
    .process_state_size = sizeof(struct listed_process),
    .receive = receive,
    .on_record = {[HW_EXEC] = handle_exec, [HW_CHILD_KILLED] = handle_killed_child},
    .forget_program = forget_program,
};

void sentinel_processes_add(struct tracer *tracer, const char *cgroup, struct sentinel_hooks hooks)
{
    struct sentinel_hooks *state = tracer_add_activity(tracer, &sentinel_processes_activity);
    *state = hooks;
    tracer->setup.kernel.mode = KERNEL_SENTINEL;
    tracer->setup.kernel.cgroup = cgroup;
}
