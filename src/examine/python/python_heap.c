#include "examine/python/python_heap.h"

#include "examine/memory/present_pages.h"
#include "examine/python/pymalloc.h"
#include "examine/python/python_runtime.h"

#define WORD_SIZE sizeof(uint64_t)
#define HEAD_SIZE (2 * WORD_SIZE)
#define OBJECT_HEADER_SIZE (2 * WORD_SIZE)
/* The hooks of PYTHONMALLOC=debug and -X dev put this much before what they hand out. */
#define DEBUG_PREFIX 16
#define LAST_OBJECT_OFFSET (PYTHON_LONGEST_PREFIX + DEBUG_PREFIX)

static void add_pooled_block(void *context, uint64_t block, uint64_t size)
{
    struct python_heap *heap = context;
    vec_push(&heap->pooled_blocks, (struct address_range){block, block + size});
}

static void find_pools(struct python_heap *heap, struct address_range range)
{
    uint64_t at = range.start;
    while (at < range.end) {
        const uint64_t *page = page_reader_page(heap->reader, at);
        uint64_t size = page ? pymalloc_pool_size(page, at) : 0;
        if (size) {
            vec_push(&heap->pools, (struct address_range){at, at + size});
            pymalloc_visit_blocks(heap->reader, at, add_pooled_block, heap);
        }
        at += size ? size : HW_PAGE;
    }
}

static void find_pools_in_area(struct python_heap *heap, struct target *memory,
                               const struct memory_area *area)
{
    struct present_pages present = present_pages_find(memory, area);
    vec_each(range, &present.ranges)
        find_pools(heap, *range);
    vec_free(&present.ranges);
}

/* pymalloc gets its arenas from mmap. */
static bool may_hold_pools(const struct memory_area *area)
{
    bool is_anonymous = !area->inode && !area->is_shared && !area->is_device;
    return is_anonymous && area->is_writable && (area->anonymous || area->swapped) &&
           strcmp(area->path, "[heap]") != 0;
}

struct python_heap *python_heap_open(struct examined_process *process, struct target *memory,
                                     struct page_reader *reader, const struct area_list *areas)
{
    if (!python_has_interpreter(&process->python))
        return NULL;
    struct python_heap *heap = must_alloc(sizeof(*heap));
    heap->reader = reader;
    heap->memory = present_memory_open(memory, reader, areas, &process->image);
    heap->objects = python_reader_of(present_memory_target(heap->memory), python_version(&process->python));
    /* The work is bounded by the number of blocks. */
    heap->objects.words_left = UINT64_MAX;
    vec_each(area, &areas->areas)
        if (may_hold_pools(area))
            find_pools_in_area(heap, memory, area);
    return heap;
}

void python_heap_close(struct python_heap *heap)
{
    if (!heap)
        return;
    python_reader_free(&heap->objects);
    present_memory_close(heap->memory);
    vec_free(&heap->pools);
    vec_free(&heap->pooled_blocks);
    free(heap);
}

/* Returns the type of an object that lies at `offset` in the block, just where its type would put it. */
static const struct python_type *type_at_offset(struct python_heap *heap, struct address_range block,
                                                uint64_t offset)
{
    if (block.start + offset + OBJECT_HEADER_SIZE > block.end)
        return NULL;
    const struct python_type *type = python_object_type(&heap->objects, block.start + offset);
    if (!type || (offset != type->prefix && offset != type->prefix + DEBUG_PREFIX))
        return NULL;
    return type;
}

struct block_object python_heap_object_in(struct python_heap *heap, struct address_range block)
{
    for (uint64_t offset = 0; offset <= LAST_OBJECT_OFFSET; offset += PYTHON_OBJECT_ALIGNMENT) {
        const struct python_type *type = type_at_offset(heap, block, offset);
        uint32_t references = type ? python_reference_count(&heap->objects, block.start + offset) : 0;
        if (references)
            return (struct block_object){block.start + offset, references, type};
    }
    return (struct block_object){0};
}

/* Whether the next head points back at this one. */
static bool is_linked(struct python_heap *heap, uint64_t head)
{
    uint64_t next = python_link_target(page_reader_word(heap->reader, head));
    if (next < HW_PAGE || next % WORD_SIZE != 0)
        return false;
    return python_link_target(python_word(&heap->objects, next + WORD_SIZE)) == head;
}

uint64_t python_heap_head_in(struct python_heap *heap, struct address_range block)
{
    for (uint64_t offset = HEAD_SIZE; offset <= LAST_OBJECT_OFFSET; offset += PYTHON_OBJECT_ALIGNMENT) {
        uint64_t head = block.start + offset - HEAD_SIZE;
        if (block.start + offset + OBJECT_HEADER_SIZE > block.end || !is_linked(heap, head))
            continue;
        const struct python_type *type = type_at_offset(heap, block, offset);
        if (type && type->flags & PYTHON_IS_COLLECTED)
            return head;
    }
    return 0;
}
