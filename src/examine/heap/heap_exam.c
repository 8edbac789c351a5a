#include "examine/heap/heap_exam.h"

#include "base/text.h"
#include "examine/heap/blame.h"
#include "examine/heap/earlier_object.h"
#include "examine/heap/freed_bytes.h"
#include "examine/heap/kept_changes.h"
#include "examine/heap/link_origin.h"
#include "examine/heap/overflow_start.h"
#include "examine/heap/spare_bytes.h"
#include "examine/heap/vouching.h"
#include "examine/threads/idle_threads.h"
#include "model/stack.h"

#define SHOWN_BYTES 16
#define TIME_LIMIT (3 * SECOND / 2)
#define TIME_FOR_SECOND_LOOK (SECOND / 2)
/* A larger block may have been a mapping of its own, and anything may be there now. */
#define LARGEST_IN_HEAP (128 << 10)
/* A loop that runs off a block faults within so many bytes of the start of a page. */
#define LARGEST_LOOP_STEP 64
/* A write before a block's start seldom reaches further back, a header included. */
#define LARGEST_UNDERRUN 32
/* A mapped block ends less than a page and so many bytes before its mapping does. */
#define MAPPING_OVERHEAD 32

struct heap_exam heap_exam_begin(struct examined_process *process, const struct heap_knowledge *known,
                                 struct target *memory, uint64_t focus)
{
    size_t own_splits = map_get(&process->splitting_threads, memory->tid) ? 1 : 0;
    return (struct heap_exam){
        .catalog = known->model->catalog,
        .history = &known->model->history,
        .space = known->space,
        .ledger = &known->space->heap.ledger,
        .process = process,
        .image = &process->image,
        .odd_links = process->odd_links,
        .aligned_after = process->aligned_after,
        .first_small_call_after = process->first_small_call_after,
        .is_other_thread_splitting = process->splitting_threads.count > own_splits,
        .copies = known->copies,
        .memory = memory,
        .deadline = clock_now() + TIME_LIMIT,
        .tid = memory->tid,
        .focus = focus,
    };
}

static bool has_damage(const struct heap_exam *exam)
{
    return exam->damage.address != 0;
}

/* Whether the damage is a use of a freed block, and not an overflow or an underflow. */
static bool blames_freed_block(const struct damage *damage)
{
    return damage->cause == CAUSE_WRITE_AFTER_FREE || damage->cause == CAUSE_USE_AFTER_FREE;
}

/* Where the allocator has not objected yet, our idea of its layout is believed only if it has held for some
 * other block. Damage that names a block below the header has shown just that. */
static bool names_lower_block(const struct damage *damage)
{
    return damage->block && (damage->cause != CAUSE_UNDERFLOW || damage->other_block);
}

bool heap_examine_at_free(struct heap_exam *exam, bool is_layout_proven)
{
    const struct block *block = ledger_find(exam->ledger, exam->focus);
    const struct allocator_kind *kind = heap_exam_kind_of(exam, block);
    if (!kind || !kind->blocks.check_before_free || block->is_freed || block->is_unsure)
        return false;
    if (!kind->blocks.check_before_free(exam, block))
        return false;
    return names_lower_block(&exam->damage) || is_layout_proven;
}

/* The bytes in the slot that the note names, or NULL if another block has taken it. BPF may be writing to the
 * tables at any time. */
static const uint64_t *find_copy(const struct hw_freed *copies, uint64_t key, uint64_t note)
{
    const volatile __u64 *copy = &copies->copies[hw_copy_index(note)];
    return *copy == key ? (const uint64_t *)copy + HW_COPY_BYTES_AT : NULL;
}

/* The copy of a freed block. NULL if there is none, or if the block has been handed out since. */
static const uint64_t *find_current_copy(const struct heap_exam *exam, struct located_block freed)
{
    uint64_t key = hw_block_key(exam->memory->pid, freed.address);
    uint64_t note = *(const volatile __u64 *)&exam->copies->notes[hw_note_index(key)];
    if (!hw_note_is_copied(note, key) || (note & HW_NOTE_SIZE) != hw_size_for_note(freed.block->size))
        return NULL;
    return find_copy(exam->copies, key, note);
}

static struct freed_change change_of(const struct heap_exam *exam, const struct compared_block *compared,
                                     const struct block *block)
{
    return (struct freed_change){
        .address = compared->address,
        .block = block,
        .kind = heap_exam_kind_of(exam, block),
        .copy = compared->copy,
        .now = compared->now,
        .size = MIN((uint64_t)block->size, HW_COPIED_BYTES),
    };
}

/* Fills in `compared` with a freed block and its copy. Returns false if they cannot both be had. */
static bool read_both_versions(const struct heap_exam *exam, struct located_block freed,
                               struct compared_block *compared)
{
    const uint64_t *shared_copy = find_current_copy(exam, freed);
    if (!shared_copy)
        return false;
    const struct allocator_kind *kind = heap_exam_kind_of(exam, freed.block);
    uint64_t length = hw_copied_size(freed.block->size);
    if (!allocator_judges_freed_blocks(kind) ||
        !target_read(exam->memory, freed.address, compared->now, length))
        return false;
    /* The heap may have gone back to the kernel, and something else have been mapped there. */
    if (!allocator_accepts_header(kind, exam->memory, freed.address))
        return false;
    compared->address = freed.address;
    compared->lifetime = freed.block->lifetime;
    memcpy(compared->copy, shared_copy, length);
    /* Another process may have taken the slot while it was being read. */
    return find_current_copy(exam, freed) != NULL;
}

struct copy_scan {
    struct heap_exam *exam;
    struct compared_block *compared;
    uint64_t *searched;
};

/* A block_visitor that stops at the first stray write. */
static bool compare_with_copy(void *context, uint64_t address, const struct block *block)
{
    struct copy_scan *scan = context;
    struct heap_exam *exam = scan->exam;
    if (!block->is_freed || address == exam->focus)
        return true;
    if (!read_both_versions(exam, (struct located_block){address, block}, scan->compared))
        return true;
    struct freed_change change = change_of(exam, scan->compared, block);
    struct change_verdict verdict = freed_bytes_judge(exam, &change, scan->searched);
    if (!verdict.address)
        return heap_exam_has_time(exam);
    freed_bytes_blame(exam, &change, verdict);
    /* After a crash there is a better look at that. */
    if (!exam->crash_stack)
        earlier_object_blame_change(exam, &change);
    return false;
}

bool heap_examine_copies(struct heap_exam *exam, struct compared_block *last, uint64_t *searched)
{
    struct copy_scan scan = {.exam = exam, .compared = last, .searched = searched};
    if (exam->copies)
        ledger_visit_own(exam->ledger, compare_with_copy, &scan);
    return has_damage(exam);
}

bool heap_examine_copy_again(const struct heap_exam *exam, const struct compared_block *compared,
                             uint64_t *searched)
{
    const struct block *block = ledger_find(exam->ledger, compared->address);
    if (!block || !block->is_freed || block->lifetime != compared->lifetime)
        return false;
    struct freed_change change = change_of(exam, compared, block);
    return freed_bytes_judge(exam, &change, searched).address != 0;
}

/* Reports a use after free if the address lies in a freed block. */
static bool check_use_of(struct heap_exam *exam, uint64_t address, enum evidence evidence)
{
    struct located_block freed = find_freed_block(exam, address);
    if (!freed.block || freed.address == exam->focus)
        return false;
    if (evidence == EVIDENCE_FAULT_POINTER && freed.block->size > LARGEST_IN_HEAP)
        return false;
    exam->damage = (struct damage){
        .address = address,
        .block = freed.address,
        .lifetime = freed.block->lifetime,
        .cause = CAUSE_USE_AFTER_FREE,
        .evidence = evidence,
    };
    return true;
}

/* Whether a loop seems to have run from the end of a mapped block up to the page that it has faulted on. The
 * kernel hands out zeros, and no block has the bytes in between. */
static bool has_written_up_to(const struct heap_exam *exam, uint64_t end, uint64_t page)
{
    for (uint64_t at = MAX(end, page - LARGEST_LOOP_STEP); at < page; at++) {
        uint8_t byte;
        if (target_read(exam->memory, at, &byte, sizeof(byte)) && byte)
            return true;
    }
    return false;
}

/* A loop that runs off a large block stops at the first page that is not mapped. Large blocks are mapped side
 * by side, so a freed one may have begun on that very page, and a pointer to it faults there too. */
static bool check_overrun_to(struct heap_exam *exam, uint64_t address)
{
    if (address % HW_PAGE >= LARGEST_LOOP_STEP)
        return false;
    struct located_block lower =
        ledger_find_container(exam->ledger, address - page_size() - MAPPING_OVERHEAD);
    if (!lower.block || lower.address + lower.block->size > address)
        return false;
    struct located_block freed = find_freed_block(exam, address);
    uint64_t page = address / HW_PAGE * HW_PAGE;
    bool has_run_up = has_written_up_to(exam, lower.address + lower.block->size, page);
    bool begins_on_page = freed.block && freed.address >= page;
    /* A loop would have faulted on the page's first bytes, before it came to the very start of that block.
     * One that has skipped the last word before the page may have skipped those too. */
    bool has_wide_steps = has_run_up && !target_word(exam->memory, page - HW_WORD);
    bool hits_start = begins_on_page && address == freed.address && address != page && !has_wide_steps;
    bool may_be_stale_pointer = hits_start || (begins_on_page && !has_run_up);
    if (may_be_stale_pointer && check_use_of(exam, address, EVIDENCE_FAULT_ADDRESS)) {
        /* A loop that reads, or that stores zeros, leaves no trace. */
        if (address != freed.address || has_run_up)
            exam->damage.other_block = lower.address;
        return true;
    }
    exam->damage = (struct damage){.address = address,
                                   .block = lower.address,
                                   .other_block = freed.block && !has_run_up ? freed.address : 0,
                                   .cause = CAUSE_OVERFLOW,
                                   .evidence = EVIDENCE_FAULT_ADDRESS};
    return true;
}

/* A block may be the first thing in its mapping, and a write just before its start then faults. A read does
 * not count: it may be that of a trailer, in a file that was mapped below.
 *
 * Several small blocks may be within reach. Then only the instruction's own pointer tells which was meant. */
static bool check_underrun(struct heap_exam *exam, const struct heap_fault *fault)
{
    if (!fault->trail.is_write)
        return false;
    uint64_t next_page = (fault->address / HW_PAGE + 1) * HW_PAGE;
    uint64_t meant = 0;
    size_t within_reach = 0;
    for (uint64_t start = next_page; start - fault->address <= LARGEST_UNDERRUN; start += HW_WORD) {
        if (!block_is_surely_own(exam, ledger_find(exam->ledger, start)))
            continue;
        within_reach++;
        if (!meant || start == fault->trail.pointer)
            meant = start;
    }
    if (!meant)
        return false;
    exam->damage = (struct damage){.address = fault->address,
                                   .block = meant,
                                   .cause = CAUSE_UNDERFLOW,
                                   .evidence = EVIDENCE_FAULT_ADDRESS,
                                   .is_undecided = within_reach > 1 && meant != fault->trail.pointer};
    return true;
}

/* For a fault in the program's own code: what it touched, and where it had that pointer from. */
static bool check_programs_fault(struct heap_exam *exam, const struct heap_fault *fault)
{
    if (fault->address && (check_overrun_to(exam, fault->address) ||
                           check_use_of(exam, fault->address, EVIDENCE_FAULT_ADDRESS)))
        return true;
    for (size_t i = 0; i < fault->trail.count; i++)
        if (check_use_of(exam, fault->trail.loaded_from[i], EVIDENCE_FAULT_POINTER))
            return true;
    return kept_changes_blame(exam, &fault->trail) || check_underrun(exam, fault);
}

static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    const struct allocator_kind *kind = heap_exam_kind_of(exam, block);
    return kind && kind->blocks.check_block && kind->blocks.check_block(exam, address, block);
}

/* A block_visitor that stops at the first live block with a damaged header. */
static bool check_live_block(void *context, uint64_t address, const struct block *block)
{
    struct heap_exam *exam = context;
    if (block->is_freed)
        return true;
    return !check_block(exam, address, block) && heap_exam_has_time(exam);
}

/* Another thread may have freed the block since the ledger has heard of it, or be changing the header behind
 * it. Real damage stays where it is, so it counts only if a second look finds the same. */
static bool has_lasting_damage_to_headers(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    if (!check_block(exam, address, block))
        return false;
    uint64_t first_address = exam->damage.address;
    target_close(exam->memory); /* this only drops what it has cached */
    bool is_live = !exam->space->has_had_threads || block_is_still_live(exam, address, block);
    if (!is_live || !check_block(exam, address, block) || exam->damage.address != first_address)
        return false;
    return !exam->space->has_had_threads || block_is_still_live(exam, address, block);
}

/* Whether one more look finds the same damage, while every other thread stays outside the allocator. Those
 * threads may have resized the block before that, in a call that the ledger has not heard of yet. */
static bool has_damage_while_others_idle(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t first_address = exam->damage.address;
    hw_thread_vec threads = target_threads(exam->memory);
    target_close(exam->memory); /* this only drops what it has cached */
    bool is_confirmed = other_threads_are_idle(exam->process, exam->memory, &threads) &&
                        block_still_has_its_size(exam, address, block) && check_block(exam, address, block) &&
                        exam->damage.address == first_address;
    is_confirmed = is_confirmed && other_threads_have_not_run(exam->memory, &threads);
    vec_free(&threads);
    return is_confirmed;
}

/* A thread may lose the processor halfway through a change to a header, for longer than two looks take. */
static bool may_be_changed_by_other_thread(struct heap_exam *exam, uint64_t address,
                                           const struct block *block)
{
    if (!exam->space->has_had_threads || has_damage_while_others_idle(exam, address, block))
        return false;
    emit_blind_spot(exam->process->examiner->emitter,
                    "a block's header looks wrong, but another thread may have been changing it");
    return true;
}

bool heap_examine_live_block(struct heap_exam *exam, uint64_t address, const struct block *block,
                             bool is_layout_proven)
{
    if (!block_is_surely_own(exam, block))
        return false;
    if (has_lasting_damage_to_headers(exam, address, block) &&
        (is_layout_proven || names_lower_block(&exam->damage)) &&
        !may_be_changed_by_other_thread(exam, address, block))
        return vouching_holds(exam, block->allocator, "a block's header");
    exam->damage = (struct damage){0};
    return spare_bytes_check_block(exam, address, block);
}

/* Asks each allocator to check the structures that it can find without the ledger. */
static bool check_whole_heaps(struct heap_exam *exam)
{
    /* The blocks of a complete ledger have all been checked. */
    bool has_unknown_blocks = !exam->space->heap.is_complete;
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const struct allocator_blocks *blocks = &(*kind)->blocks;
        if (has_unknown_blocks && blocks->check_all_headers && blocks->check_all_headers(exam))
            return true;
        if (blocks->check_free_lists && blocks->check_free_lists(exam))
            return true;
    }
    return false;
}

static bool search_for_bad_pointer(struct heap_exam *exam)
{
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if ((*kind)->blocks.search_for_bad_pointer && (*kind)->blocks.search_for_bad_pointer(exam, *kind))
            return true;
    return false;
}

/* Checks the allocators' own bytes: headers first, starting with the focus, and then free lists. */
static bool check_metadata(struct heap_exam *exam)
{
    if (!check_block(exam, exam->focus, ledger_find(exam->ledger, exam->focus)))
        ledger_visit_in_order(exam->ledger, check_live_block, exam);
    if (has_damage(exam))
        return true;
    if (exam->memory->is_whole && check_whole_heaps(exam))
        return true;
    return search_for_bad_pointer(exam);
}

/* Another thread may be in the middle of a change to the heap. Real damage stays where it is, so among
 * threads it counts only if a second look finds it at the same address. */
static bool check_metadata_twice(struct heap_exam *exam)
{
    if (!check_metadata(exam))
        return false;
    if (!exam->space->has_had_threads)
        return true;
    uint64_t first_address = exam->damage.address;
    target_close(exam->memory); /* this only drops what it has cached */
    exam->damage = (struct damage){0};
    exam->deadline += TIME_FOR_SECOND_LOOK;
    if (check_metadata(exam) && exam->damage.address == first_address)
        return true;
    exam->damage = (struct damage){0};
    return false;
}

/* With only the bytes that BPF copied, no free list can be walked. But if the allocator has faulted, it may
 * have just loaded the bad link from a freed block. */
static bool check_loaded_link(struct heap_exam *exam, const struct heap_fault *fault)
{
    if (!fault || !exam->is_in_allocator || !fault->trail.count)
        return false;
    uint64_t link_address = fault->trail.loaded_from[0];
    struct located_block freed = find_freed_block(exam, link_address);
    if (!freed.block || freed.address == exam->focus)
        return false;
    return blame_free_memory(exam, link_address, freed, EVIDENCE_FREE_LIST);
}

static bool find_damage_at_crash(struct heap_exam *exam, const struct heap_fault *fault, uint64_t *searched)
{
    exam->bad_pointer = fault ? fault->trail.pointer : 0;
    exam->bad_pointer_source = fault && fault->trail.count ? fault->trail.loaded_from[0] : 0;
    if (fault && !exam->is_in_allocator && check_programs_fault(exam, fault))
        return true;
    if (check_metadata_twice(exam))
        return true;
    if (exam->is_in_allocator && !exam->is_origin_in_doubt &&
        link_origin_blame_odd_link(exam, exam->bad_pointer))
        return true;
    if (!exam->memory->is_whole)
        return check_loaded_link(exam, fault) ||
               (exam->is_in_allocator && link_origin_blame_followed_link(exam));
    struct compared_block compared = {0};
    return heap_examine_copies(exam, &compared, searched);
}

/* A header whose size has been changed a little may still pass, and then makes sound memory further up look
 * damaged. Changed spare bytes are proof, so a lower block that has them goes before one that has none. */
static void prefer_proven_overflow(struct heap_exam *exam)
{
    const struct damage *guess = &exam->damage;
    const struct block *suspect = ledger_find(exam->ledger, guess->block);
    if (guess->cause != CAUSE_OVERFLOW || guess->evidence != EVIDENCE_HEADER || !suspect)
        return;
    struct heap_exam second = *exam;
    second.damage = (struct damage){0};
    if (!spare_bytes_check_block(&second, guess->block, suspect) && spare_bytes_check_all(&second) &&
        second.damage.block < guess->block)
        exam->damage = second.damage;
}

bool heap_examine_at_crash(struct heap_exam *exam, const struct heap_fault *fault, uint64_t *searched)
{
    if (find_damage_at_crash(exam, fault, searched)) {
        prefer_proven_overflow(exam);
        overflow_start_blame(exam);
    } else {
        exam->damage = (struct damage){0};
    }
    /* The search for stale references has time of its own, so that it takes none from the spare bytes. */
    uint64_t start = clock_now(), deadline = exam->deadline;
    earlier_object_blame_crash(exam, fault ? &fault->trail : NULL, heap_copy_of_victim(exam));
    exam->deadline = deadline + (clock_now() - start);
    return has_damage(exam) || spare_bytes_check_all(exam);
}

const uint64_t *heap_copy_of_victim(const struct heap_exam *exam)
{
    if (!exam->copies || !blames_freed_block(&exam->damage))
        return NULL;
    const struct block *block = ledger_find(exam->ledger, exam->damage.block);
    const struct lifetime *victim = heap_find_lifetime(exam->history, exam->damage.lifetime);
    /* A later free at the address has replaced the copy. */
    if (!block || !victim || block->lifetime != victim->number)
        return NULL;
    /* The block may have been handed out again and lost its note. But only the copies of Python's objects are
     * of use, and those are always in their default slot. */
    uint64_t key = hw_block_key(exam->memory->pid, exam->damage.block);
    uint64_t note = hw_size_for_note(victim->block.size) | (hw_default_slot(key) << HW_NOTE_SLOT_SHIFT);
    return find_copy(exam->copies, key, note);
}

/* The event's `lives_back`. */
static uint32_t count_lifetimes_since(const struct heap_exam *exam)
{
    const struct damage *damage = &exam->damage;
    const struct block *block = ledger_find(exam->ledger, damage->block);
    if (!block || (!blames_freed_block(damage) && !damage->lifetime))
        return 0;
    uint32_t count = 0;
    const struct lifetime *lifetime = heap_find_lifetime(exam->history, block->lifetime);
    for (; lifetime && lifetime->number != damage->lifetime; count++)
        lifetime = heap_find_lifetime(exam->history, lifetime->block.lifetime);
    /* For an overflow, 0 is the ledger's block even if that is live. */
    return blames_freed_block(damage) ? count : count + 1;
}

/* The name of the Python type that the freed block had, as a text of the catalog; or 0. */
static uint32_t read_object_type(struct examined_process *process, const struct heap_exam *exam,
                                 const uint64_t *freed_bytes)
{
    struct catalog *catalog = process->examiner->catalog;
    const struct lifetime *victim = heap_find_lifetime(exam->history, exam->damage.lifetime);
    if (!freed_bytes || !victim)
        return 0;
    uint32_t allocating_frame = stack_skip_runtime(catalog, victim->block.stack);
    if (!(stack_module_flags(catalog, allocating_frame) & MODULE_INTERPRETER))
        return 0;
    return python_read_type_name(catalog, exam->memory, python_version(&process->python), freed_bytes,
                                 MIN((uint64_t)victim->block.size, HW_COPIED_BYTES));
}

/* The first damaged bytes in hex, as a text of the catalog. A mere use of a freed block has damaged none. */
static uint32_t read_damaged_bytes(struct catalog *catalog, const struct heap_exam *exam)
{
    if (exam->damage.cause == CAUSE_USE_AFTER_FREE)
        return 0;
    uint8_t bytes[SHOWN_BYTES];
    size_t count = 0;
    while (count < sizeof(bytes) && target_read(exam->memory, exam->damage.address + count, &bytes[count], 1))
        count++;
    char *hex = text_hex(bytes, count);
    uint32_t text = catalog_add_text(catalog, hex);
    free(hex);
    return text;
}

void heap_describe_damage(struct examined_process *process, const struct heap_exam *exam,
                          const uint64_t *freed_bytes, uint16_t flags, event_vec *events)
{
    const struct damage *damage = &exam->damage;
    if (process->python.setting) {
        struct event object_type = {.type = EVENT_OBJECT_TYPE, .pid = exam->memory->pid, .tid = exam->tid};
        object_type.note.text = read_object_type(process, exam, freed_bytes);
        vec_push(events, object_type);
    }
    if (damage->is_contained)
        flags |= DAMAGE_CONTAINED;
    if (damage->is_python_object)
        flags |= DAMAGE_PYTHON_OBJECT;
    if (damage->is_python_object ? damage->is_undecided : blame_is_undecided(exam))
        flags |= DAMAGE_UNDECIDED;
    struct event event = {
        .type = EVENT_DAMAGE,
        .pid = exam->memory->pid,
        .tid = exam->tid,
        .flags = (uint16_t)(flags | (damage->evidence << DAMAGE_EVIDENCE_SHIFT)),
        .damage.address = damage->address,
        .damage.block = damage->block,
        .damage.other_block = damage->other_block,
        .damage.bytes = read_damaged_bytes(process->examiner->catalog, exam),
        .damage.lives_back = count_lifetimes_since(exam),
        .damage.cause = damage->cause,
    };
    vec_push(events, event);
}
