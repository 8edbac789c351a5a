/* tcmalloc, mimalloc and jemalloc put blocks of one size side by side, with nothing between them. The first
 * two link free blocks through their first word, in lists whose heads cannot be found without symbols. So the
 * search starts from the pointer that the thread has faulted on. */
#include "examine/blame.h"
#include "examine/byte_runs.h"

#define MAX_SPILL 4096
#define LARGEST_CLASS (256 << 10)

struct pointer_search {
    struct heap_exam *exam;
    const char *allocator;
    uint64_t searched_to;
    size_t spills;
    struct damage spill;
};

static bool has_word(struct target *memory, uint64_t start, uint64_t end, uint64_t word)
{
    for (uint64_t at = (start + 7) & ~7ULL; at < end; at += 8)
        if (target_word(memory, at) == word)
            return true;
    return false;
}

/* Whether the block's contents go on past its end, as far as the bad pointer. */
static bool spills(struct pointer_search *search, uint64_t address, const struct block *block)
{
    struct heap_exam *exam = search->exam;
    uint64_t end = address + block->size;
    uint8_t first;
    if (end < search->searched_to || !target_read(exam->memory, end, &first, 1) || !first)
        return false;
    struct byte_run run = byte_run_through(exam->memory, end, MAX_SPILL);
    if (run.start > end || (run.start == end && ledger_find(exam->ledger, end)))
        return false;
    search->searched_to = run.end;
    if (has_word(exam->memory, end, run.end, exam->bad_pointer))
        return true;
    /* The block that had the link may have been handed out, and overwritten, since. */
    const struct block *neighbour = ledger_find(exam->ledger, (run.end + 7) & ~7ULL);
    return neighbour && !neighbour->is_freed && neighbour->tid == exam->tid &&
           has_word(exam->memory, MAX(run.start, end - MIN(end, 64)), run.end, exam->bad_pointer);
}

static bool search_next(void *context, uint64_t address, const struct block *block)
{
    struct pointer_search *search = context;
    struct heap_exam *exam = search->exam;
    if (block->size > LARGEST_CLASS || !heap_exam_is_from(exam, block, search->allocator))
        return true;
    if (!block->is_freed && spills(search, address, block)) {
        search->spills++;
        search->spill = (struct damage){
            .address = address + block->size, .block = address, .evidence = EVIDENCE_SPILLED_BYTES};
    }
    return clock_now() < exam->deadline;
}

/* A wrong culprit is worse than none, so there must be only one. */
static bool search_pointer(struct heap_exam *exam, const char *allocator, bool has_links)
{
    struct pointer_search search = {.exam = exam, .allocator = allocator};
    if (exam->bad_pointer < HW_PAGE && !(has_links && exam->bad_pointer))
        return false;
    ledger_visit_in_order(exam->ledger, search_next, &search);
    if (search.spills == 1) {
        exam->damage = search.spill;
        return true;
    }
    /* A freed block that has the bad link now has mostly got it from the list, and is innocent. */
    return has_links && exam->is_in_allocator && !search.spills &&
           blame_first_holder(exam, exam->bad_pointer);
}

static bool check_tcmalloc(struct heap_exam *exam)
{
    return search_pointer(exam, "tcmalloc", true);
}

static bool check_mimalloc(struct heap_exam *exam)
{
    return search_pointer(exam, "mimalloc", true);
}

static bool check_jemalloc(struct heap_exam *exam)
{
    return search_pointer(exam, "jemalloc", false);
}

const struct heap_walker tcmalloc_walker = {"tcmalloc", 8, .check_free_lists = check_tcmalloc};
const struct heap_walker mimalloc_walker = {"mimalloc", 8, .check_free_lists = check_mimalloc};
const struct heap_walker jemalloc_walker = {"jemalloc", 0, .check_free_lists = check_jemalloc};
