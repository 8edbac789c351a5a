#include "examine/memory/allocator_usage.h"

#include "base/text.h"

/* An allocator that a library has built in takes a little memory as soon as the library is loaded, or a huge
 * page or two. It is not mentioned unless it has more than one of these. */
#define LEAST_IN_USE (1 << 20)
#define LEAST_KEPT (4 << 20)
/* A replica may catch a lock while another thread holds it, and a new one may then do better. */
#define MOST_ATTEMPTS 3

/* In bytes. */
struct heap_usage {
    uint64_t in_use; /* whether resident or not */
    uint64_t resident_in_use;
    uint64_t kept;     /* free and resident */
    uint64_t returned; /* free, with no page behind it */
};

static void add_figures(struct survey_tally *tally, const struct allocator_copy *copy,
                        const struct heap_usage *usage)
{
    bool is_built_in = !allocator_copy_serves_process(copy);
    if (is_built_in && usage->in_use < LEAST_IN_USE && usage->kept < LEAST_KEPT)
        return;
    struct catalog *catalog = tally->process->examiner->catalog;
    tally_add_named_figure(tally, FIGURE_HEAP_IN_USE, usage->in_use, usage->resident_in_use,
                           catalog_add_text(catalog, copy->kind->name));
    tally_add_named_figure(tally, FIGURE_HEAP_KEPT, usage->kept, usage->returned,
                           catalog_add_text(catalog, copy->file->path));
}

/* For a heap in which free memory cannot be told from blocks. */
static void add_total_figure(struct survey_tally *tally, const struct allocator_copy *copy, uint64_t bytes,
                             bool is_upper_bound)
{
    uint32_t name = catalog_add_text(tally->process->examiner->catalog, copy->kind->name);
    if (bytes)
        tally_add_named_figure(tally, FIGURE_ALLOCATOR, bytes, is_upper_bound, name);
}

/* Moves bytes that have been claimed for the heap in use. */
static void reassign(struct survey_tally *tally, enum memory_part part, struct residency moved)
{
    struct residency *in_use = &tally->parts[PART_HEAP_IN_USE];
    assert(moved.resident <= in_use->resident && moved.unshared <= in_use->unshared);
    in_use->resident -= moved.resident;
    in_use->unshared -= moved.unshared;
    tally->parts[part].resident += moved.resident;
    tally->parts[part].unshared += moved.unshared;
}

/* Takes up to so many bytes out of `whole`. It is not known which of them are shared, so they are in
 * proportion. */
static struct residency take_share(struct residency *whole, uint64_t bytes)
{
    struct residency share = {.resident = MIN(bytes, whole->resident)};
    if (share.resident)
        share.unshared =
            (uint64_t)((double)whole->unshared * ((double)share.resident / (double)whole->resident));
    whole->resident -= share.resident;
    whole->unshared -= share.unshared;
    return share;
}

/* A survey with a deadline runs beside a tracer, which cannot wait for a replica. */
static bool ask_allocator(struct survey_tally *tally, const struct allocator_copy *copy,
                          struct stated_usage *stated)
{
    uint64_t function = copy->file->binary->query_functions[allocator_kind_number(copy->kind)];
    if (!function || !copy->kind->blocks.ask_usage || tally->options->deadline)
        return false;
    uint64_t thread_pointer = replica_find_thread_pointer(tally->memory);
    bool has_answered = false;
    for (int attempt = 0; thread_pointer && !has_answered && attempt < MOST_ATTEMPTS; attempt++) {
        struct replica *replica = replica_open(tally->memory, &tally->process->image, thread_pointer);
        struct allocator_inquiry inquiry = {replica, copy->bias + function, tally->memory};
        has_answered = copy->kind->blocks.ask_usage(&inquiry, stated);
        replica_close(replica);
    }
    return has_answered;
}

/* The heaps that can be walked. */

struct block_sums {
    struct survey_tally *tally;
    uint64_t bytes;
    struct residency residency;
};

static void add_block(void *context, uint64_t address, uint64_t usable_size)
{
    struct block_sums *sums = context;
    struct residency residency =
        tally_count(sums->tally, (struct address_range){address, address + usable_size});
    sums->bytes += usable_size;
    sums->residency.resident += residency.resident;
    sums->residency.unshared += residency.unshared;
}

/* The bytes that the walk took for blocks in use, but that are free in the allocator's caches. */
static uint64_t count_cached_bytes(struct survey_tally *tally, const struct allocator_copy *copy,
                                   uint64_t in_blocks)
{
    struct stated_usage stated = {0};
    if (!copy->kind->traits.walk_misses_caches || !ask_allocator(tally, copy, &stated))
        return 0;
    return in_blocks - MIN(in_blocks, stated.in_use);
}

static void claim_spans(struct survey_tally *tally, const struct heap_walk *walk,
                        const struct allocator_copy *copy, struct block_sums *blocks)
{
    struct residency claimed = {0};
    uint64_t size = 0;
    for (size_t i = walk->first_span; i < walk->spans.count; i++) {
        struct residency more = tally_claim(tally, PART_HEAP_IN_USE, walk->spans.items[i]);
        claimed.resident += more.resident;
        claimed.unshared += more.unshared;
        size += walk->spans.items[i].end - walk->spans.items[i].start;
    }
    if (copy->problem) {
        add_total_figure(tally, copy, claimed.resident, /*is_upper_bound=*/false);
        return;
    }
    uint64_t cached = count_cached_bytes(tally, copy, blocks->bytes);
    take_share(&blocks->residency, cached);
    struct residency kept = {.resident = claimed.resident - MIN(claimed.resident, blocks->residency.resident),
                             .unshared =
                                 claimed.unshared - MIN(claimed.unshared, blocks->residency.unshared)};
    reassign(tally, PART_HEAP_FREE, kept);
    struct heap_usage usage = {.in_use = blocks->bytes - cached,
                               .resident_in_use = claimed.resident - kept.resident,
                               .kept = kept.resident};
    usage.returned = size - MIN(size, usage.in_use + usage.kept);
    add_figures(tally, copy, &usage);
}

/* For a copy whose walk has found nothing. One that a library or an interpreter has built in is probably
 * idle. */
static bool may_have_unseen_heap(const struct allocator_copy *copy)
{
    if (!copy->kind->traits.heap_areas)
        return false;
    if (allocator_copy_serves_process(copy))
        return copy->problem != NULL;
    return (copy->file->binary->flags & (MODULE_PROGRAM | MODULE_INTERPRETER)) == MODULE_PROGRAM;
}

void allocator_usage_claim_walked(struct survey_tally *tally)
{
    struct block_sums blocks;
    struct heap_walk walk = {.process = tally->process,
                             .memory = tally->memory,
                             .reader = tally->reader,
                             .areas = &tally->measured_areas,
                             .deadline = tally->options->deadline,
                             .visit_block = add_block,
                             .context = &blocks,
                             .spans = tally->walked_heaps};
    allocator_copy_vec copies = allocator_copies_find(&tally->process->image);
    vec_each(copy, &copies) {
        if (copy->kind->blocks.survey_heaps)
            continue;
        blocks = (struct block_sums){.tally = tally};
        if (heap_walk_copy(&walk, copy))
            claim_spans(tally, &walk, copy, &blocks);
        else if (!tally->unwalked.kind && may_have_unseen_heap(copy))
            tally->unwalked = *copy;
    }
    vec_free(&copies);
    tally->walked_heaps = walk.spans;
}

/* A heap that cannot be walked. */

static bool is_brk_area(const struct memory_area *area)
{
    return !strcmp(area->path, "[heap]");
}

static bool is_typical_area(const struct memory_area *area, const struct allocator_kind *kind)
{
    if (area->is_unreserved && kind->traits.heap_areas & HEAP_AREA_UNRESERVED)
        return true;
    return is_brk_area(area) && kind->traits.heap_areas & HEAP_AREA_BRK;
}

/* Whether it has no name that the kernel gave it, and is no part of a file's data. */
static bool is_nameless_area(struct survey_tally *tally, const struct memory_area *area)
{
    bool is_nameless = !*area->path || is_brk_area(area) || text_starts_with(area->path, "[anon:");
    return is_nameless && !image_module_at(&tally->process->image, area->start);
}

static struct residency claim_areas(struct survey_tally *tally, const struct allocator_kind *kind,
                                    bool takes_any)
{
    struct residency claimed = {0};
    vec_each(area, &tally->areas.areas) {
        if (!area_is_anonymous(area) ||
            !(takes_any ? is_nameless_area(tally, area) : is_typical_area(area, kind)))
            continue;
        struct residency more = tally_claim_rest(tally, area, PART_HEAP_IN_USE);
        claimed.resident += more.resident;
        claimed.unshared += more.unshared;
    }
    return claimed;
}

/* The allocator's statistics divide what it has claimed, and what they leave over is not its heap. */
static void claim_as_stated(struct survey_tally *tally, const struct allocator_copy *copy,
                            const struct stated_usage *stated)
{
    struct residency left = claim_areas(tally, copy->kind, /*takes_any=*/true);
    struct residency in_use = take_share(&left, stated->in_use);
    struct residency kept = take_share(&left, stated->kept);
    reassign(tally, PART_HEAP_FREE, kept);
    reassign(tally, PART_OTHER, left);
    add_figures(tally, copy,
                &(struct heap_usage){.in_use = stated->in_use,
                                     .resident_in_use = in_use.resident,
                                     .kept = kept.resident,
                                     .returned = stated->returned});
}

void allocator_usage_claim_unwalked(struct survey_tally *tally)
{
    const struct allocator_copy *copy = &tally->unwalked;
    struct stated_usage stated = {0};
    if (!copy->kind)
        return;
    if (ask_allocator(tally, copy, &stated)) {
        claim_as_stated(tally, copy, &stated);
        return;
    }
    /* Where its typical areas show nothing, any nameless mapping may be its own. */
    uint64_t bytes = claim_areas(tally, copy->kind, /*takes_any=*/false).resident;
    bool is_upper_bound =
        !bytes && copy->kind->traits.heap_areas & HEAP_AREA_ANY && allocator_copy_serves_process(copy);
    if (is_upper_bound)
        bytes = claim_areas(tally, copy->kind, /*takes_any=*/true).resident;
    add_total_figure(tally, copy, bytes, is_upper_bound);
}

void allocator_usage_add_surveyed(struct survey_tally *tally, const struct allocator_kind *kind)
{
    const event_vec *figures = &tally->figures;
    struct heap_usage usage = {
        .in_use = figures_bytes(figures, FIGURE_ARENA_IN_USE) + figures_bytes(figures, FIGURE_MAPPED_BLOCKS),
        .resident_in_use =
            tally->parts[PART_HEAP_IN_USE].resident - figures_count(figures, FIGURE_HEAP_IN_USE),
        .kept = figures_bytes(figures, FIGURE_ARENA_KEPT),
    };
    usage.resident_in_use -= figures_bytes(figures, FIGURE_ALLOCATOR);
    usage.resident_in_use = MIN(usage.resident_in_use, usage.in_use);
    usage.returned = figures_bytes(figures, FIGURE_ARENA_FREE) - usage.kept;
    allocator_copy_vec copies = allocator_copies_find(&tally->process->image);
    vec_each(copy, &copies) {
        if (copy->kind == kind && usage.in_use) {
            add_figures(tally, copy, &usage);
            break;
        }
    }
    vec_free(&copies);
}
