/* A hash table from one word to another. A zeroed map is empty. Key 0 is never present, and value 0 means
 * absent. */
#pragma once

#include "base/memory.h"

struct map_entry {
    uint64_t key;
    union {
        uint64_t value;
        void *pointer;
    };
};

struct map {
    struct map_entry *entries;
    size_t count;
    size_t capacity; /* a power of two */
};

static inline uint64_t hash_word(uint64_t word)
{
    word *= 0x9e3779b97f4a7c15ULL;
    return word ^ word >> 32;
}

/* Part of every fingerprint and so of the product's promises: these two never change. */
static inline uint64_t hash_combine(uint64_t hash, uint64_t word)
{
    return hash_word(hash_word(hash + 1) ^ word);
}
uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);
uint64_t hash_string(const char *text);

/* The entry that holds `key`, or the empty one where it would go. The map must have room. */
static inline struct map_entry *map_probe(const struct map *map, uint64_t key)
{
    size_t mask = map->capacity - 1, at = hash_word(key) & mask;
    while (map->entries[at].key != key && map->entries[at].key)
        at = (at + 1) & mask;
    return &map->entries[at];
}

static inline uint64_t map_get(const struct map *map, uint64_t key)
{
    return map->count ? map_probe(map, key)->value : 0;
}

static inline void *map_get_pointer(const struct map *map, uint64_t key)
{
    return map->count ? map_probe(map, key)->pointer : NULL;
}

/* For a large map, ahead of other work. */
static inline void map_prefetch(const struct map *map, uint64_t key)
{
    if (map->count)
        __builtin_prefetch(&map->entries[hash_word(key) & (map->capacity - 1)]);
}

/* Adds the key if it is new. The entry is good until the next change. */
struct map_entry *map_put(struct map *map, uint64_t key);
void map_remove(struct map *map, uint64_t key);
void map_copy(struct map *to, const struct map *from);
void map_free(struct map *map);
/* For a map whose values come from malloc. */
void map_free_with_values(struct map *map);

struct map_entry *map_next(const struct map *map, const struct map_entry *after);

/* The map must not change meanwhile. */
#define map_each(entry, map)                                                                                 \
    for (struct map_entry *entry = map_next(map, NULL); entry; entry = map_next(map, entry))
