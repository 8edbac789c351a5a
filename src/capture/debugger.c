#include "capture/debugger.h"

#include <string.h>

#include "base/log.h"
#include "capture/guard.h"
#include "capture/processes.h"
#include "capture/target_memory.h"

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

void debugger_note_exec(struct capture *capture, struct tracee *tracee)
{
    struct process_status status;
    const char *debugger = name_debugger(tracee, &status);
    if (sets_no_breakpoints(debugger))
        return;
    debugger_give_way(capture, tracee);
    capture_blind_spot(capture,
                       "the program that %s starts is not traced, so that its breakpoints work; `attach` can "
                       "take it up once it runs",
                       debugger);
}

bool debugger_is_in_the_way(struct tracee *tracee, uint32_t tid, bool only_new_files)
{
    struct target_memory memory = {.tid = tid};
    bool is_found = false;
    if (!process_debugger(tracee->pid))
        return false;
    vec_each(module, &tracee->loaded) {
        if (only_new_files && module->file->is_probed)
            continue;
        vec_each(site, &module->file->binary->sites) {
            uint8_t byte;
            is_found |=
                target_read(&memory, module->bias + site->address, &byte, 1) && code_is_breakpoint(byte);
        }
    }
    target_memory_free(&memory);
    return is_found;
}

void debugger_give_way(struct capture *capture, struct tracee *tracee)
{
    bool was_live = kernel_has_process(capture->kernel, tracee->pid);
    kernel_remove_process(capture->kernel, tracee->pid);
    u32_vec others = kernel_list_processes(capture->kernel);
    if (was_live && !probes_narrow(capture->probes, capture->kernel, &others))
        capture_blind_spot(capture,
                           "the probes could not be taken out of %s, so a debugger's breakpoint may not fire",
                           tracee->name);
    vec_free(&others);
    guard_disarm_all(tracee);
    tracee->is_traced = false;
    tracee->is_left_to_debugger = true;
    capture->traced_count--;
    capture_distrust(capture, tracee);
}

void debugger_note_presence(struct capture *capture, struct tracee *tracee)
{
    if (!tracee->is_traced || tracee->has_debugger)
        return;
    tracee->has_debugger = true;
    struct process_status status;
    const char *debugger = name_debugger(tracee, &status);
    if (!sets_no_breakpoints(debugger) && process_debugger(tracee->pid))
        capture_blind_spot(
            capture,
            "%s is debugging %s: what it changes is unseen, and a breakpoint of its own on a probed "
            "instruction does not fire",
            debugger, tracee->name);
}

void debugger_leave_probes(struct capture *capture)
{
    u32_vec pids = kernel_list_processes(capture->kernel), debugged = {0};
    vec_each(pid, &pids) {
        if (!process_debugger(*pid))
            continue;
        vec_push(&debugged, *pid);
        log_note("process %u has a debugger, so its probes stay, idle, until the debugger has left", *pid);
    }
    probes_narrow(capture->probes, capture->kernel, &debugged);
    vec_free(&debugged);
    vec_free(&pids);
}
