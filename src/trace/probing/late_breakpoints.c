#include "trace/probing/late_breakpoints.h"

#include "target/processes.h"
#include "trace/probing/debugger.h"
#include "trace/probing/verification.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/attach_failure.h"
#include "trace/processes/image_update.h"

static bool may_be_in_allocator(const struct seen_thread *thread)
{
    bool is_running = thread->view.wait == WAIT_NOTHING;
    if (is_running)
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
        emit(&tracer->emitter,
             (struct event){.type = EVENT_THREAD_START,
                            .pid = tracee->pid,
                            .tid = thread->view.tid,
                            .thread_start.tid = thread->view.tid,
                            .flags = may_be_in_allocator(thread) ? THREAD_MAY_BE_IN_CALL : 0});
    snapshot_free(&snapshot);
    vec_free(&threads);
}

/* The caller has found no hazard. If one shows afterwards, the process is withdrawn again. On failure errno
 * says what went wrong. */
static bool set_breakpoints(struct tracer *tracer, struct tracee *tracee)
{
    if (!probes_cover(tracer->probes, tracer->kernel, tracee->pid))
        return false;
    tracee->python_for_bpf = tracer->settings.no_python ? 0 : tracee_find_python(tracer, tracee);
    kernel_set_python(tracer->kernel, tracee->pid, tracee->python_for_bpf);
    kernel_set_withdrawn(tracer->kernel, tracee->pid, false);
    /* It may have loaded code while BPF ignored it. */
    struct code_change change = tracee_update_image(tracer, tracee, process_any_thread(tracee->pid), 0);
    if (change.has_added || change.has_removed)
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    tracee_recheck_hazards(tracer, tracee);
    tracee_verify_probes(tracer, tracee, process_any_thread(tracee->pid));
    return true;
}

/* BPF takes a process out of its map when it sees it end. So one that is gone and still there had ended
 * before it was added, and no record will tell of that. */
static bool has_ended_unseen(const struct tracer *tracer, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, pid);
    bool is_gone = !threads.count && !errno;
    vec_free(&threads);
    return is_gone && kernel_has_process(tracer->kernel, pid);
}

struct attach_failure tracee_attach_breakpoints(struct tracer *tracer, struct tracee *tracee)
{
    /* If it is not traced any more, reading its image has already come upon the debugger's breakpoint. */
    if (!tracee->is_traced || debugger_blocks_any_probe(tracee, process_any_thread(tracee->pid)))
        return (struct attach_failure){.reason = "a debugger has a breakpoint on an instruction that needs a "
                                                 "probe; delete those in libc and the allocator"};
    /* From here on BPF follows its forks and execs, by which it could pass breakpoints on. */
    if (!kernel_add_withdrawn_process(tracer->kernel, tracee->pid))
        return attach_failure_from_errno();
    struct hazard hazard = tracee_find_hazard(tracer, tracee);
    if (hazard.kind != HAZARD_NONE)
        tracee_start_withdrawn(tracer, tracee, hazard);
    else if (!set_breakpoints(tracer, tracee))
        return attach_failure_from_errno();
    /* The agent's sentinel is watching it for crashes and hangs already. */
    if (tracee->is_withdrawn && tracer->settings.is_for_agent)
        return (struct attach_failure){"breakpoints could harm it", .is_expected = true, .is_unprobed = true};
    if (has_ended_unseen(tracer, tracee->pid))
        return (struct attach_failure){
            "it ended while the probes were being set up; `run` sees a program from its start",
            .is_expected = true};
    tracer_advance(tracer, clock_now());
    tracee_announce_threads(tracer, tracee);
    return (struct attach_failure){0};
}

void tracee_retry_breakpoints(struct tracer *tracer, struct tracee *tracee)
{
    uint32_t tid = process_any_thread(tracee->pid);
    tracee_update_image(tracer, tracee, tid, 0);
    struct hazard hazard = tracee_find_hazard(tracer, tracee);
    if (hazard.kind != HAZARD_NONE) {
        tracee_start_withdrawn(tracer, tracee, hazard);
        return;
    }
    if (process_debugger(tracee->pid))
        return;
    withdrawal_end(tracee);
    /* Now that it is not withdrawn, this probes its files. */
    tracee_update_image(tracer, tracee, tid, 0);
    if (!set_breakpoints(tracer, tracee))
        tracee_withdraw(tracer, tracee, (struct hazard){HAZARD_BREAKPOINT_MISSING, NULL});
    tracee_announce_threads(tracer, tracee);
}
