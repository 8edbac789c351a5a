// jemalloc's functions that end in "x", with arenas and tcaches of the program's own.
#pragma once

#include <jemalloc/jemalloc.h>
#include <stdint.h>
#include <stdio.h>

// Only one thread at a time may use an explicit tcache.
static __thread unsigned own_arena, own_tcache;

static unsigned create(const char *control)
{
    unsigned index;
    size_t size = sizeof(index);
    if (mallctl(control, &index, &size, NULL, 0))
        exit(1);
    return index;
}

static void control_arena(unsigned arena, const char *action)
{
    char name[64];
    snprintf(name, sizeof(name), "arena.%u.%s", arena, action);
    size_t numbers[4], count = 4;
    if (below(2))
        mallctl(name, NULL, NULL, NULL, 0);
    else if (!mallctlnametomib(name, numbers, &count))
        mallctlbymib(numbers, count, NULL, NULL, NULL, 0);
}

static void own_thread_begins(void)
{
    if (features & FEATURE_HEAPS) {
        own_arena = create("arenas.create");
        own_tcache = create("tcache.create");
    }
}

static void own_thread_ends(void)
{
    if (features & FEATURE_HEAPS)
        mallctl("tcache.destroy", NULL, NULL, &own_tcache, sizeof(own_tcache));
}

static int some_tcache(void)
{
    if (uses(FEATURE_HEAPS))
        return MALLOCX_TCACHE(own_tcache);
    return below(4) ? 0 : MALLOCX_TCACHE_NONE;
}

static int alignment_flag(const struct block *block)
{
    return block->alignment ? MALLOCX_ALIGN(block->alignment) : 0;
}

static int some_flags(const struct block *block)
{
    int flags = some_tcache() | alignment_flag(block);
    if (uses(FEATURE_HEAPS))
        flags |= MALLOCX_ARENA(own_arena);
    return below(8) ? flags : flags | MALLOCX_ZERO;
}

static void own_allocate(struct block *block)
{
    block->alignment = below(8) ? 0 : some_alignment();
    int flags = some_flags(block);
    size_t class_size = uses(FEATURE_SIZE_CLASS) ? nallocx(block->size, flags) : 0;
    block->address = mallocx(block->size, flags);
    fill_usable_size(block->address, class_size);
}

static size_t own_usable_size(const struct block *block)
{
    return below(2) ? sallocx(block->address, 0) : malloc_usable_size(block->address);
}

static void own_resize(struct block *block, size_t size)
{
    if (uses(FEATURE_IN_PLACE)) {
        // Whether it has succeeded or not, it returns the size that the block has now.
        block->size = xallocx(block->address, size, below(2) * below(20000), alignment_flag(block));
        fill_usable_size(block->address, block->size);
        if (block->size >= size)
            return;
    }
    block->size = size;
    block->address = rallocx(block->address, size, some_flags(block));
}

static void own_release(struct block *block)
{
    if (below(2))
        dallocx(block->address, some_tcache());
    else
        sdallocx(block->address, block->size, some_tcache() | alignment_flag(block));
}

static void fill_and_destroy_arena(void)
{
    unsigned arena = create("arenas.create");
    int flags = MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE;
    for (size_t rounds = 1 + below(2); rounds--;) {
        for (size_t count = below(40); count--;) {
            size_t size = 1 + below(500);
            void *address = memset(mallocx(size, flags), (int)below(256), size);
            if (below(2))
                dallocx(address, MALLOCX_TCACHE_NONE);
        }
        control_arena(arena, rounds ? "reset" : "destroy");
    }
}

static void ignore_text(void *unused, const char *text)
{
}

static void own_maintain(void)
{
    if (seldom_uses(FEATURE_DESTROY))
        fill_and_destroy_arena();
    if (!seldom_uses(FEATURE_CONTROLS))
        return;
    uint64_t epoch = 1;
    bool is_enabled = below(2);
    switch (below(6)) {
    case 0:
        mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
        break;
    case 1:
        mallctl("thread.tcache.enabled", NULL, NULL, &is_enabled, sizeof(is_enabled));
        break;
    case 2:
        mallctl("thread.arena", NULL, NULL, &own_arena, sizeof(own_arena));
        break;
    case 3:
        mallctl("epoch", NULL, NULL, &epoch, sizeof(epoch));
        break;
    case 4:
        malloc_stats_print(ignore_text, NULL, "gmdablxeh");
        break;
    default:
        control_arena(own_arena, below(2) ? "purge" : "decay");
    }
}
