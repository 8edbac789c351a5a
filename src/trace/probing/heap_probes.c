#include "trace/probing/heap_probes.h"

#include "target/processes.h"
#include "trace/probing/late_breakpoints.h"
#include "trace/probing/verification.h"

void heap_probes_leave_out(struct tracer *tracer)
{
    tracer->setup.heap_sites = HEAP_SITES_OFF;
}

static void note_refused_files(struct tracer *tracer)
{
    vec_each(file, &tracer->modules.all)
        if ((*file)->is_probed && (*file)->problem)
            emit_blind_spot(&tracer->emitter, "the allocator in %s is not probed: %s", (*file)->path,
                            (*file)->problem);
}

static void call_for_probed_processes(struct tracer *tracer, process_hook *function)
{
    u32_vec pids = tracer_list_pids(tracer);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(tracer, *pid);
        if (tracee && tracee_has_probes(tracer, tracee) && !tracee->is_launcher)
            function(tracer, tracee);
    }
    vec_free(&pids);
}

static void verify(struct tracer *tracer, struct tracee *tracee)
{
    tracee_verify_probes(tracer, tracee, process_any_thread(tracee->pid));
}

void heap_probes_start(struct tracer *tracer)
{
    assert(!probes_have_heap_sites(tracer->probes));
    /* The breakpoints go in one by one, and BPF would see frees without their allocations meanwhile. */
    tracer->kernel->control->ignores_heap = true;
    probes_add_heap_sites(tracer->probes, tracer->kernel, &tracer->modules);
    note_refused_files(tracer);
    kernel_drain(tracer->kernel);
    call_for_probed_processes(tracer, verify);
    tracer->kernel->control->ignores_heap = false;
    call_for_probed_processes(tracer, tracee_announce_threads);
    /* The model takes a program that starts after this event for one whose every call is seen. So it must
     * first hear of all that have started before. */
    kernel_drain(tracer->kernel);
    emit(&tracer->emitter, (struct event){.type = EVENT_HEAP_TRACING, .flags = HEAP_TRACING_BEGINS});
    tracer->has_changed_needs = true;
}

void heap_probes_stop(struct tracer *tracer)
{
    assert(probes_have_heap_sites(tracer->probes));
    tracer->kernel->control->ignores_heap = true;
    while (kernel_drain(tracer->kernel) && !tracer->kernel->drain_budget)
        continue;
    emit(&tracer->emitter, (struct event){.type = EVENT_HEAP_TRACING});
    probes_drop_heap_sites(tracer->probes);
}
