#include "trace/heap/overflow_checks.h"

#include "binary/size_class_users.h"
#include "examine/heap/spare_bytes.h"
#include "probe/features.h"
#include "target/copied.h"
#include "trace/heap/allocator_state.h"
#include "trace/heap/heap_checks.h"
#include "trace/heap/size_queries.h"

/* The benchmark turns them off, to show what they cost. */
#define OVERFLOW_CHECKS "overflow-checks"

/* What BPF has sent just ahead of a thread's free. */
struct pending_change {
    uint32_t tid;
    uint64_t address;
    struct hw_spare_change seen;
};

/* The state for each process. */
typedef VEC(struct pending_change) pending_vec;

static pending_vec *pending_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_OVERFLOW_CHECKS];
}

/* Moves the thread's change, if it has one, to `taken`. */
static bool take_pending(struct tracee *tracee, uint32_t tid, struct pending_change *taken)
{
    pending_vec *pending = pending_of(tracee);
    for (size_t i = 0; i < pending->count; i++) {
        if (pending->items[i].tid == tid) {
            *taken = pending->items[i];
            vec_remove_at(pending, i);
            return true;
        }
    }
    return false;
}

static void handle_change(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    (void)tracer, (void)size;
    /* An earlier one is still there if its free was lost, or was the allocator's own. */
    struct pending_change change;
    take_pending(tracee, record->tid, &change);
    change = (struct pending_change){record->tid, record->block.address, *record_spare_change(record)};
    vec_push(pending_of(tracee), change);
}

/* `stack` is where we have noticed the damage. */
static void add_events(struct tracee *tracee, struct heap_exam *exam, uint32_t stack, event_vec *events)
{
    heap_describe_damage(&tracee->examined, exam, NULL, DAMAGE_WITHOUT_CRASH, events);
    events->items[events->count - 1].stack = stack;
}

static void block_freed(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        const struct event *event)
{
    struct pending_change change;
    if (!take_pending(tracee, record->tid, &change) || change.address != event->heap.address)
        return;
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    bool is_paused = record->ticket && kernel_is_paused(tracer->kernel, record);
    bool is_overflow = heap_checks_begin_exam(tracer, tracee, &memory, change.address, &exam) &&
                       spare_bytes_judge(&exam, change.address, &change.seen, is_paused);
    struct hw_chunk excerpt[EXCERPT_CHUNKS];
    if (is_overflow && !is_paused) {
        uint64_t seal = change.seen.then.seal;
        memory = excerpt_target(excerpt, change.address + hw_spare_size(seal), &change.seen.now,
                                hw_spare_count(seal), &memory);
    }
    event_vec events = {0};
    if (is_overflow)
        add_events(tracee, &exam, event->stack, &events);
    target_close(&memory);
    /* If the pause has ended meanwhile, the free has gone ahead, and what we have read means nothing. */
    bool has_lost_pause = is_paused && !kernel_is_paused(tracer->kernel, record);
    if (is_overflow && !has_lost_pause)
        heap_checks_resume_and_report(tracer, record, events);
    else
        vec_free(&events);
}

struct exit_search {
    struct tracee *tracee;
    struct heap_exam *exam;
    bool is_layout_proven;     /* some block has had its header as expected */
    struct map accused_stacks; /* by id + 1 */
    event_vec events;
};

/* A block_visitor that stops at the first live block with a sound header. */
static bool look_for_sound_header(void *context, uint64_t address, const struct block *block)
{
    struct exit_search *search = context;
    const struct allocator_kind *kind = block->is_freed ? NULL : heap_exam_kind_of(search->exam, block);
    if (kind && kind->blocks.has_valid_header)
        search->is_layout_proven = kind->blocks.has_valid_header(search->exam->memory, address);
    return !search->is_layout_proven;
}

/* A block_visitor. One block from each stack is enough, and damage that is not contained may be the cause of
 * all the rest. */
static bool check_at_exit(void *context, uint64_t address, const struct block *block)
{
    struct exit_search *search = context;
    struct heap_exam *exam = search->exam;
    if (block->is_freed || map_get(&search->accused_stacks, block->stack + 1ULL))
        return true;
    exam->damage = (struct damage){0};
    if (!heap_examine_live_block(exam, address, block, search->is_layout_proven))
        return heap_exam_has_time(exam);
    bool is_contained = exam->damage.is_contained;
    map_put(&search->accused_stacks, block->stack + 1ULL)->value = true;
    add_events(search->tracee, exam, 0, &search->events);
    return is_contained;
}

static void check_live_blocks(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              struct heap_exam *exam)
{
    struct exit_search search = {.tracee = tracee, .exam = exam};
    search.is_layout_proven = allocator_state_of(tracee)->has_shown_chunk_layout;
    if (!search.is_layout_proven)
        ledger_visit_own(exam->ledger, look_for_sound_header, &search);
    ledger_visit_own(exam->ledger, check_at_exit, &search);
    map_free(&search.accused_stacks);
    if (!heap_exam_has_time(exam))
        emit_blind_spot(&tracer->emitter, "%s has too many blocks for all to be checked at its exit",
                        tracee->name);
    if (search.events.count && kernel_is_paused(tracer->kernel, record)) {
        uint32_t stack = heap_checks_stack_of_exit(tracer, tracee, record, exam->memory);
        vec_each(event, &search.events) {
            event->stack = stack;
            emit(&tracer->emitter, *event);
        }
    }
    vec_free(&search.events);
}

static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)size;
    /* A signal handler may exit while its thread is halfway through a change to the heap. */
    bool is_in_probed_call = record->ticket && record_crash(record)->slots[0].sp;
    if (!record->ticket || is_in_probed_call || tracee->shares_memory)
        return;
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    if (heap_checks_begin_exam(tracer, tracee, &memory, 0, &exam) && !exam.space->is_heap_broken &&
        !heap_checks_have_exit_damage(tracee))
        check_live_blocks(tracer, tracee, record, &exam);
    target_close(&memory);
}

/* Notes the name in a call of dlsym. */
static void handle_notice(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    struct hw_control_call call;
    bool is_lookup = probes_site(tracer->probes, record->site)->role == HW_ROLE_LOOKUP;
    if (!is_lookup || size < sizeof(*record) + sizeof(call))
        return;
    memcpy(&call, record + 1, sizeof(call));
    call.name[sizeof(call.name) - 1] = '\0';
    struct symbol_lookups *lookups = &tracee->examined.lookups;
    lookups->size_classes |= size_classes_told_by(call.name);
    lookups->has_unknown_name |= !call.name[0];
}

static void inherit(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                    const struct hw_record *record)
{
    (void)tracer, (void)record;
    child->examined.lookups = parent->examined.lookups;
}

static void sample_page_losses(struct tracer *tracer)
{
    page_losses_sample(&tracer->examiner.page_losses, clock_now() - tracer->origin);
}

static void forget_program(struct tracee *tracee)
{
    vec_free(pending_of(tracee));
}

static const struct activity overflow_checks_activity = {
    .id = ACTIVITY_OVERFLOW_CHECKS,
    .process_state_size = sizeof(pending_vec),
    .begin = sample_page_losses,
    .tick = sample_page_losses,
    .on_record =
        {[HW_SPARE_CHANGED] = handle_change, [HW_EXIT_CALL] = handle_exit_call, [HW_NOTICE] = handle_notice},
    .inherit = inherit,
    .forget_program = forget_program,
    .block_freed = block_freed,
};

static void note_that_turned_off(struct tracer *tracer)
{
    emit_blind_spot(&tracer->emitter, "HEAPWARDEN_WITHOUT has turned off the checks for overflows");
}

static const struct activity no_overflow_checks_activity = {.id = ACTIVITY_OVERFLOW_CHECKS,
                                                            .begin = note_that_turned_off};

void overflow_checks_add(struct tracer *tracer)
{
    if (feature_is_disabled(OVERFLOW_CHECKS)) {
        tracer_add_activity(tracer, &no_overflow_checks_activity);
    } else if (tracer->setup.kernel.checks_freed_blocks) {
        /* Only with these probes does BPF watch spare bytes. */
        tracer->setup.probes.wants_size_queries = true;
        tracer_add_activity(tracer, &overflow_checks_activity);
        size_queries_add(tracer);
    }
}
