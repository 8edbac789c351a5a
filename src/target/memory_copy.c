#include "target/memory_copy.h"

#include <assert.h>

#include "target/copied.h"

void memory_copy_add_page(struct memory_copy *copy, uint64_t address, const uint8_t bytes[HW_PAGE])
{
    assert(address % HW_PAGE == 0);
    if (!address)
        return;
    struct map_entry *page = map_put(&copy->pages, address);
    page->pointer = must_resize(page->pointer, HW_PAGE);
    memcpy(page->pointer, bytes, HW_PAGE);
}

void memory_copy_add_area(struct memory_copy *copy, struct memory_area area)
{
    vec_insert(&copy->readable.areas, 0, area);
}

void memory_copy_free(struct memory_copy *copy)
{
    map_free_with_values(&copy->pages);
    area_list_free(&copy->readable);
    *copy = (struct memory_copy){0};
}

/* A page that the process has never written. */
static const uint8_t *read_untouched_chunk(struct target *target, uint64_t start)
{
    static const uint8_t zeros[HW_CHUNK];
    const struct memory_copy *copy = target->source;
    const struct memory_area *area = area_list_find(&copy->readable, start);
    if (!area)
        return NULL;
    if (!area->inode)
        return zeros;

    struct hw_chunk *cached = target_cache_slot(target, start);
    if (cached->address != start)
        cached->address = copy->read_file(copy->file_context, start, cached->bytes) ? start : 0;
    return cached->address ? cached->bytes : NULL;
}

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    const struct memory_copy *copy = target->source;
    const uint8_t *page = map_get_pointer(&copy->pages, start - start % HW_PAGE);
    if (page)
        return page + start % HW_PAGE;
    struct target of_record = copied_target(target->copies, target->copy_count, NULL);
    const uint8_t *chunk = target_chunk(&of_record, start);
    if (chunk || !copy->is_whole)
        return chunk;
    return read_untouched_chunk(target, start);
}

static struct area_list list_areas(const struct target *target)
{
    const struct memory_copy *copy = target->source;
    struct area_list list = {0};
    if (copy->is_whole)
        vec_append(&list.areas, &copy->readable.areas);
    return list;
}

/* The kernel no longer lists the threads of a process that has died. */
static hw_thread_vec list_threads(const struct target *target)
{
    const struct memory_copy *copy = target->source;
    hw_thread_vec threads = {0};
    vec_push(&threads, copy->crashed_thread);
    return threads;
}

static int open_area(const struct target *target, const struct memory_area *area)
{
    (void)target;
    (void)area;
    return -1;
}

static int open_root(const struct target *target)
{
    (void)target;
    return -1;
}

static const struct target_backend backend = {.chunk = read_chunk,
                                              .areas = list_areas,
                                              .threads = list_threads,
                                              .open_area = open_area,
                                              .open_root = open_root};

bool target_is_whole_copy(const struct target *target)
{
    return target->backend == &backend && target->is_whole;
}

const uint8_t *memory_copy_page(const struct target *target, uint64_t address)
{
    assert(target->backend == &backend && address % HW_PAGE == 0);
    const struct memory_copy *copy = target->source;
    return map_get_pointer(&copy->pages, address);
}

bool memory_copy_has_word(const struct target *target, uint64_t word, memory_copy_matcher *counts,
                          void *context)
{
    assert(target->backend == &backend);
    const struct memory_copy *copy = target->source;
    map_each(page, &copy->pages) {
        const uint64_t *words = page->pointer;
        for (size_t i = 0; i < HW_PAGE / sizeof(*words); i++)
            if (words[i] == word && counts(context, page->key + i * sizeof(*words)))
                return true;
    }
    return false;
}

struct target memory_copy_target(const struct memory_copy *copy, const struct hw_chunk *chunks, size_t count)
{
    assert(!copy->is_whole || copy->read_file);
    return (struct target){.backend = &backend,
                           .source = copy,
                           .pid = copy->crashed_thread.pid,
                           .tid = copy->crashed_thread.tid,
                           .is_whole = copy->is_whole,
                           .copies = chunks,
                           .copy_count = count};
}
