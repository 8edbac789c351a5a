// Faults and grows while another thread keeps the memory map locked nearly all the time.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include "common.h"

#define AREA_SIZE (16 << 20)
#define BLOCK_SIZE 4000

static volatile int is_locking, is_done;

/* mprotect holds the lock for writing while it goes through the pages. */
static void *lock_map(void *unused)
{
    char *area = mmap(NULL, AREA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(area, AREA_SIZE, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < AREA_SIZE; at += 4096)
        (void)*(volatile char *)(area + at);
    while (!is_done) {
        mprotect(area, AREA_SIZE, PROT_NONE);
        mprotect(area, AREA_SIZE, PROT_READ);
        is_locking = 1;
    }
    return NULL;
}

static void start_locking(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, lock_map, NULL);
    while (!is_locking)
        usleep(1000);
}

static void short_file(void)
{
    int file = open("table.bin", O_RDWR | O_CREAT, 0600);
    volatile char *table = mmap(NULL, 4096, PROT_READ, MAP_SHARED, file, 0);
    start_locking();
    (void)table[0];
}

KEEP static void make_temporary(void)
{
    free(memset(malloc(4 * BLOCK_SIZE), 1, 4 * BLOCK_SIZE));
}

KEEP static void *keep_block(void)
{
    return memset(malloc(BLOCK_SIZE), 2, BLOCK_SIZE);
}

static void *grow(void *unused)
{
    for (int i = 0; i < 10000; i++) {
        make_temporary();
        keep_block();
    }
    return NULL;
}

/* A thread's arena is a mapping, unlike the main one. */
static void grow_in_thread(void)
{
    start_locking();
    pthread_t thread;
    pthread_create(&thread, NULL, grow, NULL);
    pthread_join(thread, NULL);
    is_done = 1;
    puts("done");
    fflush(stdout);
    getchar();
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(short_file), SCENARIO(grow_in_thread), {0}};
    return run_scenario(scenarios, arguments[1]);
}
