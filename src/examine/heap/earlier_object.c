#include "examine/heap/earlier_object.h"

#include "model/stack.h"

/* An object starts at its block, or behind one or two prefixes of this size. */
#define PREFIX_SIZE 16
#define LONGEST_PREFIXES 32
#define WORDS_PER_READ 512

static bool is_from_interpreter(const struct catalog *catalog, const struct block *block)
{
    return stack_module_flags(catalog, stack_skip_runtime(catalog, block->stack)) & MODULE_INTERPRETER;
}

/* Whether native code other than the interpreter's lies between the call and the innermost Python frame. */
static bool is_called_by_extension(const struct catalog *catalog, uint32_t stack)
{
    for (uint32_t at = stack_skip_runtime(catalog, stack); at;
         at = stack_skip_runtime(catalog, stack_caller(catalog, at))) {
        if (stack_frame(catalog, at)->roles & FRAME_PYTHON)
            return false;
        if (!(stack_module_flags(catalog, at) & MODULE_INTERPRETER))
            return true;
    }
    return false;
}

static bool was_dropped(const struct catalog *catalog, const struct lifetime *lifetime)
{
    return is_called_by_extension(catalog, lifetime->free_stack) &&
           !is_called_by_extension(catalog, lifetime->block.stack);
}

/* The interpreter keeps dead containers for reuse, with their old items. The collector's link and the count
 * of references behind it are then both zero. */
static bool is_dead_container(const struct heap_exam *exam, uint64_t address)
{
    return !target_word(exam->memory, address) && !target_word(exam->memory, address + PREFIX_SIZE);
}

static bool has_stale_pointer(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t words[WORDS_PER_READ];
    size_t total = block->size / HW_WORD;
    for (size_t done = 0; done < total && heap_exam_has_time(exam); done += WORDS_PER_READ) {
        size_t count = MIN(total - done, WORDS_PER_READ);
        if (!target_read(exam->memory, address + done * HW_WORD, words, count * HW_WORD))
            return false;
        for (size_t i = 0; i < count; i++) {
            uint64_t offset = words[i] - exam->damage.block;
            if (offset <= LONGEST_PREFIXES && offset % PREFIX_SIZE == 0)
                return true;
        }
    }
    return false;
}

struct holder_search {
    const struct heap_exam *exam;
    const struct block *oldest;
};

static bool keep_oldest_holder(void *context, uint64_t address, const struct block *block)
{
    struct holder_search *search = context;
    const struct heap_exam *exam = search->exam;
    if (block->is_freed || (search->oldest && !counter_is_after(search->oldest->tick, block->tick)))
        return true;
    if (is_from_interpreter(exam->catalog, block) && has_stale_pointer(exam, address, block) &&
        !is_dead_container(exam, address))
        search->oldest = block;
    return heap_exam_has_time(exam);
}

/* Returns the candidate that explains the damage, or NULL if several do so equally well. */
static const struct lifetime *choose_candidate(const struct heap_exam *exam, const struct lifetime *latest,
                                               const struct block *holder)
{
    const struct lifetime *dropped = NULL;
    bool are_all_alike = true;
    for (const struct lifetime *past = latest; past && !counter_is_after(holder->tick, past->free_tick);
         past = heap_find_lifetime(exam->history, past->block.lifetime)) {
        bool has_damage_inside = exam->damage.address - past->address < past->block.size;
        if (!has_damage_inside || !is_from_interpreter(exam->catalog, &past->block))
            continue;
        if (past->block.stack != latest->block.stack)
            are_all_alike = false;
        if (!was_dropped(exam->catalog, past))
            continue;
        if (dropped && dropped->free_stack != past->free_stack)
            return NULL;
        /* The earliest wins, because the stale pointer may itself have caused the later frees. */
        dropped = past;
    }
    if (dropped)
        return dropped;
    return are_all_alike ? latest : NULL;
}

void earlier_object_blame(struct heap_exam *exam)
{
    struct damage *damage = &exam->damage;
    const struct lifetime *latest = heap_find_lifetime(exam->history, damage->lifetime);
    if (!latest || !is_from_interpreter(exam->catalog, &latest->block))
        return;
    struct holder_search search = {.exam = exam};
    ledger_visit_in_order(exam->ledger, keep_oldest_holder, &search);
    if (!search.oldest)
        return;
    const struct lifetime *chosen = choose_candidate(exam, latest, search.oldest);
    if (chosen) {
        damage->lifetime = chosen->number;
    } else if (damage->cause == CAUSE_USE_AFTER_FREE) {
        damage->block = 0;
        damage->lifetime = 0;
    }
}
