#include "examine/memory/leak_scan.h"

#include "allocators/allocator.h"
#include "target/thread_layout.h"

#define PAGES_BETWEEN_CALLS 4096
/* The search for a pointer's block starts among those of its span of addresses. */
#define SPAN_BITS 16
#define UNREACHED 0
#define REACHED UINT32_MAX

struct scanned_block {
    uint64_t address;
    const struct block *block;
};

struct scanner {
    struct root_search roots;
    const struct leak_scan_options *options;
    struct leak_scan result;
    VEC(struct scanned_block) blocks; /* live, sorted, and not overlapping */
    struct map blocks_of_span; /* the first and, in the upper half, the last block in it, each plus one */
    uint32_t *reached_from;    /* for each: UNREACHED, REACHED, or its root's index + 1 */
    uint32_t mark;             /* what a block that is found now gets */
    u32_vec to_scan;
    struct map unjoined;                                    /* by control block, to index + 1 */
    const struct allocator_kind *kinds[MAX_ALLOCATORS + 1]; /* by the catalog's id */
    uint64_t pages_read;
};

static uint64_t end_of(const struct scanned_block *item)
{
    return item->address + MAX((uint64_t)item->block->size, 1);
}

/* A program may use all that malloc_usable_size() says. */
static uint64_t usable_end(const struct scanner *scanner, const struct scanned_block *item)
{
    uint64_t usable = allocator_usable_size(scanner->kinds[item->block->allocator], item->block->size);
    return item->address + (usable + 7) / 8 * 8;
}

/* A block that another allocator has carved up is left to count as any other memory. */
static bool list_block(void *context, uint64_t address, const struct block *block)
{
    struct scanner *scanner = context;
    if (block->is_freed || scanner->kinds[block->allocator]->traits.is_device)
        return true;
    if (scanner->blocks.count && end_of(&scanner->blocks.items[scanner->blocks.count - 1]) > address)
        scanner->blocks.count--;
    vec_push(&scanner->blocks, (struct scanned_block){address, block});
    return true;
}

static void index_blocks(struct scanner *scanner)
{
    const struct catalog *catalog = scanner->roots.catalog;
    for (uint32_t id = 0; id < catalog->allocators.count && id <= MAX_ALLOCATORS; id++)
        scanner->kinds[id] = allocator_kind_of(catalog, id);
    ledger_visit_in_order(&scanner->roots.space->heap.ledger, list_block, scanner);
    for (size_t i = 0; i < scanner->blocks.count; i++) {
        for (uint64_t span = scanner->blocks.items[i].address >> SPAN_BITS;
             span <= (end_of(&scanner->blocks.items[i]) - 1) >> SPAN_BITS; span++) {
            struct map_entry *entry = map_put(&scanner->blocks_of_span, span + 1);
            entry->value = (entry->value ? (uint32_t)entry->value : i + 1) | (i + 1) << 32;
        }
    }
    scanner->reached_from = must_alloc((scanner->blocks.count + 1) * sizeof(*scanner->reached_from));
}

static void reach(struct scanner *scanner, size_t index)
{
    if (scanner->reached_from[index] != UNREACHED)
        return;
    scanner->reached_from[index] = scanner->mark;
    vec_push(&scanner->to_scan, (uint32_t)index);
}

static void follow(struct scanner *scanner, uint64_t word, uint64_t place)
{
    if (word < HW_PAGE || word >> 56)
        return;
    uint64_t thread = word % 16 ? 0 : map_get(&scanner->unjoined, word);
    if (thread && place - word >= HW_PAGE && scanner->mark == REACHED)
        scanner->result.unjoined.items[thread - 1].has_handle = true;
    uint64_t span = map_get(&scanner->blocks_of_span, (word >> SPAN_BITS) + 1), first = (uint32_t)span - 1;
    size_t below = span ? count_up_to(scanner->blocks.items + first, (span >> 32) - first,
                                      sizeof(*scanner->blocks.items), 0, word)
                        : 0;
    if (below && word < end_of(&scanner->blocks.items[first + below - 1]))
        reach(scanner, first + below - 1);
}

/* Returns a checksum. A page that is still its file's holds no pointer, unless it is shared. */
static uint64_t scan_range(struct scanner *scanner, uint64_t start, uint64_t end, bool takes_file_pages,
                           bool follows)
{
    struct page_reader *reader = scanner->roots.reader;
    uint64_t checksum = 0;
    for (uint64_t at = (start + 7) / 8 * 8, next; at + 8 <= end; at = next) {
        next = MIN(end, (at / HW_PAGE + 1) * HW_PAGE);
        if (++scanner->pages_read % PAGES_BETWEEN_CALLS == 0)
            scanner->options->keep_waiting(scanner->options->context);
        const uint64_t *page = takes_file_pages || !(page_reader_state(reader, at) & PAGE_OF_FILE)
                                   ? page_reader_page(reader, at)
                                   : NULL;
        for (uint64_t place = at; page && place + 8 <= next; place += 8) {
            uint64_t word = page[place % HW_PAGE / 8];
            if (follows)
                follow(scanner, word, place);
            else
                checksum = hash_word(checksum + word);
        }
    }
    return checksum;
}

static void scan_reached_blocks(struct scanner *scanner)
{
    while (scanner->to_scan.count) {
        const struct scanned_block *item =
            &scanner->blocks.items[scanner->to_scan.items[--scanner->to_scan.count]];
        scan_range(scanner, item->address, usable_end(scanner, item), true, true);
    }
}

/* All but the dead ranges and the blocks. Both lists are sorted, and the cursors only go forward. */
static void scan_area(struct scanner *scanner, const struct memory_area *area, const range_vec *dead,
                      size_t *next_dead, size_t *next_block)
{
    for (uint64_t at = area->start; at < area->end;) {
        struct address_range skipped = {area->end, area->end};
        while (*next_dead < dead->count && dead->items[*next_dead].end <= at)
            ++*next_dead;
        while (*next_block < scanner->blocks.count &&
               usable_end(scanner, &scanner->blocks.items[*next_block]) <= at)
            ++*next_block;
        if (*next_dead < dead->count && dead->items[*next_dead].start < skipped.start)
            skipped = dead->items[*next_dead];
        if (*next_block < scanner->blocks.count && scanner->blocks.items[*next_block].address < skipped.start)
            skipped = (struct address_range){scanner->blocks.items[*next_block].address,
                                             usable_end(scanner, &scanner->blocks.items[*next_block])};
        scan_range(scanner, at, skipped.start, area->is_shared, true);
        at = skipped.end;
    }
}

static void scan_roots(struct scanner *scanner)
{
    range_vec dead = find_dead_memory(&scanner->roots);
    size_t next_dead = 0, next_block = 0;
    vec_each(thread, scanner->roots.threads)
        for (size_t i = 0; i < HW_REGISTERS; i++)
            follow(scanner, thread->registers[i], 0);
    vec_each(thread, scanner->roots.threads)
        follow(scanner, thread->thread_pointer, 0);
    vec_each(word, scanner->options->kept)
        follow(scanner, *word, 0);
    vec_each(area, &scanner->roots.areas->areas)
        if (!area->is_device &&
            (area->anonymous || area->swapped || (area->is_shared && area->is_writable && area->resident)))
            scan_area(scanner, area, &dead, &next_dead, &next_block);
    vec_free(&dead);
}

static uint64_t checksum_of(struct scanner *scanner, const struct scanned_block *item)
{
    return scanner->options->is_still
               ? 0
               : scan_range(scanner, item->address, item->address + item->block->size, true, false);
}

/* A running program moves pointers past a scan. But it cannot change a block that it has lost. */
static void reach_young_and_changed(struct scanner *scanner)
{
    const lost_vec *earlier = scanner->options->earlier;
    for (size_t i = 0; earlier && i < scanner->blocks.count; i++) {
        const struct scanned_block *item = &scanner->blocks.items[i];
        size_t below =
            scanner->reached_from[i] == UNREACHED ? vec_count_up_to(earlier, address, item->address) : 0;
        const struct lost_block *then = below ? &earlier->items[below - 1] : NULL;
        if (!then || then->address != item->address || then->tick != item->block->tick ||
            (int32_t)(item->block->tick - scanner->options->oldest_tick) > 0 ||
            then->checksum != checksum_of(scanner, item))
            reach(scanner, i);
    }
}

static bool scan_from_root(struct scanner *scanner, size_t index)
{
    if (scanner->reached_from[index] != UNREACHED)
        return false;
    scanner->mark = (uint32_t)index + 1;
    reach(scanner, index);
    scan_reached_blocks(scanner);
    return true;
}

/* A block that starts a search may hang on one that starts a later search, never on an earlier. So a second
 * pass, from the last, leaves the true roots. */
static void find_roots(struct scanner *scanner)
{
    u32_vec starts = {0};
    for (size_t i = 0; i < scanner->blocks.count; i++)
        if (scan_from_root(scanner, i))
            vec_push(&starts, (uint32_t)i);
    for (size_t i = 0; i < scanner->blocks.count; i++)
        scanner->reached_from[i] = scanner->reached_from[i] == REACHED ? REACHED : UNREACHED;
    while (starts.count)
        scan_from_root(scanner, starts.items[--starts.count]);
    vec_free(&starts);
}

static void list_lost(struct scanner *scanner)
{
    const struct heap *heap = &scanner->roots.space->heap;
    find_roots(scanner);
    for (size_t i = 0; i < scanner->blocks.count; i++) {
        const struct scanned_block *item = &scanner->blocks.items[i];
        const struct block *block = item->block;
        if (scanner->reached_from[i] == REACHED || scanner->reached_from[i] == UNREACHED)
            continue;
        size_t root = scanner->reached_from[i] - 1;
        bool is_reportable = block->generation == heap->ledger.generation && !block->is_unsure &&
                             !allocator_set_has(heap->unseen.freed, block->allocator);
        vec_push(&scanner->result.lost,
                 (struct lost_block){item->address, block->size, checksum_of(scanner, item), block->stack,
                                     block->tick, scanner->blocks.items[root].block->stack, root == i,
                                     is_reportable});
    }
}

static void list_unjoined(struct scanner *scanner)
{
    struct map running = {0};
    vec_each(thread, scanner->roots.threads)
        map_put(&running, thread->thread_pointer | 1)->value = true;
    map_each(entry, &scanner->roots.space->ended_threads) {
        uint64_t block = thread_control_block(scanner->roots.memory, entry->key);
        struct address_range stack = thread_stack_of(scanner->roots.reader, block);
        if (!stack.end || map_get(&running, entry->key | 1) ||
            glibc_thread_fate(scanner->roots.reader, block) != THREAD_UNJOINED)
            continue;
        vec_push(&scanner->result.unjoined, (struct unjoined_thread){block, stack.end - stack.start,
                                                                     (uint32_t)(entry->value - 1), false});
        map_put(&scanner->unjoined, block)->value = scanner->result.unjoined.count;
    }
    map_free(&running);
}

struct leak_scan leak_scan(const struct examined_process *process, const struct space *space,
                           struct target *memory, const hw_thread_vec *threads,
                           const struct leak_scan_options *options)
{
    struct area_list areas = target_measure_areas(memory);
    struct scanner scanner = {{process, process->examiner->catalog, space, memory,
                               page_reader_open(memory, true), &areas, threads, options->is_still},
                              options,
                              .mark = REACHED};
    index_blocks(&scanner);
    list_unjoined(&scanner);
    scan_roots(&scanner);
    scan_reached_blocks(&scanner);
    reach_young_and_changed(&scanner);
    scan_reached_blocks(&scanner);
    list_lost(&scanner);
    /* A running process unmaps pages under us, but then has no pointers there. */
    scanner.result.is_whole = areas.areas.count && threads->count &&
                              !(options->is_still && page_reader_has_failed(scanner.roots.reader)) &&
                              target_page_states(memory, 0, 1, &(uint8_t){0});
    page_reader_close(scanner.roots.reader);
    area_list_free(&areas);
    vec_free(&scanner.blocks);
    vec_free(&scanner.to_scan);
    map_free(&scanner.blocks_of_span);
    map_free(&scanner.unjoined);
    free(scanner.reached_from);
    return scanner.result;
}

void leak_scan_free(struct leak_scan *scan)
{
    vec_free(&scan->lost);
    vec_free(&scan->unjoined);
}
