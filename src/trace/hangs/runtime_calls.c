#include "trace/hangs/runtime_calls.h"

#include "trace/probing/probing.h"
#include "trace/stacks/record_stack.h"

/* In a pthread_once_t. */
#define ONCE_RUNNING 0x1
/* The first byte of a static local's guard is set when it is done. Others are set while it runs. */
#define STATIC_GUARD_DONE 0xff

static struct event call_event(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size, enum event_type type)
{
    uint32_t stack = record_stack(tracer, tracee, record, size).stack;
    return (struct event){.type = type, .pid = record->pid, .tid = record->tid, .stack = stack};
}

static void handle_spawn(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    struct event event = call_event(tracer, tracee, record, size, EVENT_SPAWN);
    const struct loaded_module *module =
        image_module_at(&tracee->examined.image, record->spawn.start_routine);
    if (module)
        event.spawn.module = module->file->id;
    emit(&tracer->emitter, event);
}

static void handle_cuda_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    if (record->flags & HW_NO_DEVICE) {
        tracee_emit(tracer, tracee,
                    (struct event){.type = EVENT_CUDA_CALL, .flags = CUDA_ONLY_QUERY | CUDA_FOUND_NO_DEVICE});
        return;
    }
    struct event event = call_event(tracer, tracee, record, size, EVENT_CUDA_CALL);
    if (probes_site(tracer->probes, record->site)->role == HW_ROLE_CUDA_QUERY)
        event.flags = CUDA_ONLY_QUERY;
    emit(&tracer->emitter, event);
}

static void handle_init_begin(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    struct event event = call_event(tracer, tracee, record, size, EVENT_INIT_BEGIN);
    event.init.word = record->init.word;
    switch (probes_site(tracer->probes, record->site)->role) {
    case HW_ROLE_ONCE_BEGIN:
        event.init.kind = INIT_ONCE;
        break;
    case HW_ROLE_DLOPEN:
        event.init.kind = INIT_CONSTRUCTOR;
        /* A file that was rewritten must lose its probes before it is mapped again. */
        probing_check_rewrites(tracer);
        break;
    default:
        event.init.kind = INIT_GUARD;
    }
    emit(&tracer->emitter, event);
}

static void emit_init_end(struct tracer *tracer, uint32_t pid, uint32_t tid, uint64_t word)
{
    emit(&tracer->emitter, (struct event){.type = EVENT_INIT_END, .pid = pid, .tid = tid, .init.word = word});
}

static void handle_init_end(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    (void)size;
    emit_init_end(tracer, tracee->pid, record->tid, record->init.word);
}

static bool has_ended(const struct initializer *initializer, struct target *memory)
{
    uint32_t word = target_u32(memory, initializer->word);
    if (initializer->kind == INIT_ONCE)
        return !(word & ONCE_RUNNING);
    if (initializer->kind == INIT_GUARD)
        return !word || word & STATIC_GUARD_DONE;
    return false; /* a constructor has no word */
}

void runtime_calls_end_abandoned_initializers(struct tracer *tracer, struct target *memory)
{
    const struct process *process = model_find_process(tracer->model, memory->pid);
    if (!process)
        return;
    /* From the last, because each event takes its initializer out of the model's list. */
    for (size_t i = process->initializers.count; i--;) {
        const struct initializer *initializer = &process->initializers.items[i];
        if (has_ended(initializer, memory))
            emit_init_end(tracer, process->pid, initializer->tid, initializer->word);
    }
}

static const struct activity runtime_calls_activity = {
    .id = ACTIVITY_RUNTIME_CALLS,
    .on_record = {[HW_SPAWN] = handle_spawn,
                  [HW_CUDA_CALL] = handle_cuda_call,
                  [HW_INIT_BEGIN] = handle_init_begin,
                  [HW_INIT_END] = handle_init_end},
};

void runtime_calls_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &runtime_calls_activity);
}
