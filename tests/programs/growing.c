/* Ways for a correct program to grow. It prints `ready`, waits for a line, grows, prints `done` and waits
 * again. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define MIB (1L << 20)
#define THREADS 12

static void *blocks[THREADS][4000];
static pthread_barrier_t all_there;
static char *moving;

KEEP static char *map(long size, int flags)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
}

KEEP static void keep_blocks(void)
{
    for (int i = 0; i < 4000; i++)
        blocks[0][i] = memset(malloc(16384), 1, 16384);
}

KEEP static void touch_briefly(void)
{
    for (int i = 0; i < 4; i++)
        munmap(memset(map(128 * MIB, MAP_PRIVATE), 1, 128 * MIB), 128 * MIB);
}

KEEP static void fill_mapping(void)
{
    memset(map(64 * MIB, MAP_PRIVATE), 1, 64 * MIB);
}

KEEP static void populate_mapping(void)
{
    map(64 * MIB, MAP_PRIVATE | MAP_POPULATE);
}

/* It takes longer than the time between two looks at the pages. */
KEEP static void populate_slowly(void)
{
    map(1024 * MIB, MAP_PRIVATE | MAP_POPULATE);
}

KEEP static void fill_huge_pages(void)
{
    char *start = map(64 * MIB, MAP_PRIVATE);
    madvise(start, 64 * MIB, MADV_HUGEPAGE);
    memset(start, 1, 64 * MIB);
}

/* With huge pages, only the first write to each one faults, and that is far from its start. */
KEEP static void fill_huge_pages_backwards(void)
{
    volatile char *start = map(64 * MIB, MAP_PRIVATE);
    madvise((char *)start, 64 * MIB, MADV_HUGEPAGE);
    for (long at = 64 * MIB - 1; at > 0; at -= 4096)
        start[at] = 1;
}

KEEP static void read_into_buffer(void)
{
    read(open("/dev/zero", O_RDONLY), map(64 * MIB, MAP_PRIVATE), 64 * MIB);
}

KEEP static void fill_shared_memory(void)
{
    memset(map(64 * MIB, MAP_SHARED), 1, 64 * MIB);
}

/* Its first 64 MiB are older than the tracing. */
KEEP static void move_and_extend(void)
{
    char *moved = mremap(moving, 64 * MIB, 1024 * MIB, MREMAP_MAYMOVE);
    memset(moved + 64 * MIB, 1, 64 * MIB);
}

KEEP static void read_zeros(void)
{
    volatile char *start = map(256 * MIB, MAP_PRIVATE);
    for (long at = 0; at < 256 * MIB; at += 4096)
        start[at];
}

KEEP static void *use_stack(void *unused)
{
    char local[4 * MIB];
    memset(local, 1, sizeof(local));
    pthread_barrier_wait(&all_there);
    pause();
    return unused;
}

/* Blocks of all sizes, of which some are freed again. */
KEEP static void *use_arena(void *list)
{
    void **mine = list;
    unsigned seed = (unsigned)(mine - blocks[0]);
    for (int i = 0; i < 4000; i++) {
        size_t size = i % 500 == 499 ? 40 * MIB / 100
                      : i % 3        ? rand_r(&seed) % 120
                                     : rand_r(&seed) % (mine == blocks[1] ? 120000 : 9000);
        mine[i] = memset(malloc(size), 1, size);
    }
    for (int i = 0; i < 4000; i++)
        if (rand_r(&seed) % 2)
            free(mine[i]);
    pthread_barrier_wait(&all_there);
    pause();
    return list;
}

static void start_threads(void *(*routine)(void *))
{
    pthread_t thread;
    pthread_barrier_init(&all_there, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&thread, NULL, routine, blocks[i]);
    pthread_barrier_wait(&all_there);
}

KEEP static void write_in_child(void)
{
    memset(moving, 2, 64 * MIB);
}

KEEP static void allocate_and_wait(void)
{
    memset(malloc(24 * MIB), 1, 24 * MIB);
    getchar();
}

KEEP static void allocate_for_ever(void)
{
    for (;; usleep(2000))
        memset(malloc(MIB / 16), 1, MIB / 16), memset(malloc(MIB), 1, MIB);
}

KEEP static void *allocate_once(void)
{
    return malloc(64 * MIB);
}

KEEP static void *allocate_steadily(void)
{
    return malloc(10000);
}

KEEP static void map_and_unmap_half(void)
{
    char *start = mremap(map(8 * MIB, MAP_PRIVATE), 8 * MIB, 32 * MIB, MREMAP_MAYMOVE);
    memset(start, 1, 32 * MIB);
    munmap(start + 8 * MIB, 16 * MIB);
    mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void grow(const char *how)
{
    static const struct {
        const char *name;
        void (*act)(void);
    } ways[] = {{"keep_blocks", keep_blocks},
                {"fill_mapping", fill_mapping},
                {"populate_mapping", populate_mapping},
                {"populate_slowly", populate_slowly},
                {"fill_huge_pages", fill_huge_pages},
                {"fill_huge_pages_backwards", fill_huge_pages_backwards},
                {"read_into_buffer", read_into_buffer},
                {"fill_shared_memory", fill_shared_memory},
                {"move_and_extend", move_and_extend},
                {"touch_briefly", touch_briefly},
                {"read_zeros", read_zeros},
                {"allocate_and_wait", allocate_and_wait},
                {"allocate_for_ever", allocate_for_ever},
                {"map_and_unmap_half", map_and_unmap_half}};
    for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
        if (!strcmp(how, ways[i].name))
            ways[i].act();
    if (!strcmp(how, "use_stack") || !strcmp(how, "use_arena"))
        start_threads(strcmp(how, "use_stack") ? use_arena : use_stack);
    if (!strcmp(how, "write_in_child")) {
        if (fork())
            exit(wait(NULL) < 0);
        usleep(300000);
        write_in_child();
    }
    for (int i = 0; !strcmp(how, "allocate_steadily") && i < 400; i++, usleep(5000))
        blocks[0][i] = i == 200 ? allocate_once() : allocate_steadily();
}

int main(int count, char **arguments)
{
    if (!strcmp(arguments[count - 1], "move_and_extend") || !strcmp(arguments[count - 1], "write_in_child"))
        moving = memset(map(64 * MIB, MAP_PRIVATE), 1, 64 * MIB);
    puts("ready");
    fflush(stdout);
    getchar();
    for (int i = 1; i < count; i++)
        grow(arguments[i]);
#if __GLIBC__ == 2 && __GLIBC_MINOR__ >= 33
    struct mallinfo2 info = mallinfo2();
    printf("mallinfo %zu %zu %zu\n", info.uordblks, info.fordblks, info.hblkhd);
#endif
    puts("done");
    fflush(stdout);
    if (getchar() == 't') {
#ifdef __GLIBC__
        malloc_trim(0);
#endif
        puts("trimmed");
        fflush(stdout);
        pause();
    }
}
