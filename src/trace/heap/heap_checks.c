#include "trace/heap/heap_checks.h"

#include "examine/heap/earlier_object.h"
#include "examine/heap/freed_bytes.h"
#include "examine/heap/kept_changes.h"
#include "examine/heap/link_origin.h"
#include "examine/heap/overflow_start.h"
#include "examine/heap/past_blocks.h"
#include "examine/heap/vouching.h"
#include "examine/stacks/unwind.h"
#include "probe/features.h"
#include "target/copied.h"
#include "trace/heap/allocator_state.h"
#include "trace/stacks/record_stack.h"

/* The benchmark turns them off, to show what they cost. */
#define FREED_BLOCK_CHECKS "freed-checks"
#define LONGEST_WAIT_FOR_CRASH (2 * SECOND)

/* What was found at a process's exit. That is reported only if the calls which other threads were still
 * making do not explain it. */
struct exit_damage {
    struct compared_block *block; /* NULL if nothing was found */
    event_vec events;
};

/* An overflow that was found in a record, when the process's memory was gone already. The copy that is made
 * at a fault comes later in the ring, and shows where the write began. A changed count of a Python object
 * waits here too, since a crash usually follows, and its memory has the holders. */
struct held_damage {
    struct damage damage; /* its address is 0 if there is none */
    uint32_t tid, stack;
    uint32_t bytes; /* as in the event */
    uint32_t moment;
    uint64_t since;             /* by clock_now() */
    bool is_start_out_of_sight; /* of the record */
};

/* The state for each process. */
struct heap_checks_state {
    struct exit_damage at_exit;
    struct held_damage held;
};

static struct heap_checks_state *state_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_HEAP_CHECKS];
}

static struct exit_damage *exit_damage_of(const struct tracee *tracee)
{
    return &state_of(tracee)->at_exit;
}

bool heap_checks_have_exit_damage(const struct tracee *tracee)
{
    return exit_damage_of(tracee)->block != NULL;
}

bool heap_checks_begin_exam(const struct tracer *tracer, struct tracee *tracee, struct target *memory,
                            uint64_t focus, struct heap_exam *exam)
{
    struct heap_knowledge heap = tracee_heap(tracer, tracee);
    if (!heap.space || allocator_state_of(tracee)->has_unknown_hooks)
        return false;
    /* Once the allocator itself has met damage, all that follows may be a consequence. */
    if (heap.space->is_heap_broken && !heap.space->has_only_silent_damage)
        return false;
    if (state_of(tracee) && state_of(tracee)->held.damage.address)
        return false;
    *exam = heap_exam_begin(&tracee->examined, &heap, memory, focus);
    return true;
}

/* `freed_bytes` is the damaged block as it was at its free, or NULL. `stack` is where we noticed. */
static event_vec describe_damage(struct tracee *tracee, const struct heap_exam *exam,
                                 const uint64_t *freed_bytes, uint32_t stack)
{
    event_vec events = {0};
    heap_describe_damage(&tracee->examined, exam, freed_bytes, DAMAGE_WITHOUT_CRASH, &events);
    assert(events.count > 0);
    events.items[events.count - 1].stack = stack;
    return events;
}

void heap_checks_resume_and_report(struct tracer *tracer, const struct hw_record *record, event_vec events)
{
    /* A finding may have to wait for symbols, and the thread must not. */
    tracer_resume(tracer, record, 0);
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
}

void heap_checks_examine_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              uint32_t stack)
{
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    allocator_state_read_hooks(tracer, tracee, record->tid);
    bool is_damaged = heap_checks_begin_exam(tracer, tracee, &memory, record->block.address, &exam) &&
                      heap_examine_at_free(&exam, allocator_state_of(tracee)->has_shown_chunk_layout);
    /* If the pause has ended meanwhile, the free has gone ahead or the process has died, and what we have
     * read means nothing. */
    if (is_damaged && kernel_is_paused(tracer->kernel, record))
        heap_checks_resume_and_report(tracer, record, describe_damage(tracee, &exam, NULL, stack));
    target_close(&memory);
}

void heap_checks_ask_for_settings(struct tracer *tracer, struct tracee *tracee, uint32_t tid,
                                  uint32_t allocator)
{
    struct allocator_state *state = allocator_state_of(tracee);
    if (state->has_asked_for_settings || !tracer->setup.kernel.checks_freed_blocks)
        return;
    state->has_asked_for_settings = true;
    struct target memory = tracee_target(tracer, tracee, tid);
    struct heap_exam exam;
    if (heap_checks_begin_exam(tracer, tracee, &memory, 0, &exam))
        vouching_ask_ahead(&exam, allocator);
    target_close(&memory);
}

/* The tail of an HW_CHANGED:
 *
 *     | HW_BYTES_BEFORE the block, as now | `length` bytes of it, as now | the same, as at its free |
 */
struct changed_bytes {
    const void *before;
    const uint64_t *now, *at_free;
    size_t length;
};

static struct changed_bytes changed_bytes_of(const struct hw_record *record, size_t size)
{
    const uint64_t *tail = (const uint64_t *)(record + 1);
    size_t length = (size - sizeof(*record) - HW_BYTES_BEFORE) / 2;
    const uint64_t *now = tail + HW_BYTES_BEFORE / HW_WORD;
    return (struct changed_bytes){
        .before = tail, .now = now, .at_free = now + length / HW_WORD, .length = length};
}

static bool is_odd_link_known(const struct odd_links *links, uint64_t stored)
{
    for (size_t i = 0; links && i < MIN(links->count, ODD_LINKS_KEPT); i++)
        if (links->latest[i].stored == stored)
            return true;
    return false;
}

/* For a first word that may or may not be a spoilt link. It counts if the allocator later crashes on it. */
static void remember_odd_link(struct examined_process *process, const struct heap_exam *exam,
                              const struct freed_change *change, bool is_right_after_free)
{
    if (!process->odd_links)
        process->odd_links = must_alloc(sizeof(*process->odd_links));
    struct odd_links *links = process->odd_links;
    links->latest[links->count % ODD_LINKS_KEPT] = (struct odd_link){
        .block = change->address,
        .stored = change->now[0],
        .overflowed = exam->damage.cause == CAUSE_OVERFLOW ? exam->damage.block : 0,
        .other_block = exam->damage.cause == CAUSE_UNDERFLOW ? exam->damage.block : exam->damage.other_block,
        .lifetime = change->block->lifetime,
        .moment = moment_now(exam),
        .has_trail = exam->damage.has_trail,
        .is_right_after_free = is_right_after_free};
    links->count++;
}

/* Looks for the start of the examination's overflow in this memory. Returns false if that is gone. */
static bool follow_overflow(struct heap_exam *exam, struct target *memory)
{
    struct heap_exam wider = *exam;
    wider.memory = memory;
    overflow_start_blame(&wider);
    target_close(memory); /* this only drops what it has cached */
    if (!heap_exam_can_read(&wider, wider.damage.block))
        return false;
    exam->damage = wider.damage;
    return true;
}

/* A record has only a few bytes from before the block, so this turns to the process itself. */
static bool follow_overflow_in_process(const struct tracer *tracer, const struct tracee *tracee,
                                       struct heap_exam *exam)
{
    const uint32_t threads[] = {exam->tid, tracee->pid};
    bool is_followed = false;
    for (size_t i = 0; i < COUNT_OF(threads) && !is_followed; i++) {
        struct target memory = tracee_target(tracer, tracee, threads[i]);
        is_followed = follow_overflow(exam, &memory);
        target_close(&memory);
    }
    return is_followed;
}

static void follow_held_overflow(struct heap_exam *exam, const struct held_damage *held)
{
    struct past_block suspect = past_block_at(exam, held->damage.block, held->moment);
    if (suspect.end && !exam->damage.lifetime)
        exam->damage.lifetime = suspect.end->number;
    if (!follow_overflow(exam, exam->memory) && held->is_start_out_of_sight)
        exam->damage.is_undecided = true;
}

static void look_for_holders(struct heap_exam *exam)
{
    if (!exam->memory->is_whole)
        return;
    hw_thread_vec threads = target_threads(exam->memory);
    vec_each(thread, &threads)
        if (thread->tid == exam->tid)
            exam->thread_pointer = thread->thread_pointer;
    vec_free(&threads);
    earlier_object_settle(exam);
}

void heap_checks_report_held_damage(struct tracer *tracer, struct tracee *tracee, struct target *memory)
{
    struct heap_checks_state *state = state_of(tracee);
    if (!state || !state->held.damage.address)
        return;
    struct held_damage held = state->held;
    state->held = (struct held_damage){0};
    struct target no_memory = copied_target(NULL, 0, NULL);
    no_memory.pid = tracee->pid;
    struct heap_exam exam;
    if (!heap_checks_begin_exam(tracer, tracee, memory ? memory : &no_memory, 0, &exam))
        return;
    exam.tid = held.tid;
    exam.damage = held.damage;
    if (held.damage.is_python_object)
        look_for_holders(&exam);
    else
        follow_held_overflow(&exam, &held);

    event_vec events = {0};
    heap_describe_damage(&tracee->examined, &exam, NULL, DAMAGE_WITHOUT_CRASH, &events);
    struct event *damage = &events.items[events.count - 1];
    damage->stack = held.stack;
    damage->damage.bytes = held.bytes;
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
}

/* For damage that a record proves. `exam` reads from that record. */
static void report_change(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          struct heap_exam *exam, const struct freed_change *change, uint32_t stack)
{
    earlier_object_blame_change(exam, change);
    bool is_overflow = exam->damage.cause == CAUSE_OVERFLOW && exam->damage.block;
    bool needs_holder = exam->damage.is_python_object && exam->damage.is_undecided;
    bool must_wait = needs_holder || (is_overflow && !follow_overflow_in_process(tracer, tracee, exam));
    bool is_victim = exam->damage.lifetime == change->block->lifetime;
    event_vec events = describe_damage(tracee, exam, is_victim ? change->copy : NULL, stack);
    if (!must_wait) {
        heap_checks_resume_and_report(tracer, record, events);
        return;
    }
    state_of(tracee)->held = (struct held_damage){
        .damage = exam->damage,
        .tid = exam->tid,
        .stack = stack,
        .bytes = events.items[events.count - 1].damage.bytes,
        .moment = moment_now(exam),
        .since = clock_now(),
        .is_start_out_of_sight = is_overflow && overflow_start_is_out_of_sight(exam),
    };
    vec_free(&events);
}

static void handle_changed_block(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 size_t size)
{
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    if (!heap_checks_begin_exam(tracer, tracee, &memory, 0, &exam))
        return;
    struct changed_bytes bytes = changed_bytes_of(record, size);
    const struct block *block = ledger_find(exam.ledger, record->block.address);
    struct freed_change change = {
        .address = record->block.address,
        .block = block,
        .kind = heap_exam_kind_of(&exam, block),
        .copy = bytes.at_free,
        .now = bytes.now,
        .size = MIN(record->block.size, bytes.length),
        .has_mangled_links = record->flags & HW_MANGLED_LINKS,
        .is_reused = true,
    };
    if (!change.kind || !block->is_freed)
        return;
    bool is_still_free = record->flags & HW_STILL_FREE;
    if (is_still_free && !link_origin_checks_free_blocks(change.kind))
        return;
    struct change_verdict verdict = freed_bytes_judge(&exam, &change, &tracer->examiner.lifetimes_searched);
    /* Another thread may be inside a call that takes the block, so this is never proof. */
    if (is_still_free)
        verdict = (struct change_verdict){.address = verdict.address, .is_unconfirmed = true};
    if (verdict.unproven_address)
        kept_changes_add(&tracee->examined, &change, verdict.unproven_address);
    if (!verdict.address)
        return;
    /* A link is sent again from each block that inherits it, and must not push its first holder out. */
    if (verdict.is_unconfirmed && is_odd_link_known(tracee->examined.odd_links, change.now[0]))
        return;

    /* The thread has gone on and is using the block. So from here on, `exam` reads it from the record. */
    struct hw_chunk excerpt[EXCERPT_CHUNKS];
    memory = excerpt_target(excerpt, change.address - HW_BYTES_BEFORE, bytes.before,
                            HW_BYTES_BEFORE + bytes.length, &memory);
    if (!verdict.is_unconfirmed || change.now[0])
        freed_bytes_blame(&exam, &change, verdict);
    if (verdict.is_unconfirmed)
        remember_odd_link(&tracee->examined, &exam, &change, record->flags & HW_JUST_FREED);
    else
        report_change(tracer, tracee, record, &exam, &change,
                      record_stack(tracer, tracee, record, size).stack);
    target_close(&memory);
}

/* One that is inside an allocator may be filling a block that we have not heard of yet. */
static bool is_other_thread_allocating(const struct target *memory)
{
    hw_thread_vec threads = target_threads(memory);
    bool is_any = false;
    vec_each(thread, &threads) {
        bool is_in_probed_call = thread->slots[0].sp != 0;
        if (thread->tid != memory->tid && is_in_probed_call)
            is_any = true;
    }
    vec_free(&threads);
    return is_any;
}

uint32_t heap_checks_stack_of_exit(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record, struct target *memory)
{
    const struct hw_crash *state = record_crash(record);
    frame_vec frames = unwind_thread(&tracee->examined, memory, state->registers, state->slots);
    uint32_t stack = frames_to_stack(&tracer->examiner, &frames, (python_calls){0});
    vec_free(&frames);
    return stack;
}

static void compare_freed_blocks(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 struct target *memory)
{
    struct heap_exam exam;
    struct compared_block block = {0};
    if (!heap_checks_begin_exam(tracer, tracee, memory, 0, &exam) ||
        !heap_examine_copies(&exam, &block, &tracer->examiner.lifetimes_searched))
        return;
    uint32_t stack = heap_checks_stack_of_exit(tracer, tracee, record, memory);
    event_vec events = describe_damage(tracee, &exam, heap_copy_of_victim(&exam), stack);
    if (is_other_thread_allocating(memory) || !kernel_is_paused(tracer->kernel, record)) {
        vec_free(&events);
        return;
    }
    struct exit_damage *damage = exit_damage_of(tracee);
    damage->block = must_alloc(sizeof(block));
    *damage->block = block;
    damage->events = events;
}

static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)size;
    if (!record->ticket || tracee->shares_memory || exit_damage_of(tracee)->block)
        return;
    struct target memory = tracee_target(tracer, tracee, record->tid);
    compare_freed_blocks(tracer, tracee, record, &memory);
    target_close(&memory);
}

/* The ledger has all the calls now, so the block is judged once more. That needs none of the process's
 * memory. */
static void report_exit_damage(struct tracer *tracer, struct tracee *tracee)
{
    const struct exit_damage *damage = exit_damage_of(tracee);
    struct target no_memory = {0};
    struct heap_exam exam;
    if (!damage->block || !heap_checks_begin_exam(tracer, tracee, &no_memory, 0, &exam))
        return;
    if (heap_examine_copy_again(&exam, damage->block, &tracer->examiner.lifetimes_searched))
        vec_each(event, &damage->events)
            emit(&tracer->emitter, *event);
}

static void report_without_memory(struct tracer *tracer, struct tracee *tracee)
{
    heap_checks_report_held_damage(tracer, tracee, NULL);
}

static void report_overdue_counts(struct tracer *tracer)
{
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        const struct heap_checks_state *state = state_of(tracee);
        if (state && state->held.damage.is_python_object &&
            clock_now() - state->held.since > LONGEST_WAIT_FOR_CRASH)
            report_without_memory(tracer, tracee);
    }
}

static void handle_end_of_process(struct tracer *tracer, struct tracee *tracee)
{
    report_without_memory(tracer, tracee);
    report_exit_damage(tracer, tracee);
}

static void forget_program(struct tracee *tracee)
{
    free(exit_damage_of(tracee)->block);
    vec_free(&exit_damage_of(tracee)->events);
}

static void note_if_turned_off(struct tracer *tracer)
{
    if (!tracer->setup.kernel.checks_freed_blocks)
        emit_blind_spot(&tracer->emitter, "HEAPWARDEN_WITHOUT has turned off the checks on freed blocks");
}

static const struct activity heap_checks_activity = {
    .id = ACTIVITY_HEAP_CHECKS,
    .process_state_size = sizeof(struct heap_checks_state),
    .begin = note_if_turned_off,
    .tick = report_overdue_counts,
    .on_record = {[HW_CHANGED] = handle_changed_block, [HW_EXIT_CALL] = handle_exit_call},
    .process_ends = handle_end_of_process,
    .detach = report_without_memory,
    .forget_program = forget_program,
};

void heap_checks_add(struct tracer *tracer)
{
    tracer->setup.kernel.checks_freed_blocks = !feature_is_disabled(FREED_BLOCK_CHECKS);
    tracer_add_activity(tracer, &heap_checks_activity);
}
