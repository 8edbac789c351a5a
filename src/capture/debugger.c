#include "capture/debugger.h"

#include "base/log.h"
#include "capture/guard.h"
#include "capture/processes.h"
#include "capture/target_memory.h"

void debugger_note_ptrace(struct capture *capture, const struct tracee *debugger)
{
    vec_each(module, &debugger->loaded)
        probes_watch_debugger(capture->probes, capture->kernel, &capture->modules, module->file);
}

static bool has_probe_in(struct tracee *tracee, uint64_t address, uint64_t size)
{
    const struct loaded_module *module = tracee_module_at(tracee, address);
    if (!module || !module->file->is_probed)
        return false;
    vec_each(site, &module->file->binary->sites)
        if (module->bias + site->address - address < size)
            return true;
    return false;
}

void debugger_note_read(struct capture *capture, uint64_t address, uint64_t size)
{
    map_each(entry, &capture->tracees) {
        struct tracee *tracee = entry->pointer;
        if (tracee->is_traced && has_probe_in(tracee, address, size) && process_debugger(tracee->pid))
            debugger_give_way(capture, tracee);
    }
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
    capture_blind_spot(
        capture, "%s is no longer traced: a debugger has a breakpoint on an instruction that needs a probe",
        tracee->name);
}

void debugger_note_presence(struct capture *capture, struct tracee *tracee)
{
    if (!tracee->is_traced || tracee->has_debugger)
        return;
    tracee->has_debugger = true;
    const struct tracee *debugger = tracee_find(capture, process_of_thread(process_debugger(tracee->pid)));
    if (!debugger || !debugger->is_traced)
        capture_blind_spot(capture,
                           "a debugger is attached to %s: what it changes is unseen, and a breakpoint of its "
                           "own on a probed "
                           "instruction does not fire",
                           tracee->name);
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
