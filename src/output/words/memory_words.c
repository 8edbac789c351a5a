#include "output/words/memory_words.h"

#include <assert.h>

#include "base/text.h"
#include "output/words/heap_words.h"

char *memory_cause_phrase(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures)
{
    static const char *const phrases[MEMORY_CAUSES] = {
        [MEMORY_HEAP] = "heap blocks that are still allocated",
        [MEMORY_PYTHON] = "small Python objects",
        [MEMORY_COPY_ON_WRITE] = "pages that it shared after a fork, and copied by writing to them",
        [MEMORY_STACKS] = "the stacks of threads",
        [MEMORY_MAPPINGS] = "memory that it has mapped without malloc",
        [MEMORY_FILES] = "mapped files, such as its code",
        [MEMORY_SHARED] = "files in shared memory",
        [MEMORY_GARBAGE] = "garbage: cycles that Python has not collected yet",
    };
    assert(cause < MEMORY_CAUSES);
    return cause == MEMORY_FRAGMENTATION ? heap_kept_phrase(catalog, figures) : must_copy(phrases[cause]);
}

char *memory_sentence(struct catalog *catalog, const struct footprint *footprint)
{
    struct memory_verdict verdict = footprint_verdict(footprint);
    char *sentence = must_format("%s, process %u, ", catalog_text(catalog, footprint->name), footprint->pid);
    bool was_watched_over_time = footprint->first.figures.count;
    if (verdict.is_growth)
        text_append(&sentence, "grew by %s", text_bytes(verdict.whole).text);
    else if (was_watched_over_time)
        text_append(&sentence, "did not grow. It has %s to itself", text_bytes(verdict.whole).text);
    else
        text_append(&sentence, "has %s to itself", text_bytes(verdict.whole).text);
    char *phrase = memory_cause_phrase(catalog, verdict.cause, &footprint->latest.figures);
    text_append(&sentence, ", of which %s is %s.", text_bytes(verdict.bytes).text, phrase);
    free(phrase);
    return sentence;
}

static char *remedy_for_heap(const struct catalog *catalog, const event_vec *figures)
{
    /* Such a figure stands for a heap in which we cannot tell free memory from blocks. */
    const struct event *allocator = figures_find(figures, FIGURE_ALLOCATOR, 0);
    if (allocator)
        return must_format("That includes what %s keeps free. `heapwarden attach --top 10 PID` shows "
                           "which lines hold live blocks.",
                           catalog_text(catalog, allocator->figure.name));
    return must_copy("Look for a list or a cache that only grows. `heapwarden attach --leaks=unreachable "
                     "PID` tells whether blocks are lost.");
}

static char *remedy_for_fragmentation(const struct catalog *catalog, const event_vec *figures)
{
    char *remedy = heap_first_remedy(catalog, figures);
    char *whole =
        must_format("%s That does not rule out a leak: a few blocks in use can pin many free ones.", remedy);
    free(remedy);
    return whole;
}

static char *remedy_for_copies(const event_vec *figures)
{
    if (figures_part(figures, PART_PYTHON))
        return must_copy("Python writes to each object that it reads, to count references. Keep shared "
                         "data in a NumPy or Arrow array, not in a list of objects.");
    return must_copy("Keep what workers write apart from what they only read.");
}

char *memory_remedy(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures)
{
    switch (cause) {
    case MEMORY_HEAP:
        return remedy_for_heap(catalog, figures);
    case MEMORY_FRAGMENTATION:
        return remedy_for_fragmentation(catalog, figures);
    case MEMORY_PYTHON:
        return must_copy(
            "Look for what keeps objects of the commonest types, such as a list, a cache or a closure.");
    case MEMORY_COPY_ON_WRITE:
        return remedy_for_copies(figures);
    case MEMORY_GARBAGE:
        return must_copy("gc.collect() would release it. Break the cycles, so that it goes at once.");
    case MEMORY_STACKS:
        return must_copy(
            "Join or detach threads that have ended, start fewer, or keep large arrays off the stack.");
    case MEMORY_SHARED:
        return must_copy(
            "A file in memory counts against the cgroup's limit until it is closed, unmapped and removed. "
            "Copy what you keep out of it, such as a tensor from a worker process, and let it go.");
    case MEMORY_MAPPINGS:
        return must_copy("Look for an mmap with no munmap, or a runtime or pool with a heap of its own.");
    default:
        return must_copy(
            "The kernel takes clean file pages back when memory is short, so these seldom matter.");
    }
}
