#include "examine/memory/leak_scan.h"

#include "allocators/allocator.h"
#include "base/rounding.h"
#include "examine/memory/present_pages.h"
#include "examine/memory/python_leaks.h"
#include "examine/memory/shared_contents.h"
#include "model/stack.h"
#include "target/thread_layout.h"

#define WORD_SIZE sizeof(uint64_t)
#define PAGES_BETWEEN_KEEP_WAITING 4096
/* No user address has a higher bit set. */
#define ADDRESS_BITS 56
/* How much of its shared mappings' files one scan reads. */
#define MAX_SHARED_BYTES (256 << 20)
#define CONTROL_BLOCK_ALIGNMENT 16
/* Stands for the address of a word that is in a register or in the kernel. */
#define NOT_IN_MEMORY 0

/* Every word of the process has to be looked up, and most point at no block. So addresses are divided into
 * *spans* of 64 KiB, and a map gives the blocks that touch each span. Most words then take one failed lookup,
 * and the others a short binary search. */
#define SPAN_BITS 16

/* The blocks that touch a span, as indices. They fill one value of the map, which is 0 for an empty span. */
union span_blocks {
    struct {
        uint32_t first, end;
    };
    uint64_t packed;
};

/* So many frames tell a cycle's lines apart: enough to get past a wrapper of malloc, and too few for a
 * recursion to make many. */
#define FRAMES_OF_CYCLE_MEMBER 3

#define NO_BLOCK SIZE_MAX
#define POOLED_SIZE_STEP 16
#define LARGEST_POOLED_BLOCK 512

struct live_block {
    uint64_t address; /* first, for count_up_to() */
    const struct block *block;
    uint8_t head_at; /* the offset of the Python collector's head in it, plus one; or 0 */
    bool is_reached;
    bool is_reached_loosely; /* only by the thorough pass */
};

struct scanner {
    struct root_search search;
    const struct leak_scan_options *options;
    struct leak_scan result;

    const struct allocator_kind *kinds[MAX_ALLOCATORS + 1]; /* by the catalog's id */
    VEC(struct live_block) blocks;                          /* sorted, and not overlapping */
    struct map spans;                                       /* from span_key() to union span_blocks */
    struct map unjoined_by_handle;                          /* to the index in the result, plus one */

    struct python_heap *python; /* or NULL */
    /* These stand in for the ledger's entries of pymalloc's blocks, one for each size. */
    struct block pooled[LARGEST_POOLED_BLOCK / POOLED_SIZE_STEP];

    u32_vec to_scan; /* the blocks that are marked, and whose contents have yet to be read */
    uint64_t pages_read;

    bool is_thorough;
    struct address_range
        unreached;              /* in the thorough pass, spans all blocks that the first has not reached */
    bool is_in_loose_block;     /* the words that are being scanned lie in one that was reached loosely */
    struct map unlinked_stacks; /* plus one: see find_unlinked_stacks() */
    uint64_t previous_word;     /* the one before those that are being scanned */
    const struct memory_area *unsearched; /* one that may have pointers and cannot be read, or NULL */
};

/* Call this for each page or block that is read. */
static void count_step(struct scanner *scanner)
{
    if (++scanner->pages_read % PAGES_BETWEEN_KEEP_WAITING == 0)
        scanner->options->keep_waiting(scanner->options->context);
}

/* Listing the blocks and the ended threads. */

/* A pointer below this keeps the block alive. An empty block counts as one byte, to have room for one. */
static uint64_t requested_end(const struct live_block *live)
{
    return live->address + MAX((uint64_t)live->block->size, 1);
}

static bool is_pooled(const struct scanner *scanner, const struct live_block *live)
{
    return (uintptr_t)live->block - (uintptr_t)scanner->pooled < sizeof(scanner->pooled);
}

/* A program may store pointers in all that malloc_usable_size() gives it. */
static uint64_t usable_end(const struct scanner *scanner, const struct live_block *live)
{
    if (is_pooled(scanner, live))
        return requested_end(live);
    uint64_t usable = allocator_usable_size(scanner->kinds[live->block->allocator], live->block->size);
    return live->address + round_up(usable, WORD_SIZE);
}

/* A program can keep pointers in a block that the driver has mapped for it, such as one of managed memory.
 * Reading that would move its pages. */
static void note_device_block(struct scanner *scanner, uint64_t address, const struct block *block)
{
    const struct memory_area *area = area_list_find(scanner->search.areas, address);
    if (area && area->is_device && area->is_writable)
        scanner->unsearched = area;
    scanner->result.device_allocator = block->allocator;
}

/* A visitor of the ledger. */
static bool list_block(void *context, uint64_t address, const struct block *block)
{
    struct scanner *scanner = context;
    if (block->is_freed)
        return true;
    if (scanner->kinds[block->allocator]->traits.is_device) {
        note_device_block(scanner, address, block);
        return true;
    }
    /* If this block lies inside the previous one, that one is a pool from which another allocator hands out
     * blocks. It is dropped from the list, and so counts among the roots. */
    size_t count = scanner->blocks.count;
    if (count && requested_end(&scanner->blocks.items[count - 1]) > address)
        scanner->blocks.count--;
    vec_push(&scanner->blocks, (struct live_block){.address = address, .block = block});
    return true;
}

/* Whether one of the first `count` blocks, which are sorted, overlaps the range. */
static bool overlaps_block(const struct scanner *scanner, size_t count, struct address_range range)
{
    const struct live_block *blocks = scanner->blocks.items;
    size_t below = count_up_to(blocks, count, sizeof(*blocks), 0, range.end - 1);
    return below && requested_end(&blocks[below - 1]) > range.start;
}

/* Adds pymalloc's blocks to the ledger's, and finds the collector's heads in both. */
static void list_python_blocks(struct scanner *scanner)
{
    size_t from_ledger = scanner->blocks.count;
    for (size_t i = 0; i < COUNT_OF(scanner->pooled); i++)
        scanner->pooled[i] = (struct block){.size = (i + 1) * POOLED_SIZE_STEP,
                                            .generation = scanner->search.space->heap.ledger.generation};
    vec_each(range, &scanner->python->pooled_blocks) {
        size_t size_class = (range->end - range->start) / POOLED_SIZE_STEP - 1;
        assert(size_class < COUNT_OF(scanner->pooled));
        if (!overlaps_block(scanner, from_ledger, *range))
            vec_push(&scanner->blocks,
                     (struct live_block){.address = range->start, .block = &scanner->pooled[size_class]});
    }
    vec_free(&scanner->python->pooled_blocks);
    vec_sort(&scanner->blocks, compare_u64);
    vec_each(live, &scanner->blocks) {
        count_step(scanner);
        uint64_t head =
            python_heap_head_in(scanner->python, (struct address_range){live->address, requested_end(live)});
        if (!head)
            continue;
        live->head_at = (uint8_t)(head - live->address + 1);
        scanner->result.has_python_objects = true;
    }
}

/* Adds one, because a map has no key 0. */
static uint64_t span_key(uint64_t address)
{
    return (address >> SPAN_BITS) + 1;
}

/* The blocks must be added in order. */
static void add_to_spans(struct scanner *scanner, uint32_t index)
{
    const struct live_block *live = &scanner->blocks.items[index];
    uint64_t last_key = span_key(requested_end(live) - 1);
    for (uint64_t key = span_key(live->address); key <= last_key; key++) {
        struct map_entry *entry = map_put(&scanner->spans, key);
        union span_blocks span = {.packed = entry->value};
        assert(!span.packed || span.end == index);
        if (!span.packed)
            span.first = index;
        span.end = index + 1;
        entry->value = span.packed;
    }
}

static void index_blocks(struct scanner *scanner)
{
    const struct catalog *catalog = scanner->search.catalog;
    for (uint32_t id = 0; id < catalog->allocators.count && id <= MAX_ALLOCATORS; id++)
        scanner->kinds[id] = allocator_kind_of(catalog, id);
    ledger_visit_in_order(&scanner->search.space->heap.ledger, list_block, scanner);
    if (scanner->python)
        list_python_blocks(scanner);
    for (uint32_t i = 0; i < scanner->blocks.count; i++)
        add_to_spans(scanner, i);
}

static void add_if_unjoined(struct scanner *scanner, uint64_t thread_pointer, uint32_t spawn_stack)
{
    struct page_reader *reader = scanner->search.reader;
    uint64_t control_block = thread_control_block(scanner->search.memory, thread_pointer);
    struct address_range stack = thread_stack_of(reader, control_block);
    if (!stack.end || glibc_thread_fate(reader, control_block) != THREAD_UNJOINED)
        return;
    vec_push(&scanner->result.unjoined, (struct unjoined_thread){.control_block = control_block,
                                                                 .stack_size = stack.end - stack.start,
                                                                 .spawn_stack = spawn_stack});
    map_put(&scanner->unjoined_by_handle, control_block)->value = scanner->result.unjoined.count;
}

static void list_unjoined_threads(struct scanner *scanner)
{
    /* A new thread may have been given the stack of an ended one, and with it the thread pointer. */
    struct map pointers_in_use = {0};
    vec_each(thread, scanner->search.threads)
        map_put(&pointers_in_use, thread->thread_pointer | 1)->value = true;
    /* This map leads from a thread pointer to the stack that created the thread, plus one. */
    map_each(ended, &scanner->search.space->ended_threads)
        if (!map_get(&pointers_in_use, ended->key | 1))
            add_if_unjoined(scanner, ended->key, (uint32_t)(ended->value - 1));
    map_free(&pointers_in_use);
}

/* Marking. */

static void mark_block(struct scanner *scanner, size_t index)
{
    assert(index < scanner->blocks.count);
    if (scanner->blocks.items[index].is_reached)
        return;
    scanner->blocks.items[index].is_reached = true;
    scanner->blocks.items[index].is_reached_loosely = scanner->is_thorough;
    vec_push(&scanner->to_scan, (uint32_t)index);
}

/* A pthread_t is the address of the thread's control block. */
static void note_if_thread_handle(struct scanner *scanner, uint64_t word, uint64_t found_at)
{
    if (word % CONTROL_BLOCK_ALIGNMENT != 0)
        return;
    uint64_t number = map_get(&scanner->unjoined_by_handle, word);
    if (!number)
        return;
    /* A control block points at itself. */
    bool is_in_control_block = found_at - word < HW_PAGE;
    if (!is_in_control_block)
        scanner->result.unjoined.items[number - 1].has_handle = true;
}

/* Returns the index of the block that a word keeps alive by pointing into it, or NO_BLOCK. */
static size_t find_block(const struct scanner *scanner, uint64_t word)
{
    if (word < HW_PAGE || word >> ADDRESS_BITS)
        return NO_BLOCK;
    union span_blocks span = {.packed = map_get(&scanner->spans, span_key(word))};
    if (!span.packed)
        return NO_BLOCK;
    const struct live_block *candidates = &scanner->blocks.items[span.first];
    size_t below = count_up_to(candidates, span.end - span.first, sizeof(*candidates), 0, word);
    if (!below || word >= requested_end(&candidates[below - 1]))
        return NO_BLOCK;
    const struct live_block *live = &candidates[below - 1];
    bool is_collectors_link = live->head_at && python_link_target(word) == live->address + live->head_at - 1;
    return is_collectors_link ? NO_BLOCK : span.first + below - 1;
}

static void follow_word(struct scanner *scanner, uint64_t word, uint64_t found_at)
{
    if (word < HW_PAGE || word >> ADDRESS_BITS)
        return;
    note_if_thread_handle(scanner, word, found_at);
    size_t index = find_block(scanner, word);
    if (index != NO_BLOCK)
        mark_block(scanner, index);
}

/* Python keeps nothing by a pointer past its end, and its blocks often adjoin. */
static bool is_pythons(const struct scanner *scanner, const struct live_block *live)
{
    if (!scanner->python)
        return false;
    return is_pooled(scanner, live) || is_made_by_interpreter(scanner->search.catalog, live->block->stack);
}

/* For the thorough pass. A pointer just past the end of one block may be the start of the next, and keeps
 * both. */
static void follow_loosely(struct scanner *scanner, uint64_t word)
{
    if (word < scanner->unreached.start || word > scanner->unreached.end)
        return;
    follow_word(scanner, word, NOT_IN_MEMORY);
    size_t before = find_block(scanner, word - 1);
    if (before == NO_BLOCK || scanner->blocks.items[before].is_reached)
        return;
    const struct live_block *live = &scanner->blocks.items[before];
    bool may_be_meant =
        !scanner->is_in_loose_block || map_get(&scanner->unlinked_stacks, live->block->stack + 1ULL);
    if (word == requested_end(live) && may_be_meant && !is_pythons(scanner, live))
        mark_block(scanner, before);
}

/* Follows the word at every byte offset, including those that begin in `previous_word`. Both processors that
 * we know are little-endian. */
static void scan_thoroughly(struct scanner *scanner, const uint64_t *words, size_t count)
{
    const unsigned bits_in_byte = 8, bits_in_word = 64;
    for (size_t i = 0; i < count; i++) {
        uint64_t low = scanner->previous_word, high = words[i];
        scanner->previous_word = high;
        if (!low && !high)
            continue;
        for (unsigned shift = bits_in_byte; shift < bits_in_word; shift += bits_in_byte)
            follow_loosely(scanner, low >> shift | high << (bits_in_word - shift));
        follow_loosely(scanner, high);
    }
}

/* Aligned words that follow each other in one page. They are good until the next page is read. */
struct word_run {
    const uint64_t *words;
    size_t count;
};

/* Reads from `start` to the end of its page, or to `end` if that comes first. A page that is absent or is
 * skipped gives no words. */
static struct word_run read_words(struct scanner *scanner, uint64_t start, uint64_t end,
                                  bool skips_file_pages)
{
    assert(start % WORD_SIZE == 0 && start < end);
    struct page_reader *reader = scanner->search.reader;
    count_step(scanner);
    if (skips_file_pages && page_reader_state(reader, start) & PAGE_OF_FILE)
        return (struct word_run){0};
    const uint64_t *page = page_reader_page(reader, start);
    if (!page)
        return (struct word_run){0};
    uint64_t offset = start % HW_PAGE;
    return (struct word_run){page + offset / WORD_SIZE, MIN(end - start, HW_PAGE - offset) / WORD_SIZE};
}

static uint64_t next_page(uint64_t address)
{
    return (address / HW_PAGE + 1) * HW_PAGE;
}

static void scan_range(struct scanner *scanner, uint64_t start, uint64_t end, bool skips_file_pages)
{
    scanner->previous_word = 0;
    for (uint64_t at = round_up(start, WORD_SIZE); at + WORD_SIZE <= end; at = next_page(at)) {
        struct word_run run = read_words(scanner, at, end, skips_file_pages);
        if (scanner->is_thorough) {
            scan_thoroughly(scanner, run.words, run.count);
            continue;
        }
        for (size_t i = 0; i < run.count; i++)
            follow_word(scanner, run.words[i], at + i * WORD_SIZE);
    }
}

/* Marks all that can be reached from the blocks that are marked already. */
static void scan_marked_blocks(struct scanner *scanner)
{
    while (scanner->to_scan.count) {
        uint32_t index = scanner->to_scan.items[--scanner->to_scan.count];
        const struct live_block *live = &scanner->blocks.items[index];
        scanner->is_in_loose_block = live->is_reached_loosely;
        scan_range(scanner, live->address, usable_end(scanner, live), /*skips_file_pages=*/false);
    }
    scanner->is_in_loose_block = false;
}

/* The roots. */

/* A position in the two sorted lists of memory that is no root: the dead ranges and the live blocks. */
struct exclusions {
    range_vec dead;
    size_t next_dead, next_block;
};

/* Returns the first dead range or block that ends after `at` and starts before `limit`. If there is none, it
 * returns an empty range at `limit`. From one call to the next, `at` must not go back into a range that has
 * been passed. */
static struct address_range next_exclusion(const struct scanner *scanner, struct exclusions *exclusions,
                                           uint64_t at, uint64_t limit)
{
    struct address_range first = {limit, limit};
    for (; exclusions->next_dead < exclusions->dead.count; exclusions->next_dead++) {
        struct address_range dead = exclusions->dead.items[exclusions->next_dead];
        if (dead.end <= at)
            continue;
        if (dead.start < first.start)
            first = dead;
        break;
    }
    for (; exclusions->next_block < scanner->blocks.count; exclusions->next_block++) {
        const struct live_block *live = &scanner->blocks.items[exclusions->next_block];
        struct address_range block = {live->address, usable_end(scanner, live)};
        if (block.end <= at)
            continue;
        if (block.start < first.start)
            first = block;
        break;
    }
    return first;
}

static void scan_area(struct scanner *scanner, const struct memory_area *area, struct exclusions *exclusions)
{
    /* In a private mapping, a page that is still the file's has never been written, so it has no pointer. */
    bool skips_file_pages = !area->is_shared && !area->is_hugetlb;
    struct present_pages present = present_pages_find(scanner->search.memory, area);
    if (!present.is_complete)
        scanner->unsearched = area;
    vec_each(range, &present.ranges) {
        uint64_t at = range->start;
        while (at < range->end) {
            struct address_range excluded = next_exclusion(scanner, exclusions, at, range->end);
            scan_range(scanner, at, excluded.start, skips_file_pages);
            assert(excluded.end > at);
            at = excluded.end;
        }
    }
    vec_free(&present.ranges);
}

static bool may_hold_pointers(const struct memory_area *area)
{
    if (area->is_device)
        return false;
    bool has_private_writes = area->anonymous || area->swapped;
    bool may_have_shared_writes = area->is_shared && area->may_be_written && area->resident;
    return has_private_writes || may_have_shared_writes || area->is_hugetlb;
}

static void follow_word_outside_memory(struct scanner *scanner, uint64_t word)
{
    if (scanner->is_thorough)
        follow_loosely(scanner, word);
    else
        follow_word(scanner, word, NOT_IN_MEMORY);
}

/* `dead` is as find_dead_memory() returns it. */
static void scan_roots(struct scanner *scanner, range_vec dead)
{
    struct exclusions exclusions = {.dead = dead};
    vec_each(thread, scanner->search.threads) {
        for (size_t i = 0; i < HW_REGISTERS; i++)
            follow_word_outside_memory(scanner, thread->registers[i]);
        follow_word_outside_memory(scanner, thread->thread_pointer);
    }
    vec_each(word, scanner->options->kept)
        follow_word_outside_memory(scanner, *word);
    vec_each(area, &scanner->search.areas->areas)
        if (may_hold_pointers(area))
            scan_area(scanner, area, &exclusions);
}

/* The thorough pass. */

/* Returns a range that is empty if all blocks are reached. */
static struct address_range span_unreached_blocks(const struct scanner *scanner)
{
    struct address_range span = {0};
    for (size_t i = 0; i < scanner->blocks.count; i++) {
        if (scanner->blocks.items[i].is_reached)
            continue;
        if (!span.end)
            span.start = scanner->blocks.items[i].address;
        span.end = requested_end(&scanner->blocks.items[i]);
    }
    return span;
}

/* Appends the words of a block that point into unreached blocks. */
static void list_pointers_to_unreached(struct scanner *scanner, const struct live_block *live,
                                       u64_vec *pointers)
{
    uint64_t end = usable_end(scanner, live);
    for (uint64_t at = round_up(live->address, WORD_SIZE); at + WORD_SIZE <= end; at = next_page(at)) {
        struct word_run run = read_words(scanner, at, end, /*skips_file_pages=*/false);
        for (size_t i = 0; i < run.count; i++) {
            size_t index = find_block(scanner, run.words[i]);
            if (index != NO_BLOCK && !scanner->blocks.items[index].is_reached)
                vec_push(pointers, run.words[i]);
        }
    }
}

/* Where blocks adjoin, each pointer to one is also a pointer past the end of another. One stray word would
 * then keep a lost cycle, that cycle the one before it, and so on through all of them.
 *
 * But if a program really keeps the blocks from some stack by their ends, nothing points into the lowest one
 * of a row. So this lists the stacks that have an unreached block into which no other unreached block points.
 * Only their blocks are kept by a loosely reached block's pointer to their end. */
static void find_unlinked_stacks(struct scanner *scanner)
{
    bool *is_pointed_at = must_alloc(scanner->blocks.count + 1);
    u64_vec pointers = {0};
    for (size_t i = 0; i < scanner->blocks.count; i++) {
        pointers.count = 0;
        if (!scanner->blocks.items[i].is_reached)
            list_pointers_to_unreached(scanner, &scanner->blocks.items[i], &pointers);
        vec_each(word, &pointers) {
            size_t target = find_block(scanner, *word);
            is_pointed_at[target] |= target != i;
        }
    }
    for (size_t i = 0; i < scanner->blocks.count; i++)
        if (!scanner->blocks.items[i].is_reached && !is_pointed_at[i])
            map_put(&scanner->unlinked_stacks, scanner->blocks.items[i].block->stack + 1ULL)->value = true;
    vec_free(&pointers);
    free(is_pointed_at);
}

static void scan_shared_words(void *context, const uint64_t *words, size_t count)
{
    struct scanner *scanner = context;
    scanner->options->keep_waiting(scanner->options->context);
    scan_thoroughly(scanner, words, count);
}

static void scan_unmapped_shared_pages(struct scanner *scanner)
{
    uint64_t bytes_left = MAX_SHARED_BYTES;
    struct contents_visitor visitor = {scan_shared_words, scanner};
    vec_each(area, &scanner->search.areas->areas) {
        bool may_have_shared_writes = area->is_shared && area->may_be_written && !area->is_device;
        if (!may_have_shared_writes || area->resident == area->end - area->start)
            continue;
        if (!shared_contents_visit(scanner->search.memory, area, &bytes_left, visitor))
            scanner->unsearched = area;
    }
}

static void make_thorough_pass(struct scanner *scanner, range_vec dead)
{
    scanner->unreached = span_unreached_blocks(scanner);
    if (!scanner->unreached.end)
        return;
    find_unlinked_stacks(scanner);
    scanner->is_thorough = true;
    for (uint32_t i = 0; i < scanner->blocks.count; i++)
        if (scanner->blocks.items[i].is_reached)
            vec_push(&scanner->to_scan, i);
    scan_roots(scanner, dead);
    scan_unmapped_shared_pages(scanner);
    scan_marked_blocks(scanner);
    scanner->is_thorough = false;
}

/* Comparing with the previous scan. */

static uint64_t checksum_of(struct scanner *scanner, const struct live_block *live)
{
    if (scanner->options->is_still)
        return 0;
    uint64_t checksum = 0;
    uint64_t end = live->address + live->block->size;
    for (uint64_t at = round_up(live->address, WORD_SIZE); at + WORD_SIZE <= end; at = next_page(at)) {
        struct word_run run = read_words(scanner, at, end, /*skips_file_pages=*/false);
        for (size_t i = 0; i < run.count; i++)
            checksum = hash_word(checksum + run.words[i]);
    }
    return checksum;
}

/* Whether the previous scan missed this very block too, and the block is old and unchanged. */
static bool is_still_lost(struct scanner *scanner, const struct live_block *live)
{
    const lost_vec *earlier = scanner->options->earlier;
    size_t below = vec_count_up_to(earlier, address, live->address);
    if (!below)
        return false;
    const struct lost_block *before = &earlier->items[below - 1];
    bool is_same_block = before->address == live->address && before->tick == live->block->tick;
    /* Ticks wrap around, so they are compared by their difference. */
    bool is_young =
        !is_pooled(scanner, live) && (int32_t)(live->block->tick - scanner->options->oldest_tick) > 0;
    return is_same_block && !is_young && before->checksum == checksum_of(scanner, live);
}

/* A running program can hide a pointer from one scan by moving it, but it cannot change a block that it has
 * lost. So every block that is not still lost counts as reached. */
static void mark_young_and_changed_blocks(struct scanner *scanner)
{
    for (size_t i = 0; i < scanner->blocks.count; i++)
        if (!scanner->blocks.items[i].is_reached && !is_still_lost(scanner, &scanner->blocks.items[i]))
            mark_block(scanner, i);
}

/* Grouping the lost blocks. */

/* The blocks that were not reached, as the nodes of a graph. Each array has an item for each node. */
struct unreached {
    u32_vec indices; /* among the scanner's blocks, in order */
    struct unreached_block *blocks;
    struct lost_graph graph;
    struct node_place *places;
    bool *is_excused;
};

static void list_unreached(struct scanner *scanner, struct unreached *unreached, uint32_t *node_of_block)
{
    for (uint32_t i = 0; i < scanner->blocks.count; i++) {
        node_of_block[i] = (uint32_t)unreached->indices.count;
        if (!scanner->blocks.items[i].is_reached)
            vec_push(&unreached->indices, i);
    }
    /* One more, so that the size is never 0. */
    unreached->blocks = must_alloc((unreached->indices.count + 1) * sizeof(*unreached->blocks));
    unreached->is_excused = must_alloc((unreached->indices.count + 1) * sizeof(*unreached->is_excused));
    for (size_t node = 0; node < unreached->indices.count; node++) {
        const struct live_block *live = &scanner->blocks.items[unreached->indices.items[node]];
        struct unreached_block *block = &unreached->blocks[node];
        *block = (struct unreached_block){
            .stack = live->block->stack, .size = live->block->size, .is_tracked = live->head_at != 0};
        count_step(scanner);
        if (scanner->python)
            block->object = python_heap_object_in(scanner->python,
                                                  (struct address_range){live->address, requested_end(live)});
    }
}

static void add_edge(struct unreached *unreached, uint32_t node, uint64_t word)
{
    lost_graph_add_edge(&unreached->graph, node);
    /* A reference may have tags in its low bits. */
    struct unreached_block *target = &unreached->blocks[node];
    if (word - target->object.address < WORD_SIZE)
        target->pointers++;
}

static struct unreached group_unreached(struct scanner *scanner)
{
    struct unreached unreached = {0};
    uint32_t *node_of_block = must_alloc((scanner->blocks.count + 1) * sizeof(*node_of_block));
    list_unreached(scanner, &unreached, node_of_block);
    u64_vec pointers = {0};
    vec_each(index, &unreached.indices) {
        lost_graph_add_node(&unreached.graph);
        pointers.count = 0;
        list_pointers_to_unreached(scanner, &scanner->blocks.items[*index], &pointers);
        vec_each(word, &pointers)
            add_edge(&unreached, node_of_block[find_block(scanner, *word)], *word);
    }
    vec_free(&pointers);
    free(node_of_block);
    unreached.places = lost_graph_group(&unreached.graph);
    return unreached;
}

/* Build tools put the interpreter's version or its stable ABI into the name of such a file. */
static size_t count_extension_modules(const struct root_search *search)
{
    size_t count = 0;
    vec_each(area, &search->areas->areas)
        if (area->is_code && (strstr(area->path, ".cpython-") || strstr(area->path, ".abi3")))
            count++;
    return count;
}

static void excuse_pythons_own(struct scanner *scanner, struct unreached *unreached)
{
    const struct root_search *search = &scanner->search;
    size_t threads =
        search->threads->count + search->space->ended_threads.count + search->process->fork.absent.count;
    struct python_suspects suspects = {.catalog = search->catalog,
                                       .graph = &unreached->graph,
                                       .places = unreached->places,
                                       .blocks = unreached->blocks,
                                       .other_threads = threads - MIN(threads, 1),
                                       .extension_modules = count_extension_modules(search)};
    scanner->result.doubtful_objects = python_leaks_excuse(&suspects, unreached->is_excused);
}

static void unreached_free(struct unreached *unreached)
{
    vec_free(&unreached->indices);
    lost_graph_free(&unreached->graph);
    free(unreached->blocks);
    free(unreached->places);
    free(unreached->is_excused);
}

/* The nodes that are reported as the roots of one group. */
struct group_roots {
    uint32_t first; /* plus one */
    uint32_t count;
    bool has_leaked_object;
};

/* Returns the roots by the node that the graph has as the group's root, and sets the flag of each. A source
 * has one for each line that has allocated its members. If it has objects with unheld references, it takes
 * only those. */
static struct group_roots *choose_roots(struct catalog *catalog, const struct unreached *unreached,
                                        bool *is_root)
{
    struct group_roots *groups = must_alloc((unreached->indices.count + 1) * sizeof(*groups));
    for (uint32_t node = 0; node < unreached->indices.count; node++)
        if (unreached->places[node].is_in_source && has_unheld_references(&unreached->blocks[node]))
            groups[unreached->places[node].root].has_leaked_object = true;
    struct map lines_seen = {0};
    for (uint32_t node = 0; node < unreached->indices.count; node++) {
        struct node_place place = unreached->places[node];
        const struct unreached_block *block = &unreached->blocks[node];
        struct group_roots *group = &groups[place.root];
        if (!place.is_in_source || (group->has_leaked_object && !has_unheld_references(block)))
            continue;
        uint64_t line = stack_fingerprint(catalog, block->stack, FRAMES_OF_CYCLE_MEMBER);
        struct map_entry *seen = map_put(&lines_seen, hash_combine(place.root, line) | 1);
        if (seen->value)
            continue;
        seen->value = is_root[node] = true;
        if (group->count++ == 0)
            group->first = node + 1;
    }
    map_free(&lines_seen);
    return groups;
}

static bool is_reportable(const struct heap *heap, const struct block *block)
{
    bool is_inherited = block->generation != heap->ledger.generation;
    bool may_have_unseen_free = allocator_set_has(heap->unseen.freed, block->allocator);
    return !is_inherited && !block->is_unsure && !may_have_unseen_free;
}

static uint32_t name_leaked_type(const struct scanner *scanner, const struct unreached_block *block)
{
    if (!has_unheld_references(block))
        return 0;
    return catalog_add_text(scanner->search.process->examiner->catalog, block->object.type->name);
}

static void list_lost_blocks(struct scanner *scanner, const struct unreached *unreached)
{
    bool *is_root = must_alloc((unreached->indices.count + 1) * sizeof(*is_root));
    struct group_roots *groups = choose_roots(scanner->search.process->examiner->catalog, unreached, is_root);
    for (uint32_t node = 0; node < unreached->indices.count; node++) {
        if (unreached->is_excused[node])
            continue;
        const struct live_block *live = &scanner->blocks.items[unreached->indices.items[node]];
        const struct group_roots *group = &groups[unreached->places[node].root];
        assert(group->first != 0);
        const struct unreached_block *root = &unreached->blocks[is_root[node] ? node : group->first - 1];
        struct lost_block lost = {
            .address = live->address,
            .size = live->block->size,
            .checksum = checksum_of(scanner, live),
            .stack = live->block->stack,
            .tick = live->block->tick,
            .root_stack = root->stack,
            .type = name_leaked_type(scanner, root),
            .is_root = is_root[node],
            .is_in_cycle = is_root[node] && group->count > 1,
            .is_pooled = is_pooled(scanner, live),
            .is_reportable = is_reportable(&scanner->search.space->heap, live->block),
        };
        vec_push(&scanner->result.lost, lost);
    }
    free(groups);
    free(is_root);
}

static bool has_reportable_block(const lost_vec *lost)
{
    vec_each(block, lost)
        if (block->is_reportable)
            return true;
    return false;
}

static bool has_read_everything(const struct root_search *search)
{
    if (!search->areas->areas.count || !search->threads->count)
        return false;
    /* A running process may unmap a page just before it is read, but then it has no pointers there. */
    if (search->is_still && page_reader_has_failed(search->reader))
        return false;
    return target_has_memory(search->memory);
}

struct leak_scan leak_scan(struct examined_process *process, const struct space *space, struct target *memory,
                           const hw_thread_vec *threads, const struct leak_scan_options *options)
{
    struct area_list areas = target_measure_areas(memory);
    struct scanner scanner = {
        .search = {.process = process,
                   .catalog = process->examiner->catalog,
                   .space = space,
                   .memory = memory,
                   .reader = page_reader_open(memory, /*reads_swap=*/true),
                   .areas = &areas,
                   .threads = threads,
                   .is_still = options->is_still},
        .options = options,
    };
    scanner.python = python_heap_open(process, memory, scanner.search.reader, &areas);
    index_blocks(&scanner);
    list_unjoined_threads(&scanner);

    range_vec dead = find_dead_memory(&scanner.search);
    /* Apart from its blocks in use, a pool has only free ones. While threads run, that may change. */
    if (scanner.python && options->is_still) {
        vec_append(&dead, &scanner.python->pools);
        vec_sort(&dead, compare_u64);
    }
    scan_roots(&scanner, dead);
    scan_marked_blocks(&scanner);
    if (options->earlier) {
        mark_young_and_changed_blocks(&scanner);
        scan_marked_blocks(&scanner);
    }
    make_thorough_pass(&scanner, dead);
    vec_free(&dead);

    struct unreached unreached = group_unreached(&scanner);
    if (scanner.python)
        excuse_pythons_own(&scanner, &unreached);
    list_lost_blocks(&scanner, &unreached);
    unreached_free(&unreached);
    python_heap_close(scanner.python);
    scanner.result.is_whole = has_read_everything(&scanner.search);
    if (scanner.unsearched && has_reportable_block(&scanner.result.lost)) {
        scanner.result.is_whole = false;
        const char *path = scanner.unsearched->path;
        scanner.result.unsearched_file =
            catalog_add_text(process->examiner->catalog, *path ? path : "an anonymous mapping");
    }

    page_reader_close(scanner.search.reader);
    area_list_free(&areas);
    vec_free(&scanner.blocks);
    vec_free(&scanner.to_scan);
    map_free(&scanner.spans);
    map_free(&scanner.unlinked_stacks);
    map_free(&scanner.unjoined_by_handle);
    return scanner.result;
}

void leak_scan_free(struct leak_scan *scan)
{
    vec_free(&scan->lost);
    vec_free(&scan->unjoined);
}
