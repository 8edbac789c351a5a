// The extensions of glibc and musl. Only glibc has settings.
#pragma once

#include <malloc.h>
#include <stdio.h>

static void own_thread_begins(void)
{
}

static void own_thread_ends(void)
{
}

static void own_allocate(struct block *block)
{
    switch (below(16)) {
    case 0:
        block->address = memalign(some_alignment(), block->size);
        break;
    case 1:
        if (posix_memalign(&block->address, some_alignment(), block->size))
            exit(1);
        break;
    case 2:
        block->address = valloc(block->size);
        break;
#ifdef __GLIBC__
    case 3:
        block->address = pvalloc(block->size);
        fill_usable_size(block->address, (block->size + 4095) / 4096 * 4096);
        break;
#endif
    default:
        block->address = realloc(NULL, block->size);
    }
}

static size_t own_usable_size(const struct block *block)
{
    return malloc_usable_size(block->address);
}

static void own_resize(struct block *block, size_t size)
{
    bool fits = uses(FEATURE_IN_PLACE) && size <= malloc_usable_size(block->address);
    if (!fits)
        block->address = realloc(block->address, size);
    block->size = size;
}

static void own_release(struct block *block)
{
    // glibc frees a block that is resized to nothing, and musl returns a small one.
    free(realloc(block->address, 0));
}

static void own_maintain(void)
{
#ifdef __GLIBC__
    if (!seldom_uses(FEATURE_CONTROLS))
        return;
    switch (below(8)) {
    case 0:
        mallopt(M_MXFAST, (int)below(160));
        break;
    case 1:
        mallopt(M_TRIM_THRESHOLD, 1024 << below(10));
        break;
    case 2:
        mallopt(M_TOP_PAD, 4096 * (int)below(8));
        break;
    case 3:
        mallopt(M_MMAP_THRESHOLD, 1024 << below(10));
        break;
    case 4:
        mallopt(M_PERTURB, below(2) ? (int)below(256) : 0);
        break;
    case 5:
        mallinfo();
        break;
    default:
        malloc_trim(4096 * below(2));
    }
#endif
}
