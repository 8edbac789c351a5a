#include "trace/heap/heap_calls.h"

#include "examine/python/python_runtime.h"
#include "trace/heap/allocator_state.h"
#include "trace/heap/heap_checks.h"
#include "trace/stacks/record_stack.h"
#include "trace/stacks/waiting_calls.h"

/* An event has five bits for the binary logarithm of an alignment. */
#define LARGEST_ALIGNMENT_LOG 31

static struct event block_event(const struct hw_record *record, enum event_type type)
{
    return (struct event){
        .type = type, .pid = record->pid, .tid = record->tid, .heap.address = record->block.address};
}

/* Fills in what an allocation and a free have in common. */
static void describe_call(struct event *event, const struct tracee *tracee, const struct site_info *site,
                          struct record_stack stack)
{
    uint32_t hooked = allocator_state_of(tracee)->hooked_allocator;
    event->heap.allocator = site->traits.has_malloc_hooks && hooked ? hooked : site->allocator;
    event->heap.api = stack.api;
    event->stack = stack.stack;
    event->flags = site->role == HW_ROLE_REALLOC ? HEAP_REALLOC : 0;
}

static bool is_aligned_operator(struct record_stack stack)
{
    return stack.api >= API_NEW_ALIGNED;
}

static uint16_t alignment_flags(unsigned log)
{
    return log <= LARGEST_ALIGNMENT_LOG ? (uint16_t)(log << HEAP_ALIGNMENT_SHIFT) : 0;
}

/* A sized operator delete has the alignment as its third argument. One without a size has it as its second,
 * which the record has in place of the size. Returns the binary logarithm, or 0 if it is not known. */
static unsigned alignment_log_of_delete(const struct hw_record *record, struct record_stack stack)
{
    if (!stack.has_own_arguments)
        return 0;
    if (stack.is_sized)
        return record->flags >> HW_ALIGNMENT_SHIFT;
    uint64_t alignment = record->block.size;
    bool is_power_of_two = __builtin_popcountll(alignment) == 1;
    return record->flags & HW_HAS_SIZE && is_power_of_two ? (unsigned)__builtin_ctzll(alignment) : 0;
}

static void handle_allocation(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    struct record_stack stack = record_stack(tracer, tracee, record, size);
    allocator_state_note_call(tracer, tracee, record, site);

    struct event event = block_event(record, EVENT_ALLOC);
    describe_call(&event, tracee, site, stack);
    event.stack = waiting_calls_complete(tracer, tracee, record, event.stack);
    event.heap.size = record->block.size;
    if (site->flags & HW_SITE_WHOLE_PAGES)
        event.heap.size = round_up_to_pages(record->block.size);
    if (is_aligned_operator(stack))
        event.flags |= alignment_flags(record->flags >> HW_ALIGNMENT_SHIFT);
    if (site->clears || site->role == HW_ROLE_REALLOC)
        map_put(&tracer->examiner.overwriting_stacks, event.stack + 1ULL)->value = true;
    activities_call(&tracer->block_watchers, block_allocated, tracer, tracee, record, &event);
    emit_in_place(&tracer->emitter, &event);
}

/* Whether the allocator is only moving a block about that the program does not have. */
static bool is_internal_free(const struct tracer *tracer, const struct tracee *tracee,
                             const struct hw_record *record, struct record_stack stack)
{
    if (stack.caller == CALLED_TO_EMPTY_CACHE)
        return true;
    bool is_from_allocator = stack.caller == CALLED_BY_ALLOCATOR || record->flags & HW_HANDED_OVER;
    return is_from_allocator && !tracee_live_block(tracer, tracee, record->block.address);
}

static void describe_free(struct event *event, const struct hw_record *record, const struct site_info *site,
                          struct record_stack stack)
{
    if (is_aligned_operator(stack))
        event->flags |= alignment_flags(alignment_log_of_delete(record, stack));
    if (stack.is_sized && stack.has_own_arguments && record->flags & HW_HAS_SIZE) {
        event->flags |= FREE_SIZED;
        event->heap.size = record->block.size;
    }
    if (record->flags & HW_UNMAPPED)
        event->flags |= FREE_UNMAPPED;
    if (record->flags & HW_ON_STACK)
        event->flags |= FREE_ON_STACK;
    if (site->flags & HW_SITE_FOREIGN_OK)
        event->flags |= FREE_FOREIGN_OK;
}

static void handle_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    struct record_stack stack = record_stack(tracer, tracee, record, size);
    allocator_state_note_call(tracer, tracee, record, site);
    /* Without its stack, a free cannot be told from the allocator's own. */
    if (!stack.is_known) {
        tracee_discard_history(tracer, tracee);
        return;
    }
    if (is_internal_free(tracer, tracee, record, stack))
        return;

    struct event event = block_event(record, EVENT_FREE);
    describe_call(&event, tracee, site, stack);
    describe_free(&event, record, site, stack);
    activities_call(&tracer->block_watchers, block_freed, tracer, tracee, record, &event);
    if (record->flags & HW_BAD_HEADER)
        heap_checks_examine_free(tracer, tracee, record, stack.stack);
    else if (site->flags & HW_SITE_CHUNKS)
        allocator_state_of(tracee)->has_shown_chunk_layout = true;
    if (site->flags & HW_SITE_HAS_SETTINGS)
        heap_checks_ask_for_settings(tracer, tracee, record->tid, site->allocator);
    /* A finding may have to wait for symbols, and the thread must not. */
    if (record->ticket)
        tracer_resume(tracer, record, 0);
    emit_in_place(&tracer->emitter, &event);
}

static void handle_undone_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)tracee, (void)size;
    enum event_type type = record->type == HW_FREE_UNDONE ? EVENT_FREE_UNDONE : EVENT_ALLOC_UNDONE;
    emit(&tracer->emitter, block_event(record, type));
}

static void report_unseen_call(struct tracer *tracer, const struct tracee *tracee,
                               const struct hw_record *record, enum unseen_effect effect)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    emit(&tracer->emitter, (struct event){.type = EVENT_UNSEEN_CALL,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .unseen.effect = effect,
                                          .unseen.allocator = site->allocator});
    const char *function = catalog_text(tracer->catalog, site->name);
    const char *allocator = catalog_allocator_name(tracer->catalog, site->allocator);
    if (effect == UNSEEN_ANYTHING)
        emit_blind_spot(
            &tracer->emitter,
            "%s calls %s, which heapwarden cannot follow, so a free to %s is judged only if it is fatal",
            tracee->name, function, allocator);
    else if (effect == UNSEEN_FREES)
        emit_blind_spot(&tracer->emitter, "%s frees blocks unseen, so %s's are not reported as leaks",
                        function, allocator);
}

/* For a function such as mallctl, whose effect depends on its arguments. */
static void handle_control_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    const struct allocator_judgement *judgement =
        &allocator_kind_of(tracer->catalog, site->allocator)->judgement;
    enum control_effect effect = CONTROL_TAKES_MEMORY;
    if (judgement->control_effect)
        effect = judgement->control_effect(catalog_text(tracer->catalog, site->name),
                                           (const struct hw_control_call *)(record + 1));
    allocator_state_note_control(tracer, tracee, effect);
    if (effect >= CONTROL_FREES)
        report_unseen_call(tracer, tracee, record, effect == CONTROL_FREES ? UNSEEN_FREES : UNSEEN_ANYTHING);
}

/* For a function of an allocator whose effect cannot be followed block by block. */
static void handle_notice(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    bool is_for_other_activity =
        site->pool_row || site->role == HW_ROLE_SIZE_QUERY || site->role == HW_ROLE_LOOKUP;
    if (is_for_other_activity)
        return;
    if (site->flags & HW_SITE_CONTROL && size >= sizeof(*record) + sizeof(struct hw_control_call)) {
        handle_control_call(tracer, tracee, record);
        return;
    }
    if (site->effect == UNSEEN_FREES)
        allocator_state_note_control(tracer, tracee, CONTROL_FREES);
    report_unseen_call(tracer, tracee, record, site->effect);
}

/* Whether the text occurs anywhere in the environment that the process started with. */
static bool environment_contains(uint32_t pid, const char *text)
{
    size_t size;
    char *environment = proc_read(pid, "environ", &size);
    bool is_found = environment && memmem(environment, size, text, strlen(text));
    free(environment);
    return is_found;
}

/* Python serves its objects from pools of its own, unless it is told to use malloc. */
static void note_python_pools(struct tracer *tracer, struct tracee *tracee)
{
    if (!tracee->is_traced)
        return;
    if (python_is_free_threaded(python_version(&tracee->examined.python)))
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_OTHER,
            "Python's objects are in a mimalloc that is built into the interpreter, unseen");
    else if (environment_contains(tracee->pid, "PYTHONMALLOC=mimalloc"))
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_PYTHON_POOLS,
            "Python's objects are in its built-in mimalloc, unseen; PYTHONMALLOC=malloc lifts that");
    else if (!environment_contains(tracee->pid, "PYTHONMALLOC=malloc"))
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_PYTHON_POOLS,
            "Python's small objects are pooled by pymalloc, unseen; PYTHONMALLOC=malloc lifts that");
}

static const struct activity heap_calls_activity = {
    .id = ACTIVITY_HEAP_CALLS,
    .on_record = {[HW_ALLOC] = handle_allocation,
                  [HW_FREE] = handle_free,
                  [HW_ALLOC_UNDONE] = handle_undone_call,
                  [HW_FREE_UNDONE] = handle_undone_call,
                  [HW_NOTICE] = handle_notice},
    .python_found = note_python_pools,
};

void heap_calls_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &heap_calls_activity);
}
