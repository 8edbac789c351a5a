#include "trace/probing/unpaused.h"

#include <unistd.h>

#include "base/text.h"
#include "probe/program_files.h"
#include "trace/probing/sent_code.h"
#include "trace/probing/verification.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

#define MAX_COMMAND_WORDS 32
#define PYTHON_SEARCH_INTERVAL (2 * MILLISECOND)

struct unpaused_process {
    sent_area_vec areas;       /* that have come ahead of the record of a load */
    uint64_t python_sought_at; /* by the clock */
};

static struct unpaused_process *process_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_UNPAUSED];
}

static void note_limits(struct tracer *tracer)
{
    emit_blind_spot(&tracer->emitter,
                    "this kernel cannot pause a thread, so damage to the heap shows only in a crash or at a "
                    "block's reuse, and a fork during another thread's initializer only once it hangs; "
                    "Linux 6.1 lifts that");
}

/* Returns an environment variable as the command sets it, in the manner of env(1), or else as the command
 * inherits it from us. One that is not set is empty. */
static const char *find_variable(char *const *command, const char *name)
{
    const char *value = getenv(name);
    size_t length = strlen(name);
    for (char *const *word = command; *word; word++)
        if (text_starts_with(*word, name) && (*word)[length] == '=')
            value = *word + length + 1;
    return value ? value : "";
}

void unpaused_expect_files(struct tracer *tracer, uint32_t pid, struct module_file *program,
                           char *const *command)
{
    const char *preloads = find_variable(command, "LD_PRELOAD");
    const char *directories = find_variable(command, "LD_LIBRARY_PATH");
    program_files_add_likely_libraries(&tracer->modules, pid, program, preloads, directories);
    /* Wrappers such as env and taskset go on to a program that is among their arguments. */
    for (size_t i = 0; command[i] && i < MAX_COMMAND_WORDS; i++) {
        bool is_executable_argument = i > 0 && access(command[i], X_OK) == 0;
        if (!is_executable_argument)
            continue;
        struct module_file *next_program = program_files_add(&tracer->modules, pid, command[i]);
        if (next_program)
            program_files_add_likely_libraries(&tracer->modules, pid, next_program, preloads, directories);
    }
    /* No process maps them yet, so without this mark they would be closed as unused. */
    vec_each(file, &tracer->modules.unprobed)
        (*file)->is_expected = true;
}

/* Tells BPF where the interpreter keeps its frames, once that is known. */
static void find_python(struct tracer *tracer, struct tracee *tracee)
{
    if (!tracer->settings.no_python && !hw_python_slot(tracee->python_for_bpf))
        tracee_tell_bpf_of_python(tracer, tracee);
}

/* The same for an interpreter that is still starting, but not too often. */
static void poll_for_python(struct tracer *tracer, struct tracee *tracee)
{
    struct unpaused_process *process = process_of(tracee);
    if (tracee->python_for_bpf != HW_PYTHON_PENDING ||
        clock_now() - process->python_sought_at < PYTHON_SEARCH_INTERVAL)
        return;
    find_python(tracer, tracee);
    process->python_sought_at = clock_now();
}

/* Notes each file that was probed only after `loaded_at`. If one has an allocator, blocks were missed. */
static void note_late_probes(struct tracer *tracer, struct tracee *tracee, uint64_t loaded_at)
{
    bool has_missed_blocks = false;
    vec_each(part, &tracee->examined.image.parts) {
        if (part->is_later_part || part->file->probed_since <= loaded_at)
            continue;
        const char *consequence = "";
        if (part->file->allocator) {
            has_missed_blocks = true;
            consequence = ", so earlier blocks are unverified; LD_PRELOAD or `attach` avoids that";
        }
        emit_blind_spot(&tracer->emitter,
                        "%s was probed a moment after it was loaded, as this kernel cannot pause a load%s",
                        part->file->path, consequence);
    }
    if (has_missed_blocks)
        tracee_discard_history(tracer, tracee);
}

/* For those of a crash, see trace/processes/crashes.c. */
static void handle_code_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)tracer, (void)size;
    if (!(record->flags & HW_FOR_CRASH))
        sent_areas_add(&process_of(tracee)->areas, record);
}

/* The mappings as they were at the record, if all have arrived. Otherwise, as they are now. */
static struct target mappings_at(const struct tracer *tracer, const struct tracee *tracee,
                                 const struct hw_record *record)
{
    const sent_area_vec *areas = &process_of(tracee)->areas;
    if (areas->count && areas->count == record->new_code.area_count)
        return sent_areas_target(areas, tracee->pid, record->tid);
    return tracee_target(tracer, tracee, record->tid);
}

/* For an HW_LOADER, or for the HW_SYNC that a new program's first probe sends. */
static void handle_new_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    bool is_load = record->type == HW_LOADER;
    bool had_image = tracee->examined.image.is_listed;
    uint32_t load_stack = is_load && had_image ? record_stack(tracer, tracee, record, size).stack : 0;
    if (record->new_code.area_count != HW_SAME_CODE || !had_image) {
        struct target mappings = mappings_at(tracer, tracee, record);
        tracee_update_image_from(tracer, tracee, &mappings, load_stack);
        note_late_probes(tracer, tracee, record->time);
    }
    sent_areas_free(&process_of(tracee)->areas);
    if (!had_image)
        tracee_verify_probes(tracer, tracee, record->tid);
    /* The stack could not be read without an image. BPF will send only its hash from now on, so cache it. */
    if (is_load && !had_image)
        record_stack(tracer, tracee, record, size);
    find_python(tracer, tracee);
}

static void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    (void)record, (void)size;
    if (tracee->python_for_bpf == HW_PYTHON_PENDING)
        emit_blind_spot(&tracer->emitter,
                        "the stacks of %s have no Python lines: it died before its interpreter was read, "
                        "and this kernel cannot pause it; `inspect --core` finds them in a core file",
                        tracee->name);
}

static void forked(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                   const struct hw_record *record)
{
    (void)parent;
    /* Its parent's setting may have reached BPF only after the fork. */
    if (hw_python_slot(child->python_for_bpf))
        kernel_set_python(tracer->kernel, child->pid, child->python_for_bpf);
    /* The parent's other threads had moved on by the time of our snapshot. */
    if (record->flags & HW_THREADED)
        child->examined.fork.is_seen = false;
}

static bool is_from_partly_probed_code(const struct tracer *tracer, const struct tracee *tracee,
                                       const struct hw_record *record)
{
    bool is_about_code = record->type == HW_LOADER || record->type == HW_CODE_AREA;
    if (!record->site || is_about_code)
        return false;
    uint64_t file_probed_at = probes_site(tracer->probes, record->site)->live_since;
    return record->time < MAX(file_probed_at, tracee->probes_restored_at);
}

bool unpaused_admit_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size)
{
    /* An unfinished walk means that new code runs. A short script may be over before the next tick. */
    if (record_is_heap_call(record) && record->flags & HW_UNFINISHED)
        poll_for_python(tracer, tracee);
    if (!is_from_partly_probed_code(tracer, tracee, record))
        return true;
    /* The record is dropped, but BPF will send only the hash of its stack from now on, so cache that. */
    record_stack(tracer, tracee, record, size);
    return false;
}

static void tick(struct tracer *tracer)
{
    bool is_ring_empty = tracer->kernel->drain_budget > 0;
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        poll_for_python(tracer, tracee);
        /* A process that forks before it is pinned can lose its probes at the child's exit: see
         * probe/batch_coverage.h. */
        if (tracee->is_traced && !tracee->is_launcher && is_ring_empty)
            tracee_verify_probes(tracer, tracee, tracee->pid);
    }
}

static void forget_program(struct tracee *tracee)
{
    sent_areas_free(&process_of(tracee)->areas);
}

static const struct activity unpaused_activity = {
    .id = ACTIVITY_UNPAUSED,
    .process_state_size = sizeof(struct unpaused_process),
    .is_needed = tracer_lacks_pauses,
    .begin = note_limits,
    .tick = tick,
    .on_record = {[HW_CODE_AREA] = handle_code_area,
                  [HW_LOADER] = handle_new_code,
                  [HW_SYNC] = handle_new_code,
                  [HW_CRASH] = handle_crash},
    .forked = forked,
    .forget_program = forget_program,
};

void unpaused_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &unpaused_activity);
}
