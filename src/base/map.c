#include "base/map.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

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
    struct map larger = {.count = map->count, .capacity = MAX(2 * map->capacity, 8)};
    larger.entries = must_alloc(larger.capacity * sizeof(*larger.entries));
    map_each(entry, map)
        *map_probe(&larger, entry->key) = *entry;
    free(map->entries);
    *map = larger;
}

struct map_entry *map_put(struct map *map, uint64_t key)
{
    if (4 * (map->count + 1) > 3 * map->capacity)
        grow(map);
    struct map_entry *entry = map_probe(map, key);
    map->count += key && !entry->key;
    entry->key = key;
    return entry;
}

/* Later entries move back into the gap, so that no tombstones build up. */
void map_remove(struct map *map, uint64_t key)
{
    if (!map->count || !map_probe(map, key)->key)
        return;
    size_t mask = map->capacity - 1, gap = (size_t)(map_probe(map, key) - map->entries);
    for (size_t at = (gap + 1) & mask; map->entries[at].key; at = (at + 1) & mask) {
        size_t home = hash_word(map->entries[at].key) & mask;
        if (((at - home) & mask) >= ((at - gap) & mask)) {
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
    if (from->capacity) {
        size_t size = from->capacity * sizeof(*from->entries);
        to->entries = memcpy(must_resize(NULL, size), from->entries, size);
    }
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
    for (size_t at = after ? (size_t)(after - map->entries) + 1 : 0; at < map->capacity; at++)
        if (map->entries[at].key)
            return &map->entries[at];
    return NULL;
}
