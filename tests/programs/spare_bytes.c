/* spare_bytes SCENARIO...: overflows that do not crash, and correct programs that look much like them. Each
 * scenario runs in a child of its own, and has its blocks from a function of its own name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
/* Every allocator has room for at least four more bytes behind a block of this size. */
#define WHOLE_WORDS 4112
/* A function's probe lies within so many bytes of its start. */
#define COMPARED_CODE 64

static char *volatile kept;

/* musl's first spare byte is an end marker, which it checks itself. So these skip that one. */
KEEP static char *spoil(char *block, size_t size)
{
    memset(block, 'a', size);
    block[size + 1] ^= 0x41;
    return block;
}

KEEP static void freed(void)
{
    free(spoil(malloc(35), 35));
}

/* Only the allocator can tell whether a whole word behind the block is still the block's. */
KEEP static void whole_words(void)
{
    free(spoil(malloc(WHOLE_WORDS), WHOLE_WORDS));
}

KEEP static void left_live(void)
{
    kept = spoil(calloc(1, 51), 51);
}

KEEP static void resized(void)
{
    free(realloc(spoil(realloc(malloc(10), 67), 67), 500));
}

KEEP static void then_crashes(void)
{
    kept = spoil(malloc(83), 83);
    kept = NULL;
    *kept = 1;
}

KEEP static void then_frees_twice(void)
{
    free(spoil(malloc(99), 99));
    kept = malloc(200);
    free(kept);
    free(kept);
}

KEEP static void into_header(void)
{
    char *block = malloc(2000);
    kept = malloc(2000);
    memset(block, 'a', 2016);
}

KEEP static void asks_for_usable_size(void)
{
    for (size_t size = 0; size < 300; size++) {
        char *block = malloc(size);
        memset(block, (int)size + 1, malloc_usable_size(block));
        if (size % 2)
            free(block);
    }
}

static void use_all_room(size_t size)
{
    char *block = malloc(size);
    free(memset(block, (int)(size + (size_t)rand()), malloc_usable_size(block)));
}

/* Asks about every block until the function's code changes, which is when its breakpoint has gone. */
static void ask_until_unprobed(void)
{
    const unsigned char *code = (const unsigned char *)malloc_usable_size;
    unsigned char probed_code[COMPARED_CODE];
    memcpy(probed_code, code, sizeof(probed_code));
    alarm(30);
    for (size_t i = 0; memcmp(code, probed_code, sizeof(probed_code)) == 0; i++)
        use_all_room(i % 300);
}

/* The block that it keeps is older than the probe's removal, and is asked about only after that. */
KEEP static void asks_about_every_block(void)
{
    kept = malloc(35);
    ask_until_unprobed();
    memset(kept, 'e', malloc_usable_size(kept));
    if (fork() > 0)
        wait(NULL);
    asks_for_usable_size();
    puts("unprobed");
}

/* Its question goes unseen for another process's sake, and the block is freed when the probe is back. */
KEEP static void asks_beside_another(void)
{
    int to_parent[2], to_child[2];
    char byte = 0;
    char *block = malloc(35);
    if (pipe(to_parent) || pipe(to_child))
        abort();
    if (fork() == 0) {
        ask_until_unprobed();
        _exit(write(to_parent[1], &byte, 1) != 1 || read(to_child[0], &byte, 1) != 1);
    }
    close(to_parent[1]);
    if (read(to_parent[0], &byte, 1) != 1)
        abort();
    memset(block, 'b', malloc_usable_size(block));
    if (write(to_child[1], &byte, 1) != 1)
        abort();
    wait(NULL);
    free(block);
    puts("unprobed");
}

KEEP static void asks_then_hits_header(void)
{
    ask_until_unprobed();
    into_header();
}

/* In all it asks more often than the others need to, but about only one block in ten. */
KEEP static void asks_seldom(void)
{
    for (size_t i = 0; i < 6000; i++) {
        use_all_room(i % 300);
        for (int j = 0; j < 9; j++)
            free(kept = malloc(20));
    }
    free(spoil(malloc(131), 131));
}

/* The allocator writes to these bytes itself: it clears a link, zeroes a block or copies one. */
KEEP static void stays_inside(void)
{
    for (size_t size = 1; size < 300; size++) {
        free(memset(malloc(size + 16), 'x', size + 16));
        free(memset(malloc(size), 'y', size));
        char *block = memset(calloc(1, size), 'z', size);
        block = memset(realloc(block, size + 3), 'v', size + 3);
        kept = memset(realloc(block, size / 2 + 1), 'w', size / 2 + 1);
    }
}

/* What the parent has been told of a block holds in the child too. */
KEEP static void forks(void)
{
    char *block = malloc(35);
    size_t room = malloc_usable_size(block);
    if (fork() == 0) {
        free(memset(block, 'c', room));
        exit(0);
    }
    wait(NULL);
}

/* The function's name is nowhere in this file, as with an interpreter that gets it from a script. A child
 * knows what its parent has looked up. */
KEEP static void knows_size_class(void)
{
    size_t (*size_class)(size_t, int) = dlsym(RTLD_DEFAULT, getenv("SIZE_CLASS"));
    if (fork() > 0)
        wait(NULL);
    free(memset(malloc(35), 'k', size_class(35, 0)));
}

KEEP static void looks_up_other_name(void)
{
    char name[] = "getpid";
    kept = dlsym(RTLD_DEFAULT, name);
    free(spoil(malloc(115), 115));
}

/* The programs of the script then run in a session whose first program imports malloc_usable_size. */
KEEP static void runs_script(void)
{
    execl("/bin/sh", "sh", "script", NULL);
}

#define SCENARIO(name) {#name, name}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(freed),
        SCENARIO(whole_words),
        SCENARIO(left_live),
        SCENARIO(resized),
        SCENARIO(then_crashes),
        SCENARIO(then_frees_twice),
        SCENARIO(into_header),
        SCENARIO(asks_for_usable_size),
        SCENARIO(stays_inside),
        SCENARIO(forks),
        SCENARIO(knows_size_class),
        SCENARIO(looks_up_other_name),
        SCENARIO(asks_about_every_block),
        SCENARIO(asks_beside_another),
        SCENARIO(asks_then_hits_header),
        SCENARIO(asks_seldom),
        SCENARIO(runs_script),
    };
    for (int i = 1; i < count; i++) {
        size_t found = 0;
        while (strcmp(scenarios[found].name, arguments[i]) != 0)
            found++;
        if (fork() == 0) {
            scenarios[found].run();
            exit(0);
        }
        wait(NULL);
    }
    return 0;
}
