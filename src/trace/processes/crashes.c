#include "trace/processes/crashes.h"

#include <signal.h>

#include "examine/crash.h"
#include "examine/source_files.h"
#include "target/copied.h"
#include "trace/probing/withdrawal.h"

struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size)
{
    return tracer_record_target(tracer, record, record_crash(record) + 1,
                                size - sizeof(*record) - sizeof(struct hw_crash));
}

void crash_copy_add(struct tracee *tracee, const struct hw_record *record)
{
    if (!tracee->crash_copy) {
        tracee->crash_copy = must_alloc(sizeof(*tracee->crash_copy));
        tracee->crash_copy->memory.crashed_thread =
            (struct hw_thread){.pid = record->pid, .tid = record->tid};
    }
    struct memory_copy *copy = &tracee->crash_copy->memory;
    if (record->type == HW_COPIED_PAGE) {
        memory_copy_add_page(copy, record->area.start, record_page(record));
        return;
    }
    memory_copy_add_area(copy, (struct memory_area){.start = record->area.start,
                                                    .end = record->area.start + record->area.size,
                                                    .inode = (record->flags & HW_AREA_OF_FILE) != 0,
                                                    .is_writable = record->flags & HW_AREA_WRITABLE,
                                                    .path = ""});
}

void crash_copy_note_record(struct tracee *tracee, const struct hw_record *record)
{
    struct crash_copy *copy = tracee->crash_copy;
    bool is_from_crashed_thread = record->tid == copy->memory.crashed_thread.tid;
    /* If the crashed thread calls the allocator again, the record of its crash has been lost. */
    if (!is_from_crashed_thread || record->type <= HW_FREE)
        copy->has_changed = true;
}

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
    if (record->ticket || !tracee->crash_copy || tracee->crash_copy->has_changed)
        return of_record;
    struct memory_copy *copy = &tracee->crash_copy->memory;
    copy->crashed_thread.thread_pointer = record_crash(record)->thread_pointer;
    copy->is_whole = record->flags & HW_WHOLE_COPY;
    copy->read_file = read_from_module;
    copy->file_context = &tracee->examined.image;
    return memory_copy_target(copy, of_record.copies, of_record.copy_count);
}

static python_calls read_python(struct tracee *tracee, const struct hw_record *record, struct target *memory)
{
    if (memory->is_whole) {
        python_find(&tracee->examined, memory);
        return python_read_thread(&tracee->examined, memory, record_crash(record)->thread_pointer);
    }
    python_calls from_bpf = stack_cache_calls(&tracee->stacks, record->tid), copy = {0};
    vec_append(&copy, &from_bpf);
    return copy;
}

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
    struct heap_knowledge heap = tracer_heap(tracer, record->pid);
    memory->pid = record->pid;
    python_calls calls = read_python(tracee, record, memory);
    event_vec events = crash_examine(&tracee->examined, memory, &moment, calls, &heap);
    vec_free(&calls);
    target_close(memory);
    return events;
}

/* If the memory went away under us, all that we could not read has looked like damage. */
static void keep_only_the_crash(event_vec *events)
{
    if (events->count > 1) {
        events->items[0] = events->items[events->count - 1];
        events->count = 1;
    }
}

/* Whether an exit follows a fault whose handler has given up. Programs also try out an instruction or an
 * address in a child, whose handler then exits with 0. */
static bool is_exit_after_fault(const struct hw_record *record, size_t size)
{
    uint16_t handled = record_crash(record)->fault.signal;
    bool has_failed = (uint8_t)record->exit_call.exit_code != 0;
    bool has_copies = size > sizeof(*record) + sizeof(struct hw_crash);
    return has_failed && (record->ticket || has_copies) && (handled == SIGSEGV || handled == SIGBUS);
}

static void note_partial_heap(struct tracer *tracer, const struct tracee *tracee,
                              const struct hw_record *record)
{
    const struct space *space = tracer_heap(tracer, record->pid).space;
    bool is_fault = record->flags & HW_FAULT;
    bool is_heap_followed = tracee_has_probes(tracer, tracee) && space && !space->is_heap_broken;
    if (is_heap_followed && (is_fault || record->crash.signal == SIGABRT))
        emit_blind_spot(&tracer->emitter,
                        "only a part of the heap of %s could be read after its %s; `inspect --core` "
                        "reads all of a core file",
                        tracee->name, is_fault ? "fault" : "abort");
}

void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, size_t size)
{
    source_files_note_last_user(tracer->catalog, record->pid, record_crash(record)->user);
    if (record->type == HW_EXIT_CALL && !is_exit_after_fault(record, size))
        return;
    struct target memory = memory_at_crash(tracer, tracee, record, size);
    uint16_t trap_flags = 0;
    if (record->type == HW_CRASH && record->crash.signal == SIGTRAP)
        trap_flags =
            tracee_judge_trap(tracer, tracee, &memory, record_crash(record)->registers[processor->ip]);
    event_vec events = examine(tracer, tracee, record, &memory);
    vec_each(event, &events)
        if (event->type == EVENT_CRASH)
            event->flags |= trap_flags;
    if (kernel_is_resumed(tracer->kernel, record))
        keep_only_the_crash(&events);
    if (!memory.is_whole)
        note_partial_heap(tracer, tracee, record);
    tracee_drop_crash_copy(tracee);
    if (record->type != HW_EXIT_CALL)
        tracer_resume(tracer, record, 0);
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
}
