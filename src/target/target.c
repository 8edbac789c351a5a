#include "target/target.h"

#include <assert.h>

#include "base/files.h"
#include "base/text.h"

struct target target_through(const struct target *target, uint32_t tid)
{
    struct target other = *target;
    other.tid = tid;
    other.cache = NULL;
    return other;
}

void target_close(struct target *target)
{
    if (!target->cache)
        return;
    if (target->cache->page_map)
        file_close(target->cache->page_map);
    area_list_free(&target->cache->areas);
    free(target->cache);
    target->cache = NULL;
}

struct hw_chunk *target_cache_slot(struct target *target, uint64_t start)
{
    assert(start != 0 && start % HW_CHUNK == 0);
    if (!target->cache)
        target->cache = must_alloc(sizeof(*target->cache));
    return &target->cache->chunks[start / HW_CHUNK % CACHED_CHUNKS];
}

/* Whether any of these bytes, which lie in one chunk, only fill up the chunks of an excerpt. */
static bool is_beside_excerpt(const struct target *target, uint64_t address, size_t size)
{
    if (!target->excerpt_end)
        return false;
    bool is_in_copies = address - target->copies[0].address < target->copy_count * HW_CHUNK;
    return is_in_copies && (address < target->excerpt_start || address + size > target->excerpt_end);
}

bool target_read(struct target *target, uint64_t address, void *to, size_t size)
{
    /* Unwinding reads little but aligned words. Those lie in one chunk, and copying one needs no call. */
    if (size == sizeof(uint64_t) && address % sizeof(uint64_t) == 0) {
        size_t offset = address % HW_CHUNK;
        const uint8_t *chunk = target_chunk(target, address - offset);
        if (!chunk || is_beside_excerpt(target, address, size))
            return false;
        memcpy(to, chunk + offset, sizeof(uint64_t));
        return true;
    }
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % HW_CHUNK;
        const uint8_t *chunk = target_chunk(target, address + done - offset);
        size_t length = MIN(size - done, HW_CHUNK - offset);
        if (!chunk || is_beside_excerpt(target, address + done, length))
            return false;
        memcpy((char *)to + done, chunk + offset, length);
        done += length;
    }
    return true;
}

uint64_t target_word(struct target *target, uint64_t address)
{
    uint64_t word;
    return target_read(target, address, &word, sizeof(word)) ? word : 0;
}

uint32_t target_u32(struct target *target, uint64_t address)
{
    uint32_t word;
    return target_read(target, address, &word, sizeof(word)) ? word : 0;
}

void target_string(struct target *target, uint64_t address, char *to, size_t size)
{
    assert(size > 0);
    size_t length = 0;
    for (; length < size - 1; length++)
        if (!target_read(target, address + length, &to[length], 1) || to[length] == '\0')
            break;
    to[length] = '\0';
}

struct area_list target_areas(const struct target *target)
{
    return target->backend->areas(target);
}

void area_list_free(struct area_list *list)
{
    vec_free(&list->areas);
    free(list->text);
    list->text = NULL;
}

const struct memory_area *area_list_find(const struct area_list *list, uint64_t address)
{
    size_t at_or_below = vec_count_up_to(&list->areas, start, address);
    if (at_or_below == 0)
        return NULL;
    const struct memory_area *area = &list->areas.items[at_or_below - 1];
    return address < area->end ? area : NULL;
}

void path_strip_deleted(char *path)
{
    if (text_ends_with(path, DELETED_SUFFIX))
        path[strlen(path) - strlen(DELETED_SUFFIX)] = '\0';
}

hw_thread_vec target_threads(const struct target *target)
{
    return target->backend->threads(target);
}

int target_open_area(const struct target *target, const struct memory_area *area)
{
    return target->backend->open_area(target, area);
}

int target_open_root(const struct target *target)
{
    return target->backend->open_root(target);
}

struct area_list target_measure_areas(struct target *target)
{
    assert(target->backend->measure_areas);
    return target->backend->measure_areas(target);
}

bool target_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    assert(target->backend->page_states);
    memset(states, 0, count);
    return target->backend->page_states(target, start, count, states);
}

bool target_read_pages(struct target *target, uint64_t start, size_t count, void *to)
{
    assert(target->backend->read_pages);
    return target->backend->read_pages(target, start, count, to);
}
