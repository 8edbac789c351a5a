/* Stray writes into free memory, under an allocator that links free blocks through their first word. The
 * argument names one. Only the block from make_guilty is ever misused. */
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

/* No block has had the memory behind the guilty one. */
KEEP static void into_new_memory(void)
{
    allocate_until_crash();
    uint64_t *guilty = make_guilty();
    for (size_t word = 0; word <= SIZE / sizeof(*guilty); word++)
        store(guilty, word, BAD_LINK + 2 * word);
    allocate_until_crash();
}

/* This one spares the link, and so does not crash. The first block keeps the page in use. */
KEEP static void behind_link(void)
{
    make_innocent();
    uint64_t *guilty = make_guilty();
    memset(guilty, 1, SIZE);
    free(guilty);
    store(guilty, 4, BAD_LINK);
    allocate_until_crash();
}

int main(int count, char **arguments)
{
    const char *name = count == 2 ? arguments[1] : "";
    if (!strcmp(name, "taken_by_calloc"))
        taken_by_calloc();
    else if (!strcmp(name, "inherited"))
        inherited();
    else if (!strcmp(name, "into_new_memory"))
        into_new_memory();
    else if (!strcmp(name, "behind_link"))
        behind_link();
    else
        return 2;
    return 0;
}
