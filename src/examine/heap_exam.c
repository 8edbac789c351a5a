#include "examine/heap_exam.h"

#include "base/text.h"
#include "examine/blame.h"
#include "examine/freed_bytes.h"
#include "examine/glibc_chunks.h"
#include "model/stack.h"

#define SHOWN_BYTES 16
#define TIME_LIMIT (3 * SECOND / 2)
/* A larger block may have been a mapping of its own, and anything may be there now. */
#define LARGEST_IN_HEAP (128 << 10)

static const struct heap_walker *const walkers[] = {&glibc_walker, &musl_walker, &tcmalloc_walker,
                                                    &mimalloc_walker, &jemalloc_walker};

struct heap_exam heap_exam_begin(const struct examined_process *process, const struct heap_knowledge *known,
                                 struct target *memory, uint64_t focus)
{
    return (struct heap_exam){.catalog = known->model->catalog,
                              .history = &known->model->history,
                              .space = known->space,
                              .ledger = &known->space->heap.ledger,
                              .image = &process->image,
                              .odd_links = process->odd_links,
                              .aligned_after = process->aligned_after,
                              .first_small_call_after = process->first_small_call_after,
                              .is_other_thread_cutting = process->cutting_threads.count >
                                                         map_get(&process->cutting_threads, memory->tid),
                              .copies = known->copies,
                              .memory = memory,
                              .deadline = clock_now() + TIME_LIMIT,
                              .focus = focus,
                              .tid = memory->tid};
}

const struct heap_walker *heap_walker_for(const struct heap_exam *exam, const struct block *block)
{
    for (size_t i = 0; i < COUNT_OF(walkers); i++)
        if (heap_exam_is_from(exam, block, walkers[i]->allocator))
            return walkers[i];
    return NULL;
}

static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    const struct heap_walker *walker = heap_walker_for(exam, block);
    return walker && walker->check_block && walker->check_block(exam, address, block);
}

static bool check_next(void *context, uint64_t address, const struct block *block)
{
    struct heap_exam *exam = context;
    return block->is_freed || (!check_block(exam, address, block) && clock_now() < exam->deadline);
}

bool heap_examine_at_free(struct heap_exam *exam, bool is_layout_proven)
{
    const struct block *block = ledger_find(exam->ledger, exam->focus);
    if (!heap_exam_is_from(exam, block, "glibc") || block->is_freed || block->is_unsure ||
        !check_block(exam, exam->focus, block))
        return false;
    /* Before the allocator has objected, a layout is believed only if it has held for some other block. */
    uint64_t header = target_word(exam->memory, exam->focus - CHUNK_HEADER);
    bool is_mapped = header & CHUNK_MMAPPED && (header & ~CHUNK_FLAGS) - block->size < 2 * page_size();
    bool has_sound_neighbour =
        exam->damage.block && (exam->damage.cause != CAUSE_UNDERFLOW || exam->damage.other_block);
    return !is_mapped && (has_sound_neighbour || is_layout_proven);
}

static const uint64_t *find_copy(const struct hw_freed *copies, uint64_t key, uint64_t note)
{
    const volatile __u64 *copy = &copies->copies[hw_copy_index(note)];
    return *copy == key ? (const uint64_t *)copy + HW_COPY_BYTES_AT : NULL;
}

/* NULL also if the block has been handed out since the copy was made. */
static const uint64_t *find_current_copy(const struct hw_freed *copies, uint32_t pid, uint64_t address,
                                         uint64_t size)
{
    uint64_t key = hw_block_key(pid, address);
    uint64_t note = *(const volatile __u64 *)&copies->notes[hw_note_index(key)];
    bool is_current = hw_note_is_copied(note, key) && (note & HW_NOTE_SIZE) == MIN(size, HW_NOTE_SIZE);
    return is_current ? find_copy(copies, key, note) : NULL;
}

static struct freed_change change_of(const struct heap_exam *exam, const struct compared_block *compared,
                                     const struct block *block)
{
    return (struct freed_change){
        compared->address, block,         heap_walker_for(exam, block),
        compared->copy,    compared->now, MIN(hw_copied_size(block->size), block->size),
        .is_reused = false};
}

struct copy_scan {
    struct heap_exam *exam;
    struct compared_block *compared;
    uint64_t *searched;
};

static bool compare_next(void *context, uint64_t address, const struct block *block)
{
    struct copy_scan *scan = context;
    struct heap_exam *exam = scan->exam;
    struct compared_block *compared = scan->compared;
    uint32_t pid = exam->memory->pid;
    uint64_t length = hw_copied_size(block->size);
    const uint64_t *shared = block->is_freed && address != exam->focus
                                 ? find_current_copy(exam->copies, pid, address, block->size)
                                 : NULL;
    if (!shared)
        return true;
    compared->address = address;
    compared->lifetime = block->lifetime;
    struct freed_change change = change_of(exam, compared, block);
    if (!change.walker || !target_read(exam->memory, address, compared->now, length))
        return true;
    /* The heap may have gone back to the kernel, and something else have been mapped there. */
    if (is_of_glibc(&change) && !is_chunk_header(target_word(exam->memory, address - CHUNK_HEADER)))
        return true;
    memcpy(compared->copy, shared, length);
    /* Other processes use the same table meanwhile. */
    struct change_verdict verdict = find_current_copy(exam->copies, pid, address, block->size)
                                        ? freed_bytes_judge(exam, &change, scan->searched)
                                        : (struct change_verdict){0};
    if (verdict.address)
        freed_bytes_blame(exam, &change, verdict);
    return !verdict.address && clock_now() < exam->deadline;
}

bool heap_examine_copies(struct heap_exam *exam, struct compared_block *last, uint64_t *searched)
{
    if (exam->copies)
        ledger_visit_own(exam->ledger, compare_next, &(struct copy_scan){exam, last, searched});
    return exam->damage.address;
}

bool heap_examine_copy_again(const struct heap_exam *exam, const struct compared_block *compared,
                             uint64_t *searched)
{
    const struct block *block = ledger_find(exam->ledger, compared->address);
    if (!block || !block->is_freed || block->lifetime != compared->lifetime)
        return false;
    struct freed_change change = change_of(exam, compared, block);
    return change.walker && freed_bytes_judge(exam, &change, searched).address;
}

static bool blame_use(struct heap_exam *exam, uint64_t address, enum evidence evidence)
{
    struct located_block freed = find_freed_block(exam, address);
    if (!freed.block || freed.address == exam->focus ||
        (evidence == EVIDENCE_FAULT_POINTER && freed.block->size > LARGEST_IN_HEAP))
        return false;
    exam->damage = (struct damage){address, freed.address, .lifetime = freed.block->lifetime,
                                   .cause = CAUSE_USE_AFTER_FREE, .evidence = evidence};
    return true;
}

/* A loop that runs off a block stops at the first page that is not there. */
static bool check_fault_address(struct heap_exam *exam, uint64_t address)
{
    struct located_block lower = ledger_find_container(exam->ledger, address - page_size() - 32);
    if (address % HW_PAGE >= 64 || !lower.block || lower.address + lower.block->size > address)
        return blame_use(exam, address, EVIDENCE_FAULT_ADDRESS);
    exam->damage = (struct damage){address, lower.address, .evidence = EVIDENCE_FAULT_ADDRESS};
    return true;
}

static bool check_metadata(struct heap_exam *exam)
{
    if (!check_block(exam, exam->focus, ledger_find(exam->ledger, exam->focus)))
        ledger_visit_in_order(exam->ledger, check_next, exam);
    for (size_t i = 0; i < COUNT_OF(walkers) && !exam->damage.address && exam->memory->is_whole &&
                       !exam->space->heap.is_complete;
         i++)
        if (walkers[i]->walk_blocks)
            walkers[i]->walk_blocks(exam);
    for (size_t i = 0; i < COUNT_OF(walkers) && !exam->damage.address; i++)
        if (walkers[i]->check_free_lists && (exam->memory->is_whole || !walkers[i]->header_size))
            walkers[i]->check_free_lists(exam);
    return exam->damage.address;
}

/* Other threads may be in the middle of a change, or have died there. Damage stays as it is. */
static bool check_metadata_twice(struct heap_exam *exam)
{
    if (!check_metadata(exam) || !exam->space->has_had_threads)
        return exam->damage.address;
    uint64_t first = exam->damage.address;
    target_close(exam->memory);
    exam->damage = (struct damage){0};
    exam->deadline += TIME_LIMIT / 3;
    if (check_metadata(exam) && exam->damage.address != first)
        exam->damage = (struct damage){0};
    return exam->damage.address;
}

bool heap_examine_at_crash(struct heap_exam *exam, const struct heap_fault *fault, uint64_t *searched)
{
    if (fault && fault->address && !exam->is_in_allocator && check_fault_address(exam, fault->address))
        return true;
    exam->bad_pointer = fault ? fault->trail.pointer : 0;
    for (size_t i = 0; fault && !exam->is_in_allocator && i < fault->trail.count; i++)
        if (blame_use(exam, fault->trail.loaded_from[i], EVIDENCE_FAULT_POINTER))
            return true;
    if (check_metadata_twice(exam) ||
        (exam->is_in_allocator && blame_first_holder(exam, exam->bad_pointer)) ||
        (exam->memory->is_whole && heap_examine_copies(exam, &(struct compared_block){0}, searched)))
        return true;
    if (!fault || !exam->is_in_allocator || exam->memory->is_whole || !fault->trail.count)
        return false;
    /* With only copies no list can be walked, but the allocator may have just read the link. */
    uint64_t link = fault->trail.loaded_from[0];
    struct located_block freed = find_freed_block(exam, link);
    return freed.block && freed.address != exam->focus &&
           blame_free_memory(exam, link, freed, EVIDENCE_FREE_LIST);
}

const uint64_t *heap_copy_of_victim(const struct heap_exam *exam)
{
    const struct block *block = ledger_find(exam->ledger, exam->damage.block);
    const struct lifetime *victim = heap_find_lifetime(exam->history, exam->damage.lifetime);
    uint64_t key = hw_block_key(exam->memory->pid, exam->damage.block);
    bool is_latest = block && victim && block->lifetime == victim->number;
    return exam->copies && is_latest && exam->damage.cause >= CAUSE_WRITE_AFTER_FREE
               ? find_copy(exam->copies, key,
                           MIN((uint64_t)victim->block.size, HW_NOTE_SIZE) | hw_own_slot(key)
                                                                                 << HW_NOTE_SLOT_SHIFT)
               : NULL;
}

static uint32_t count_lives_since(const struct heap_exam *exam)
{
    const struct block *block = ledger_find(exam->ledger, exam->damage.block);
    const struct lifetime *life = block && exam->damage.cause >= CAUSE_WRITE_AFTER_FREE
                                      ? heap_find_lifetime(exam->history, block->lifetime)
                                      : NULL;
    uint32_t count = 0;
    for (; life && life->number != exam->damage.lifetime; count++)
        life = heap_find_lifetime(exam->history, life->block.lifetime);
    return count;
}

void heap_describe_damage(struct examined_process *process, const struct heap_exam *exam,
                          const uint64_t *freed_bytes, uint16_t flags, event_vec *events)
{
    struct catalog *catalog = process->examiner->catalog;
    const struct damage *damage = &exam->damage;
    struct event event = {.type = EVENT_OBJECT_TYPE, .pid = exam->memory->pid, .tid = exam->tid};
    const struct lifetime *victim =
        freed_bytes && process->python.setting ? heap_find_lifetime(exam->history, damage->lifetime) : NULL;
    if (victim &&
        stack_module_flags(catalog, stack_skip_runtime(catalog, victim->block.stack)) & MODULE_INTERPRETER)
        event.note.text =
            python_read_type_name(catalog, exam->memory, python_version(&process->python), freed_bytes,
                                  MIN((uint64_t)victim->block.size, HW_COPIED_BYTES));
    if (process->python.setting)
        vec_push(events, event);

    uint8_t bytes[SHOWN_BYTES];
    size_t size = 0;
    while (size < sizeof(bytes) && damage->cause != CAUSE_USE_AFTER_FREE &&
           target_read(exam->memory, damage->address + size, &bytes[size], 1))
        size++;
    char *hex = text_hex(bytes, size);
    event =
        (struct event){.type = EVENT_DAMAGE,
                       .pid = event.pid,
                       .tid = event.tid,
                       .flags = (uint16_t)(flags | damage->evidence << DAMAGE_EVIDENCE_SHIFT),
                       .damage = {damage->address, damage->block, damage->other_block,
                                  catalog_add_text(catalog, hex), count_lives_since(exam), damage->cause}};
    free(hex);
    vec_push(events, event);
}
