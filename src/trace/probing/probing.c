#include "trace/probing/probing.h"

#include <limits.h>

#include "probe/program_files.h"
#include "target/processes.h"
#include "trace/probing/debugger.h"
#include "trace/probing/late_breakpoints.h"
#include "trace/probing/long_pause.h"
#include "trace/probing/mapping_calls.h"
#include "trace/probing/verification.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

/* By this time after its exec, a program that we can see has tripped a probe. */
#define TIME_TO_FIRST_PROBE (100 * MILLISECOND)
/* Probing a file takes far less, unless something holds it up. */
#define PROBING_PATIENCE (250 * MILLISECOND)

struct probing {
    const struct hw_record *load; /* while a load is being handled; otherwise NULL */
    bool is_load_probed_in_time;  /* its thread has waited until its new files had their probes */
};

static struct probing *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_PROBING];
}

/* Probes the files that are queued. Returns whether the record's thread has waited for that. */
static bool probe_while_paused(struct tracer *tracer, const struct tracee *tracee,
                               const struct hw_record *record)
{
    struct long_pause pause;
    long_pause_begin(&pause, tracer->kernel, record, tracee->python_for_bpf, PROBING_PATIENCE);
    tracer_probe_new_files(tracer);
    return long_pause_end(&pause);
}

void probing_check_rewrites(struct tracer *tracer)
{
    if (!probes_drop_rewritten(tracer->probes, tracer->kernel, &tracer->modules))
        return;
    map_each(entry, &tracer->tracees)
        kernel_renew_epoch(tracer->kernel, (uint32_t)entry->key);
    emit_blind_spot(&tracer->emitter,
                    "a probed file was rewritten in place, and tracing paused while its probes were removed");
}

static void probe_new_files(struct tracer *tracer, struct tracee *tracee, struct image_update *update)
{
    if (!update->may_probe)
        return;
    vec_each(module, &tracee->examined.image.parts)
        modules_want_probes(&tracer->modules, module->file);
    if (tracer->modules.unprobed.count && debugger_blocks_new_probes(tracee, update->tid)) {
        tracer->modules.unprobed.count = 0;
        debugger_leave_process(tracer, tracee);
        emit_blind_spot(
            &tracer->emitter,
            "%s is no longer traced: a debugger has a breakpoint on an instruction that needs a probe",
            tracee->name);
    }
    struct probing *probing = state_of(tracer);
    update->has_new_probes = tracer->modules.unprobed.count > 0;
    if (update->has_new_probes && probing->load)
        probing->is_load_probed_in_time = probe_while_paused(tracer, tracee, probing->load);
    else
        tracer_probe_new_files(tracer);
}

/* For an HW_LOADER, or for the HW_SYNC that a new program's first probe sends. */
static void handle_new_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    if (tracer_lacks_pauses(tracer))
        return; /* unpaused.c handles it */
    bool is_load = record->type == HW_LOADER;
    bool had_image = tracee->examined.image.is_listed;
    uint32_t load_stack = is_load && had_image ? record_stack(tracer, tracee, record, size).stack : 0;
    struct probing *probing = state_of(tracer);
    *probing = (struct probing){.load = is_load ? record : NULL};
    struct code_change change = tracee_update_image(tracer, tracee, record->tid, load_stack);
    probing->load = NULL;
    if (change.has_added)
        tracee_verify_probes(tracer, tracee, record->tid);
    /* The stack could not be read without an image. BPF will send only its hash from now on, so cache it. */
    if (is_load && !had_image)
        record_stack(tracer, tracee, record, size);

    if (change.has_new_probes && !probing->is_load_probed_in_time)
        tracee_discard_history(tracer, tracee);

    uint32_t new_epoch = 0;
    if (tracee_needs_new_epoch(tracee, change)) {
        tracee->stacks.shares_epoch = false;
        new_epoch = kernel_new_epoch(tracer->kernel);
    }
    /* A long pause has resumed the thread already, without word of an interpreter that it may have loaded. */
    if (kernel_is_resumed(tracer->kernel, record) && !tracer->settings.no_python)
        tracee_tell_bpf_of_python(tracer, tracee);
    tracer_resume(tracer, record, new_epoch);
}

/* A static program and the loader have no later moment at which they could be probed before they run. */
static void probe_next_program(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    char path[PATH_MAX];
    struct target memory = live_target(record->pid, record->tid, NULL);
    target_string(&memory, record->execve.path, path, sizeof(path));
    target_close(&memory);
    probing_check_rewrites(tracer);
    if (!record->ticket)
        return;
    struct module_file *program =
        program_files_add_at(&tracer->modules, record->tid, record->execve.directory, path);
    struct hazard hazard = withdrawal_check_exec(tracee, program);
    if (hazard.kind != HAZARD_NONE) {
        tracer->modules.unprobed.count = 0;
        tracee_withdraw_before_call(tracer, tracee, record, hazard);
    } else if (tracer->modules.unprobed.count) {
        probe_while_paused(tracer, tracee, record);
    }
}

static void handle_execve(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    (void)size;
    bool has_missed_pause = !record->ticket && !tracer_lacks_pauses(tracer);
    if (record->flags & HW_UNDER_PTRACE && !has_missed_pause)
        debugger_note_exec(tracer, tracee);
    if (tracee->is_traced)
        probe_next_program(tracer, tracee, record);
}

/* probe/batch_coverage.h explains pins. If another thread than the first has called exec, the old one is
 * gone. */
static void renew_pin(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                      size_t size)
{
    (void)record, (void)size;
    probes_unpin(tracer->probes, tracee->pid);
    probes_pin(tracer->probes, tracee->pid);
}

static void pin_child(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                      const struct hw_record *record)
{
    (void)parent, (void)record;
    probes_pin(tracer->probes, child->pid);
}

/* No probe will tell of a withdrawn process's code, and it may crash at once. */
static void read_image_if_withdrawn(struct tracer *tracer, struct tracee *tracee,
                                    const struct hw_record *record)
{
    if (tracee->is_withdrawn)
        tracee_update_image(tracer, tracee, record->tid, 0);
}

/* For code that no record has told of: a program that came by an exec without a probe, or a load whose record
 * was lost. */
static void probe_missed_code(struct tracer *tracer, struct tracee *tracee)
{
    bool is_overdue =
        !tracee->examined.image.is_listed && tracer_now(tracer) - tracee->started > TIME_TO_FIRST_PROBE;
    if (!is_overdue && !tracee->is_stale)
        return;
    /* One that is merely slow to start has cached nothing yet. */
    bool may_have_old_rules = tracee->is_stale;
    tracee->is_stale = false;
    struct code_change change = tracee_update_image(tracer, tracee, tracee->pid, 0);
    bool has_changed = change.has_added || change.has_removed;
    if (has_changed && (may_have_old_rules || change.has_new_probes))
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    if (change.has_new_probes)
        emit_blind_spot(&tracer->emitter, "%s ran for a moment without probes", tracee->name);
    tracee_verify_probes(tracer, tracee, tracee->pid);
}

static void tick(struct tracer *tracer)
{
    probes_give_way(tracer->probes);
    probing_check_rewrites(tracer);
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (tracee->is_traced && withdrawal_take_due_retry(tracer, tracee))
            tracee_retry_breakpoints(tracer, tracee);
        if (tracee->is_traced && !tracee->is_launcher)
            probe_missed_code(tracer, tracee);
    }
}

static void remove_probes(struct tracer *tracer)
{
    debugger_remove_probes_from_others(tracer);
    probes_finish(tracer->probes);
    tracer_advance(tracer, clock_now());
}

static void remove_probes_unless_stopped(struct tracer *tracer)
{
    if (!tracer->kernel || !tracer->kernel->control->enabled)
        return;
    tracer->kernel->control->enabled = false;
    debugger_remove_probes_from_others(tracer);
}

static const struct activity probing_activity = {
    .id = ACTIVITY_PROBING,
    .state_size = sizeof(struct probing),
    .tick = tick,
    .stop = remove_probes,
    .close = remove_probes_unless_stopped,
    .on_record = {[HW_LOADER] = handle_new_code,
                  [HW_SYNC] = handle_new_code,
                  [HW_EXECVE] = handle_execve,
                  [HW_EXEC] = renew_pin,
                  [HW_MAPPING_CALL] = handle_mapping_call},
    .attach = tracee_attach_breakpoints,
    .inherit = pin_child,
    .exec = read_image_if_withdrawn,
    .image_updated = probe_new_files,
};

void probing_add(struct tracer *tracer)
{
    tracer->setup.kernel.mode = KERNEL_PROBES;
    tracer_add_activity(tracer, &probing_activity);
}
