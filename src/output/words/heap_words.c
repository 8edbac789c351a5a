#include "output/words/heap_words.h"

#include "allocators/allocator.h"
#include "base/text.h"

/* The remedy suggests this many, so it helps only a process that has more. */
#define SUGGESTED_ARENAS 2

static int most_kept_first(const void *left, const void *right)
{
    const struct heap_figures *a = left, *b = right;
    return a->kept != b->kept ? COMPARE(b->kept, a->kept) : COMPARE(b->in_use, a->in_use);
}

heap_figures_vec heaps_in_figures(const struct catalog *catalog, const event_vec *figures)
{
    heap_figures_vec heaps = {0};
    for (size_t i = 0; i + 1 < figures->count; i++) {
        const struct event *in_use = &figures->items[i], *kept = in_use + 1;
        if (in_use->figure.kind != FIGURE_HEAP_IN_USE || kept->figure.kind != FIGURE_HEAP_KEPT)
            continue;
        vec_push(&heaps, (struct heap_figures){.allocator = catalog_text(catalog, in_use->figure.name),
                                               .path = catalog_text(catalog, kept->figure.name),
                                               .in_use = in_use->figure.bytes,
                                               .resident_in_use = in_use->figure.count,
                                               .kept = kept->figure.bytes,
                                               .returned = kept->figure.count});
    }
    vec_sort(&heaps, most_kept_first);
    return heaps;
}

static const char *file_name_of(const struct heap_figures *heap)
{
    const char *slash = strrchr(heap->path, '/');
    return slash ? slash + 1 : heap->path;
}

char *heap_title(const struct heap_figures *heap)
{
    const struct allocator_identity *identity = &allocator_kind_named(heap->allocator)->identity;
    bool is_own_library = identity->library && text_starts_with(file_name_of(heap), identity->library);
    if (is_own_library || identity->is_libc)
        return must_copy(heap->allocator);
    return must_format("%s in %s", heap->allocator, file_name_of(heap));
}

/* Whether the survey has figures for each of its arenas, from which the remedy is worked out. */
static bool has_arena_figures(const struct heap_figures *heap)
{
    return allocator_kind_named(heap->allocator)->blocks.survey_heaps != NULL;
}

char *heap_kept_phrase(const struct catalog *catalog, const event_vec *figures)
{
    heap_figures_vec heaps = heaps_in_figures(catalog, figures);
    char *phrase;
    /* Older recordings have no such figures, and only those of the arenas. */
    if (!heaps.count || has_arena_figures(&heaps.items[0])) {
        phrase = must_copy("freed heap that glibc keeps, because blocks in use lie between the free ones");
    } else {
        char *title = heap_title(&heaps.items[0]);
        bool has_rival = heaps.count > 1 && heaps.items[1].kept > heaps.items[0].kept / 10;
        phrase = must_format(has_rival ? "freed heap that its allocators keep, most of all %s"
                                       : "freed heap that %s keeps",
                             title);
        free(title);
    }
    vec_free(&heaps);
    return phrase;
}

static char *remedy_for_arenas(const event_vec *figures)
{
    uint64_t trimmable = figures_count(figures, FIGURE_ARENA_KEPT);
    char *remedy = must_format(
        "malloc_trim(0) would return %s; MALLOC_MMAP_THRESHOLD_=65536 keeps large blocks out of the heap",
        text_bytes(trimmable).text);
    /* Arenas are numbered from 0. */
    if (figures_find(figures, FIGURE_ARENA_KEPT, SUGGESTED_ARENAS))
        text_append(&remedy, ", and MALLOC_ARENA_MAX=%d makes threads share it", SUGGESTED_ARENAS);
    text_append(&remedy, ".");
    return remedy;
}

char *heap_remedy(const struct heap_figures *heap, const event_vec *figures)
{
    if (has_arena_figures(heap))
        return remedy_for_arenas(figures);
    const struct allocator_remedy *remedy = allocator_kind_named(heap->allocator)->remedies;
    for (; remedy && remedy->text; remedy++)
        if (!remedy->library || text_starts_with(file_name_of(heap), remedy->library))
            return must_copy(remedy->text);
    return must_copy("The allocator will use it again for new blocks.");
}

char *heap_first_remedy(const struct catalog *catalog, const event_vec *figures)
{
    heap_figures_vec heaps = heaps_in_figures(catalog, figures);
    char *remedy = heaps.count ? heap_remedy(&heaps.items[0], figures) : remedy_for_arenas(figures);
    vec_free(&heaps);
    return remedy;
}
