// The tc_ functions of gperftools, and its MallocExtension.
#pragma once

#include <gperftools/malloc_extension_c.h>
#include <gperftools/tcmalloc.h>

// Its headers declare these only for C++.
void *tc_new(size_t size);
void *tc_newarray(size_t size);
void tc_delete(void *address);
void tc_delete_sized(void *address, size_t size);
void tc_deletearray(void *address);
size_t tc_nallocx(size_t size, int flags);

static void own_thread_begins(void)
{
}

static void own_thread_ends(void)
{
    if (uses(FEATURE_CONTROLS))
        MallocExtension_MarkThreadIdle();
}

static size_t class_size_of(size_t size)
{
    return below(2) ? tc_nallocx(size, 0) : MallocExtension_GetEstimatedAllocatedSize(size);
}

static void own_allocate(struct block *block)
{
    size_t class_size = uses(FEATURE_SIZE_CLASS) ? class_size_of(block->size) : 0;
    switch (below(8)) {
    case 0:
        block->alignment = some_alignment();
        block->address = tc_memalign(block->alignment, block->size);
        return;
    case 1:
        block->form = FORM_NEW;
        block->address = tc_new(block->size);
        break;
    case 2:
        block->form = FORM_NEW_ARRAY;
        block->address = tc_newarray(block->size);
        break;
    case 3:
        block->address = tc_calloc(1, block->size);
        break;
    default:
        block->address = tc_malloc(block->size);
    }
    fill_usable_size(block->address, class_size);
}

static size_t own_usable_size(const struct block *block)
{
    return below(2) ? tc_malloc_size(block->address) : MallocExtension_GetAllocatedSize(block->address);
}

static void own_release(struct block *block)
{
    if (block->form == FORM_NEW_ARRAY)
        tc_deletearray(block->address);
    else if (block->form == FORM_MALLOC)
        tc_free(block->address);
    else if (below(2))
        tc_delete_sized(block->address, block->size);
    else
        tc_delete(block->address);
}

static void own_resize(struct block *block, size_t size)
{
    if (block->form == FORM_MALLOC) {
        *block = (struct block){.address = tc_realloc(block->address, size), .size = size};
        return;
    }
    own_release(block);
    *block = (struct block){.size = size};
    own_allocate(block);
}

static void own_maintain(void)
{
    if (!seldom_uses(FEATURE_CONTROLS))
        return;
    char text[4096];
    switch (below(5)) {
    case 0:
        MallocExtension_MarkThreadIdle();
        break;
    case 1:
        MallocExtension_GetStats(text, sizeof(text));
        break;
    case 2:
        MallocExtension_SetNumericProperty("tcmalloc.aggressive_memory_decommit", below(2));
        break;
    default:
        MallocExtension_ReleaseFreeMemory();
    }
}
