#include "output/memory_words.h"

#include "base/text.h"

const char *memory_cause_phrase(enum memory_cause cause)
{
    static const char *const phrases[MEMORY_CAUSES] = {
        [MEMORY_HEAP] = "heap blocks that are still allocated",
        [MEMORY_FRAGMENTATION] =
            "freed heap that glibc keeps, because blocks in use lie between the free ones",
        [MEMORY_PYTHON] = "small Python objects",
        [MEMORY_COPY_ON_WRITE] = "pages that it shared after a fork, and copied by writing to them",
        [MEMORY_STACKS] = "the stacks of threads",
        [MEMORY_MAPPINGS] = "memory that it has mapped without malloc",
        [MEMORY_FILES] = "mapped files, such as its code",
    };
    return phrases[cause];
}

char *memory_sentence(struct catalog *catalog, const struct footprint *footprint)
{
    struct memory_verdict verdict = footprint_verdict(footprint);
    char *sentence = must_format("%s, process %u, ", catalog_text(catalog, footprint->name), footprint->pid);
    if (verdict.is_growth)
        text_append(&sentence, "grew by %s, of which %s is ", text_bytes(verdict.whole).text,
                    text_bytes(verdict.bytes).text);
    else
        text_append(&sentence, "%shas %s to itself, of which %s is ",
                    footprint->first.figures.count ? "did not grow. It " : "", text_bytes(verdict.whole).text,
                    text_bytes(verdict.bytes).text);
    text_append(&sentence, "%s.", memory_cause_phrase(verdict.cause));
    return sentence;
}

char *memory_remedy(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures)
{
    const struct event *allocator = figures_find(figures, FIGURE_ALLOCATOR, 0);
    switch (cause) {
    case MEMORY_HEAP:
        if (allocator)
            return must_format("That includes what %s keeps free. `heapwarden attach --top 10 PID` shows "
                               "which lines hold live blocks.",
                               catalog_text(catalog, allocator->figure.name));
        return must_copy("Look for a list or a cache that only grows. `heapwarden attach --leaks=unreachable "
                         "PID` tells whether blocks are lost.");
    case MEMORY_FRAGMENTATION:
        return must_format("This is no leak. malloc_trim(0) would return %s; MALLOC_MMAP_THRESHOLD_=65536 "
                           "keeps large blocks out of the heap%s.",
                           text_bytes(figures_count(figures, FIGURE_ARENA_KEPT)).text,
                           figures_find(figures, FIGURE_ARENA_KEPT, 2)
                               ? ", and MALLOC_ARENA_MAX=2 makes threads share it"
                               : "");
    case MEMORY_PYTHON:
        return must_copy(
            "Look for what keeps objects of the commonest types, such as a list, a cache or a closure.");
    case MEMORY_COPY_ON_WRITE:
        return must_copy(figures_part(figures, PART_PYTHON)
                             ? "Python writes to each object that it reads, to count references. Keep shared "
                               "data in a NumPy or Arrow array, not in a list of objects."
                             : "Keep what workers write apart from what they only read.");
    case MEMORY_STACKS:
        return must_copy(
            "Join or detach threads that have ended, start fewer, or keep large arrays off the stack.");
    case MEMORY_MAPPINGS:
        return must_copy("Look for an mmap with no munmap, or a runtime or pool with a heap of its own.");
    default:
        return must_copy(
            "The kernel takes clean file pages back when memory is short, so these seldom matter.");
    }
}
