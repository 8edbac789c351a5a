#include "trace/heap/guard.h"

#include <errno.h>

#include "model/origin.h"
#include "probe/features.h"
#include "trace/heap/allocator_state.h"
#include "trace/heap/watchpoint_hits.h"

/* The state for each process is a watchpoint_vec. */
struct guard {
    const char *pattern;
    struct block_choice choice;
    bool has_watchpoints;       /* this machine gives us some */
    struct map matching_stacks; /* by id + 1 */
    uint64_t matching_blocks;   /* how many have come from those stacks */
    uint64_t guarded_blocks;    /* and how many of them fitted the choice too */
    uint64_t last_serial;
};

/* An allocation or a free of a guarded block. */
struct guarded_call {
    struct tracer *tracer;
    struct tracee *tracee;
    const struct hw_record *record;
    uint32_t allocation_stack;
    int64_t block_size;
};

static struct guard *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_GUARD];
}

static watchpoint_vec *watchpoints_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_GUARD];
}

static bool has_choice(const struct guard *guard)
{
    return guard->choice.stack != 0;
}

static bool is_matching_stack(const struct guard *guard, uint32_t stack)
{
    return map_get(&guard->matching_stacks, stack + 1ULL);
}

static bool allocates_host_memory(const struct site_info *site)
{
    bool allocates = site->role == HW_ROLE_ALLOC || site->role == HW_ROLE_REALLOC;
    return allocates && site->has_size && !(site->flags & HW_SITE_CUDA);
}

/* Tells BPF to pause the allocations that come from this stack, if it matches. */
static void consider_stack(struct tracer *tracer, const struct hw_record *record, uint32_t stack)
{
    struct guard *guard = state_of(tracer);
    if (tracer_lacks_pauses(tracer) || !allocates_host_memory(probes_site(tracer->probes, record->site)))
        return;
    if (has_choice(guard) && block_choice_stack(tracer->catalog, stack) != guard->choice.stack)
        return;
    if (!stack_matches(tracer->catalog, stack, guard->pattern))
        return;
    map_put(&guard->matching_stacks, stack + 1ULL)->value = true;
    kernel_guard(tracer->kernel, record->stack_hash);
}

/* Removes the worst watchpoint, if it must and that is no better than `wanted`. Returns whether there is
 * room. */
static bool make_room(const struct guarded_call *call, const struct watchpoint *wanted)
{
    watchpoint_vec *watchpoints = watchpoints_of(call->tracee);
    struct watchpoint *worst = watchpoints_find_worst(watchpoints);
    if (!worst)
        return true;
    if (worst->rank == RANK_LIKELIEST && wanted->rank == RANK_LIKELIEST)
        emit_blind_spot(
            &call->tracer->emitter,
            "some blocks from %s went unwatched: the processor can watch four at a time; narrow --guard",
            stack_culprit(call->tracer->catalog, call->allocation_stack));
    bool is_better = worst->rank < wanted->rank;
    bool is_equal_of_same_block = worst->rank == wanted->rank && worst->block == wanted->block;
    if (is_better || is_equal_of_same_block)
        return false;
    watchpoints_remove(watchpoints, worst);
    return true;
}

/* Returns 0 or an errno. */
static int set_in_all_threads(const struct guarded_call *call, struct watchpoint *watchpoint)
{
    if (!state_of(call->tracer)->has_watchpoints)
        return ENODEV;
    struct target memory = tracee_target(call->tracer, call->tracee, call->record->tid);
    hw_thread_vec threads = target_threads(&memory);
    int error = errno;
    watchpoint->last_value = target_word(&memory, watchpoint->address - watchpoint->address % WATCHED_WORD);
    target_close(&memory);
    if (!error)
        error = watchpoint_set(watchpoint, call->tracer->kernel, &threads);
    vec_free(&threads);
    return error;
}

/* `offset` is counted from the block's start. */
static void watch(const struct guarded_call *call, int64_t offset, uint8_t length, enum watchpoint_rank rank)
{
    struct guard *guard = state_of(call->tracer);
    const struct hw_record *record = call->record;
    guard->last_serial++;
    struct watchpoint watchpoint = {.block = record->block.address,
                                    .address = record->block.address + (uint64_t)offset,
                                    .length = length,
                                    .rank = rank,
                                    .is_in_freed_block = record->type == HW_FREE,
                                    /* The finding that gave the choice was about a write. */
                                    .ignores_reads = has_choice(guard),
                                    .serial = guard->last_serial};
    bool is_aligned = watchpoint.address % length == 0;
    if (!record->ticket || !is_aligned || !make_room(call, &watchpoint))
        return;
    int error = set_in_all_threads(call, &watchpoint);
    if (!error)
        vec_push(watchpoints_of(call->tracee), watchpoint);
    else if (error == ENOSPC)
        emit_blind_spot(&call->tracer->emitter,
                        "some blocks went unwatched: something else uses the processor's watchpoints");
    else
        emit_blind_spot(&call->tracer->emitter,
                        "--guard watches nothing: this machine has no hardware watchpoints for us (%s)",
                        strerror(error));
}

static void watch_byte(const struct guarded_call *call, int64_t offset, enum watchpoint_rank rank)
{
    watch(call, offset, 1, rank);
}

/* Watches the aligned word that has the byte at `offset`. */
static void watch_word(const struct guarded_call *call, int64_t offset, enum watchpoint_rank rank)
{
    watch(call, offset & -WATCHED_WORD, WATCHED_WORD, rank);
}

/* The same inside a block, whose last bytes may not fill a word. */
static void watch_inside(const struct guarded_call *call, int64_t offset, enum watchpoint_rank rank)
{
    bool is_in_whole_word = offset / WATCHED_WORD < call->block_size / WATCHED_WORD;
    if (is_in_whole_word)
        watch_word(call, offset, rank);
    else
        watch_byte(call, offset, rank);
}

static void pause_at_free(const struct guarded_call *call)
{
    kernel_guard(call->tracer->kernel, hw_block_key(call->tracee->pid, call->record->block.address));
}

/* Most overflows start at the end. */
static void watch_around_block(const struct guarded_call *call, uint32_t allocator)
{
    pause_at_free(call);
    watch_byte(call, call->block_size, RANK_LIKELIEST);
    /* Without a header, the byte before it is another block's. */
    if (allocator_kind_of(call->tracer->catalog, allocator)->traits.header_size > 0)
        watch_byte(call, -1, RANK_LESS_LIKELY);
}

static void watch_chosen_offset(const struct guarded_call *call, int64_t offset)
{
    if (offset < 0)
        watch_word(call, offset, RANK_LIKELIEST);
    else if (offset < call->block_size)
        pause_at_free(call); /* until then the program may write there */
    else
        watch_byte(call, offset, RANK_LIKELIEST);
    /* Damage further on may have come from an overflow that started at the end. */
    if (offset > call->block_size)
        watch_byte(call, call->block_size, RANK_LIKELY);
}

/* For the block that has just been counted in `matching_blocks`. */
static bool is_chosen_block(const struct guard *guard, uint64_t size)
{
    const struct block_choice *choice = &guard->choice;
    return choice->size == size && (!choice->ordinal || choice->ordinal == guard->matching_blocks);
}

static void block_allocated(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            const struct event *event)
{
    struct guard *guard = state_of(tracer);
    watchpoints_remove_reused(watchpoints_of(tracee), record->block.address, event->heap.size);
    if (!is_matching_stack(guard, event->stack))
        return;
    guard->matching_blocks++;
    if (has_choice(guard) && !is_chosen_block(guard, event->heap.size))
        return;
    guard->guarded_blocks++;
    struct guarded_call call = {tracer, tracee, record, event->stack, (int64_t)event->heap.size};
    if (has_choice(guard))
        watch_chosen_offset(&call, guard->choice.offset);
    else
        watch_around_block(&call, event->heap.allocator);
}

/* Most uses of a freed object are at its first fields. But counters and flags often come last, behind a
 * buffer. */
static void watch_freed_block(const struct guarded_call *call)
{
    const int64_t word = WATCHED_WORD;
    int64_t words = call->block_size / word;
    watch_inside(call, 0, RANK_LIKELIEST);
    if (words > 1)
        watch_word(call, word, RANK_LIKELY);
    if (words > 3)
        watch_word(call, (words - 1) * word, RANK_LIKELY);
    if (words > 2)
        watch_word(call, 2 * word, RANK_LESS_LIKELY);
}

static void block_freed(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        const struct event *event)
{
    const struct guard *guard = state_of(tracer);
    watchpoints_remove_of_block(watchpoints_of(tracee), event->heap.address);
    const struct block *block =
        record->ticket ? tracee_live_block(tracer, tracee, event->heap.address) : NULL;
    if (!block || !is_matching_stack(guard, block->stack))
        return;
    struct guarded_call call = {tracer, tracee, record, block->stack, (int64_t)block->size};
    if (!has_choice(guard))
        watch_freed_block(&call);
    else if (guard->choice.offset >= 0 && guard->choice.offset < call.block_size)
        watch_inside(&call, guard->choice.offset, RANK_LIKELIEST);
}

static void handle_hit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size)
{
    watchpoint_vec *watchpoints = watchpoints_of(tracee);
    vec_each(watchpoint, watchpoints) {
        if (watchpoint->address != record->watch.address)
            continue;
        /* Each hit copies a stack, and one finding for a block is enough. */
        if (watchpoint_hit_report(tracer, tracee, record, size, watchpoint))
            watchpoints_remove_of_block(watchpoints, watchpoint->block);
        return;
    }
}

/* A program that has asked for a block's usable size may use more of it than it asked for. */
static void handle_notice(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    (void)size;
    if (probes_site(tracer->probes, record->site)->role == HW_ROLE_SIZE_QUERY)
        watchpoints_remove_of_block(watchpoints_of(tracee), record->block.address);
}

static void begin(struct tracer *tracer)
{
    if (tracer_lacks_pauses(tracer))
        emit_blind_spot(&tracer->emitter,
                        "--guard watches nothing on this kernel; it needs Linux 6.1 or later");
    else
        state_of(tracer)->has_watchpoints = features_have(FEATURE_WATCHPOINTS);
}

static void note_if_nothing_matched(struct tracer *tracer)
{
    const struct guard *guard = state_of(tracer);
    if (guard->guarded_blocks || tracer_lacks_pauses(tracer))
        return;
    if (has_choice(guard))
        emit_blind_spot(&tracer->emitter, "--guard-block matched no block, so nothing was watched; run the "
                                          "same build on the same input, or give only --guard");
    else
        emit_blind_spot(
            &tracer->emitter,
            "--guard '%s' matched no allocation's function, module or file:line, so nothing was watched",
            guard->pattern);
}

static void forget_program(struct tracee *tracee)
{
    watchpoints_remove_all(watchpoints_of(tracee));
}

static void stop_watching(struct tracer *tracer, struct tracee *tracee)
{
    (void)tracer;
    watchpoints_remove_all(watchpoints_of(tracee));
}

static void close_guard(struct tracer *tracer)
{
    map_free(&state_of(tracer)->matching_stacks);
}

static const struct activity guard_activity = {
    .id = ACTIVITY_GUARD,
    .state_size = sizeof(struct guard),
    .process_state_size = sizeof(watchpoint_vec),
    .begin = begin,
    .stop = note_if_nothing_matched,
    .close = close_guard,
    .on_record = {[HW_WRITE] = handle_hit, [HW_NOTICE] = handle_notice},
    .breakpoints_removed = stop_watching,
    .detach = stop_watching,
    .forget_program = forget_program,
    .new_stack = consider_stack,
    .block_allocated = block_allocated,
    .block_freed = block_freed,
};

void guard_add(struct tracer *tracer, const char *pattern, struct block_choice choice)
{
    struct guard *guard = tracer_add_activity(tracer, &guard_activity);
    guard->pattern = pattern;
    guard->choice = choice;
    tracer->setup.kernel.has_guards = true;
    tracer->setup.probes.wants_size_queries = true;
    /* BPF decides on a pause between a call's entry and its result, and a fast path has one probe for
     * both. */
    tracer->setup.probes.avoid_fast_paths = true;
}
