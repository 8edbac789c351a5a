#include "trace/stacks/sent_stacks.h"

#include "examine/python/python_runtime.h"
#include "target/copied.h"
#include "trace/stacks/record_stack.h"

/* A code object's address may be reused for another, so its frame's globals help to tell them apart. */
static uint64_t code_key(uint64_t code, uint64_t globals)
{
    return hash_combine(code, globals) | 1;
}

/* The position is doubled to keep clear of the lowest bit, which is always set. */
static uint64_t frame_key(const struct hw_python_frame *frame)
{
    return hash_word(code_key(frame->code, frame->globals) + 2ULL * frame->position) | 1;
}

/* Returns NULL if it cannot be read. */
static struct python_code *read_code(struct tracer *tracer, const struct tracee *tracee,
                                     struct target *memory, uint64_t address)
{
    return python_read_code(tracer->catalog, memory, python_version(&tracee->examined.python), address);
}

static struct python_code *read_code_through(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                                             uint64_t address)
{
    struct target memory = tracee_target(tracer, tracee, tid);
    struct python_code *code = read_code(tracer, tracee, &memory, address);
    target_close(&memory);
    return code;
}

/* For a code object of which no copy has come. */
static struct python_code *read_live_code(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                                          uint64_t address)
{
    struct python_code *code = read_code_through(tracer, tracee, tid, address);
    if (code || !tracee->examined.fork.is_forked)
        return code;
    /* A child that has crashed is gone by now, but its parent has the same code at the same addresses. */
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    return process ? read_code_through(tracer, tracee, process->parent, address) : NULL;
}

static void keep_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    struct sent_ahead *sent = stack_cache_sent_ahead(&tracee->stacks, record->tid);
    struct epoch *epoch = stack_cache_epoch(&tracee->stacks, record->epoch);
    uint64_t address = record->python_code.address;
    struct map_entry *code = map_put(&epoch->python_code, code_key(address, record->python_code.globals));
    struct target live = tracee_target(tracer, tracee, record->tid);
    struct target memory = copied_target(sent->copies.items, sent->copies.count, &live);
    if (!code->pointer && tracee->examined.python.setting)
        code->pointer = read_code(tracer, tracee, &memory, address);
    target_close(&memory);
    vec_free(&sent->copies);
}

/* Returns its id in the catalog, or 0 if its code cannot be read. */
static uint32_t read_frame(struct tracer *tracer, struct tracee *tracee, struct epoch *epoch, uint32_t tid,
                           struct hw_python_frame frame)
{
    uint32_t version = python_version(&tracee->examined.python);
    struct map_entry *code = map_put(&epoch->python_code, code_key(frame.code, frame.globals));
    if (!code->pointer)
        code->pointer = read_live_code(tracer, tracee, tid, frame.code);
    struct target memory = tracee_target(tracer, tracee, tid);
    python_find_original(&memory, version, &frame);
    target_close(&memory);
    return code->pointer ? python_frame_in(tracer->catalog, version, code->pointer, &frame) : 0;
}

/* The same, with a cache. A frame without code only marks where the interpreter was entered. */
static uint32_t find_frame(struct tracer *tracer, struct tracee *tracee, struct epoch *epoch, uint32_t tid,
                           const struct hw_python_frame *frame)
{
    if (!frame->code)
        return 0;
    uint64_t key = frame_key(frame);
    uint32_t id = (uint32_t)map_get(&epoch->python_frames, key);
    if (!id) {
        id = read_frame(tracer, tracee, epoch, tid, *frame);
        map_put(&epoch->python_frames, key)->value = id;
    }
    return id;
}

static void keep_calls(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size)
{
    const struct hw_python_frame *frames = record_python_frames(record);
    struct epoch *epoch = stack_cache_epoch(&tracee->stacks, record->epoch);
    python_calls *calls = &stack_cache_sent_ahead(&tracee->stacks, record->tid)->calls;
    size_t count = tracee->examined.python.setting ? (size - sizeof(*record)) / sizeof(*frames) : 0;
    vec_reserve(calls, count);
    calls->count = count;
    for (size_t i = 0; i < count; i++) {
        uint32_t id = find_frame(tracer, tracee, epoch, record->tid, &frames[i]);
        calls->items[i] = (struct python_call){id, frames[i].is_entry};
    }
}

void sent_stacks_keep_python(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    if (record->type == HW_PYTHON_STACK) {
        keep_calls(tracer, tracee, record, size);
    } else if (record->type == HW_PYTHON_CODE) {
        keep_code(tracer, tracee, record);
    } else {
        struct sent_ahead *sent = stack_cache_sent_ahead(&tracee->stacks, record->tid);
        vec_push(&sent->copies, *record_chunk(record));
    }
}

static void keep_native_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    record_stack(tracer, tracee, record, size);
}

static const struct activity sent_stacks_activity = {
    .id = ACTIVITY_SENT_STACKS,
    .on_record = {[HW_STACK] = keep_native_stack,
                  [HW_COPY] = sent_stacks_keep_python,
                  [HW_PYTHON_CODE] = sent_stacks_keep_python,
                  [HW_PYTHON_STACK] = sent_stacks_keep_python},
};

void sent_stacks_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &sent_stacks_activity);
}
