#include "trace/stacks/sent_stacks.h"

#include "examine/python/python_runtime.h"
#include "target/copied.h"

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

static uint64_t code_identity(uint64_t code, uint64_t globals)
{
    return hash_combine(code, globals) | 1;
}

void python_keep_copy(struct tracee *tracee, const struct hw_record *record)
{
    vec_push(&stack_cache_sent_ahead(&tracee->stacks, record->tid)->copies, *record_chunk(record));
}

void python_keep_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    struct sent_ahead *sent = stack_cache_sent_ahead(&tracee->stacks, record->tid);
    struct map_entry *code = map_put(&stack_cache_epoch(&tracee->stacks, record->epoch)->python_code,
                                     code_identity(record->python_code.address, record->python_code.globals));
    struct target live = tracee_target(tracer, tracee, record->tid),
                  memory = copied_target(sent->copies.items, sent->copies.count, &live);
    if (!code->pointer && tracee->examined.python.setting)
        code->pointer = python_read_code(tracer->catalog, &memory, python_version(&tracee->examined.python),
                                         record->python_code.address);
    target_close(&memory);
    vec_free(&sent->copies);
}

static uint32_t read_frame(struct tracer *tracer, struct tracee *tracee, struct epoch *epoch, uint32_t tid,
                           struct hw_python_frame frame)
{
    uint32_t version = python_version(&tracee->examined.python);
    struct map_entry *code = map_put(&epoch->python_code, code_identity(frame.code, frame.globals));
    if (!code->pointer)
        code->pointer = fetch_code(tracer, tracee, tid, frame.code);
    struct target memory = tracee_target(tracer, tracee, tid);
    python_find_original(&memory, version, &frame);
    target_close(&memory);
    return code->pointer ? python_frame_in(tracer->catalog, version, code->pointer, &frame) : 0;
}

void python_keep_calls(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size)
{
    const struct hw_python_frame *frames = record_python_frames(record);
    struct epoch *epoch = stack_cache_epoch(&tracee->stacks, record->epoch);
    python_calls *calls = &stack_cache_sent_ahead(&tracee->stacks, record->tid)->calls;
    size_t count = tracee->examined.python.setting ? (size - sizeof(*record)) / sizeof(*frames) : 0;
    vec_reserve(calls, count);
    calls->count = count;
    for (size_t i = 0; i < count; i++) {
        uint64_t key =
            hash_word(code_identity(frames[i].code, frames[i].globals) + 2ULL * frames[i].position) | 1;
        uint32_t frame = frames[i].code ? (uint32_t)map_get(&epoch->python_frames, key) : 0;
        if (!frame && frames[i].code)
            map_put(&epoch->python_frames, key)->value = frame =
                read_frame(tracer, tracee, epoch, record->tid, frames[i]);
        calls->items[i] = (struct python_call){frame, frames[i].is_entry};
    }
}
