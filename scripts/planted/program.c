/* A program with at most one planted bug, all of whose choices come from its arguments: SEED BUG PLANTED.
 *
 * The guilty block is the only one from make_guilty, so a finding's stack says whether it is right.
 * With PLANTED 0 it does the same work, but stays inside its blocks. EVERY_CALL=1 mixes in aligned blocks and
 * realloc. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define SLOTS 48
#define ROUNDS 400

struct slot {
    unsigned char *bytes;
    size_t size;
};

static uint64_t seed;
static struct slot slots[SLOTS], guilty;
static const char *bug;
static int is_planted;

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

enum style {
    ONE_BYTE,
    TEXT,
    COUNT,
    SAME_WORD,
    NOISE,
    ZEROS,
    STYLES
};

/* Bytes `from` to `to` of what the style would put in an endless block. */
KEEP static void fill(unsigned char *block, long from, long to, enum style style, uint64_t salt)
{
    for (long at = from; at < to; at++) {
        uint64_t place = (uint64_t)(at + 4096), count = place / 4 + salt % 1000;
        unsigned char values[STYLES] = {
            [ONE_BYTE] = 1 + salt % 255,
            [TEXT] = "the quick brown fox jumps over a lazy dog, "[(place + salt % 43) % 43],
            [COUNT] = count >> place % 4 * 8,
            [SAME_WORD] = salt >> place % 8 * 8,
            [NOISE] = (place + salt) * 0x9e3779b97f4a7c15ULL * (place | 1) >> 56};
        ((volatile unsigned char *)block)[at] = values[style];
    }
}

KEEP static void *make_innocent(size_t size)
{

    if (getenv("EVERY_CALL") && !below(3))
        return below(2) ? aligned_alloc(32 << below(5), size) : realloc(malloc(size / 2 + 1), size);
    return below(8) ? malloc(size) : calloc(1, size);
}

KEEP static void *make_guilty(size_t size)
{
    return malloc(size);
}

static void churn(int rounds)
{
    while (rounds--) {
        struct slot *slot = &slots[below(SLOTS)];
        free(slot->bytes);
        slot->size = below(4) ? any_size() : guilty.size;
        slot->bytes = below(5) ? make_innocent(slot->size) : NULL;
        enum style style = below(STYLES);
        uint64_t salt = below(UINT64_MAX);
        if (slot->bytes)
            fill(slot->bytes, 0, slot->size < 2048 ? slot->size : 2048, style, salt);
    }
}

KEEP static void *misbehave(void *unused)
{
    enum style style = below(STYLES);
    uint64_t salt = below(UINT64_MAX);
    long size = guilty.size, reach = 1 + below(below(2) ? 16 : 64), is_whole = below(4);
    long offset = below(2) ? 0 : below(size < 64 || below(2) ? size : 64) & ~7L,
         length = is_whole ? 8 : reach;
    fill(guilty.bytes, 0, size, is_whole ? style : TEXT, salt);
    if (!strcmp(bug, "overflow"))
        fill(guilty.bytes, size, is_planted ? size + reach : size, style, salt);
    else if (!strcmp(bug, "underflow"))
        fill(guilty.bytes, is_planted ? -(1 + reach % 16) : 0, 0, style, salt);
    if (!strcmp(bug, "overflow") || !strcmp(bug, "underflow"))
        return unused;
    free(guilty.bytes);
    if (is_planted && !strcmp(bug, "double-free"))
        free(guilty.bytes);
    else if (is_planted)
        fill(guilty.bytes, offset, offset + length < size ? offset + length : size,
             (style + 1 + salt % 5) % STYLES, salt + 1);
    guilty.bytes = NULL;
    return unused;
}

static void *work(void *unused)
{
    churn(below(100));
    guilty.bytes = make_guilty(guilty.size);
    churn(below(50));
    pthread_t other;
    if (below(4))
        misbehave(NULL);
    else if (!pthread_create(&other, NULL, misbehave, NULL))
        pthread_join(other, NULL);
    churn(below(ROUNDS));
    free(guilty.bytes);
    churn(ROUNDS);
    for (int i = 0; i < SLOTS; i++)
        free(slots[i].bytes);
    return unused;
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    seed = strtoull(arguments[1], NULL, 10) << 32;
    bug = arguments[2];
    is_planted = atoi(arguments[3]);
    guilty.size = any_size();
    /* A broken heap can make an allocator loop for ever. */
    if (is_planted)
        alarm(3);
    pthread_t thread;
    if (below(3))
        work(NULL);
    else if (!pthread_create(&thread, NULL, work, NULL))
        pthread_join(thread, NULL);
    return 0;
}
