#include "trace/probing/debugger.h"

#include <string.h>

#include "arch/code.h"
#include "base/log.h"
#include "target/processes.h"
#include "target/target.h"

/* These use ptrace only to see system calls. */
static bool sets_no_breakpoints(const char *program)
{
    return !strcmp(program, "strace") || !strcmp(program, "proot");
}

static const char *name_debugger(const struct tracee *tracee, struct process_status *status)
{
    return process_read_status(process_of_thread(process_debugger(tracee->pid)), status) ? status->name
                                                                                         : "a debugger";
}

void debugger_note_exec(struct tracer *tracer, struct tracee *tracee)
{
    struct process_status status;
    const char *debugger = name_debugger(tracee, &status);
    if (sets_no_breakpoints(debugger))
        return;
    debugger_give_way(tracer, tracee);
    emit_blind_spot(&tracer->emitter,
                    "the program that %s starts is not traced, so that its breakpoints work; `attach` can "
                    "take it up once it runs",
                    debugger);
}

bool debugger_is_in_the_way(struct tracee *tracee, uint32_t tid, bool only_new_files)
{
    struct target memory = live_target(tracee->pid, tid, NULL);
    bool is_found = false;
    if (!process_debugger(tracee->pid))
        return false;
    vec_each(module, &tracee->examined.image.parts) {
        if (only_new_files && module->file->is_probed)
            continue;
        vec_each(site, &module->file->binary->sites)
            is_found |= code_is_breakpoint(target_u32(&memory, module->bias + site->address));
    }
    target_close(&memory);
    return is_found;
}

void debugger_give_way(struct tracer *tracer, struct tracee *tracee)
{
    bool was_live = kernel_has_process(tracer->kernel, tracee->pid);
    kernel_remove_process(tracer->kernel, tracee->pid);
    if (was_live && !probes_withdraw(tracer->probes, tracer->kernel))
        emit_blind_spot(&tracer->emitter,
                        "the probes could not be taken out of %s, so a debugger's breakpoint may not fire",
                        tracee->name);
    watchpoints_remove_all(&tracee->watchpoints);
    tracee->is_traced = false;
    tracee->is_left_to_debugger = true;
    tracer->traced_count--;
    tracer_distrust(tracer, tracee);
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

void debugger_leave_probes(struct tracer *tracer)
{
    u32_vec pids = kernel_list_probed_processes(tracer->kernel), debugged = {0};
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
