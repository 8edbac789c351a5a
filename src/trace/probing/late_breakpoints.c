#include "trace/probing/late_breakpoints.h"

#include "target/processes.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/image_update.h"

static bool may_be_in_allocator(const struct seen_thread *thread)
{
    if (thread->view.wait == WAIT_NOTHING)
        return true;
    vec_each(frame, &thread->frames)
        if (frame_is_allocator(frame))
            return true;
    return false;
}

void tracee_announce_threads(struct tracer *tracer, struct tracee *tracee)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    struct snapshot snapshot = tracee_snapshot(tracer, tracee, &threads);
    vec_each(thread, &snapshot.threads)
        emit(&tracer->emitter, (struct event){.type = EVENT_THREAD_START,
                                              .pid = tracee->pid,
                                              .tid = thread->view.tid,
                                              .thread_start.tid = thread->view.tid,
                                              .flags = may_be_in_allocator(thread) ? THREAD_UNSETTLED : 0});
    snapshot_free(&snapshot);
    vec_free(&threads);
}

/* BPF ignores the calls of a withdrawn process, so that state ends last: all its probes go live at once. */
bool tracee_set_breakpoints(struct tracer *tracer, struct tracee *tracee)
{
    if (!probes_cover(tracer->probes, tracer->kernel, tracee->pid))
        return false;
    tracee->python_for_bpf = tracer->options.no_python ? 0 : tracee_find_python(tracer, tracee);
    kernel_set_python(tracer->kernel, tracee->pid, tracee->python_for_bpf);
    kernel_set_withdrawn(tracer->kernel, tracee->pid, false);
    struct code_change sync = tracee_sync(tracer, tracee, process_any_thread(tracee->pid), 0);
    if (sync.has_added || sync.has_removed)
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    tracee_recheck_hazards(tracer, tracee);
    tracee_verify_probes(tracer, tracee, process_any_thread(tracee->pid));
    return true;
}

void tracee_retry_breakpoints(struct tracer *tracer, struct tracee *tracee)
{
    uint32_t tid = process_any_thread(tracee->pid);
    tracee->breakpoints.retry_at = 0;
    tracee_sync(tracer, tracee, tid, 0);
    struct hazard hazard = tracee_find_hazard(tracer, tracee);
    if (hazard.kind != HAZARD_NONE) {
        tracee_start_withdrawn(tracer, tracee, hazard);
        return;
    }
    if (process_debugger(tracee->pid))
        return;
    tracee->breakpoints = (struct breakpoint_state){0};
    tracee_sync(tracer, tracee, tid, 0);
    if (!tracee_set_breakpoints(tracer, tracee))
        tracee_withdraw(tracer, tracee, (struct hazard){HAZARD_BREAKPOINT_MISSING, NULL});
    tracee_announce_threads(tracer, tracee);
}
