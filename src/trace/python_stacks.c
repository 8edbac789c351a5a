#include "trace/python_stacks.h"

#include "examine/python_runtime.h"

/* A child that has crashed is gone by now, but its parent has the same code at the same addresses. */
static struct python_code *fetch_code(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                                      uint64_t object)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    const uint32_t sources[] = {tid, tracee->examined.fork.is_forked && process ? process->parent : 0};
    struct python_code *code = NULL;
    for (size_t i = 0; i < COUNT_OF(sources) && !code; i++) {
        struct target memory = tracee_target(tracer, tracee, sources[i]);
        code = python_read_code(tracer->catalog, &memory, python_version(&tracee->examined.python), object);
        target_close(&memory);
    }
    return code;
}

static uint32_t cached_frame(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             const struct hw_python_frame *frame)
{
    struct epoch *epoch = stack_cache_epoch(&tracee->stacks, record->epoch);
    uint64_t identity = hash_combine(frame->code, frame->globals);
    struct map_entry *known = map_put(&epoch->python_frames, hash_combine(identity, frame->position) | 1);
    if (known->value)
        return (uint32_t)known->value;
    struct map_entry *code = map_put(&epoch->python_code, identity | 1);
    if (!code->pointer)
        code->pointer = fetch_code(tracer, tracee, record->tid, frame->code);
    struct hw_python_frame original = *frame;
    struct target memory = tracee_target(tracer, tracee, record->tid);
    python_find_original(&memory, python_version(&tracee->examined.python), &original);
    target_close(&memory);
    known->value = code->pointer ? python_frame_in(tracer->catalog, python_version(&tracee->examined.python),
                                                   code->pointer, &original)
                                 : 0;
    return (uint32_t)known->value;
}

void python_keep_calls(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size)
{
    const struct hw_python_frame *frames = (const struct hw_python_frame *)(record + 1);
    python_calls *calls = must_alloc(sizeof(*calls));
    *calls = stack_cache_take_calls(&tracee->stacks, record->tid);
    calls->count = 0;
    for (size_t i = 0; tracee->examined.python.setting && i < (size - sizeof(*record)) / sizeof(*frames); i++)
        vec_push(calls,
                 (struct python_call){frames[i].code ? cached_frame(tracer, tracee, record, &frames[i]) : 0,
                                      frames[i].is_entry});
    map_put(&tracee->stacks.python_calls, record->tid)->pointer = calls;
}
