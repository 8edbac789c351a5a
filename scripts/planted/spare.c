/* A program with at most one overflow that stays within its block's spare bytes: SEED MODE.
 *
 * The guilty block is the only one from make_guilty, so a finding's stack says whether it is right. MODE is
 *
 *   planted  to overflow it
 *   twin     to do the same work inside the block, or after asking for its usable size
 *   measure  to overflow it, and print how much room it has and whether a byte has changed
 *
 * Asking for the room would exempt the block, so only `measure` does that. The other modes are given the
 * answer, as a third argument. */
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))
#define SLOTS 48

enum style {
    ONE_BYTE,
    TEXT,
    STRING,
    COUNT,
    SAME_WORD,
    NOISE,
    ZEROS,
    STYLES
};

static uint64_t seed;
static unsigned char *slots[SLOTS];
static const char *mode;
static size_t guilty_size, room;

static uint64_t below(uint64_t limit)
{
    uint64_t mixed = seed += 0x9e3779b97f4a7c15ULL;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ULL;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebULL;
    return (mixed ^ mixed >> 31) % limit;
}

/* Mostly small, as in real programs, and half of them whole words. */
static size_t any_size(void)
{
    static const size_t limits[] = {32, 64, 64, 128, 256, 1024, 8192, 65536};
    size_t size = 1 + below(limits[below(8)]);
    return below(2) ? (size + 7) & ~7UL : size;
}

/* Writes the first `length` bytes of a block. Returns whether any from `size` on has changed. */
KEEP static bool fill(volatile unsigned char *block, size_t length, size_t size)
{
    enum style style = below(STYLES);
    uint64_t salt = below(UINT64_MAX);
    bool has_changed = false;
    for (size_t at = 0; at < length; at++) {
        unsigned char letter = "the quick brown fox jumps over a lazy dog, "[(at + salt % 43) % 43];
        unsigned char values[STYLES] = {[ONE_BYTE] = 1 + salt % 255,
                                        [TEXT] = letter,
                                        [STRING] = at + 1 < length ? letter : 0,
                                        [COUNT] = (at / 4 + salt % 1000) >> at % 4 * 8,
                                        [SAME_WORD] = salt >> at % 8 * 8,
                                        [NOISE] = (at + salt) * 0x9e3779b97f4a7c15ULL * (at | 1) >> 56};
        /* A read would bring in a page that the allocator has not touched, so only `measure` makes one. */
        if (at >= size && !strcmp(mode, "measure") && block[at] != values[style])
            has_changed = true;
        block[at] = values[style];
    }
    return has_changed;
}

static inline __attribute__((always_inline)) void *allocate(size_t size)
{
    switch (below(8)) {
    case 0:
        return calloc(1, size);
    case 1:
        /* The block grows, since one that shrinks in place keeps more room than its size tells. */
        return realloc(malloc(1 + below(size)), size);
    default:
        return malloc(size);
    }
}

KEEP static void *make_innocent(size_t size)
{
    return below(16) ? allocate(size) : aligned_alloc(32 << below(5), size);
}

KEEP static void *make_guilty(size_t size)
{
    return allocate(size);
}

/* Some innocent blocks use all their room, as they may once they have asked for it. */
static void churn(uint64_t rounds)
{
    while (rounds--) {
        unsigned char **slot = &slots[below(SLOTS)];
        free(*slot);
        size_t size = below(4) ? any_size() : guilty_size;
        *slot = make_innocent(size);
        size_t length = below(8) ? size : malloc_usable_size(*slot);
        fill(*slot, length < 2048 ? length : 2048, SIZE_MAX);
    }
}

static void *work(void *unused)
{
    churn(below(200));
    unsigned char *guilty = make_guilty(guilty_size);
    churn(below(50));
    size_t reach = 1 + below(below(2) ? 2 : 16);
    bool twin_asks = below(2);
    if (!strcmp(mode, "measure") || (!strcmp(mode, "twin") && twin_asks))
        room = malloc_usable_size(guilty);
    else if (!strcmp(mode, "twin"))
        room = guilty_size;
#ifndef __GLIBC__
    /* musl gives the size itself as the usable one. Its slots end four bytes before a multiple of 16. */
    if (!strcmp(mode, "measure"))
        room = (guilty_size + 4 + 15) / 16 * 16 - 4;
#endif
    size_t length = guilty_size + reach < room ? guilty_size + reach : room;
    bool has_changed = fill(guilty, length, guilty_size);
    if (!strcmp(mode, "measure"))
        fprintf(stderr, "%zu %d\n", room, has_changed);
    churn(below(100));
    /* The others are still live at the exit. */
    if (below(4))
        free(guilty);
    churn(50);
    return unused;
}

int main(int count, char **arguments)
{
    if (count < 3)
        return 2;
    seed = strtoull(arguments[1], NULL, 10) << 32;
    mode = arguments[2];
    room = count > 3 ? strtoull(arguments[3], NULL, 10) : 0;
    guilty_size = any_size();
    pthread_t thread;
    if (below(3))
        work(NULL);
    else if (!pthread_create(&thread, NULL, work, NULL))
        pthread_join(thread, NULL);
    return 0;
}
