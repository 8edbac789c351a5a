#include "trace/processes/crashes.h"

#include <signal.h>
#include <sys/wait.h>

#include "examine/aborts/cause.h"
#include "examine/crash.h"
#include "examine/sources/source_files.h"
#include "target/copied.h"
#include "target/memory_copy.h"
#include "trace/heap/heap_checks.h"
#include "trace/probing/sent_code.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/held_aborts.h"
#include "trace/processes/image_update.h"

/* They pile up only while the records that they belong to are lost. */
#define MAX_CLUES 4096
#define MAX_OTHER_THREADS 256
#define MAX_DISTANT_AREAS 64

/* The memory that BPF has sent ahead of a fault's record. */
struct crash_copy {
    struct memory_copy *memory; /* or NULL */
    bool is_inconsistent;       /* the process has gone on meanwhile, so the pages may not agree */
};

/* The state for each process. */
struct crash_state {
    struct crash_copy copy;
    chunk_vec clues; /* see bpf/crash_clues.bpf.h */
    struct copied_surroundings surroundings;
    sent_area_vec code; /* of a process without probes */
    held_abort_vec held_aborts;
    bool has_child_aborted;
};

static struct crash_state *state_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_CRASHES];
}

static struct crash_copy *copy_of(const struct tracee *tracee)
{
    return &state_of(tracee)->copy;
}

static void drop_copy(struct tracee *tracee)
{
    struct crash_copy *copy = copy_of(tracee);
    if (copy->memory)
        memory_copy_free(copy->memory);
    free(copy->memory);
    *copy = (struct crash_copy){0};
    tracee->on_every_record = NULL;
}

static void check_copy_consistency(struct tracee *tracee, const struct hw_record *record)
{
    struct crash_copy *copy = copy_of(tracee);
    bool is_from_other_thread = record->tid != copy->memory->crashed_thread.tid;
    /* If the crashed thread calls the allocator again, the record of its crash has been lost. */
    if (is_from_other_thread || record_is_heap_call(record))
        copy->is_inconsistent = true;
}

/* Begins the copy, if this is its first record. */
static struct memory_copy *copy_for_record(struct tracee *tracee, const struct hw_record *record)
{
    struct crash_copy *copy = copy_of(tracee);
    if (!copy->memory) {
        copy->memory = must_alloc(sizeof(*copy->memory));
        copy->memory->crashed_thread = (struct hw_thread){.pid = record->pid, .tid = record->tid};
        assert(!tracee->on_every_record);
        tracee->on_every_record = check_copy_consistency;
    }
    return copy->memory;
}

static void handle_copied_page(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)tracer, (void)size;
    memory_copy_add_page(copy_for_record(tracee, record), record->area.start, record_page(record));
}

static void handle_copied_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)tracer, (void)size;
    /* BPF does not say which file it is, and readers ask only whether the inode is 0. */
    memory_copy_add_area(copy_for_record(tracee, record),
                         (struct memory_area){.start = record->area.start,
                                              .end = record->area.start + record->area.size,
                                              .inode = (record->flags & HW_AREA_OF_FILE) != 0,
                                              .is_code = record->flags & HW_AREA_CODE,
                                              .is_writable = record->flags & HW_AREA_WRITABLE,
                                              .path = ""});
}

static void handle_clue(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    (void)tracer, (void)size;
    chunk_vec *clues = &state_of(tracee)->clues;
    if (clues->count < MAX_CLUES)
        vec_push(clues, *record_chunk(record));
}

static void handle_other_thread(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                size_t size)
{
    (void)tracer;
    copied_thread_vec *threads = &state_of(tracee)->surroundings.threads;
    if (threads->count >= MAX_OTHER_THREADS)
        return;
    const struct hw_thread *thread = record_other_thread(record);
    const struct hw_chunk *chunks = (const struct hw_chunk *)(thread + 1);
    struct copied_thread copy = {.thread = *thread};
    for (size_t i = 0; i < (size - sizeof(*record) - sizeof(*thread)) / sizeof(*chunks); i++)
        vec_push(&copy.stack, chunks[i]);
    vec_push(threads, copy);
}

static void handle_distant_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                size_t size)
{
    (void)tracer, (void)size;
    struct area_list *list = &state_of(tracee)->surroundings.distant_areas;
    uint64_t start = record->area.start;
    if (list->areas.count < MAX_DISTANT_AREAS)
        vec_push(&list->areas,
                 (struct memory_area){.start = start, .end = start + record->area.size, .path = ""});
}

/* The others belong to a load: see trace/probing/unpaused.c. */
static void handle_code_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)tracer, (void)size;
    if (record->flags & HW_FOR_CRASH)
        sent_areas_add(&state_of(tracee)->code, record);
}

static void update_image_from_sent_code(struct tracer *tracer, struct tracee *tracee,
                                        const struct hw_record *record)
{
    sent_area_vec *code = &state_of(tracee)->code;
    if (code->count && record->flags & HW_CODE_LISTED) {
        struct target mappings = sent_areas_target(code, record->pid, record->tid);
        tracee_update_image_from(tracer, tracee, &mappings, 0);
        target_close(&mappings);
    }
    sent_areas_free(code);
}

static size_t size_of_chunks(size_t record_size)
{
    return record_size - sizeof(struct hw_record) - sizeof(struct hw_crash);
}

struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size)
{
    const void *chunks = record_crash(record) + 1;
    return tracer_record_target(tracer, record, chunks, size_of_chunks(size));
}

/* The copy has only pages that the process has written. The others are as in their files. */
static bool read_from_module(void *image, uint64_t address, uint8_t bytes[HW_CHUNK])
{
    const struct loaded_module *module = image_module_at(image, address);
    memset(bytes, 0, HW_CHUNK);
    return module && elf_file_read(module->file->binary->file, address - module->bias, bytes, HW_CHUNK);
}

/* The best that there is of the process's memory: the process itself while its thread is paused, else the
 * record's own chunks with all that went ahead of it. `no_pages` is room that the target may borrow. */
static struct target memory_at_crash(const struct tracer *tracer, struct tracee *tracee,
                                     const struct hw_record *record, size_t size,
                                     struct memory_copy *no_pages)
{
    struct target of_record = crash_record_target(tracer, record, size);
    if (record->ticket)
        return of_record;
    struct crash_state *state = state_of(tracee);
    chunk_vec chunks = {0};
    for (size_t i = 0; i < of_record.copy_count; i++)
        vec_push(&chunks, of_record.copies[i]);
    vec_append(&chunks, &state->clues);
    vec_free(&state->clues);
    state->clues = chunks;

    bool has_pages = state->copy.memory && !state->copy.is_inconsistent;
    struct memory_copy *copy = has_pages ? state->copy.memory : no_pages;
    copy->crashed_thread = (struct hw_thread){
        .pid = record->pid, .tid = record->tid, .thread_pointer = record_crash(record)->thread_pointer};
    copy->is_whole = has_pages && record->flags & HW_WHOLE_COPY;
    copy->read_file = read_from_module;
    copy->file_context = &tracee->examined.image;
    return memory_copy_target(copy, chunks.items, chunks.count);
}

/* Returns the crashed thread's Python frames, for the caller to free. Without the whole memory, they are
 * those that BPF has sent last. If BPF did not know where they are, it has sent clues instead. */
static python_calls read_python_calls(struct tracee *tracee, const struct hw_record *record,
                                      struct target *memory)
{
    python_calls calls = {0};
    python_calls from_bpf = stack_cache_calls(&tracee->stacks, record->tid);
    if (!memory->is_whole && from_bpf.count) {
        vec_append(&calls, &from_bpf);
        return calls;
    }
    /* BPF is not told what is found here, so a process that survives must be searched again. */
    struct python_runtime known = tracee->examined.python;
    python_find(&tracee->examined, memory);
    calls = python_read_thread(&tracee->examined, memory, record_crash(record)->thread_pointer);
    if (!memory->is_whole)
        tracee->examined.python = known;
    return calls;
}

/* Returns the events, of which the last is the crash itself. */
static event_vec examine(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         struct target *memory, struct death_scene *scene)
{
    bool is_exit = record->type == HW_EXIT_CALL;
    struct crash_moment moment = {.pid = record->pid,
                                  .tid = record->tid,
                                  .signal = is_exit ? 0 : record->crash.signal,
                                  .is_fault = record->flags & HW_FAULT,
                                  .is_fatal = is_exit || record->flags & HW_FATAL,
                                  .knows_faults = true,
                                  .state = record_crash(record),
                                  .copies = record->ticket ? NULL : &state_of(tracee)->surroundings,
                                  .scene = scene};
    struct heap_knowledge heap = tracee_heap(tracer, tracee);
    memory->pid = record->pid;
    python_calls calls = read_python_calls(tracee, record, memory);
    event_vec events = crash_examine(&tracee->examined, memory, &moment, calls, &heap);
    vec_free(&calls);
    return events;
}

static void keep_only_the_crash(event_vec *events)
{
    if (events->count > 1) {
        events->items[0] = events->items[events->count - 1];
        events->count = 1;
    }
}

static void note_partial_heap(struct tracer *tracer, const struct tracee *tracee,
                              const struct hw_record *record)
{
    const struct space *space = tracee_space(tracer, tracee);
    bool is_fault = record->flags & HW_FAULT;
    bool is_heap_followed = tracee_has_probes(tracer, tracee) && space && !space->is_heap_broken;
    if (is_heap_followed && (is_fault || record->crash.signal == SIGABRT))
        emit_blind_spot(&tracer->emitter,
                        "only a part of the heap of %s could be read after its %s; `inspect --core` "
                        "reads all of a core file",
                        tracee->name, is_fault ? "fault" : "abort");
}

/* Returns the flags for its EVENT_CRASH that say whether one of our own breakpoints is the cause. */
static uint16_t judge_trap(const struct tracer *tracer, const struct tracee *tracee,
                           const struct hw_record *record, struct target *memory)
{
    if (record->type != HW_CRASH || record->crash.signal != SIGTRAP)
        return 0;
    return tracee_judge_trap(tracer, tracee, memory, record_crash(record)->registers[processor->ip]);
}

/* Its source files will be read with that user's rights. */
static void note_user(struct tracer *tracer, const struct hw_record *record)
{
    source_files_note_last_user(tracer->catalog, record->pid, record_crash(record)->user);
}

static frame_vec unwind_record(struct tracee *tracee, const struct hw_record *record, struct target *memory)
{
    const struct hw_crash *state = record_crash(record);
    return unwind_thread(&tracee->examined, memory, state->registers, state->slots);
}

/* Returns whether the record belongs to an abort that has been examined already. If the process dies of it
 * now, this sends that abort's events. */
static bool continue_abort(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           struct target *memory)
{
    held_abort_vec *held = &state_of(tracee)->held_aborts;
    if (!held->count)
        return false;
    bool is_signal = record->type == HW_CRASH && !(record->flags & HW_ABORT_CALL);
    frame_vec frames = unwind_record(tracee, record, memory);
    struct held_abort *abort = held_aborts_find_continued(held, record->tid, &frames, is_signal);
    vec_free(&frames);
    if (abort && (record->type == HW_EXIT_CALL || record->flags & HW_FATAL))
        held_abort_release(abort, &tracer->emitter);
    return abort != NULL;
}

/* A finding may have to wait for symbols, and the thread must not. At an exit, though, other activities
 * still need the pause. */
static void resume_unless_at_exit(struct tracer *tracer, const struct hw_record *record)
{
    if (record->type != HW_EXIT_CALL)
        tracer_resume(tracer, record, 0);
}

static void report(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                   struct target *memory)
{
    struct crash_state *state = state_of(tracee);
    uint16_t trap_flags = judge_trap(tracer, tracee, record, memory);
    heap_checks_report_held_damage(tracer, tracee, memory);
    struct death_scene death = {0};
    event_vec events = examine(tracer, tracee, record, memory, &death);
    vec_each(event, &events)
        if (event->type == EVENT_CRASH)
            event->flags |= trap_flags;
    bool is_abort_signal = record->type == HW_CRASH && record->crash.signal == SIGABRT;
    bool needs_cause = events.count && abort_needs_cause(&events.items[events.count - 1]);
    struct abort_scene scene = {0};
    if (needs_cause)
        scene = abort_scene_read(&tracee->examined, memory, record_crash(record));
    else if (is_abort_signal)
        scene.frames = unwind_record(tracee, record, memory);
    /* If the thread was killed in its pause, the memory went away, and what we could not read looked like
     * damage. */
    if (kernel_is_resumed(tracer->kernel, record))
        keep_only_the_crash(&events);
    if (!memory->is_whole && !needs_cause)
        note_partial_heap(tracer, tracee, record);
    resume_unless_at_exit(tracer, record);

    crash_add_clues(&tracee->examined, tracer->model, &death, &events);
    death_scene_free(&death);
    if (needs_cause)
        abort_add_cause(&tracee->examined, &scene, state->has_child_aborted, &events);
    if (is_abort_signal) {
        struct held_abort *abort = held_aborts_add(&state->held_aborts, record->tid, &scene.frames, events);
        abort->is_from_probe = record->flags & HW_ABORT_CALL;
        /* A fault or a damaged heap is an error whatever a handler makes of the abort. */
        if (!needs_cause || record->flags & HW_FATAL)
            held_abort_release(abort, &tracer->emitter);
    } else {
        vec_each(event, &events)
            emit(&tracer->emitter, *event);
        vec_free(&events);
    }
    abort_scene_free(&scene);
}

/* `may_be_new` is false for a record that matters only if it continues an abort. */
static void take_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size, bool may_be_new)
{
    struct memory_copy no_pages = {0};
    struct target memory = memory_at_crash(tracer, tracee, record, size, &no_pages);
    if (!continue_abort(tracer, tracee, record, &memory) && may_be_new)
        report(tracer, tracee, record, &memory);
    target_close(&memory);
    vec_free(&state_of(tracee)->clues);
    copied_surroundings_free(&state_of(tracee)->surroundings);
    drop_copy(tracee);
}

void crash_report_from_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    note_user(tracer, record);
    update_image_from_sent_code(tracer, tracee, record);
    take_record(tracer, tracee, record, size, /*may_be_new=*/true);
}

/* An exit is a crash if it follows a fault or an abort whose handler has given up. Programs also try out an
 * instruction or an address in a child, whose handler then exits with 0. */
static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    held_abort_vec *held = &state_of(tracee)->held_aborts;
    uint16_t last_fault = record_crash(record)->fault.signal;
    bool has_had_bad_access = last_fault == SIGSEGV || last_fault == SIGBUS;
    bool has_failed = (uint8_t)record->exit_call.exit_code != 0;
    bool can_be_examined = record->ticket || size_of_chunks(size) > 0;
    note_user(tracer, record);
    if ((has_had_bad_access || held->count) && has_failed && can_be_examined)
        take_record(tracer, tracee, record, size, /*may_be_new=*/has_had_bad_access);
    held_aborts_free(held);
}

static void note_death_of_child(struct tracee *parent, uint32_t signal)
{
    if (parent && signal == SIGABRT)
        state_of(parent)->has_child_aborted = true;
}

/* Go's handler of SIGABRT ends the process by a system call of its own, so no probe has seen that. */
static void handle_process_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                size_t size)
{
    (void)size;
    int status = (int)record->process_exit.wait_status;
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    if (process && WIFSIGNALED(status))
        note_death_of_child(tracee_find(tracer, process->parent), (uint32_t)WTERMSIG(status));
    bool has_failed = WIFEXITED(status) && WEXITSTATUS(status) != 0;
    bool sees_exit_calls = tracer->setup.kernel.checks_freed_blocks;
    vec_each(abort, &state_of(tracee)->held_aborts)
        if (has_failed && sees_exit_calls && abort->is_from_probe)
            held_abort_release(abort, &tracer->emitter);
}

static void handle_killed_child(struct tracer *tracer, struct tracee *parent, const struct hw_record *record,
                                size_t size)
{
    (void)tracer, (void)size;
    note_death_of_child(parent, record->killed_child.signal);
}

static void forget_program(struct tracee *tracee)
{
    drop_copy(tracee);
    vec_free(&state_of(tracee)->clues);
    copied_surroundings_free(&state_of(tracee)->surroundings);
    sent_areas_free(&state_of(tracee)->code);
    held_aborts_free(&state_of(tracee)->held_aborts);
}

static const struct activity crashes_activity = {
    .id = ACTIVITY_CRASHES,
    .process_state_size = sizeof(struct crash_state),
    .on_record = {[HW_CODE_AREA] = handle_code_area,
                  [HW_COPIED_AREA] = handle_copied_area,
                  [HW_COPIED_PAGE] = handle_copied_page,
                  [HW_CLUE] = handle_clue,
                  [HW_OTHER_THREAD] = handle_other_thread,
                  [HW_DISTANT_AREA] = handle_distant_area,
                  [HW_CRASH] = crash_report_from_record,
                  [HW_EXIT_CALL] = handle_exit_call,
                  [HW_PROCESS_EXIT] = handle_process_exit},
    .forget_program = forget_program,
};

static const struct activity crashes_on_request_activity = {
    .id = ACTIVITY_CRASHES,
    .process_state_size = sizeof(struct crash_state),
    .on_record = {[HW_CLUE] = handle_clue,
                  [HW_OTHER_THREAD] = handle_other_thread,
                  [HW_DISTANT_AREA] = handle_distant_area,
                  [HW_CHILD_KILLED] = handle_killed_child},
    .forget_program = forget_program,
};

void crashes_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &crashes_activity);
}

void crashes_add_on_request(struct tracer *tracer)
{
    tracer_add_activity(tracer, &crashes_on_request_activity);
}
