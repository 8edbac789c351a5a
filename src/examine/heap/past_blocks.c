#include "examine/heap/past_blocks.h"

/* How many allocations a search goes back. */
#define ALLOCATIONS_SEARCHED (1U << 16)
/* Up to this size, all known allocators have one class for each multiple of the alignment. */
#define LARGEST_EVEN_CLASS 128
#define CLASS_ALIGNMENT 16
/* Beyond that, each doubling of the size is divided into at most so many equal steps. */
#define MOST_CLASSES_PER_DOUBLING 8

static_assert(ALLOCATIONS_SEARCHED <= ALLOCATIONS_KEPT, "a search stays within the ring");

static bool is_on_record(const struct heap_exam *exam, uint32_t moment)
{
    uint32_t age = moment_now(exam) - moment;
    return age <= MIN(exam->history->allocation_count, ALLOCATIONS_SEARCHED);
}

static const struct past_allocation *allocation_at(const struct heap_exam *exam, uint32_t moment)
{
    assert(is_on_record(exam, moment) && moment != moment_now(exam));
    return &exam->history->allocations[moment % ALLOCATIONS_KEPT];
}

static bool is_allocation_of(const struct past_allocation *allocation, struct past_block past)
{
    return allocation->key == past_allocation_key(past.address, past.block) &&
           allocation->stack == past.block->stack;
}

static struct past_block block_of_lifetime(const struct heap_exam *exam, const struct lifetime *lifetime)
{
    if (!lifetime)
        return (struct past_block){0};
    return (struct past_block){.address = lifetime->address,
                               .block = &lifetime->block,
                               .end = lifetime,
                               .previous = heap_find_lifetime(exam->history, lifetime->block.lifetime)};
}

/* The block that was live at the address at the moment, or else the next one there, or else the last. */
static struct past_block find_block_from(const struct heap_exam *exam, uint64_t address, uint32_t moment)
{
    const struct block *latest = ledger_find(exam->ledger, address);
    if (!latest || latest->is_partial)
        return (struct past_block){0};
    const struct lifetime *last_freed = heap_find_lifetime(exam->history, latest->lifetime);
    struct past_block past = {.address = address, .block = latest, .previous = last_freed};
    if (latest->is_freed)
        past = block_of_lifetime(exam, last_freed);
    while (past.previous && counter_is_after(past.previous->allocations_before_free, moment))
        past = block_of_lifetime(exam, past.previous);
    return past;
}

struct past_block past_block_at(const struct heap_exam *exam, uint64_t address, uint32_t moment)
{
    struct past_block past = find_block_from(exam, address, moment);
    if (!past.block || !is_on_record(exam, moment))
        return past.end || past.previous ? (struct past_block){0} : past;
    uint32_t end = past.end ? past.end->allocations_before_free : moment_now(exam);
    for (uint32_t later = moment; counter_is_after(end, later); later++)
        if (is_allocation_of(allocation_at(exam, later), past))
            return block_of_lifetime(exam, past.previous);
    return past;
}

bool past_block_is_latest(const struct heap_exam *exam, struct past_block past)
{
    const struct block *latest = ledger_find(exam->ledger, past.address);
    assert(latest && past.block);
    return !past.end || (latest->is_freed && latest->lifetime == past.end->number);
}

/* Each allocator's classes are made of one or more of these. */
static uint64_t finest_class(uint64_t size)
{
    if (size <= HW_WORD)
        return HW_WORD;
    uint64_t power_below = 1ULL << (63 - __builtin_clzll(size - 1));
    uint64_t step = MAX(power_below / MOST_CLASSES_PER_DOUBLING, CLASS_ALIGNMENT);
    return (size + step - 1) / step * step;
}

enum class_match compare_size_classes(const struct allocator_kind *kind, uint64_t size, uint64_t other_size)
{
    /* Nothing is known of a block from before the tracing. */
    if (!kind)
        return CLASS_MAY_MATCH;
    if (kind->traits.has_boundary_tags)
        return allocator_block_stride(kind, size) == allocator_block_stride(kind, other_size) ? CLASS_MATCHES
                                                                                              : CLASS_DIFFERS;
    uint64_t smaller = finest_class(MIN(size, other_size));
    uint64_t larger = finest_class(MAX(size, other_size));
    if (smaller == larger)
        return CLASS_MATCHES;
    /* No class is more than a quarter larger than the sizes that it serves. */
    return smaller > LARGEST_EVEN_CLASS && larger < smaller + smaller / 4 ? CLASS_MAY_MATCH : CLASS_DIFFERS;
}

struct address_search {
    const struct heap_exam *exam;
    struct class_user user;
    struct map by_key; /* from the key of an allocation by that thread, plus one, to its address */
};

/* A block_visitor. The ring of allocations has only keys, so this collects the addresses that they may
 * mean. */
static bool collect_address(void *context, uint64_t address, const struct block *block)
{
    struct address_search *search = context;
    bool is_candidate =
        heap_exam_kind_of(search->exam, block) == search->user.kind &&
        compare_size_classes(search->user.kind, block->size, search->user.size) != CLASS_DIFFERS;
    if (is_candidate && address != search->exam->bad_pointer) {
        uint32_t key = past_allocation_key(address, &(struct block){.tid = search->user.tid});
        map_put(&search->by_key, key + 1ULL)->value = address;
    }
    return heap_exam_has_time(search->exam);
}

static struct past_block search_allocations(const struct address_search *search, uint32_t *moment)
{
    const struct heap_exam *exam = search->exam;
    for (uint32_t at = *moment - 1; is_on_record(exam, at); at--) {
        const struct past_allocation *allocation = allocation_at(exam, at);
        uint64_t address = map_get(&search->by_key, allocation->key + 1ULL);
        if (!address)
            continue;
        struct past_block past = find_block_from(exam, address, at);
        if (!past.block || !is_allocation_of(allocation, past))
            break;
        enum class_match match = compare_size_classes(search->user.kind, past.block->size, search->user.size);
        if (match == CLASS_MAY_MATCH)
            break;
        if (match == CLASS_MATCHES) {
            *moment = at;
            return past;
        }
    }
    return (struct past_block){0};
}

struct past_block past_block_last_taken(const struct heap_exam *exam, struct class_user user,
                                        uint32_t *moment)
{
    struct address_search search = {.exam = exam, .user = user};
    ledger_visit_in_order(exam->ledger, collect_address, &search);
    struct past_block past = {0};
    if (heap_exam_has_time(exam))
        past = search_allocations(&search, moment);
    map_free(&search.by_key);
    return past;
}
