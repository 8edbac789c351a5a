#include "examine/memory/leak_scan.h"

#include "allocators/allocator.h"
#include "examine/memory/shared_contents.h"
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

/* A block's *mark* is one of these two or, for a lost block, the index of its group's root plus one. */
#define UNMARKED 0
#define REACHED UINT32_MAX

struct live_block {
    uint64_t address; /* first, for count_up_to() */
    const struct block *block;
};

struct scanner {
    struct root_search search;
    const struct leak_scan_options *options;
    struct leak_scan result;

    const struct allocator_kind *kinds[MAX_ALLOCATORS + 1]; /* by the catalog's id */
    VEC(struct live_block) blocks;                          /* sorted, and not overlapping */
    struct map spans;                                       /* from span_key() to union span_blocks */
    struct map unjoined_by_handle;                          /* to the index in the result, plus one */

    uint32_t *marks;       /* one for each block */
    uint32_t current_mark; /* what a block gets that is found now */
    u32_vec to_scan;       /* the blocks that are marked, and whose contents have yet to be read */
    uint64_t pages_read;

    bool is_thorough;
    struct address_range
        unreached;          /* in the thorough pass, spans all blocks that the first has not reached */
    uint64_t previous_word; /* the one before those that are being scanned */
    const struct memory_area *unsearched; /* one that may have pointers and cannot be read, or NULL */
};

/* Listing the blocks and the ended threads. */

static uint64_t round_up_to_word(uint64_t bytes)
{
    return (bytes + WORD_SIZE - 1) / WORD_SIZE * WORD_SIZE;
}

/* A pointer below this keeps the block alive. An empty block counts as one byte, to have room for one. */
static uint64_t requested_end(const struct live_block *live)
{
    return live->address + MAX((uint64_t)live->block->size, 1);
}

/* A program may store pointers in all that malloc_usable_size() gives it. */
static uint64_t usable_end(const struct scanner *scanner, const struct live_block *live)
{
    uint64_t usable = allocator_usable_size(scanner->kinds[live->block->allocator], live->block->size);
    return live->address + round_up_to_word(usable);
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
    vec_push(&scanner->blocks, (struct live_block){address, block});
    return true;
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
    for (uint32_t i = 0; i < scanner->blocks.count; i++)
        add_to_spans(scanner, i);
    /* One more, so that the size is never 0. */
    scanner->marks = must_alloc((scanner->blocks.count + 1) * sizeof(*scanner->marks));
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
    assert(index < scanner->blocks.count && scanner->current_mark != UNMARKED);
    if (scanner->marks[index] != UNMARKED)
        return;
    scanner->marks[index] = scanner->current_mark;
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
    /* A control block points at itself, and a handle in a lost block is of no use to the program. */
    bool is_in_control_block = found_at - word < HW_PAGE;
    if (!is_in_control_block && scanner->current_mark == REACHED)
        scanner->result.unjoined.items[number - 1].has_handle = true;
}

/* Marks the block that a word points into, if there is one. */
static void follow_word(struct scanner *scanner, uint64_t word, uint64_t found_at)
{
    if (word < HW_PAGE || word >> ADDRESS_BITS)
        return;
    note_if_thread_handle(scanner, word, found_at);
    union span_blocks span = {.packed = map_get(&scanner->spans, span_key(word))};
    if (!span.packed)
        return;
    const struct live_block *candidates = &scanner->blocks.items[span.first];
    size_t below = count_up_to(candidates, span.end - span.first, sizeof(*candidates), 0, word);
    if (below && word < requested_end(&candidates[below - 1]))
        mark_block(scanner, span.first + below - 1);
}

/* For the thorough pass. A pointer just past the end of one block may be the start of the next, and keeps
 * both. */
static void follow_loosely(struct scanner *scanner, uint64_t word)
{
    if (word < scanner->unreached.start || word > scanner->unreached.end)
        return;
    follow_word(scanner, word, NOT_IN_MEMORY);
    follow_word(scanner, word - 1, NOT_IN_MEMORY);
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
    if (++scanner->pages_read % PAGES_BETWEEN_KEEP_WAITING == 0)
        scanner->options->keep_waiting(scanner->options->context);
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
    for (uint64_t at = round_up_to_word(start); at + WORD_SIZE <= end; at = next_page(at)) {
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
        scan_range(scanner, live->address, usable_end(scanner, live), /*skips_file_pages=*/false);
    }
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
    uint64_t at = area->start;
    while (at < area->end) {
        struct address_range excluded = next_exclusion(scanner, exclusions, at, area->end);
        scan_range(scanner, at, excluded.start, skips_file_pages);
        assert(excluded.end > at);
        at = excluded.end;
    }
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
        if (scanner->marks[i] != UNMARKED)
            continue;
        if (!span.end)
            span.start = scanner->blocks.items[i].address;
        span.end = requested_end(&scanner->blocks.items[i]);
    }
    return span;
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
    scanner->is_thorough = true;
    for (uint32_t i = 0; i < scanner->blocks.count; i++)
        if (scanner->marks[i] == REACHED)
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
    for (uint64_t at = round_up_to_word(live->address); at + WORD_SIZE <= end; at = next_page(at)) {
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
    bool is_young = (int32_t)(live->block->tick - scanner->options->oldest_tick) > 0;
    return is_same_block && !is_young && before->checksum == checksum_of(scanner, live);
}

/* A running program can hide a pointer from one scan by moving it, but it cannot change a block that it has
 * lost. So every block that is not still lost counts as reached. */
static void mark_young_and_changed_blocks(struct scanner *scanner)
{
    for (size_t i = 0; i < scanner->blocks.count; i++)
        if (scanner->marks[i] == UNMARKED && !is_still_lost(scanner, &scanner->blocks.items[i]))
            mark_block(scanner, i);
}

/* Grouping the lost blocks. */

/* Makes the block a root, and gives its mark to all the unmarked blocks that it leads to. */
static void mark_group(struct scanner *scanner, uint32_t root)
{
    assert(scanner->marks[root] == UNMARKED && scanner->to_scan.count == 0);
    scanner->current_mark = root + 1;
    mark_block(scanner, root);
    scan_marked_blocks(scanner);
}

/* Leaves every lost block with the mark of its root.
 *
 * The first pass starts a group at each block that is still unmarked. Such a candidate cannot be reached from
 * an earlier one, or it would have been marked. It may be reached from a later one, though. So the second
 * pass marks again, from the last candidate to the first, and those that are unmarked at their turn are the
 * roots. */
static void group_lost_blocks(struct scanner *scanner)
{
    u32_vec candidates = {0};
    for (uint32_t i = 0; i < scanner->blocks.count; i++) {
        if (scanner->marks[i] == UNMARKED) {
            mark_group(scanner, i);
            vec_push(&candidates, i);
        }
    }
    for (size_t i = 0; i < scanner->blocks.count; i++)
        if (scanner->marks[i] != REACHED)
            scanner->marks[i] = UNMARKED;
    while (candidates.count) {
        uint32_t candidate = candidates.items[--candidates.count];
        if (scanner->marks[candidate] == UNMARKED)
            mark_group(scanner, candidate);
    }
    vec_free(&candidates);
}

static bool is_reportable(const struct heap *heap, const struct block *block)
{
    bool is_inherited = block->generation != heap->ledger.generation;
    bool may_have_unseen_free = allocator_set_has(heap->unseen.freed, block->allocator);
    return !is_inherited && !block->is_unsure && !may_have_unseen_free;
}

static void list_lost_blocks(struct scanner *scanner)
{
    for (size_t i = 0; i < scanner->blocks.count; i++) {
        const struct live_block *live = &scanner->blocks.items[i];
        /* A block is left unmarked if the program changed a pointer to it between the two passes. */
        if (scanner->marks[i] == REACHED || scanner->marks[i] == UNMARKED)
            continue;
        size_t root = scanner->marks[i] - 1;
        struct lost_block lost = {
            .address = live->address,
            .size = live->block->size,
            .checksum = checksum_of(scanner, live),
            .stack = live->block->stack,
            .tick = live->block->tick,
            .root_stack = scanner->blocks.items[root].block->stack,
            .is_root = root == i,
            .is_reportable = is_reportable(&scanner->search.space->heap, live->block),
        };
        vec_push(&scanner->result.lost, lost);
    }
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
        .current_mark = REACHED,
    };
    index_blocks(&scanner);
    list_unjoined_threads(&scanner);

    range_vec dead = find_dead_memory(&scanner.search);
    scan_roots(&scanner, dead);
    scan_marked_blocks(&scanner);
    if (options->earlier) {
        mark_young_and_changed_blocks(&scanner);
        scan_marked_blocks(&scanner);
    }
    make_thorough_pass(&scanner, dead);
    vec_free(&dead);

    group_lost_blocks(&scanner);
    list_lost_blocks(&scanner);
    scanner.result.is_whole = has_read_everything(&scanner.search);
    if (scanner.unsearched && has_reportable_block(&scanner.result.lost)) {
        scanner.result.is_whole = false;
        scanner.result.unsearched_file =
            catalog_add_text(process->examiner->catalog, scanner.unsearched->path);
    }

    page_reader_close(scanner.search.reader);
    area_list_free(&areas);
    vec_free(&scanner.blocks);
    vec_free(&scanner.to_scan);
    map_free(&scanner.spans);
    map_free(&scanner.unjoined_by_handle);
    free(scanner.marks);
    return scanner.result;
}

void leak_scan_free(struct leak_scan *scan)
{
    vec_free(&scan->lost);
    vec_free(&scan->unjoined);
}
