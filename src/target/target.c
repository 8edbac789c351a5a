#include "target/target.h"

#define CACHED_CHUNKS 16

struct target target_through(const struct target *target, uint32_t tid)
{
    struct target other = *target;
    other.tid = tid;
    other.cache = NULL;
    return other;
}

void target_close(struct target *target)
{
    free(target->cache);
    target->cache = NULL;
}

struct hw_chunk *target_cache_slot(struct target *target, uint64_t start)
{
    if (!target->cache)
        target->cache = must_alloc(CACHED_CHUNKS * sizeof(*target->cache));
    return &target->cache[start / HW_CHUNK % CACHED_CHUNKS];
}

bool target_read(struct target *target, uint64_t address, void *to, size_t size)
{
    /* Unwinding reads little else, and a copy of a fixed size needs no call. */
    if (size == sizeof(uint64_t) && address % size == 0) {
        const uint8_t *chunk = target_chunk(target, address - address % HW_CHUNK);
        if (chunk)
            memcpy(to, chunk + address % HW_CHUNK, sizeof(uint64_t));
        return chunk;
    }
    for (size_t done = 0, length; done < size; done += length) {
        size_t offset = (address + done) % HW_CHUNK;
        const uint8_t *chunk = target_chunk(target, address + done - offset);
        if (!chunk)
            return false;
        length = MIN(size - done, HW_CHUNK - offset);
        memcpy((char *)to + done, chunk + offset, length);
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
    size_t length = 0;
    while (length + 1 < size && target_read(target, address + length, to + length, 1) && to[length])
        length++;
    to[length] = 0;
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
    size_t below = vec_count_up_to(&list->areas, start, address);
    return below && address < list->areas.items[below - 1].end ? &list->areas.items[below - 1] : NULL;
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
    return target->backend->measure_areas(target);
}

bool target_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    memset(states, 0, count);
    return target->backend->page_states(target, start, count, states);
}

bool target_read_pages(struct target *target, uint64_t start, size_t count, void *to)
{
    return target->backend->read_pages(target, start, count, to);
}
