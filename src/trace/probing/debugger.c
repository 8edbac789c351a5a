#include "trace/probing/debugger.h"

#include <string.h>

#include "arch/code.h"
#include "base/log.h"
#include "target/processes.h"

/* These use ptrace only to see system calls. */
static bool sets_no_breakpoints(const char *program)
{
    return !strcmp(program, "strace") || !strcmp(program, "proot");
}

/* The result may point into `status`. */
static const char *name_debugger(const struct tracee *tracee, struct process_status *status)
{
    uint32_t debugger = process_of_thread(process_debugger(tracee->pid));
    return process_read_status(debugger, status) ? status->name : "a debugger";
}

void debugger_note_exec(struct tracer *tracer, struct tracee *tracee)
{
    struct process_status status;
    const char *debugger = name_debugger(tracee, &status);
    if (sets_no_breakpoints(debugger))
        return;
    debugger_leave_process(tracer, tracee);
    emit_blind_spot(&tracer->emitter,
                    "the program that %s starts is not traced, so that its breakpoints work; `attach` can "
                    "take it up once it runs",
                    debugger);
}

void debugger_note_presence(struct tracer *tracer, struct tracee *tracee)
{
    if (!tracee->is_traced || tracee->has_debugger)
        return;
    tracee->has_debugger = true;
    struct process_status status;
    const char *debugger = name_debugger(tracee, &status);
    if (!sets_no_breakpoints(debugger) && process_debugger(tracee->pid))
        emit_blind_spot(
            &tracer->emitter,
            "%s is debugging %s: what it changes is unseen, and a breakpoint of its own on a probed "
            "instruction does not fire",
            debugger, tracee->name);
}

static bool has_breakpoint_on_site(struct tracee *tracee, uint32_t tid, bool skips_probed_files)
{
    if (!process_debugger(tracee->pid))
        return false;
    struct target memory = live_target(tracee->pid, tid, NULL);
    bool is_found = false;
    vec_each(module, &tracee->examined.image.parts) {
        if (skips_probed_files && module->file->is_probed)
            continue;
        vec_each(site, &module->file->binary->sites)
            is_found |= code_is_breakpoint(target_u32(&memory, module->bias + site->address));
    }
    target_close(&memory);
    return is_found;
}

bool debugger_blocks_any_probe(struct tracee *tracee, uint32_t tid)
{
    return has_breakpoint_on_site(tracee, tid, /*skips_probed_files=*/false);
}

bool debugger_blocks_new_probes(struct tracee *tracee, uint32_t tid)
{
    return has_breakpoint_on_site(tracee, tid, /*skips_probed_files=*/true);
}

void debugger_leave_process(struct tracer *tracer, struct tracee *tracee)
{
    bool had_probes = kernel_has_process(tracer->kernel, tracee->pid);
    kernel_remove_process(tracer->kernel, tracee->pid);
    if (had_probes && !probes_withdraw(tracer->probes, tracer->kernel))
        emit_blind_spot(&tracer->emitter,
                        "the probes could not be taken out of %s, so a debugger's breakpoint may not fire",
                        tracee->name);
    activities_call(&tracer->activities, breakpoints_removed, tracer, tracee);
    tracee_stop_tracing(tracer, tracee);
    tracee->is_left_to_debugger = true;
    tracee_discard_history(tracer, tracee);
}

void debugger_remove_probes_from_others(struct tracer *tracer)
{
    u32_vec pids = kernel_list_probed_processes(tracer->kernel);
    u32_vec debugged = {0};
    vec_each(pid, &pids) {
        if (!process_debugger(*pid))
            continue;
        vec_push(&debugged, *pid);
        log_note("process %u has a debugger, so its probes stay, idle, until the debugger has left", *pid);
    }
    probes_narrow(tracer->probes, tracer->kernel, &debugged);
    vec_free(&debugged);
    vec_free(&pids);
}
