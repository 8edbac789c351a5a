/* The words for a free that is wrong: twice, of no block, to another allocator, or in another form. */
#include <inttypes.h>

#include "output/words/wording.h"

static const char *verb_for_release(bool is_realloc)
{
    return is_realloc ? "reallocates" : "frees";
}

static const char *allocator_of_block(const struct wording *wording)
{
    return catalog_allocator_name(wording->catalog, wording->finding->allocator);
}

static void word_double_free_in_pool(const struct wording *wording)
{
    add_message(wording, "%s gives the pool %s a block that %s already freed",
                culprit_of(wording, STACK_MAIN), allocator_of_block(wording),
                culprit_of(wording, STACK_FREE));
    add_hint(wording, "Give the block one owner. If the pool has another function that hands blocks out, "
                      "declare that too.");
}

static void word_double_free_in_heap(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    const struct double_free_facts *facts = &finding->facts.double_free;
    add_message(wording, "%s %s %s ", culprit_of(wording, STACK_MAIN), verb_for_release(facts->is_realloc),
                finding->has_size ? text_article(finding->size) : "a");
    if (finding->has_size)
        add_message(wording, "%" PRIu64 "-byte ", finding->size);
    add_message(wording, "block that %s already freed", culprit_of(wording, STACK_FREE));
    if (!finding->has_size)
        add_message(wording, "; it was allocated before tracing began");
    if (facts->was_address_reused)
        add_message(wording, "; %s has used the address since",
                    stack_culprit(wording->catalog, facts->later_allocation));

    add_hint(wording, "Give the block one owner, and clear the pointer where it is first freed. After a "
                      "realloc, only the pointer that it returned is valid.");
    if (facts->has_earlier_block) {
        add_hint(wording, " The address had an earlier life: if the first free was meant for that block, the "
                          "stale pointer is there.");
        set_title(wording, STACK_EARLIER_FREE, "Before that, the address held a block that was freed");
        set_title(wording, STACK_EARLIER_ALLOC, "That block, of %" PRIu64 " bytes, was allocated",
                  facts->earlier_size);
    }
}

void word_double_free(const struct wording *wording)
{
    set_title(wording, STACK_MAIN, "Freed again");
    set_title(wording, STACK_FREE, "First freed");
    set_title(wording, STACK_ALLOC, "Allocated");
    if (wording->finding->facts.double_free.is_in_pool)
        word_double_free_in_pool(wording);
    else
        word_double_free_in_heap(wording);
}

static void add_interior_pointer(const struct wording *wording)
{
    const struct invalid_free_facts *facts = &wording->finding->facts.invalid_free;
    add_message(wording, "a pointer %" PRIu64 " byte%s into %s %" PRIu64 "-byte block from %s", facts->offset,
                text_plural(facts->offset), text_article(wording->finding->size), wording->finding->size,
                culprit_of(wording, STACK_ALLOC));
    set_title(wording, STACK_ALLOC, "Allocated");
    if (facts->is_in_pool)
        add_hint(wording, "Free the pointer that the pool returned, and advance a copy.");
    else
        add_hint(wording, "Free the pointer that the allocator returned, and advance a copy. An array from "
                          "new[] needs delete[], and a base class needs a virtual destructor.");
}

static void add_static_data(const struct wording *wording)
{
    const struct invalid_free_facts *facts = &wording->finding->facts.invalid_free;
    const char *library = catalog_module_name(wording->catalog, wording->finding->library);
    add_message(wording, "static data of %s", library);
    if (wording->words->symbol)
        add_message(wording, " (`%s`)", wording->words->symbol);
    else
        add_message(wording, " (at offset 0x%" PRIx64 ")", facts->offset);

    if (facts->other_libstdcxx) {
        add_message(wording, "; %s and %s each carry their own libstdc++", library,
                    catalog_module_name(wording->catalog, facts->other_libstdcxx));
        add_hint(wording, "One copy of libstdc++ does not recognize the other's static objects, such as the "
                          "empty string. Link both modules to the shared libstdc++, or pass no C++ objects "
                          "between them.");
    } else {
        add_hint(wording, "A global or a string literal is not a heap block. Copy it before handing it to an "
                          "owner that frees it.");
    }
}

void word_invalid_free(const struct wording *wording)
{
    const struct invalid_free_facts *facts = &wording->finding->facts.invalid_free;
    const char *culprit = culprit_of(wording, STACK_MAIN);
    set_title(wording, STACK_MAIN, "Freed");
    if (facts->is_in_pool)
        add_message(wording, "%s gives the pool %s ", culprit, allocator_of_block(wording));
    else
        add_message(wording, "%s %s ", culprit, verb_for_release(facts->is_realloc));

    switch (facts->place) {
    case POINTER_UNMAPPED:
        wording->words->region = "unmapped";
        add_message(wording, "0x%" PRIx64 ", where nothing is mapped", wording->finding->address);
        add_hint(wording, "The pointer is uninitialized, overwritten, or no pointer at all. If two modules "
                          "share a header-only allocator, build them with the same alignment flags.");
        break;
    case POINTER_ON_STACK:
        wording->words->region = "stack";
        add_message(wording, "an address on a thread's stack");
        add_hint(wording, "A local variable is not a heap block. Copy it before handing it to an owner that "
                          "frees it.");
        break;
    case POINTER_INSIDE_BLOCK:
        wording->words->region = "interior";
        add_interior_pointer(wording);
        break;
    case POINTER_IN_STATIC_DATA:
        wording->words->region = "static";
        add_static_data(wording);
        break;
    case POINTER_IN_OTHER_MAPPING:
        wording->words->region = "mapped";
        add_message(wording, "memory that no allocator returned");
        add_hint(wording,
                 "Give memory back to where it came from: mmap needs munmap, and a pool's block needs "
                 "that pool.");
        break;
    }
}

/* "tcmalloc", or "the tcmalloc in libfoo.so" if `other` is a second copy of it. From malloc. */
static char *name_allocator_beside(const struct catalog *catalog, uint32_t id, uint32_t other)
{
    const struct allocator *allocator = &catalog->allocators.items[id];
    if (allocator->name != catalog->allocators.items[other].name)
        return must_copy(catalog_allocator_name(catalog, id));
    return must_format("the %s in %s", catalog_allocator_name(catalog, id),
                       catalog_module_name(catalog, allocator->module));
}

static void add_late_allocator(const struct wording *wording)
{
    const struct catalog *catalog = wording->catalog;
    const struct allocator_mismatch_facts *facts = &wording->finding->facts.allocator_mismatch;
    const char *library = catalog_module_name(catalog, wording->finding->library);
    add_message(wording, "; %s came in when %s was loaded",
                catalog_allocator_name(catalog, facts->late_allocator), library);
    set_title(wording, STACK_LOAD, "%s was loaded", library);
    if (catalog_module(catalog, facts->late_module)->flags & MODULE_ALLOCATOR)
        add_hint(wording,
                 "An allocator that is loaded late replaces malloc and new for only some libraries. "
                 "Start the program with LD_PRELOAD=%s, or do without it.",
                 catalog_module_path(catalog, facts->late_module));
    else
        add_hint(wording,
                 "%s has an allocator of its own. Let each block be freed by the module that "
                 "allocated it.",
                 catalog_module_name(catalog, facts->late_module));
}

void word_allocator_mismatch(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    char *owner = name_allocator_beside(wording->catalog, finding->allocator, finding->freed_by);
    char *receiver = name_allocator_beside(wording->catalog, finding->freed_by, finding->allocator);
    add_message(wording, "%s gives %s ", culprit_of(wording, STACK_MAIN), receiver);
    if (finding->facts.allocator_mismatch.is_owner_guessed)
        add_message(wording, "a block from before tracing began, most likely from %s", owner);
    else
        add_message(wording, "%s %" PRIu64 "-byte block from %s", text_article(finding->size), finding->size,
                    owner);
    free(owner);
    free(receiver);

    set_title(wording, STACK_MAIN, "Given to %s",
              catalog_allocator_name(wording->catalog, finding->freed_by));
    set_title(wording, STACK_ALLOC, "Allocated from %s", allocator_of_block(wording));
    if (finding->stacks[STACK_LOAD].stack)
        add_late_allocator(wording);
    else
        add_hint(wording, "Both allocators were there from the start, and modules are bound to different "
                          "ones: look for RTLD_DEEPBIND, -Bsymbolic, or a set of replaced operators that "
                          "lacks a member. `heapwarden doctor PID` lists the bindings.");
}

void word_api_mismatch(const struct wording *wording)
{
    const struct api_mismatch_facts *facts = &wording->finding->facts.api_mismatch;
    uint64_t size = wording->finding->size;
    const char *culprit = culprit_of(wording, STACK_MAIN);
    const char *allocation = api_allocation_name(facts->allocated_with);
    const char *release = facts->is_realloc ? "realloc" : api_release_name(facts->released_with);
    set_title(wording, STACK_MAIN, "Released with %s", release);
    set_title(wording, STACK_ALLOC, "Allocated with %s", allocation);
    switch (facts->fault) {
    case API_WRONG_FUNCTION:
        add_message(wording, "%s uses %s on %s %" PRIu64 "-byte block from %s", culprit, release,
                    text_article(size), size, allocation);
        add_hint(wording,
                 "Release a block from %s with %s. The wrong form may work with one allocator and "
                 "corrupt another.",
                 allocation, api_release_name(facts->allocated_with));
        break;
    case API_WRONG_SIZE:
        add_message(wording, "%s deletes %s %" PRIu64 "-byte block as if it had %" PRIu64 " bytes", culprit,
                    text_article(size), size, facts->stated_size);
        add_hint(wording,
                 "Delete an object as the type that it was made as, or give its base class a virtual "
                 "destructor. tcmalloc and jemalloc trust this size.");
        break;
    case API_WRONG_ALIGNMENT:
        add_message(wording,
                    "%s deletes a block that is aligned to %" PRIu64
                    " bytes as if it were aligned to %" PRIu64,
                    culprit, facts->alignment, facts->stated_alignment);
        add_hint(wording,
                 "Give delete the alignment that new was given. Allocators find a block's size class by it.");
        break;
    }
}
