// mimalloc's own functions, with heaps of the program's own.
#pragma once

#include <mimalloc.h>

// Only the thread that has made a heap may allocate from it.
static __thread mi_heap_t *own_heap;

static void own_thread_begins(void)
{
    if (features & FEATURE_HEAPS)
        own_heap = mi_heap_new();
}

// Its blocks stay valid.
static void own_thread_ends(void)
{
    if (features & FEATURE_HEAPS)
        mi_heap_delete(own_heap);
}

static void *allocate_unaligned(size_t size)
{
    if (uses(FEATURE_HEAPS))
        return below(4) ? mi_heap_malloc(own_heap, size) : mi_heap_zalloc(own_heap, size);
    if (size <= MI_SMALL_SIZE_MAX && below(2))
        return mi_malloc_small(size);
    return below(4) ? mi_malloc(size) : mi_calloc(size, 1);
}

static void own_allocate(struct block *block)
{
    if (below(8)) {
        size_t class_size = uses(FEATURE_SIZE_CLASS) ? mi_good_size(block->size) : 0;
        block->address = allocate_unaligned(block->size);
        fill_usable_size(block->address, class_size);
        return;
    }
    block->alignment = some_alignment();
    if (uses(FEATURE_HEAPS))
        block->address = mi_heap_malloc_aligned(own_heap, block->size, block->alignment);
    else
        block->address = mi_zalloc_aligned(block->size, block->alignment);
}

static size_t own_usable_size(const struct block *block)
{
    return below(2) ? mi_usable_size(block->address) : mi_malloc_size(block->address);
}

static void own_resize(struct block *block, size_t size)
{
    block->size = size;
    if (uses(FEATURE_IN_PLACE) && mi_expand(block->address, size))
        return;
    if (block->alignment)
        block->address = mi_realloc_aligned(block->address, size, block->alignment);
    else if (uses(FEATURE_HEAPS))
        block->address = mi_heap_realloc(own_heap, block->address, size);
    else
        block->address = below(2) ? mi_rezalloc(block->address, size) : mi_reallocf(block->address, size);
}

static void own_release(struct block *block)
{
    if (block->alignment)
        mi_free_aligned(block->address, block->alignment);
    else if (below(2))
        mi_free_size(block->address, block->size);
    else
        mi_free(block->address);
}

static void fill_and_destroy_heap(void)
{
    mi_heap_t *heap = mi_heap_new();
    for (size_t count = below(40); count--;) {
        size_t size = 1 + below(500);
        void *address = memset(mi_heap_malloc(heap, size), (int)below(256), size);
        if (below(2))
            mi_free(address);
    }
    mi_heap_destroy(heap);
}

static void own_maintain(void)
{
    if (seldom_uses(FEATURE_DESTROY))
        fill_and_destroy_heap();
    if (!seldom_uses(FEATURE_CONTROLS))
        return;
    if (uses(FEATURE_HEAPS))
        mi_heap_collect(own_heap, below(2));
    else
        mi_collect(below(2));
}
