#include "trace/heap/heap_checks.h"

#include "examine/heap/freed_bytes.h"
#include "target/copied.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

static bool begin(const struct tracer *tracer, const struct tracee *tracee, struct target *memory,
                  uint64_t focus, struct heap_exam *exam)
{
    struct heap_knowledge heap = tracer_heap(tracer, tracee->pid);
    if (!heap.space || (heap.space->is_heap_broken && !heap.space->has_only_silent_damage) ||
        tracee->heap.has_unknown_hooks)
        return false;
    *exam = heap_exam_begin(&tracee->examined, &heap, memory, focus);
    return true;
}

static void report(struct tracer *tracer, struct tracee *tracee, const struct heap_exam *exam,
                   const uint64_t *freed_bytes, const struct hw_record *record, uint32_t stack)
{
    event_vec events = {0};
    heap_describe_damage(&tracee->examined, exam, freed_bytes, DAMAGE_WITHOUT_CRASH, &events);
    events.items[events.count - 1].stack = stack;
    /* A finding may have to wait for symbols, and the thread must not. */
    tracer_resume(tracer, record, 0);
    vec_each(event, &events)
        emit(&tracer->emitter, *event);
    vec_free(&events);
}

void check_heap_at_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        uint32_t stack)
{
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    tracee_read_hooks(tracer, tracee, record->tid);
    /* Once the pause is over, the free has gone ahead or the process has died, and what we read means
     * nothing. */
    if (begin(tracer, tracee, &memory, record->block.address, &exam) &&
        heap_examine_at_free(&exam, tracee->heap.has_shown_chunk_layout) &&
        kernel_is_paused(tracer->kernel, record))
        report(tracer, tracee, &exam, NULL, record, stack);
    target_close(&memory);
}

/* The thread has gone on, so the record has all that there is to know of this part of the heap. */
struct excerpt {
    struct hw_chunk chunks[3];
};

static void fill_excerpt(struct excerpt *excerpt, uint64_t start, const void *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(excerpt->chunks); i++) {
        struct hw_chunk *chunk = &excerpt->chunks[i];
        *chunk = (struct hw_chunk){.address = start / HW_CHUNK * HW_CHUNK + i * HW_CHUNK};
        uint64_t from = MAX(start, chunk->address), to = MIN(start + size, chunk->address + HW_CHUNK);
        if (from < to)
            memcpy(chunk->bytes + (from - chunk->address), (const char *)bytes + (from - start), to - from);
    }
}

static void remember_odd_link(struct examined_process *process, struct odd_link link)
{
    if (!process->odd_links)
        process->odd_links = must_alloc(sizeof(*process->odd_links));
    process->odd_links->latest[process->odd_links->count++ % ODD_LINKS_KEPT] = link;
}

void check_heap_at_reuse(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    if (!begin(tracer, tracee, &memory, 0, &exam))
        return;
    size_t length = (size - sizeof(*record) - HW_BYTES_BEFORE) / 2;
    const uint64_t *now = (const uint64_t *)(record + 1) + HW_BYTES_BEFORE / 8;
    const struct block *block = ledger_find(exam.ledger, record->block.address);
    struct freed_change change = {
        .address = record->block.address,
        .block = block,
        .kind = heap_exam_kind_of(&exam, block),
        .copy = now + length / HW_WORD,
        .now = now,
        .size = MIN(record->block.size, length),
        .has_mangled_links = record->flags & HW_MANGLED_LINKS,
        .is_reused = true,
    };
    struct change_verdict verdict =
        change.kind && block->is_freed
            ? freed_bytes_judge(&exam, &change, &tracer->examiner.lifetimes_searched)
            : (struct change_verdict){0};
    if (!verdict.address)
        return;

    struct excerpt excerpt;
    fill_excerpt(&excerpt, record->block.address - HW_BYTES_BEFORE, record + 1, HW_BYTES_BEFORE + length);
    memory = copied_target(excerpt.chunks, COUNT_OF(excerpt.chunks), &memory);
    if (!verdict.is_unconfirmed || now[0])
        freed_bytes_blame(&exam, &change, verdict);
    if (verdict.is_unconfirmed)
        remember_odd_link(&tracee->examined,
                          (struct odd_link){record->block.address, now[0],
                                            exam.damage.cause == CAUSE_OVERFLOW ? exam.damage.block : 0,
                                            block->lifetime});
    else
        report(tracer, tracee, &exam, exam.damage.lifetime == block->lifetime ? change.copy : NULL, record,
               record_stack(tracer, tracee, record, size).stack);
    target_close(&memory);
}

/* One that is inside an allocator may be filling a block that we have not heard of yet. */
static bool is_any_thread_allocating(const struct target *memory)
{
    hw_thread_vec threads = target_threads(memory);
    bool is_any = false;
    vec_each(thread, &threads)
        is_any |= thread->tid != memory->tid && thread->slots[0].sp;
    vec_free(&threads);
    return is_any;
}

void check_heap_at_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    struct target memory = tracee_target(tracer, tracee, record->tid);
    struct heap_exam exam;
    struct exit_damage found = {0};
    if (record->ticket && !tracee->shares_memory && !tracee->at_exit &&
        begin(tracer, tracee, &memory, 0, &exam) &&
        heap_examine_copies(&exam, &found.block, &tracer->examiner.lifetimes_searched)) {
        const struct hw_crash *state = record_crash(record);
        frame_vec frames = unwind_thread(&tracee->examined, &memory, state->registers, state->slots);
        event_vec *events = &found.events;
        heap_describe_damage(&tracee->examined, &exam, heap_copy_of_victim(&exam), DAMAGE_WITHOUT_CRASH,
                             events);
        events->items[events->count - 1].stack =
            frames_to_stack(&tracer->examiner, &frames, (python_calls){0});
        if (!is_any_thread_allocating(&memory) && kernel_is_paused(tracer->kernel, record))
            *(tracee->at_exit = must_alloc(sizeof(found))) = found;
        else
            vec_free(events);
        vec_free(&frames);
    }
    target_close(&memory);
}

void report_damage_at_exit(struct tracer *tracer, struct tracee *tracee)
{
    struct heap_exam exam;
    if (tracee->at_exit && begin(tracer, tracee, &(struct target){0}, 0, &exam) &&
        heap_examine_copy_again(&exam, &tracee->at_exit->block, &tracer->examiner.lifetimes_searched))
        vec_each(event, &tracee->at_exit->events)
            emit(&tracer->emitter, *event);
}
