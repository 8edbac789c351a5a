#include "base/map.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define LEAST_CAPACITY 8

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed)
{
    return XXH64(bytes, size, seed);
}

uint64_t hash_string(const char *text)
{
    return hash_bytes(text, strlen(text), 0);
}

static void grow(struct map *map)
{
    struct map larger = {.count = map->count, .capacity = MAX(2 * map->capacity, LEAST_CAPACITY)};
    larger.entries = must_alloc(larger.capacity * sizeof(*larger.entries));
    map_each(entry, map)
        *map_probe(&larger, entry->key) = *entry;
    free(map->entries);
    *map = larger;
}

/* Searches get slow when more than three quarters of the entries are in use. */
static bool has_room_for_one_more(const struct map *map)
{
    return 4 * (map->count + 1) <= 3 * map->capacity;
}

struct map_entry *map_put(struct map *map, uint64_t key)
{
    if (!has_room_for_one_more(map))
        grow(map);
    struct map_entry *entry = map_probe(map, key);
    if (entry->key != key) {
        entry->key = key;
        map->count++;
    }
    return entry;
}

/* Returns how many steps a search takes from one index to the other. */
static size_t steps_between(const struct map *map, size_t from, size_t to)
{
    return (to - from) & (map->capacity - 1);
}

/* A search stops at an empty entry, so a gap would hide each later key whose search passes through it. Such a
 * key moves back into the gap and leaves a new one, until the run of entries ends. */
void map_remove(struct map *map, uint64_t key)
{
    if (map->count == 0)
        return;
    struct map_entry *removed = map_probe(map, key);
    if (!removed->key)
        return;
    size_t gap = (size_t)(removed - map->entries);
    for (size_t at = map_step(map, gap); map->entries[at].key; at = map_step(map, at)) {
        size_t home = map_home(map, map->entries[at].key);
        bool search_passes_gap = steps_between(map, home, at) >= steps_between(map, gap, at);
        if (search_passes_gap) {
            map->entries[gap] = map->entries[at];
            gap = at;
        }
    }
    map->entries[gap] = (struct map_entry){0};
    map->count--;
}

void map_copy(struct map *to, const struct map *from)
{
    *to = *from;
    if (from->capacity == 0)
        return;
    size_t size = from->capacity * sizeof(*from->entries);
    to->entries = must_resize(NULL, size);
    memcpy(to->entries, from->entries, size);
}

void map_free(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}

void map_free_with_values(struct map *map)
{
    map_each(entry, map)
        free(entry->pointer);
    map_free(map);
}

struct map_entry *map_next(const struct map *map, const struct map_entry *after)
{
    size_t first = after ? (size_t)(after - map->entries) + 1 : 0;
    for (size_t at = first; at < map->capacity; at++)
        if (map->entries[at].key)
            return &map->entries[at];
    return NULL;
}
