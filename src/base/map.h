/* A hash table from one 64-bit word to another, or to a pointer, and the hash functions for its keys.
 *
 * A zeroed map is empty. Key 0 marks an empty entry and is never present, so a key that is itself a hash is
 * written `hash | 1`. A lookup gives 0 for an absent key, so store only values other than that. The map owns
 * its entries, but not what they point at.
 *
 * It uses linear probing: a key lies at its *home*, which its hash gives, or in the first free
 * entry after. */
#pragma once

#include <assert.h>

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
    size_t capacity; /* a power of two, or 0 */
};

/* The fingerprints of findings are made of these hashes, and users keep those. So they must never change. */

/* Multiplies by 2^64 divided by the golden ratio, and folds the high half, which is well mixed, into
 * the low. */
static inline uint64_t hash_word(uint64_t word)
{
    word *= 0x9e3779b97f4a7c15ULL;
    return word ^ (word >> 32);
}

/* Extends the hash of a sequence by one more word. */
static inline uint64_t hash_combine(uint64_t hash, uint64_t word)
{
    return hash_word(hash_word(hash + 1) ^ word);
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);
uint64_t hash_string(const char *text);

static inline size_t map_home(const struct map *map, uint64_t key)
{
    return hash_word(key) & (map->capacity - 1);
}

/* Returns the index after `at`, which wraps around. */
static inline size_t map_step(const struct map *map, size_t at)
{
    return (at + 1) & (map->capacity - 1);
}

/* Returns the entry that holds `key`, or the empty one where it would go. There must be an empty one. */
static inline struct map_entry *map_probe(const struct map *map, uint64_t key)
{
    assert(map->count < map->capacity);
    size_t at = map_home(map, key);
    while (map->entries[at].key != key && map->entries[at].key != 0)
        at = map_step(map, at);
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

/* Starts to load the key's entry into the processor's cache. With a large map, call this some time before the
 * lookup. */
static inline void map_prefetch(const struct map *map, uint64_t key)
{
    if (map->count)
        __builtin_prefetch(&map->entries[map_home(map, key)]);
}

/* Returns the key's entry, after adding it with the value 0 if it is new. The entry is good until the next
 * map_put() or map_remove(). */
struct map_entry *map_put(struct map *map, uint64_t key);
/* The key need not be present. */
void map_remove(struct map *map, uint64_t key);
/* Overwrites `to` without freeing it. */
void map_copy(struct map *to, const struct map *from);
/* Leaves the map empty, and fit for use. */
void map_free(struct map *map);
/* The same, and passes each value to free(). */
void map_free_with_values(struct map *map);

/* Returns the next entry in use, or NULL after the last. An `after` of NULL gives the first. */
struct map_entry *map_next(const struct map *map, const struct map_entry *after);

/* Visits the entries in no particular order. No key may be added or removed meanwhile. */
#define map_each(entry, map)                                                                                 \
    for (struct map_entry *entry = map_next(map, NULL); entry; entry = map_next(map, entry))
