/* Uses of jemalloc that depend on its settings or go through mallctl. The argument picks one. */
#include <jemalloc/jemalloc.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCKS 300
#define ROUNDS 40

static int by_numbers;

static void control(const char *name, void *output, size_t output_size, void *input, size_t input_size)
{
    size_t numbers[8], count = 8, *size = output ? &output_size : NULL;
    int error = by_numbers ? mallctlnametomib(name, numbers, &count) ||
                                 mallctlbymib(numbers, count, output, size, input, input_size)
                           : mallctl(name, output, size, input, input_size);
    if (error)
        exit(2);
}

static void fill(void *block, size_t size)
{
    static uint64_t state = 1;
    for (size_t i = 0; i < size / 8; i++)
        ((volatile uint64_t *)block)[i] = state = state * 6364136223846793005UL + 1;
}

/* Correct: each round leaves half of its blocks to a reset or a destruction of their arena. */
static void empty_arenas(const char *how)
{
    for (int round = 1; round < ROUNDS; round++) {
        unsigned arena;
        control("arenas.create", &arena, sizeof(arena), NULL, 0);
        int flags = MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE;
        void *blocks[BLOCKS];
        for (int i = 0; i < BLOCKS; i++) {
            size_t size = 16 + i * round % 500;
            fill(blocks[i] = mallocx(size, flags), size);
        }
        for (int i = 0; i < BLOCKS; i += 2)
            dallocx(blocks[i], flags);
        char name[64];
        snprintf(name, sizeof(name), "arena.%u.%s", arena, how);
        control(name, NULL, 0, NULL, 0);
    }
}

/* Correct: it gets freed blocks back in batches. */
static void allocate_in_batches(void)
{
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = malloc(64);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BLOCKS; i++)
            free(blocks[i]);
        struct {
            void **blocks;
            size_t count, size;
            int flags;
        } request = {blocks, BLOCKS, 64, 0};
        size_t made;
        control("experimental.batch_alloc", &made, sizeof(made), &request, sizeof(request));
        for (int i = 0; i < BLOCKS; i++)
            fill(blocks[i], 64);
    }
}

static __attribute__((noinline)) volatile uint64_t *make_record(void)
{
    return malloc(96);
}

/* Writes to a freed block, and returns that block once it has been handed out again. */
static volatile uint64_t *write_after_free(void)
{
    volatile uint64_t *neighbour = make_record(), *record = make_record();
    neighbour[0] = 1;
    fill((void *)record, 96);
    /* The neighbour shows that the page has stayed in use only if it is measurably older than the free. */
    usleep(1000);
    free((void *)record);
    record[5] = 0x123456789abc;
    /* Reading figures takes no memory, and so excuses nothing. */
    size_t allocated;
    control("stats.allocated", &allocated, sizeof(allocated), NULL, 0);
    return make_record();
}

static __attribute__((noinline)) int follow_field(volatile uint64_t *record)
{
    return *(volatile int *)record[5];
}

int main(int argc, char **argv)
{
    by_numbers = argc > 2;
    if (!strcmp(argv[1], "batch"))
        allocate_in_batches();
    else if (!strcmp(argv[1], "write"))
        write_after_free();
    else if (!strcmp(argv[1], "write_and_crash"))
        return follow_field(write_after_free());
    else if (!strcmp(argv[1], "write_and_die"))
        return write_after_free() && raise(SIGKILL);
    else if (!strcmp(argv[1], "purge"))
        control("arena.0.purge", NULL, 0, NULL, 0);
    else
        empty_arenas(argv[1]);
    return 0;
}
