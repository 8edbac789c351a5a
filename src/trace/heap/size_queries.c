#include "trace/heap/size_queries.h"

#include "target/processes.h"

/* A process for whose sake the size queries of an allocator's file are suspended. */
struct suspension {
    uint32_t pid;
    uint32_t allocator;
};

typedef VEC(struct suspension) suspension_vec;

static suspension_vec *suspensions_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_SIZE_QUERIES];
}

/* Breakpoints must neither come nor go under a debugger: see probing/debugger.h. */
static bool is_any_process_debugged(const struct tracer *tracer)
{
    u32_vec pids = kernel_list_probed_processes(tracer->kernel);
    bool is_debugged = false;
    vec_each(pid, &pids)
        is_debugged = is_debugged || process_debugger(*pid);
    vec_free(&pids);
    return is_debugged;
}

static void handle_notice(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    (void)size;
    const struct site_info *site = probes_site(tracer->probes, record->site);
    /* With --guard, BPF sends every query, since each may end a watch. */
    if (site->role != HW_ROLE_SIZE_QUERY || tracer->setup.kernel.has_guards)
        return;
    vec_each(module, &tracee->examined.image.parts) {
        struct module_file *file = module->file;
        bool can_suspend = file->are_size_queries_apart && !file->are_size_queries_suspended;
        if (file->allocator != site->allocator || !can_suspend)
            continue;
        if (is_any_process_debugged(tracer))
            return;
        probes_suspend_size_queries(tracer->probes, file);
        vec_push(suspensions_of(tracer), (struct suspension){tracee->pid, site->allocator});
    }
}

static void resume(struct tracer *tracer, uint32_t allocator)
{
    if (is_any_process_debugged(tracer))
        return;
    vec_each(file, &tracer->modules.all)
        if ((*file)->allocator == allocator)
            probes_resume_size_queries(tracer->probes, tracer->kernel, *file);
}

/* If another process asks as often, BPF will soon report that one. */
static void end_suspensions(struct tracer *tracer, struct tracee *tracee)
{
    suspension_vec *suspensions = suspensions_of(tracer);
    for (size_t i = suspensions->count; i > 0; i--) {
        if (suspensions->items[i - 1].pid != tracee->pid)
            continue;
        resume(tracer, suspensions->items[i - 1].allocator);
        vec_remove_at(suspensions, i - 1);
    }
}

static void note_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    tracee->examined.exec_time = record->time;
    end_suspensions(tracer, tracee);
}

/* A child that is forked while the probes come back may miss them. They are verified only after an exec, so
 * until then it counts as having run as long as its parent. */
static void inherit(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                    const struct hw_record *record)
{
    (void)tracer, (void)record;
    child->examined.exec_time = parent->examined.exec_time;
}

static void close_size_queries(struct tracer *tracer)
{
    vec_free(suspensions_of(tracer));
}

static const struct activity size_queries_activity = {
    .id = ACTIVITY_SIZE_QUERIES,
    .state_size = sizeof(suspension_vec),
    .close = close_size_queries,
    .on_record = {[HW_NOTICE] = handle_notice},
    .inherit = inherit,
    .exec = note_exec,
    .process_ends = end_suspensions,
};

void size_queries_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &size_queries_activity);
}
