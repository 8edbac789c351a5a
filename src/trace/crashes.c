#include "trace/crashes.h"

#include "examine/crash.h"
#include "trace/guards.h"

static const struct hw_crash *state_of(const struct hw_record *record)
{
    return (const struct hw_crash *)(record + 1);
}

struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size)
{
    return tracer_record_target(tracer, record, state_of(record) + 1,
                                size - sizeof(*record) - sizeof(struct hw_crash));
}

static python_calls read_python(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                struct target *memory)
{
    if (!record->ticket)
        return stack_cache_take_calls(&tracee->stacks, record->tid);
    tracee_find_python(tracer, tracee);
    return python_read_thread(&tracee->examined, memory, state_of(record)->thread_pointer);
}

void handle_write(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, size_t size)
{
    struct target memory = crash_record_target(tracer, record, size);
    bool is_allocators;
    uint32_t stack = crash_writer_stack(&tracee->examined, &memory, state_of(record),
                                        stack_cache_take_calls(&tracee->stacks, record->tid), &is_allocators);
    const struct watchpoint *watchpoint = guard_confirm_write(tracee, record);
    if (!watchpoint || is_allocators)
        return;
    emit(&tracer->emitter, (struct event){.type = EVENT_STRAY_WRITE,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .stack = stack,
                                          .stray_write.address = watchpoint->end,
                                          .stray_write.block = watchpoint->block});
    /* Each hit copies a stack, and one has said it all. */
    watchpoints_remove(&tracee->watchpoints, watchpoint->block);
}

void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, size_t size)
{
    struct target memory = crash_record_target(tracer, record, size);
    struct crash_moment moment = {.pid = record->pid,
                                  .tid = record->tid,
                                  .signal = (uint32_t)record->size,
                                  .is_fault = record->flags & HW_FAULT,
                                  .is_fatal = record->flags & HW_FATAL,
                                  .fault_address = record->address,
                                  .state = state_of(record)};
    event_vec events =
        crash_examine(&tracee->examined, &memory, &moment, read_python(tracer, tracee, record, &memory),
                      tracer_space(tracer, record->pid));
    tracer_resume(tracer, record, 0);
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
    target_close(&memory);
}
