/* The functions of trace/sentinel.h, which pass the owner's calls on to the sentinel's activities. */
#include "trace/sentinel.h"

#include "trace/sentinel/growth.h"
#include "trace/sentinel/processes.h"

process_figures_vec tracer_measure_processes(const struct tracer *tracer)
{
    return kernel_measure_processes(tracer->kernel);
}

void tracer_watch(struct tracer *tracer, const process_figures_vec *processes)
{
    vec_each(process, processes) {
        struct tracee *tracee = sentinel_note_listed_process(tracer, process);
        sentinel_growth_note_size(tracee, process->anonymous * page_size());
    }
    sentinel_growth_after_listing(tracer);
}

const string_vec *tracer_labels(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    assert(tracee);
    return sentinel_labels(tracee);
}

void tracer_await_program(struct tracer *tracer, uint64_t identity, bool is_awaited)
{
    kernel_await_program(tracer->kernel, identity, is_awaited);
}

void tracer_take_over(struct tracer *tracer, const struct tracer *earlier)
{
    map_each(entry, &earlier->tracees) {
        const struct tracee *before = entry->pointer;
        if (!before->seems_gone && !sentinel_ignores(tracer, before->pid))
            sentinel_growth_take_over(tracer, sentinel_tracee(tracer, before->pid), earlier, before);
    }
}

process_growth_vec tracer_read_growth(struct tracer *tracer)
{
    process_growth_vec processes = {0};
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (tracee->seems_gone)
            continue;
        growth_vec stacks = sentinel_growth_read(tracer, tracee);
        if (stacks.count)
            vec_push(&processes,
                     (struct process_growth){tracee->pid, tracee->name, sentinel_labels(tracee), stacks});
        else
            vec_free(&stacks);
    }
    return processes;
}

bool tracer_is_sampling_suspended(const struct tracer *tracer)
{
    return sentinel_growth_is_suspended(tracer);
}
