#include "trace/processes/crashes.h"

#include <signal.h>

#include "examine/crash.h"
#include "examine/sources/source_files.h"
#include "target/copied.h"
#include "target/memory_copy.h"
#include "trace/probing/withdrawal.h"

/* The state for each process: the memory that BPF has sent ahead of a fault's record. */
struct crash_copy {
    struct memory_copy *memory; /* or NULL */
    bool is_inconsistent;       /* the process has gone on meanwhile, so the pages may not agree */
};

static struct crash_copy *copy_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_CRASHES];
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
                                              .is_writable = record->flags & HW_AREA_WRITABLE,
                                              .path = ""});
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
 * copy that went ahead of the record, else only what the record has. */
static struct target memory_at_crash(const struct tracer *tracer, struct tracee *tracee,
                                     const struct hw_record *record, size_t size)
{
    struct target of_record = crash_record_target(tracer, record, size);
    struct memory_copy *copy = copy_of(tracee)->memory;
    if (record->ticket || !copy || copy_of(tracee)->is_inconsistent)
        return of_record;
    copy->crashed_thread.thread_pointer = record_crash(record)->thread_pointer;
    copy->is_whole = record->flags & HW_WHOLE_COPY;
    copy->read_file = read_from_module;
    copy->file_context = &tracee->examined.image;
    return memory_copy_target(copy, of_record.copies, of_record.copy_count);
}

/* Returns the crashed thread's Python frames, for the caller to free. Without the whole memory, they are
 * those that BPF has sent last. */
static python_calls read_python_calls(struct tracee *tracee, const struct hw_record *record,
                                      struct target *memory)
{
    if (memory->is_whole) {
        python_find(&tracee->examined, memory);
        return python_read_thread(&tracee->examined, memory, record_crash(record)->thread_pointer);
    }
    python_calls from_bpf = stack_cache_calls(&tracee->stacks, record->tid);
    python_calls copy = {0};
    vec_append(&copy, &from_bpf);
    return copy;
}

/* Returns the events, of which the last is the crash itself. Closes `memory`. */
static event_vec examine(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         struct target *memory)
{
    bool is_exit = record->type == HW_EXIT_CALL;
    struct crash_moment moment = {.pid = record->pid,
                                  .tid = record->tid,
                                  .signal = is_exit ? 0 : record->crash.signal,
                                  .is_fault = record->flags & HW_FAULT,
                                  .is_fatal = is_exit || record->flags & HW_FATAL,
                                  .knows_faults = true,
                                  .state = record_crash(record)};
    struct heap_knowledge heap = tracee_heap(tracer, tracee);
    memory->pid = record->pid;
    python_calls calls = read_python_calls(tracee, record, memory);
    event_vec events = crash_examine(&tracee->examined, memory, &moment, calls, &heap);
    vec_free(&calls);
    target_close(memory);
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

static void report(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                   struct target *memory)
{
    note_user(tracer, record);
    uint16_t trap_flags = judge_trap(tracer, tracee, record, memory);
    event_vec events = examine(tracer, tracee, record, memory);
    vec_each(event, &events)
        if (event->type == EVENT_CRASH)
            event->flags |= trap_flags;
    /* If the thread was killed in its pause, the memory went away, and what we could not read looked like
     * damage. */
    if (kernel_is_resumed(tracer->kernel, record))
        keep_only_the_crash(&events);
    if (!memory->is_whole)
        note_partial_heap(tracer, tracee, record);
    /* A finding may have to wait for symbols, and the thread must not. At an exit, though, other activities
     * still need the pause. */
    if (record->type != HW_EXIT_CALL)
        tracer_resume(tracer, record, 0);
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
}

void crash_report_from_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    struct target memory = crash_record_target(tracer, record, size);
    report(tracer, tracee, record, &memory);
}

static void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    struct target memory = memory_at_crash(tracer, tracee, record, size);
    report(tracer, tracee, record, &memory);
    drop_copy(tracee);
}

/* An exit is a crash if it follows a fault whose handler has given up. Programs also try out an instruction
 * or an address in a child, whose handler then exits with 0. */
static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    uint16_t last_fault = record_crash(record)->fault.signal;
    bool has_had_bad_access = last_fault == SIGSEGV || last_fault == SIGBUS;
    bool has_failed = (uint8_t)record->exit_call.exit_code != 0;
    bool can_be_examined = record->ticket || size_of_chunks(size) > 0;
    if (has_had_bad_access && has_failed && can_be_examined)
        handle_crash(tracer, tracee, record, size);
    else
        note_user(tracer, record);
}

static const struct activity crashes_activity = {
    .id = ACTIVITY_CRASHES,
    .process_state_size = sizeof(struct crash_copy),
    .on_record = {[HW_COPIED_AREA] = handle_copied_area,
                  [HW_COPIED_PAGE] = handle_copied_page,
                  [HW_CRASH] = handle_crash,
                  [HW_EXIT_CALL] = handle_exit_call},
    .forget_program = drop_copy,
};

void crashes_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &crashes_activity);
}
