#include "trace/stacks/record_stack.h"

#include "examine/stacks/latest_stack.h"
#include "examine/stacks/unwind.h"
#include "trace/stacks/resumed_walk.h"
#include "trace/stacks/rule_cache.h"

#define UNFINISHED_KEPT 65536

/* In a walk, frame 0 is the probed function, and this is the one that has called it. */
#define CALLER_FRAME 1

struct stack_reader {
    struct latest_stack latest;
    struct resumed_walk *resumed_walk;
    frame_vec unwound; /* kept only to save allocating it for each walk */
    bool has_seen_generated_code;
};

union packed_stack {
    struct record_stack stack;
    uint64_t word;
};

_Static_assert(sizeof(union packed_stack) == sizeof(uint64_t), "it is a map's value");

static struct stack_reader *reader_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_RECORD_STACKS]);
    return tracer->states[ACTIVITY_RECORD_STACKS];
}

/* CUDA's runtime frees through the driver, so one free of the program's passes two probes. */
static bool is_driver_called_by_cuda(const frame_vec *frames)
{
    const struct module_file *probed = frames->items[0].file;
    if (!probed || !(probed->binary->flags & MODULE_CUDA_DRIVER))
        return false;
    for (size_t i = CALLER_FRAME; i < frames->count; i++)
        if (frames->items[i].roles & FRAME_CUDA)
            return true;
    return false;
}

static enum free_caller classify_caller(struct modules *modules, const frame_vec *frames,
                                        const struct site_info *site)
{
    if (frames->count <= CALLER_FRAME || !frames->items[CALLER_FRAME].point)
        return CALLED_BY_PROGRAM;
    const struct walked_frame *caller = &frames->items[CALLER_FRAME];
    if (code_point_with_callee(modules, caller->file, caller->offset)->calls_own_free)
        return CALLED_TO_EMPTY_CACHE;
    /* An operator delete only passes the program's call on. */
    bool is_in_same_file = caller->file == frames->items[0].file;
    if (is_in_same_file && frame_is_allocator(caller) && !(caller->roles & FRAME_NEW))
        return CALLED_BY_ALLOCATOR;
    if (site->flags & HW_SITE_CUDA && is_driver_called_by_cuda(frames))
        return CALLED_BY_ALLOCATOR;
    return CALLED_BY_PROGRAM;
}

/* Looks among the first `count` frames for one that is in no file, and has called one that is. */
static bool has_generated_code(const frame_vec *frames, size_t count)
{
    for (size_t i = CALLER_FRAME; i < count; i++) {
        const struct walked_frame *frame = &frames->items[i];
        const struct walked_frame *callee = frame - 1;
        if (!frame->file && !(frame->roles & FRAME_SIGNAL) && callee->file)
            return true;
    }
    return false;
}

static void note_generated_code(struct tracer *tracer, const struct tracee *tracee, const frame_vec *frames,
                                size_t count)
{
    struct stack_reader *reader = reader_of(tracer);
    if (reader->has_seen_generated_code || !tracee->examined.image.is_listed ||
        !has_generated_code(frames, count))
        return;
    reader->has_seen_generated_code = true;
    emit_blind_spot(&tracer->emitter, "some frames in %s are in generated code, and have no names",
                    tracee->name);
}

/* The API is whatever the first caller outside the allocator and operator new called. */
static void read_api(struct modules *modules, const frame_vec *frames, bool is_free,
                     struct record_stack *stack)
{
    for (size_t i = CALLER_FRAME; i < frames->count && frames->items[i].point; i++) {
        const struct walked_frame *frame = &frames->items[i];
        if (frame->roles & FRAME_NEW || frame_is_allocator(frame))
            continue;
        struct api_use use = code_point_with_callee(modules, frame->file, frame->offset)->callee;
        /* A new-handler frees, and a thrown bad_alloc allocates, with the caller of new below them. */
        bool is_same_kind_of_call = is_free ? use.releases : use.allocates;
        if (is_same_kind_of_call) {
            stack->api = use.api;
            stack->is_sized = use.is_sized;
            stack->has_own_arguments = i == CALLER_FRAME;
        }
        return;
    }
}

/* `id` is the catalog's for those frames, of which only the first `new_frames` may not have been seen
 * before. */
static struct record_stack describe(struct tracer *tracer, const struct tracee *tracee,
                                    const struct site_info *site, const frame_vec *frames, size_t new_frames,
                                    uint32_t id)
{
    bool is_free = site->role == HW_ROLE_FREE;
    /* Without the code of the allocator, its own frees look like anybody's. */
    struct record_stack stack = {.stack = id, .is_known = !is_free || frames->items[0].file};
    read_api(&tracer->modules, frames, is_free, &stack);
    stack.caller = classify_caller(&tracer->modules, frames, site);
    note_generated_code(tracer, tracee, frames, new_frames);
    return stack;
}

/* `walked` has all the frames, each a word of hw_walked_frame(). */
static struct record_stack read_whole_walk(struct tracer *tracer, struct tracee *tracee,
                                           const struct hw_record *record, const __u64 *walked, size_t count)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    struct latest_stack *latest = &reader_of(tracer)->latest;
    bool is_at_entry = !(site->flags & HW_SITE_MID_FUNCTION);
    latest_stack_replace(latest, &tracee->examined, walked, count, is_at_entry,
                         stack_cache_calls(&tracee->stacks, record->tid));
    return describe(tracer, tracee, site, &latest->frames, latest->new_frames, latest->stack);
}

/* Appends the frames beyond those that BPF has found, and gives BPF the rules for them. */
static void run_unwinder(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         struct target *memory, frame_vec *frames)
{
    const struct hw_walk_rest *rest = record_walk_rest(record);
    struct rule_cache cache = {.kernel = tracer->kernel, .modules = &tracer->modules, .epoch = record->epoch};
    bool may_cache_rules = tracee->examined.image.is_listed && record->epoch;
    struct unwinder unwinder = {&tracee->examined,
                                memory,
                                rest->slots,
                                .limit = tracer->settings.depth,
                                .take_rule = may_cache_rules ? rule_cache_take : NULL,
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
        tracer->poll.rule_learnt_at = tracer_now(tracer);
}

static struct record_stack unwind_rest(struct tracer *tracer, struct tracee *tracee,
                                       const struct hw_record *record, struct target *memory)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    bool is_at_entry = !(site->flags & HW_SITE_MID_FUNCTION);
    const __u64 *walked = record_frames(record);
    frame_vec *frames = &reader_of(tracer)->unwound;
    frames->count = 0;
    for (size_t i = 0; i < record_frame_count(record); i++)
        unwind_push(&tracee->examined, frames, hw_walked_ip(walked[i]), is_at_entry && i == CALLER_FRAME);
    run_unwinder(tracer, tracee, record, memory, frames);
    uint32_t id = frames_to_stack(&tracer->examiner, frames, stack_cache_calls(&tracee->stacks, record->tid));
    return describe(tracer, tracee, site, frames, frames->count, id);
}

/* The copy of the stack that ends an unfinished record. */
static struct target copied_stack(struct tracer *tracer, struct tracee *tracee,
                                  const struct hw_record *record, size_t size)
{
    const struct hw_walk_rest *rest = record_walk_rest(record);
    struct hw_chunk *chunks = (struct hw_chunk *)(rest + 1);
    size_t size_before_chunks = (size_t)((const char *)chunks - (const char *)record);
    chunk_vec copy = {.items = chunks, .count = (size - size_before_chunks) / sizeof(*chunks)};
    if (rest->open_call_slot && copy.count)
        copy = stack_cache_complete_copy(&tracee->stacks, record->tid, copy, rest->open_call_slot);
    return tracer_record_target(tracer, record, copy.items, copy.count * sizeof(*copy.items));
}

static struct record_stack finish_walk(struct tracer *tracer, struct tracee *tracee,
                                       const struct hw_record *record, size_t size)
{
    struct target memory = copied_stack(tracer, tracee, record, size);
    const struct hw_rules *rules = (const struct hw_rules *)tracer->kernel->rules;
    size_t count;
    const __u64 *walked = resumed_walk_finish(reader_of(tracer)->resumed_walk, rules, record, &memory,
                                              tracer->settings.depth, &count);
    struct record_stack stack = walked ? read_whole_walk(tracer, tracee, record, walked, count)
                                       : unwind_rest(tracer, tracee, record, &memory);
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
    uint64_t *oldest = &hashes->items[epoch->unfinished_expired % UNFINISHED_KEPT];
    epoch->unfinished_expired++;
    map_remove(&epoch->stacks, *oldest);
    *oldest = hash;
}

static struct record_stack read_and_cache(struct tracer *tracer, struct tracee *tracee, struct epoch *epoch,
                                          const struct hw_record *record, size_t size)
{
    bool is_unfinished = record->flags & HW_UNFINISHED;
    union packed_stack packed = {.word = 0};
    map_prefetch(&epoch->stacks, record->stack_hash);
    if (is_unfinished)
        packed.stack = finish_walk(tracer, tracee, record, size);
    else
        packed.stack =
            read_whole_walk(tracer, tracee, record, record_frames(record), record_frame_count(record));
    activities_call(&tracer->block_watchers, new_stack, tracer, record, packed.stack.stack);

    struct map_entry *entry = map_put(&epoch->stacks, record->stack_hash);
    bool was_sent_before = entry->value != 0;
    entry->value = packed.word;
    if (is_unfinished)
        expire_unfinished(epoch, record->stack_hash);
    else
        kernel_count_stack(tracer->kernel, was_sent_before);
    return packed.stack;
}

struct record_stack record_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 size_t size)
{
    struct epoch *epoch = stack_cache_epoch(&tracee->stacks, record->epoch);
    if (record->flags & HW_FRAMES)
        return read_and_cache(tracer, tracee, epoch, record, size);
    union packed_stack cached = {.word = map_get(&epoch->stacks, record->stack_hash)};
    return cached.stack;
}

static void close_reader(struct tracer *tracer)
{
    struct stack_reader *reader = reader_of(tracer);
    latest_stack_free(&reader->latest);
    free(reader->resumed_walk);
    vec_free(&reader->unwound);
}

static const struct activity record_stacks_activity = {
    .id = ACTIVITY_RECORD_STACKS,
    .state_size = sizeof(struct stack_reader),
    .close = close_reader,
};

void record_stacks_add(struct tracer *tracer)
{
    struct stack_reader *reader = tracer_add_activity(tracer, &record_stacks_activity);
    reader->resumed_walk = resumed_walk_new();
}
