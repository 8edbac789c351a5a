/* Correct programs that read, copy or change the code of their allocator. The first argument picks one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096UL

static char *code, *code_end, path[512];

/* The mapping that holds malloc. With a static allocator, that is the program's own code. */
static void find_code(void)
{
    char line[1024];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof(line), maps)) {
        sscanf(line, "%p-%p %*s %*s %*s %*s %511s", (void **)&code, (void **)&code_end, path);
        if ((char *)malloc >= code && (char *)malloc < code_end)
            break;
    }
    fclose(maps);
}

static void wait_for_line(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
}

static void *anonymous(void *where, size_t size, int flags)
{
    return mmap(where, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void move_copy_over_code(size_t size)
{
    void *copy = memcpy(anonymous(NULL, size, 0), code, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code);
}

static void map_file_over_code(size_t size)
{
    int fd = memfd_create("code", 0);
    write(fd, code, size);
    mmap(code, size, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, fd, 0);
}

/* The code that this runs on must not be among what it replaces. */
static void copy_code_back(size_t size, int unmaps_first)
{
    char *copy = memcpy((char *)anonymous(NULL, size + PAGE, 0) + 40, code, size);
    if (unmaps_first)
        munmap(code, size);
    memcpy(anonymous(code, size, MAP_FIXED), copy, size);
    mprotect(code, size, PROT_READ | PROT_EXEC);
}

static const char *map_file_as_data(size_t *size)
{
    struct stat status;
    int fd = open(path, O_RDONLY);
    fstat(fd, &status);
    *size = status.st_size;
    return mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
}

static void compare_with_file(const char *mapped, size_t size)
{
    char *stored = malloc(size);
    read(open(path, O_RDONLY), stored, size);
    if (memcmp(mapped, stored, size))
        exit(3);
}

static void protect_page_of(void *function, int protection)
{
    mprotect((void *)((uintptr_t)function & ~(PAGE - 1)), 2 * PAGE, protection | PROT_READ | PROT_EXEC);
}

static void *hooked_calloc(size_t count, size_t size)
{
    return memset(malloc(count * size), 0, count * size);
}

/* Overwrites the start of calloc with `movabs $hooked_calloc, %rax; jmp *%rax`, and some padding. */
static void hook_calloc(void)
{
    unsigned char jump[32] = {0x48, 0xb8, [10] = 0xff, 0xe0};
    void *hook = hooked_calloc;
    memcpy(jump + 2, &hook, sizeof(hook));
    protect_page_of(calloc, PROT_WRITE);
    memcpy(calloc, jump, sizeof(jump));
    protect_page_of(calloc, 0);
}

/* No function of libc takes part, so no probe can tell that this is coming. */
static void move_copy_unannounced(size_t size)
{
    void *copy = memcpy(anonymous(NULL, size, 0), code, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    syscall(SYS_mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code);
}

/* What a JIT compiler does, which concerns no probe. */
static void manage_generated_code(void)
{
    char *area = anonymous(NULL, 4 * PAGE, 0);
    mprotect(area, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    munmap(area + PAGE, PAGE);
    anonymous(area + PAGE, PAGE, MAP_FIXED);
    mremap(area, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, area + 2 * PAGE);
    int fd = open(path, O_RDONLY);
    mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    mmap(NULL, code_end - code, PROT_READ, MAP_SHARED, fd, 0);
}

static void act(const char *how)
{
    size_t size = code_end - code;
    if (!strcmp(how, "mremap"))
        move_copy_over_code(size);
    else if (!strcmp(how, "memfd"))
        map_file_over_code(size);
    else if (!strcmp(how, "copy-back"))
        copy_code_back(size, 0);
    else if (!strcmp(how, "unmap-and-copy-back"))
        copy_code_back(size, 1);
    else if (!strcmp(how, "writable"))
        protect_page_of(calloc, PROT_WRITE);
    else if (!strcmp(how, "hook"))
        hook_calloc();
    else if (!strcmp(how, "unannounced"))
        move_copy_unannounced(size);
    else if (!strcmp(how, "jit"))
        manage_generated_code();
}

/* own_code HOW before|after [double-free]: it acts before or after it has waited for a line. */
int main(int count, char **arguments)
{
    int is_early = !strcmp(arguments[2], "before");
    const char *mapped = NULL;
    size_t size;
    find_code();
    if (!is_early)
        wait_for_line();
    if (!strcmp(arguments[1], "read"))
        mapped = map_file_as_data(&size);
    act(arguments[1]);
    if (is_early)
        wait_for_line();
    if (mapped)
        compare_with_file(mapped, size);
    for (int round = 0; round < 100; round++) {
        void *blocks[8];
        for (int i = 0; i < 8; i++)
            blocks[i] = realloc(calloc(1, 2000), 3000);
        for (int i = 0; i < 8; i++)
            free(blocks[i]);
    }
    if (count > 3) {
        void *block = malloc(24);
        free(block);
        free(block);
    }
    puts("done");
}
