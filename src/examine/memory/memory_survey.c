#include "examine/memory/memory_survey.h"

#include "base/rounding.h"
#include "base/text.h"
#include "examine/memory/allocator_usage.h"
#include "examine/memory/survey_tally.h"
#include "examine/python/pymalloc.h"
#include "examine/python/python_runtime.h"

#define TYPES_SHOWN 10
#define FILES_SHOWN 5
#define MAX_ATTEMPTS 3
#define BYTES_BETWEEN_DEADLINE_CHECKS (64 << 20)
/* Of the pages that may be copies of the parent's, one in so many is compared. */
#define PAGES_PER_COMPARISON 16

typedef VEC(const struct allocator_kind *) allocator_kind_vec;

/* Step 1: the heaps that can be walked. */

/* Has each allocator that can do so claim its heaps. Returns those with a survey of their own that the
 * process uses. */
static allocator_kind_vec walk_heaps(struct survey_tally *tally)
{
    allocator_kind_vec walked = {0};
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if ((*kind)->blocks.survey_heaps && (*kind)->blocks.survey_heaps(tally))
            vec_push(&walked, *kind);
    allocator_usage_claim_walked(tally);
    vec_sort(&tally->walked_heaps, compare_u64);
    return walked;
}

/* Step 2: pages that are known by their contents. */

/* It goes upwards through all of the process's addresses. */
struct page_search {
    struct survey_tally *tally;
    const allocator_kind_vec *walked_allocators;
    uint64_t at;      /* the next page; a block may take this into a later area */
    size_t next_heap; /* the first of the walked heaps that has not been skipped */
    /* What has been found. */
    struct object_census objects;
    struct amount mapped_blocks, thread_stacks;
};

/* If this page starts a block that has a mapping of its own: the length of that mapping. Otherwise 0. */
static uint64_t mapped_block_length(const struct page_search *search, const uint64_t *page)
{
    vec_each(kind, search->walked_allocators) {
        const struct allocator_blocks *blocks = &(*kind)->blocks;
        uint64_t length = blocks->mapped_block_length ? blocks->mapped_block_length(page) : 0;
        if (length)
            return length;
    }
    return 0;
}

/* The claim_if_ functions are given the words of the page at `search->at`, which a claim makes invalid. They
 * return how many bytes from that page on they have dealt with, or 0 if it is not of their kind. */

static uint64_t claim_if_mapped_block(struct page_search *search, const struct memory_area *area,
                                      const uint64_t *page)
{
    uint64_t size = mapped_block_length(search, page);
    if (!size)
        return 0;
    /* A block may go on in later areas, because madvise() on a part of it splits its area. */
    bool ends_in_area = size <= area->end - search->at;
    if (!ends_in_area && !area_list_find(&search->tally->areas, search->at + size - 1))
        return 0;
    tally_claim(search->tally, PART_HEAP_IN_USE, (struct address_range){search->at, search->at + size});
    search->mapped_blocks.blocks++;
    search->mapped_blocks.bytes += size;
    return size;
}

static uint64_t claim_if_python_pool(struct page_search *search, const uint64_t *page)
{
    struct survey_tally *tally = search->tally;
    uint64_t size =
        python_has_interpreter(&tally->process->python) ? pymalloc_pool_size(page, search->at) : 0;
    if (!size)
        return 0;
    tally_claim(tally, PART_PYTHON, (struct address_range){search->at, search->at + size});
    if (!tally->options->is_brief)
        pymalloc_count_objects(&search->objects, search->at);
    return size;
}

/* A stack is recognized at its top, so most of what this claims lies below the page. */
static uint64_t claim_if_thread_stack(struct page_search *search, const uint64_t *page)
{
    uint64_t control_block = thread_control_block_in(page, search->at);
    if (!control_block)
        return 0;
    struct address_range stack = thread_stack_of(search->tally->reader, control_block);
    if (!stack.end)
        return 0;
    search->thread_stacks.blocks++;
    search->thread_stacks.bytes += tally_claim(search->tally, PART_STACKS, stack).resident;
    return round_up(stack.end - search->at, HW_PAGE);
}

/* Returns how many bytes from the page on need no further look. */
static uint64_t identify_page(struct page_search *search, const struct memory_area *area)
{
    const uint64_t *page = page_reader_page(search->tally->reader, search->at);
    if (!page)
        return HW_PAGE;
    uint64_t size = claim_if_mapped_block(search, area, page);
    if (!size)
        size = claim_if_python_pool(search, page);
    if (!size)
        size = claim_if_thread_stack(search, page);
    return size ? size : HW_PAGE;
}

/* If the search has come to the next walked heap, moves it past that and returns true. */
static bool skip_walked_heap(struct page_search *search)
{
    if (search->next_heap == search->tally->walked_heaps.count)
        return false;
    struct address_range heap = search->tally->walked_heaps.items[search->next_heap];
    if (search->at < heap.start)
        return false;
    search->at = MAX(search->at, round_up(heap.end, HW_PAGE));
    search->next_heap++;
    return true;
}

static void search_range(struct page_search *search, const struct memory_area *area,
                         struct address_range range)
{
    search->at = MAX(search->at, range.start);
    /* Each claim lowers `anonymous`, so the search ends early once all of the area is accounted for. */
    while (area->anonymous && search->at < range.end) {
        if (skip_walked_heap(search))
            continue;
        if (search->at % BYTES_BETWEEN_DEADLINE_CHECKS == 0 && tally_is_late(search->tally))
            return;
        search->at += identify_page(search, area);
    }
}

/* Pages that are not found stay unclaimed, and so count as other mappings. */
static void search_area(struct page_search *search, size_t index)
{
    struct survey_tally *tally = search->tally;
    const struct memory_area *area = &tally->areas.areas.items[index];
    if (!area_is_anonymous(area) || !area->anonymous || tally_is_late(tally))
        return;
    struct present_pages present =
        present_pages_find(tally->memory, &tally->measured_areas.areas.items[index]);
    vec_each(range, &present.ranges)
        search_range(search, area, *range);
    vec_free(&present.ranges);
}

static void search_pages(struct survey_tally *tally, const allocator_kind_vec *walked_allocators)
{
    struct page_search search = {
        .tally = tally,
        .walked_allocators = walked_allocators,
        .objects = {.process = tally->process, .memory = tally->memory, .reader = tally->reader},
    };
    for (size_t i = 0; i < tally->areas.areas.count; i++)
        search_area(&search, i);
    tally_add_figure(tally, FIGURE_MAPPED_BLOCKS, search.mapped_blocks.bytes, search.mapped_blocks.blocks, 0);
    tally_add_figure(tally, FIGURE_THREAD_STACKS, search.thread_stacks.bytes, search.thread_stacks.blocks, 0);
    ranked_sums_keep_top(&search.objects.types, TYPES_SHOWN);
    vec_each(type, &search.objects.types.sums)
        tally_add_named_figure(tally, FIGURE_OBJECTS, type->amount.bytes, type->amount.blocks,
                               (uint32_t)type->key);
    object_census_free(&search.objects);
}

/* Step 4: the rest. Step 3 is in allocator_usage.c. */

/* Whether it is shared, and has no file on a disk behind it. */
static bool is_shared_memory(const struct memory_area *area)
{
    static const char *const paths[] = {"/dev/zero", "/dev/shm/", "/SYSV", "/memfd:", "[anon_shmem:"};
    if (!area->is_shared)
        return false;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (text_starts_with(area->path, paths[i]))
            return true;
    return !area->inode || area->is_hugetlb;
}

static enum memory_part part_of_area(const struct memory_area *area)
{
    if (is_shared_memory(area))
        return PART_SHARED;
    if (area->inode && !area->is_hugetlb)
        return PART_FILES;
    return text_starts_with(area->path, "[stack") ? PART_STACKS : PART_OTHER;
}

static void claim_all_the_rest(struct survey_tally *tally)
{
    struct catalog *catalog = tally->process->examiner->catalog;
    struct ranked_sums files = {0};
    vec_each(area, &tally->areas.areas) {
        enum memory_part part = part_of_area(area);
        uint64_t bytes = tally_claim_rest(tally, area, part).resident;
        bool is_named_file = part == PART_FILES && *area->path;
        if (is_named_file && bytes && !tally->options->is_brief)
            ranked_sums_add(&files, catalog_add_text(catalog, area->path),
                            (struct amount){.blocks = 1, .bytes = bytes});
    }
    ranked_sums_keep_top(&files, FILES_SHOWN);
    vec_each(file, &files.sums)
        tally_add_named_figure(tally, FIGURE_FILE, file->amount.bytes, 0, (uint32_t)file->key);
    ranked_sums_free(&files);
}

/* Figures that are no parts. They need the areas' counts as they are before any claim. */

/* Whether at least half of the words that the original uses are the same. A page that was copied only to
 * change a few reference counts passes, and one that the child has filled with data of its own does not. */
static bool is_copy_of(const uint64_t *page, const uint64_t *original)
{
    if (!page || !original)
        return false;
    size_t used = 0, equal = 0;
    for (size_t i = 0; i < PAGE_WORDS; i++) {
        if (original[i] == 0)
            continue;
        used++;
        if (page[i] == original[i])
            equal++;
    }
    return used > 0 && 2 * equal >= used;
}

/* Whether the child has an anonymous page to itself, where the parent has a page too. */
static bool may_be_copy(struct page_reader *child, struct page_reader *parent, uint64_t address)
{
    return page_reader_state(child, address) == (PAGE_RESIDENT | PAGE_UNSHARED) &&
           page_reader_state(parent, address) & PAGE_RESIDENT;
}

struct copy_count {
    struct page_reader *child, *parent;
    uint64_t candidates, copies_found;
};

static void count_copies(struct copy_count *count, struct address_range range)
{
    for (uint64_t at = range.start; at < range.end; at += HW_PAGE) {
        if (!may_be_copy(count->child, count->parent, at))
            continue;
        bool is_compared = count->candidates % PAGES_PER_COMPARISON == 0;
        count->candidates++;
        if (is_compared &&
            is_copy_of(page_reader_page(count->child, at), page_reader_page(count->parent, at)))
            count->copies_found++;
    }
}

static uint64_t estimate_copied_bytes(struct survey_tally *tally)
{
    struct copy_count count = {.child = tally->reader,
                               .parent = page_reader_open(tally->options->parent, /*reads_swap=*/false)};
    vec_each(area, &tally->measured_areas.areas) {
        if (!area->anonymous || !area->unshared || area->is_device)
            continue;
        struct present_pages present = present_pages_find(tally->memory, area);
        vec_each(range, &present.ranges)
            count_copies(&count, *range);
        vec_free(&present.ranges);
    }
    page_reader_close(count.parent);
    return MIN(count.copies_found * PAGES_PER_COMPARISON, count.candidates) * HW_PAGE;
}

static void add_overall_figures(struct survey_tally *tally)
{
    uint64_t proportional = 0, swapped = 0;
    vec_each(area, &tally->areas.areas) {
        proportional += area->proportional;
        swapped += area->swapped;
    }
    tally_add_figure(tally, FIGURE_PROPORTIONAL, proportional, 0, 0);
    tally_add_figure(tally, FIGURE_SWAP, swapped, 0, 0);
    if (tally->options->parent)
        tally_add_figure(tally, FIGURE_COPIED, estimate_copied_bytes(tally), 0, 0);
}

/* The whole survey. */

/* `unreadable_heap` gets the allocator whose heap could not be walked to its end, or NULL. */
static event_vec survey_once(struct examined_process *process, struct target *memory,
                             const struct survey_options *options,
                             const struct allocator_kind **unreadable_heap)
{
    struct survey_tally tally = {.process = process,
                                 .options = options,
                                 .memory = memory,
                                 .reader = page_reader_open(memory, /*reads_swap=*/false),
                                 .measured_areas = target_measure_areas(memory)};
    vec_append(&tally.areas.areas, &tally.measured_areas.areas);
    add_overall_figures(&tally);
    allocator_kind_vec walked_allocators = walk_heaps(&tally);
    search_pages(&tally, &walked_allocators);
    vec_each(kind, &walked_allocators)
        allocator_usage_add_surveyed(&tally, *kind);
    allocator_usage_claim_unwalked(&tally);
    claim_all_the_rest(&tally);
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++)
        tally_add_figure(&tally, FIGURE_PART, tally.parts[part].resident, tally.parts[part].unshared, part);

    /* If the process has ended meanwhile, all that could not be read has been counted as other memory. */
    if (!tally.areas.areas.count || tally_is_late(&tally) || !target_has_memory(memory))
        vec_free(&tally.figures);
    vec_free(&walked_allocators);
    vec_free(&tally.walked_heaps);
    area_list_free(&tally.areas);
    area_list_free(&tally.measured_areas);
    page_reader_close(tally.reader);
    *unreadable_heap = tally.unreadable_heap;
    return tally.figures;
}

/* The process runs on, so a heap may change while it is walked. Another attempt may have more luck. */
event_vec memory_survey(struct examined_process *process, struct target *memory,
                        const struct survey_options *options)
{
    event_vec figures = {0};
    const struct allocator_kind *unreadable_heap = NULL;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        vec_free(&figures);
        target_close(memory); /* which empties its cache */
        figures = survey_once(process, memory, options, &unreadable_heap);
        if (!unreadable_heap)
            return figures;
    }
    if (options->deadline)
        vec_free(&figures);
    if (figures.count)
        emit_blind_spot(process->examiner->emitter,
                        "a part of %s's heap kept changing, is swapped out or is damaged, so what is free "
                        "there is not known",
                        unreadable_heap->name);
    return figures;
}

void memory_survey_emit(struct emitter *emitter, uint32_t pid, event_vec *figures, struct event closing)
{
    if (figures->count)
        vec_push(figures, closing);
    vec_each(event, figures) {
        event->pid = event->tid = pid;
        emit(emitter, *event);
    }
    vec_free(figures);
}
