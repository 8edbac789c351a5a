/* Stray writes into free memory, under an allocator that links free blocks through their first word. The
 * argument names one. Only the block from make_guilty is ever misused. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))
/* A size that is a whole size class, and that the runtime does not use. */
#define SIZE 112
#define BAD_LINK 0x4142434445464749ULL
#define MOST_ALLOCATIONS 2000

KEEP static uint64_t *make_guilty(void)
{
    return malloc(SIZE);
}

KEEP static uint64_t *make_innocent(void)
{
    return memset(malloc(SIZE), 0, SIZE);
}

KEEP static void store(uint64_t *block, size_t word, uint64_t value)
{
    ((volatile uint64_t *)block)[word] = value;
}

/* tcmalloc gives a thread's first few frees back to a shared list, until its own has been allowed to grow. */
static void warm_up(void)
{
    uint64_t *blocks[24];
    for (int round = 0; round < 8; round++) {
        for (size_t i = 0; i < sizeof(blocks) / sizeof(*blocks); i++)
            blocks[i] = make_innocent();
        for (size_t i = 0; i < sizeof(blocks) / sizeof(*blocks); i++)
            free(blocks[i]);
    }
}

static void allocate_until_crash(void)
{
    for (int i = 0; i < MOST_ALLOCATIONS; i++)
        make_innocent();
}

/* calloc wipes the link as it takes the block. */
static void calloc_until(uintptr_t address)
{
    for (int i = 0; i < MOST_ALLOCATIONS; i++)
        if ((uintptr_t)calloc(1, SIZE) == address)
            return;
}

KEEP static uintptr_t spoil_link(void)
{
    warm_up();
    uint64_t *guilty = make_guilty();
    free(guilty);
    store(guilty, 0, BAD_LINK);
    return (uintptr_t)guilty;
}

/* Another call comes between the free and the write. */
KEEP static uintptr_t spoil_link_late(void)
{
    warm_up();
    uint64_t *guilty = make_guilty();
    free(guilty);
    free(malloc(4 * SIZE));
    store(guilty, 0, BAD_LINK);
    return (uintptr_t)guilty;
}

KEEP static void taken_by_calloc(void)
{
    calloc_until(spoil_link());
    allocate_until_crash();
}

/* The bystander is freed while the bad link is the head of the list. */
KEEP static void inherited(void)
{
    uint64_t *bystander = make_innocent();
    calloc_until(spoil_link());
    free(bystander);
    allocate_until_crash();
}

KEEP static void late_and_taken_by_calloc(void)
{
    calloc_until(spoil_link_late());
    allocate_until_crash();
}

KEEP static void late_and_inherited(void)
{
    uint64_t *bystander = make_innocent();
    calloc_until(spoil_link_late());
    free(bystander);
    allocate_until_crash();
}

/* The bystander has just left its place in the table of copies to the guilty block, and needs one again. */
KEEP static void beside_busy_block(void)
{
    warm_up();
    uint64_t *bystander = make_innocent(), *heir = make_innocent(), *guilty = make_guilty();
    /* The first free takes the place that the last allocation has emptied. */
    free(make_innocent());
    uint64_t *filler = malloc(2 * SIZE), *other_filler = malloc(2 * SIZE);
    free(filler);
    free(other_filler);
    free(bystander);
    bystander = make_innocent();
    free(guilty);
    free(bystander);
    store(guilty, 0, BAD_LINK);
    make_innocent();
    make_innocent();
    free(heir);
    allocate_until_crash();
}

/* The block that has overflowed is freed and filled anew before the allocator comes to the link. */
KEEP static void overflow_erased(void)
{
    uint64_t *guilty = make_guilty(), *victim = make_innocent();
    while (victim != guilty + SIZE / sizeof(*guilty)) {
        guilty = make_guilty();
        victim = make_innocent();
    }
    warm_up();
    uint64_t *spacer = make_innocent();
    free(victim);
    free(spacer);
    for (size_t word = 0; word <= SIZE / sizeof(*guilty); word++)
        store(guilty, word, BAD_LINK + 2 * word);
    free(guilty);
    make_innocent();
    allocate_until_crash();
}

/* Two small numbers that together are aligned as a pointer is. */
KEEP static void pair_of_numbers(void)
{
    uint64_t *bystander = make_innocent();
    warm_up();
    uint64_t *guilty = make_guilty();
    free(guilty);
    store(guilty, 0, 1001ULL << 32 | 1000);
    make_innocent();
    free(bystander);
    allocate_until_crash();
}

/* For glibc without a tcache, so that calloc takes from the same list in every version. */
KEEP static void inherited_in_fast_bin(void)
{
    uint64_t *bystander = make_innocent(), *guilty = make_guilty();
    free(guilty);
    store(guilty, 0, BAD_LINK);
    calloc_until((uintptr_t)guilty);
    free(bystander);
    allocate_until_crash();
}

/* No block has had the memory behind the guilty one. */
KEEP static void into_new_memory(void)
{
    allocate_until_crash();
    uint64_t *guilty = make_guilty();
    for (size_t word = 0; word <= SIZE / sizeof(*guilty); word++)
        store(guilty, word, BAD_LINK + 2 * word);
    allocate_until_crash();
}

/* tcmalloc gives a thread only one block of a class at first, then two, and keeps the rest in a shared list.
 * So the allocator meets the link in a block that it has not handed out, while the guilty one is the last
 * that it has. */
KEEP static void into_shared_list(void)
{
    make_innocent();
    make_innocent();
    uint64_t *guilty = make_guilty();
    for (size_t word = 0; word <= SIZE / sizeof(*guilty); word++)
        store(guilty, word, BAD_LINK + 2 * word);
    allocate_until_crash();
}

/* This one spares the link, and so does not crash. One of the other two blocks keeps the page in use. */
KEEP static void behind_link(void)
{
    make_innocent();
    uint64_t *guilty = make_guilty();
    make_innocent();
    memset(guilty, 1, SIZE);
    free(guilty);
    store(guilty, 4, BAD_LINK);
    allocate_until_crash();
}

KEEP static uint64_t *make_guilty_word(void)
{
    return malloc(sizeof(uint64_t));
}

/* The overflow of a block of one word passes through a live one, which is then filled anew, into a free one.
 */
KEEP static void through_words(void)
{
    uint64_t *words[64];
    for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
        words[i] = i % 3 ? malloc(sizeof(uint64_t)) : make_guilty_word();
    for (size_t i = 0; i + 3 < sizeof(words) / sizeof(*words); i += 3) {
        if (words[i + 1] != words[i] + 1 || words[i + 2] != words[i] + 2)
            continue;
        free(words[i + 2]);
        free(malloc(SIZE));
        free(malloc(SIZE));
        store(words[i], 2, BAD_LINK);
        store(words[i + 1], 0, 1);
        break;
    }
    for (int i = 0; i < MOST_ALLOCATIONS; i++)
        words[0] = malloc(sizeof(uint64_t));
}

/* Frees so many blocks that tcmalloc moves some of them to a shared list. They are allocated beforehand. */
#define MANY_BLOCKS 400
static uint64_t *many[MANY_BLOCKS];

/* Returns the guilty block, which is free, with two innocent ones under it in the thread's list. Each has
 * live neighbours. */
KEEP static uint64_t *free_guilty_last(void)
{
    for (int i = 0; i < MANY_BLOCKS; i++)
        many[i] = i == MANY_BLOCKS / 2 ? make_guilty() : make_innocent();
    for (int i = 4; i >= 0; i -= 2) {
        uint64_t **slot = &many[MANY_BLOCKS / 2 + i], *block = *slot;
        *slot = NULL;
        free(block);
        if (!i)
            return block;
    }
    abort();
}

static void free_until_crash(void)
{
    for (int i = 0; i < MANY_BLOCKS; i += 2)
        free(many[i]);
}

/* A null pointer looks like the end of the list, and the block has been used again before anything crashes.
 */
KEEP static void cleared_link(void)
{
    store(free_guilty_last(), 0, 0);
    make_innocent();
    free_until_crash();
}

/* Another call comes between the free and the write, so nothing has seen whose link was cleared. */
KEEP static void cleared_link_late(void)
{
    uint64_t *guilty = free_guilty_last();
    free(malloc(4 * SIZE));
    store(guilty, 0, 0);
    make_innocent();
    free_until_crash();
}

/* calloc has taken an innocent block just before, but that had a sound link as the call began. */
KEEP static void after_calloc(void)
{
    warm_up();
    uint64_t *guilty = make_guilty();
    free(make_innocent());
    calloc(1, SIZE);
    free(guilty);
    store(guilty, 0, BAD_LINK);
    allocate_until_crash();
}

KEEP static void *spoil_word(void *guilty)
{
    free(guilty);
    store(guilty, 0, BAD_LINK);
    return NULL;
}

static void allocate_words_until_crash(void)
{
    for (int i = 0; i < MOST_ALLOCATIONS; i++)
        store(malloc(sizeof(uint64_t)), 0, 0);
}

KEEP static void stale_word(void)
{
    allocate_words_until_crash();
    spoil_word(make_guilty_word());
    allocate_words_until_crash();
}

/* The thread makes no call after its free. */
KEEP static void stale_word_in_ended_thread(void)
{
    allocate_words_until_crash();
    pthread_t thread;
    if (!pthread_create(&thread, NULL, spoil_word, make_guilty_word()))
        pthread_join(thread, NULL);
    allocate_words_until_crash();
}

#define SCENARIO(function) {#function, function}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(taken_by_calloc),
        SCENARIO(inherited),
        SCENARIO(late_and_taken_by_calloc),
        SCENARIO(late_and_inherited),
        SCENARIO(beside_busy_block),
        SCENARIO(overflow_erased),
        SCENARIO(pair_of_numbers),
        SCENARIO(into_new_memory),
        SCENARIO(behind_link),
        SCENARIO(inherited_in_fast_bin),
        SCENARIO(through_words),
        SCENARIO(into_shared_list),
        SCENARIO(cleared_link),
        SCENARIO(cleared_link_late),
        SCENARIO(after_calloc),
        SCENARIO(stale_word),
        SCENARIO(stale_word_in_ended_thread),
    };
    for (size_t i = 0; count == 2 && i < sizeof(scenarios) / sizeof(*scenarios); i++) {
        if (!strcmp(arguments[1], scenarios[i].name)) {
            scenarios[i].run();
            return 0;
        }
    }
    return 2;
}
