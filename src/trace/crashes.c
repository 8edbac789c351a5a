#include "trace/crashes.h"

#include <signal.h>

#include "examine/crash.h"
#include "target/copied.h"

static const struct hw_crash *state_of(const struct hw_record *record)
{
    return (const struct hw_crash *)(record + 1);
}

struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size)
{
    return tracer_record_target(tracer, record, state_of(record) + 1,
                                size - sizeof(*record) - sizeof(struct hw_crash));
}

/* The kernel no longer lists the threads of a process that has died. */
static hw_thread_vec list_crashed_thread(const void *record, uint32_t pid)
{
    hw_thread_vec threads = {0};
    (void)pid;
    vec_push(&threads, (struct hw_thread){.tid = ((const struct hw_record *)record)->tid,
                                          .thread_pointer = state_of(record)->thread_pointer});
    return threads;
}

static python_calls read_python(struct tracee *tracee, const struct hw_record *record, struct target *memory)
{
    if (memory->is_whole) {
        python_find(&tracee->examined, memory);
        return python_read_thread(&tracee->examined, memory, state_of(record)->thread_pointer);
    }
    python_calls from_bpf = stack_cache_calls(&tracee->stacks, record->tid), copy = {0};
    vec_append(&copy, &from_bpf);
    return copy;
}

static event_vec examine(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         struct target *memory)
{
    bool is_exit = record->type == HW_ENDING;
    struct crash_moment moment = {.pid = record->pid,
                                  .tid = record->tid,
                                  .signal = is_exit ? 0 : (uint32_t)record->size,
                                  .is_fault = record->flags & HW_FAULT,
                                  .is_fatal = is_exit || record->flags & HW_FATAL,
                                  .knows_faults = true,
                                  .state = state_of(record)};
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

void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, size_t size)
{
    /* Programs try out an instruction or an address in a child, whose handler then exits. */
    uint16_t handled = state_of(record)->fault.signal;
    bool has_copies = size > sizeof(*record) + sizeof(struct hw_crash);
    if (record->type == HW_ENDING && (!(uint8_t)record->size || (!record->ticket && !has_copies) ||
                                      (handled != SIGSEGV && handled != SIGBUS)))
        return;
    struct target copies = crash_record_target(tracer, record, size);
    const struct space *space = tracer_heap(tracer, record->pid).space;
    event_vec events = {0};
    memory_keeper_await(&tracer->keeper);
    if (!record->ticket && memory_is_kept(&tracee->kept)) {
        struct thread_lister lister = {list_crashed_thread, record};
        struct target kept = live_target(record->pid, record->tid, &lister);
        kept.memory_file = tracee->kept.file;
        kept = copied_target(copies.copies, copies.copy_count, &kept);
        events = examine(tracer, tracee, record, &kept);
        if (!memory_is_kept(&tracee->kept))
            keep_only_the_crash(&events);
    } else {
        events = examine(tracer, tracee, record, &copies);
        if (kernel_is_resumed(tracer->kernel, record))
            keep_only_the_crash(&events);
        if (has_copies && (record->flags & HW_FAULT || record->size == SIGABRT) && tracer->probes &&
            tracee->is_traced && space && !space->is_heap_broken)
            emit_blind_spot(&tracer->emitter,
                            "only a part of the heap of %s could be read after its %s; `inspect --core` "
                            "reads all of a core file",
                            tracee->name, record->flags & HW_FAULT ? "fault" : "abort");
    }
    if (record->type != HW_ENDING)
        tracer_resume(tracer, record, 0);
    if (record->flags & HW_FATAL)
        memory_release(&tracer->keeper, &tracee->kept, false);
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
}
