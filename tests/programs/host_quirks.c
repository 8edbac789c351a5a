// Correct uses that some version of glibc or mimalloc carries out in its own way.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>

#include "common.h"

// What this version lacks is left out.
#define CALL(name, ...)                                                                                      \
    (dlsym(RTLD_DEFAULT, name) ? ((void *(*)(size_t, size_t))dlsym(RTLD_DEFAULT, name))(__VA_ARGS__) : NULL)

static void newer_functions(void)
{
    for (int i = 0; i < 3; i++) {
        size_t size;
        CALL("mi_free", (size_t)CALL("mi_umalloc", 40, (size_t)&size), 0);
        CALL("mi_free", (size_t)CALL("mi_theap_malloc", (size_t)CALL("mi_theap_get_default", 0, 0), 40), 0);
        if (dlsym(RTLD_DEFAULT, "mi_free_small"))
            CALL("mi_free_small", (size_t)CALL("mi_malloc_small", 40, 0), 0);
        CALL("mi_heap_delete", (size_t)CALL("mi_heap_new", 0, 0), 0);
        CALL("mi_free", (size_t)CALL("mi_realpath", (size_t)".", 0), 0);
        Dl_info of_free, of_pvalloc;
        if (dladdr(dlsym(RTLD_DEFAULT, "free"), &of_free) &&
            dladdr(dlsym(RTLD_DEFAULT, "pvalloc"), &of_pvalloc) && of_free.dli_fbase == of_pvalloc.dli_fbase)
            free(CALL("pvalloc", 100, 0));
    }
}

#if defined(__GLIBC__) && __GLIBC_MINOR__ < 34
static void pass_on(void *block, const void *caller)
{
    __free_hook = NULL;
    free(block);
    __free_hook = pass_on;
}
#endif

static void own_hook(void)
{
#if defined(__GLIBC__) && __GLIBC_MINOR__ < 34
    __free_hook = pass_on;
#endif
    for (int i = 0; i < 3; i++)
        free(malloc(40));
}

// A second libc gets its heap from mmap, which may put it into a gap of the loader's image.
static void (*second_free)(void *);
static void *second_blocks[64];
static void second_libc(void)
{
    for (int i = 0; second_free && i < 64; i++)
        second_free(second_blocks[i]);
}

static void reuse_two_cached_blocks(void)
{
    for (int round = 0; round < 3; round++) {
        void *first = memset(malloc(56), 0, 56), *second = memset(malloc(56), 0, 56);
        free(first);
        free(second);
    }
}

// From 2.32 glibc ends a list with the number of the block's page. Here a later block leaves that behind.
static void word_like_a_link(void)
{
    reuse_two_cached_blocks();
    size_t *lower = malloc(20000), *upper = memset(malloc(20000), 0, 20000), distance = upper - lower;
    free(upper);
    free(lower);
    size_t *over_both = malloc(40000);
    if (distance < 40000 / sizeof(size_t))
        over_both[distance] = (size_t)&over_both[distance] >> 12;
    free(over_both);
    lower = malloc(20000);
    upper = malloc(1000);
    reuse_two_cached_blocks();
    free(upper);
    free(lower);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(newer_functions),
                                                SCENARIO(own_hook),
                                                SCENARIO(second_libc),
                                                SCENARIO(word_like_a_link),
                                                {0}};
#ifdef __GLIBC__
    void *libc = strcmp(arguments[1], "second_libc") ? NULL : dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
    for (int i = 0; libc && i < 64; i++) {
        second_free = dlsym(libc, "free");
        second_blocks[i] = ((void *(*)(size_t))dlsym(libc, "malloc"))(i % 2 ? 100 : 200000);
    }
#endif
    return run_scenario(scenarios, arguments[1]);
}
