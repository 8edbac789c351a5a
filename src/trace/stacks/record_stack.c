#include "trace/stacks/record_stack.h"

#include "examine/stacks/unwind.h"
#include "trace/heap/guard.h"
#include "trace/stacks/resumed_walk.h"
#include "trace/stacks/rule_cache.h"

#define UNFINISHED_KEPT 65536

union packed_stack {
    struct record_stack stack;
    uint64_t word;
};

_Static_assert(sizeof(union packed_stack) == sizeof(uint64_t), "it is a map's value");

static enum free_caller classify_caller(struct modules *modules, const frame_vec *frames,
                                        const struct site_info *site)
{
    if (frames->count < 2 || !frames->items[1].point)
        return CALLED_BY_PROGRAM;
    const struct walked_frame *caller = &frames->items[1];
    if (code_point_with_callee(modules, caller->file, caller->offset)->calls_own_free)
        return CALLED_TO_EMPTY_CACHE;
    bool is_own =
        caller->file == frames->items[0].file && frame_is_allocator(caller) && !(caller->roles & FRAME_NEW);
    for (size_t i = 1; i < frames->count && site->flags & HW_SITE_CUDA; i++)
        is_own |= frames->items[i].roles & FRAME_CUDA && frames->items[0].file &&
                  frames->items[0].file->binary->flags & MODULE_CUDA_DRIVER;
    return is_own ? CALLED_BY_ALLOCATOR : CALLED_BY_PROGRAM;
}

static void note_generated_code(struct tracer *tracer, const struct tracee *tracee, const frame_vec *frames)
{
    for (size_t i = 1;
         i < frames->count && !tracer->has_seen_generated_code && tracee->examined.image.is_listed; i++) {
        if (!frames->items[i].file && !(frames->items[i].roles & FRAME_SIGNAL) && frames->items[i - 1].file) {
            tracer->has_seen_generated_code = true;
            emit_blind_spot(&tracer->emitter, "some frames in %s are in generated code, and have no names",
                            tracee->name);
        }
    }
}

/* The API is whatever the first caller outside the allocator and operator new called. */
static void read_api(struct modules *modules, const frame_vec *frames, bool is_release,
                     struct record_stack *stack)
{
    for (size_t i = 1; i < frames->count && frames->items[i].point; i++) {
        const struct walked_frame *frame = &frames->items[i];
        if (frame->roles & FRAME_NEW || frame_is_allocator(frame))
            continue;
        /* A new-handler frees, and a thrown bad_alloc allocates, with the caller of new below them. */
        struct api_use use = code_point_with_callee(modules, frame->file, frame->offset)->callee;
        if (is_release ? !use.releases : !use.allocates)
            return;
        stack->api = use.api;
        stack->is_sized = use.is_sized;
        stack->has_own_arguments = i == 1;
        return;
    }
}

static void finish_walk(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        const struct hw_walk_rest *rest, struct target *memory, frame_vec *frames)
{
    struct rule_cache cache = {tracer->kernel, &tracer->modules, record->epoch, false};
    struct unwinder unwinder = {
        &tracee->examined,
        memory,
        rest->slots,
        .limit = tracer->options.depth,
        .take_rule = tracee->examined.image.is_listed && record->epoch ? rule_cache_take : NULL,
        .rule_context = &cache,
        .known = REGISTER_BIT(processor->sp) | REGISTER_BIT(processor->fp)};
    unwinder.registers[processor->sp] = rest->sp;
    unwinder.registers[processor->fp] = rest->fp;
    if (rest->link) {
        unwinder.registers[processor->link] = rest->link;
        unwinder.known |= REGISTER_BIT(processor->link);
    }
    unwind_on(&unwinder, frames);
    if (cache.has_learnt)
        tracer->rule_learnt_at = tracer->emitter.time;
}

/* Only the first `new_frames` may not have been seen before. */
static struct record_stack describe(struct tracer *tracer, const struct tracee *tracee,
                                    const struct site_info *site, frame_vec frames, size_t new_frames,
                                    uint32_t id)
{
    /* Without the code of the allocator, its own frees look like anybody's. */
    struct record_stack stack = {.stack = id, .is_known = frames.items[0].file || site->role != HW_ROLE_FREE};
    read_api(&tracer->modules, &frames, site->role == HW_ROLE_FREE, &stack);
    stack.caller = classify_caller(&tracer->modules, &frames, site);
    frames.count = new_frames;
    note_generated_code(tracer, tracee, &frames);
    return stack;
}

static struct record_stack read_whole_walk(struct tracer *tracer, struct tracee *tracee,
                                           const struct hw_record *record, const __u64 *walked, size_t count)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    struct latest_stack *latest = &tracer->latest_stack;
    latest_stack_replace(latest, &tracee->examined, walked, count, !(site->flags & HW_SITE_MID_FUNCTION),
                         stack_cache_calls(&tracee->stacks, record->tid));
    return describe(tracer, tracee, site, latest->frames, latest->new_frames, latest->stack);
}

static struct record_stack unwind_rest(struct tracer *tracer, struct tracee *tracee,
                                       const struct hw_record *record, const struct hw_walk_rest *rest,
                                       struct target *memory)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    const __u64 *walked = record_frames(record);
    frame_vec *frames = &tracer->walked;
    frames->count = 0;
    for (size_t i = 0; i <= record->frames_less_one; i++)
        unwind_push(&tracee->examined, frames, hw_walked_ip(walked[i]),
                    i == 1 && !(site->flags & HW_SITE_MID_FUNCTION));
    finish_walk(tracer, tracee, record, rest, memory, frames);
    return describe(
        tracer, tracee, site, *frames, frames->count,
        frames_to_stack(&tracer->examiner, frames, stack_cache_calls(&tracee->stacks, record->tid)));
}

static struct record_stack read_frames(struct tracer *tracer, struct tracee *tracee,
                                       const struct hw_record *record, size_t size)
{
    const __u64 *walked = record_frames(record);
    size_t count = record->frames_less_one + 1U;
    if (!(record->flags & HW_UNFINISHED))
        return read_whole_walk(tracer, tracee, record, walked, count);
    const struct hw_walk_rest *rest = (const struct hw_walk_rest *)(walked + count);
    size_t copied = size - (size_t)((const char *)(rest + 1) - (const char *)record);
    chunk_vec copy = {.items = (struct hw_chunk *)(rest + 1), .count = copied / sizeof(struct hw_chunk)};
    if (rest->open_call_slot && copy.count)
        copy = stack_cache_complete_copy(&tracee->stacks, record->tid, copy, rest->open_call_slot);
    struct target memory = tracer_record_target(tracer, record, copy.items, copy.count * sizeof(*copy.items));
    walked = resumed_walk_finish(tracer->resumed_walk, (const struct hw_rules *)tracer->kernel->rules, record,
                                 &memory, tracer->options.depth, &count);
    struct record_stack stack = walked ? read_whole_walk(tracer, tracee, record, walked, count)
                                       : unwind_rest(tracer, tracee, record, rest, &memory);
    target_close(&memory);
    return stack;
}

/* Only the call that is under way will ask for an unfinished walk's stack, so the oldest can go. */
static void expire_unfinished(struct epoch *epoch, uint64_t hash)
{
    u64_vec *hashes = &epoch->unfinished;
    if (hashes->count < UNFINISHED_KEPT) {
        vec_push(hashes, hash);
        return;
    }
    uint64_t *oldest = &hashes->items[epoch->unfinished_expired++ % UNFINISHED_KEPT];
    map_remove(&epoch->stacks, *oldest);
    *oldest = hash;
}

struct record_stack record_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 size_t size)
{
    struct epoch *epoch = stack_cache_epoch(&tracee->stacks, record->epoch);
    if (!(record->flags & HW_FRAMES))
        return (union packed_stack){.word = map_get(&epoch->stacks, record->stack_hash)}.stack;
    map_prefetch(&epoch->stacks, record->stack_hash);
    union packed_stack packed = {read_frames(tracer, tracee, record, size)};
    const struct site_info *site = probes_site(tracer->probes, record->site);
    if (tracer->options.guard && site->role <= HW_ROLE_REALLOC && site->has_size &&
        !(site->flags & HW_SITE_CUDA))
        guard_consider_stack(tracer, record, packed.stack.stack);
    struct map_entry *entry = map_put(&epoch->stacks, record->stack_hash);
    bool is_repeated = entry->value;
    entry->value = packed.word;
    if (record->flags & HW_UNFINISHED)
        expire_unfinished(epoch, record->stack_hash);
    else
        kernel_count_stack(tracer->kernel, is_repeated);
    return packed.stack;
}
