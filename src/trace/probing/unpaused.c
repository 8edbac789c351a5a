#include "trace/probing/unpaused.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "probe/program_files.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

#define MAX_COMMAND_WORDS 32
#define PYTHON_SEARCH_INTERVAL (2 * MILLISECOND)

void unpaused_begin(struct tracer *tracer)
{
    emit_blind_spot(&tracer->emitter,
                    "this kernel cannot pause a thread, so damage to the heap shows only in a crash or at a "
                    "block's reuse, and a fork "
                    "during another thread's initializer only once it hangs; Linux 6.1 lifts that");
    if (tracer->options.guard)
        emit_blind_spot(&tracer->emitter,
                        "--guard watches nothing on this kernel; it needs Linux 6.1 or later");
    if (tracer->options.scans_for_leaks)
        emit_blind_spot(&tracer->emitter, "on this kernel lost blocks are not told from reachable ones at an "
                                          "exit, only at the end of an `attach`");
    tracer->options.guard = NULL;
}

/* As the command sets it, in the manner of env(1), or else as it inherits it. */
static const char *find_setting(char *const *command, const char *name)
{
    const char *value = getenv(name);
    for (; *command; command++)
        if (text_starts_with(*command, name) && (*command)[strlen(name)] == '=')
            value = *command + strlen(name) + 1;
    return value ? value : "";
}

void unpaused_foresee(struct tracer *tracer, uint32_t pid, struct module_file *program, char *const *command)
{
    const char *preloads = find_setting(command, "LD_PRELOAD"),
               *directories = find_setting(command, "LD_LIBRARY_PATH");
    program_files_foresee(&tracer->modules, pid, program, preloads, directories);
    /* env, taskset and their kin go on to a program that is among their arguments. */
    for (size_t i = 1; *command && command[i] && i < MAX_COMMAND_WORDS; i++)
        if (!access(command[i], X_OK) && (program = program_files_add(&tracer->modules, pid, command[i])))
            program_files_foresee(&tracer->modules, pid, program, preloads, directories);
    vec_each(file, &tracer->modules.unprobed)
        (*file)->is_expected = true;
}

/* Tells BPF where the interpreter keeps its frames, once that is known. */
static void find_python(struct tracer *tracer, struct tracee *tracee)
{
    if (!tracer->options.no_python && !hw_python_slot(tracee->python_for_bpf))
        tracee_tell_bpf_of_python(tracer, tracee);
}

static void distrust_late_probes(struct tracer *tracer, struct tracee *tracee, uint64_t loaded_at)
{
    bool has_missed_blocks = false;
    vec_each(part, &tracee->examined.image.parts) {
        if (part->is_later_part || part->file->probed_since <= loaded_at)
            continue;
        has_missed_blocks |= part->file->allocator;
        emit_blind_spot(&tracer->emitter,
                        "%s was probed a moment after it was loaded, as this kernel cannot pause a load%s",
                        part->file->path,
                        part->file->allocator
                            ? ", so earlier blocks are unverified; LD_PRELOAD or `attach` avoids that"
                            : "");
    }
    if (has_missed_blocks)
        tracer_distrust(tracer, tracee);
}

void unpaused_handle_new_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    bool was_synced = tracee->examined.image.is_listed, is_load = record->type == HW_LOADER;
    uint32_t stack = was_synced && is_load ? record_stack(tracer, tracee, record, size).stack : 0;
    if (record->new_code.area_count != HW_SAME_CODE || !was_synced) {
        bool is_whole =
            record->new_code.area_count && record->new_code.area_count == tracee->sent_areas.count;
        struct target target = is_whole ? sent_areas_target(&tracee->sent_areas, tracee->pid, record->tid)
                                        : tracee_target(tracer, tracee, record->tid);
        tracee_sync_with(tracer, tracee, &target, stack);
        distrust_late_probes(tracer, tracee, record->time);
    }
    sent_areas_free(&tracee->sent_areas);
    if (!was_synced) {
        tracee_verify_probes(tracer, tracee, record->tid);
        /* BPF now takes this stack as known. */
        if (is_load)
            record_stack(tracer, tracee, record, size);
    }
    find_python(tracer, tracee);
}

void unpaused_handle_fork(struct tracer *tracer, struct tracee *child, const struct hw_record *record)
{
    /* Its parent's setting may have reached BPF only after the fork. */
    if (hw_python_slot(child->python_for_bpf))
        kernel_set_python(tracer->kernel, child->pid, child->python_for_bpf);
    if (record->flags & HW_THREADED)
        child->examined.fork.is_seen = false;
}

void unpaused_look_for_python(struct tracer *tracer, struct tracee *tracee)
{
    if (tracee->python_for_bpf != HW_PYTHON_PENDING ||
        clock_now() - tracee->python_sought_at < PYTHON_SEARCH_INTERVAL)
        return;
    find_python(tracer, tracee);
    tracee->python_sought_at = clock_now();
}

void unpaused_note_crash(struct tracer *tracer, const struct tracee *tracee)
{
    if (tracee->python_for_bpf == HW_PYTHON_PENDING)
        emit_blind_spot(&tracer->emitter,
                        "the stacks of %s have no Python lines: it died before its interpreter was read, "
                        "and this kernel cannot pause it; `inspect --core` finds them in a core file",
                        tracee->name);
}

bool unpaused_is_from_half_probed_code(const struct tracer *tracer, const struct tracee *tracee,
                                       const struct hw_record *record)
{
    return record->site && record->type != HW_LOADER && record->type != HW_CODE_AREA &&
           record->time < MAX(probes_site(tracer->probes, record->site)->live_since, tracee->covered_at);
}

void unpaused_do_chores(struct tracer *tracer, struct tracee *tracee)
{
    unpaused_look_for_python(tracer, tracee);
    /* A process that forks before it is pinned can lose its probes at the child's exit: see probes.c. */
    if (tracee->is_traced && !tracee->is_launcher && tracer->kernel->records_left)
        tracee_verify_probes(tracer, tracee, tracee->pid);
}
