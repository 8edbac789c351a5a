#include "examine/memory/memory_survey.h"

#include "base/text.h"
#include "examine/memory/survey_tally.h"
#include "examine/python/pymalloc.h"

#define TYPES_SHOWN 10
#define FILES_SHOWN 5
#define PAGES_A_COMPARISON 16
#define MAX_ATTEMPTS 3

typedef VEC(const struct allocator_kind *) allocator_kind_vec;

/* What the pages outside the walked heaps turn out to be. */
struct page_search {
    struct survey_tally *tally;
    struct object_census objects;
    struct amount mapped_blocks, thread_stacks;
    const allocator_kind_vec *walked_allocators;
};

static bool is_anonymous(const struct memory_area *area)
{
    return !area->inode && !area->is_shared && !area->is_device;
}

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

/* Returns how many bytes from `address` on need no further look. */
static uint64_t identify_page(struct page_search *search, const struct memory_area *area, uint64_t address)
{
    struct survey_tally *tally = search->tally;
    const uint64_t *page = page_reader_page(tally->reader, address);
    if (!page)
        return HW_PAGE;
    uint64_t size = mapped_block_length(search, page);
    /* madvise() on a part of a block splits its area. */
    if (size && (size <= area->end - address || area_list_find(&tally->areas, address + size - 1))) {
        tally_claim(tally, PART_HEAP_IN_USE, (struct address_range){address, address + size});
        search->mapped_blocks =
            (struct amount){search->mapped_blocks.blocks + 1, search->mapped_blocks.bytes + size};
        return size;
    }
    if (tally->process->python.version && (size = pymalloc_pool_size(page, address))) {
        tally_claim(tally, PART_PYTHON, (struct address_range){address, address + size});
        if (!tally->options->is_brief)
            pymalloc_count_objects(&search->objects, address);
        return size;
    }
    uint64_t control_block = thread_control_block_in(page, address);
    struct address_range stack =
        control_block ? thread_stack_of(tally->reader, control_block) : (struct address_range){0};
    if (!stack.end)
        return HW_PAGE;
    search->thread_stacks.bytes += tally_claim(tally, PART_STACKS, stack).resident;
    search->thread_stacks.blocks++;
    return (stack.end - address + HW_PAGE - 1) / HW_PAGE * HW_PAGE;
}

/* Has each allocator that can do so claim its heaps. Returns those that the process uses. */
static allocator_kind_vec walk_heaps(struct survey_tally *tally)
{
    allocator_kind_vec walked = {0};
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if ((*kind)->blocks.survey_heaps && (*kind)->blocks.survey_heaps(tally))
            vec_push(&walked, *kind);
    vec_sort(&tally->walked_heaps, compare_u64);
    return walked;
}

static void search_pages(struct survey_tally *tally, const allocator_kind_vec *walked_allocators)
{
    struct page_search search = {
        tally,
        {.process = tally->process, .memory = tally->memory, .reader = tally->reader},
        .walked_allocators = walked_allocators};
    uint64_t at = 0;
    size_t next_heap = 0;
    vec_each(area, &tally->areas.areas) {
        for (at = MAX(at, area->start); is_anonymous(area) && area->anonymous && at < area->end;) {
            if (next_heap < tally->walked_heaps.count && at >= tally->walked_heaps.items[next_heap].start) {
                at = MAX(at, (tally->walked_heaps.items[next_heap].end + HW_PAGE - 1) / HW_PAGE * HW_PAGE);
                next_heap++;
            } else {
                at = at % (64 << 20) || !tally_is_late(tally) ? at + identify_page(&search, area, at)
                                                              : area->end;
            }
        }
    }
    tally_add_figure(tally, FIGURE_MAPPED_BLOCKS, search.mapped_blocks.bytes, search.mapped_blocks.blocks, 0);
    tally_add_figure(tally, FIGURE_THREAD_STACKS, search.thread_stacks.bytes, search.thread_stacks.blocks, 0);
    ranked_sums_keep_top(&search.objects.types, TYPES_SHOWN);
    vec_each(type, &search.objects.types.sums) {
        tally_add_figure(tally, FIGURE_OBJECTS, type->amount.bytes, type->amount.blocks, 0);
        tally->figures.items[tally->figures.count - 1].figure.name = (uint32_t)type->key;
    }
    object_census_free(&search.objects);
}

/* The allocator in a file, whether or not it can be probed; or NULL. */
static const struct allocator_kind *allocator_in(const struct binary *binary)
{
    return binary->allocator ? binary->allocator : binary->hidden_allocator;
}

/* The file with an allocator whose heap we cannot walk, or NULL. A library of its own goes first. */
static const struct binary *find_other_allocator(const struct image *image)
{
    const struct binary *found = NULL;
    vec_each(part, &image->parts) {
        const struct binary *binary = part->file->binary;
        const struct allocator_kind *kind = allocator_in(binary);
        if (kind && kind->traits.heap_areas && (!found || binary->flags & MODULE_ALLOCATOR))
            found = binary;
    }
    return found;
}

static uint64_t claim_rest(struct survey_tally *tally, struct memory_area *area, enum memory_part part)
{
    uint64_t bytes = area->resident;
    tally->parts[part].resident += bytes;
    tally->parts[part].unshared += MIN(area->unshared, bytes);
    area->resident = area->anonymous = area->unshared = 0;
    return bytes;
}

static bool is_brk_area(const struct memory_area *area)
{
    return !strcmp(area->path, "[heap]");
}

/* Claims the areas of the kinds that are typical of this allocator, and returns their resident bytes. */
static uint64_t claim_typical_areas(struct survey_tally *tally, const struct allocator_kind *kind)
{
    uint64_t bytes = 0;
    vec_each(area, &tally->areas.areas) {
        bool is_typical = (area->is_unreserved && kind->traits.heap_areas & HEAP_AREA_UNRESERVED) ||
                          (is_brk_area(area) && kind->traits.heap_areas & HEAP_AREA_BRK);
        if (is_typical && is_anonymous(area))
            bytes += claim_rest(tally, area, PART_HEAP_IN_USE);
    }
    return bytes;
}

/* Claims all anonymous memory that has no other name and is no part of a file's data. */
static uint64_t claim_nameless_areas(struct survey_tally *tally)
{
    uint64_t bytes = 0;
    vec_each(area, &tally->areas.areas) {
        bool is_nameless = !*area->path || is_brk_area(area);
        if (is_nameless && is_anonymous(area) && !image_module_at(&tally->process->image, area->start))
            bytes += claim_rest(tally, area, PART_HEAP_IN_USE);
    }
    return bytes;
}

/* Whether the allocator in this file probably serves the whole process, and not just one library. */
static bool serves_whole_process(const struct binary *binary)
{
    if (binary->flags & MODULE_ALLOCATOR)
        return true;
    return binary->flags & (MODULE_PROGRAM | MODULE_LIBC) && allocator_in(binary)->identity.defines_malloc;
}

/* Where the allocator's typical areas show nothing, any nameless mapping may be its own. The figure is then
 * only an upper bound. */
static void claim_for_other_allocator(struct survey_tally *tally)
{
    const struct binary *binary = find_other_allocator(&tally->process->image);
    if (!binary)
        return;
    const struct allocator_kind *kind = allocator_in(binary);
    uint64_t bytes = claim_typical_areas(tally, kind);
    bool is_bound = !bytes && kind->traits.heap_areas & HEAP_AREA_ANY && serves_whole_process(binary);
    if (is_bound)
        bytes = claim_nameless_areas(tally);
    if (!bytes)
        return;
    tally_add_figure(tally, FIGURE_ALLOCATOR, bytes, is_bound, 0);
    tally->figures.items[tally->figures.count - 1].figure.name =
        catalog_add_text(tally->process->examiner->catalog, kind->name);
}

static bool is_shared_memory(const struct memory_area *area)
{
    static const char *const paths[] = {"/dev/zero", "/dev/shm/", "/SYSV", "/memfd:", "[anon_shmem:"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (area->is_shared && text_starts_with(area->path, paths[i]))
            return true;
    return area->is_shared && !area->inode;
}

static void claim_all_the_rest(struct survey_tally *tally)
{
    struct catalog *catalog = tally->process->examiner->catalog;
    struct ranked_sums files = {0};
    vec_each(area, &tally->areas.areas) {
        enum memory_part part = is_shared_memory(area)                   ? PART_SHARED
                                : area->inode                            ? PART_FILES
                                : text_starts_with(area->path, "[stack") ? PART_STACKS
                                                                         : PART_OTHER;
        uint64_t bytes = claim_rest(tally, area, part);
        if (part == PART_FILES && bytes && *area->path && !tally->options->is_brief)
            ranked_sums_add(&files, catalog_add_text(catalog, area->path), (struct amount){1, bytes});
    }
    ranked_sums_keep_top(&files, FILES_SHOWN);
    vec_each(file, &files.sums) {
        tally_add_figure(tally, FIGURE_FILE, file->amount.bytes, 0, 0);
        tally->figures.items[tally->figures.count - 1].figure.name = (uint32_t)file->key;
    }
    ranked_sums_free(&files);
}

/* A page that was copied to count a reference is still mostly its parent's. */
static bool is_copy_of(const uint64_t *page, const uint64_t *original)
{
    size_t used = 0, equal = 0;
    for (size_t i = 0; page && original && i < PAGE_WORDS; i++) {
        used += original[i] != 0;
        equal += original[i] && page[i] == original[i];
    }
    return used && 2 * equal >= used;
}

static uint64_t estimate_copied(struct survey_tally *tally)
{
    struct page_reader *parent = page_reader_open(tally->options->parent, false);
    uint64_t candidates = 0, copies = 0;
    vec_each(area, &tally->areas.areas) {
        for (uint64_t at = area->start;
             area->anonymous && area->unshared && !area->is_device && at < area->end; at += HW_PAGE)
            if (page_reader_state(tally->reader, at) == (PAGE_RESIDENT | PAGE_UNSHARED) &&
                page_reader_state(parent, at) & PAGE_RESIDENT && candidates++ % PAGES_A_COMPARISON == 0)
                copies += is_copy_of(page_reader_page(tally->reader, at), page_reader_page(parent, at));
    }
    page_reader_close(parent);
    return MIN(copies * PAGES_A_COMPARISON, candidates) * HW_PAGE;
}

static event_vec survey_once(struct examined_process *process, struct target *memory,
                             const struct survey_options *options,
                             const struct allocator_kind **unreadable_heap)
{
    struct survey_tally tally = {process, options, memory, page_reader_open(memory, false),
                                 .areas = target_measure_areas(memory)};
    uint64_t proportional = 0, swapped = 0;
    vec_each(area, &tally.areas.areas) {
        proportional += area->proportional;
        swapped += area->swapped;
    }
    tally_add_figure(&tally, FIGURE_PROPORTIONAL, proportional, 0, 0);
    tally_add_figure(&tally, FIGURE_SWAP, swapped, 0, 0);
    if (options->parent)
        tally_add_figure(&tally, FIGURE_COPIED, estimate_copied(&tally), 0, 0);
    allocator_kind_vec walked_allocators = walk_heaps(&tally);
    search_pages(&tally, &walked_allocators);
    claim_for_other_allocator(&tally);
    claim_all_the_rest(&tally);
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++)
        tally_add_figure(&tally, FIGURE_PART, tally.parts[part].resident, tally.parts[part].unshared, part);
    /* If it has ended meanwhile, what we could not read has looked like other mappings. */
    if (!tally.areas.areas.count || tally_is_late(&tally) || !target_page_states(memory, 0, 1, &(uint8_t){0}))
        vec_free(&tally.figures);
    vec_free(&walked_allocators);
    vec_free(&tally.walked_heaps);
    area_list_free(&tally.areas);
    page_reader_close(tally.reader);
    *unreadable_heap = tally.unreadable_heap;
    return tally.figures;
}

event_vec memory_survey(struct examined_process *process, struct target *memory,
                        const struct survey_options *options)
{
    event_vec figures = {0};
    const struct allocator_kind *unreadable_heap = NULL;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        vec_free(&figures);
        target_close(memory);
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
