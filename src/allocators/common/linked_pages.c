#include "allocators/common/linked_pages.h"

/* No allocator has more in a page. mimalloc counts them in 16 bits. */
#define MAX_BLOCKS 65536
#define BROKEN_LISTS_IGNORED 4

/* Returns whether the list ends properly. */
static bool mark_free_list(struct linked_pages *pages, struct heap_walk *walk, const struct linked_page *page,
                           uint64_t block)
{
    while (block && heap_walk_step(walk)) {
        uint64_t offset = block - page->start;
        uint64_t index = offset / page->block_size;
        if (index >= page->block_count || offset % page->block_size || pages->is_free.items[index])
            return false;
        pages->is_free.items[index] = true;
        block = heap_walk_word(walk, block);
    }
    return true;
}

void linked_pages_add(struct linked_pages *pages, struct heap_walk *walk, const struct linked_page *page)
{
    if (!page->block_size || !page->block_count || page->block_count > MAX_BLOCKS || !heap_walk_step(walk))
        return;
    vec_reserve(&pages->is_free, page->block_count);
    memset(pages->is_free.items, false, page->block_count);
    for (size_t i = 0; i < COUNT_OF(page->free_lists); i++) {
        if (!page->free_lists[i])
            continue;
        if (mark_free_list(pages, walk, page, page->free_lists[i]))
            pages->sound_lists++;
        else
            pages->broken_lists++;
    }
    for (uint64_t i = 0; i < page->block_count; i++)
        if (!pages->is_free.items[i])
            heap_walk_add_block(walk, page->start + i * page->block_size, page->block_size);
}

void linked_pages_finish(struct linked_pages *pages, struct heap_walk *walk)
{
    if (pages->broken_lists > BROKEN_LISTS_IGNORED + pages->sound_lists)
        walk->copy->problem = "its free lists are encoded or damaged";
    vec_free(&pages->is_free);
}
