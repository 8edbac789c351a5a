#include "examine/python/pymalloc.h"

#include "arch/processor.h"
#include "examine/python/python_runtime.h"

#define SIZE_CLASSES 32
#define BLOCK_ALIGNMENT 16
#define SMALL_POOL (4 << 10)  /* before 3.10 */
#define LARGE_POOL (16 << 10) /* from 3.10 */

/* The most addresses that are checked for being a type's. */
#define MAX_TYPE_CANDIDATES (1 << 18)
#define LOWEST_POINTER 0x10000

/* CPython's struct pool_header. */
struct pool_header {
    uint32_t used_blocks, padding;
    uint64_t first_free;
    uint64_t next_pool, previous_pool;
    uint32_t arena, size_class;
    uint32_t next_offset;
    uint32_t last_offset; /* the size of the pool less that of one block */
};

/* How every object starts, in a build with the GIL. The others do not use pymalloc. */
struct object_head {
    uint64_t references, type;
};

static struct pool_header header_of(const uint64_t *page)
{
    struct pool_header header;
    memcpy(&header, page, sizeof(header));
    return header;
}

static uint64_t block_size_of(const struct pool_header *header)
{
    return (header->size_class + 1ULL) * BLOCK_ALIGNMENT;
}

uint64_t pymalloc_pool_size(const uint64_t *page, uint64_t address)
{
    struct pool_header header = header_of(page);
    if (header.size_class >= SIZE_CLASSES)
        return 0;
    uint64_t block_size = block_size_of(&header);
    uint64_t pool_size = header.last_offset + block_size;
    if ((pool_size != SMALL_POOL && pool_size != LARGE_POOL) || address % pool_size != 0)
        return 0;
    bool is_next_in_pool = header.next_offset > sizeof(header) && header.next_offset <= pool_size;
    bool is_next_at_block = (header.next_offset - sizeof(header)) % block_size == 0;
    return is_next_in_pool && is_next_at_block ? pool_size : 0;
}

/* Returns the name of the type at that address as a text, or 0 if there is none. */
static uint32_t type_name_at(struct object_census *census, uint64_t type)
{
    if (type % sizeof(uint64_t) != 0 || type < LOWEST_POINTER || type >= processor->user_addresses)
        return 0;
    uint64_t known = map_get(&census->names, type);
    if (known)
        return (uint32_t)(known - 1);
    if (census->names.count >= MAX_TYPE_CANDIDATES)
        return 0;
    uint32_t name = 0;
    /* Reading any other page would make it resident. */
    if (page_reader_state(census->reader, type) & PAGE_RESIDENT)
        name = python_type_name(census->process->examiner->catalog, census->memory,
                                python_version(&census->process->python), type);
    map_put(&census->names, type)->value = name + 1ULL;
    return name;
}

/* Returns the name of the type of the object in a block, or 0 if the block holds something else. */
static uint32_t type_name_of_block(struct object_census *census, uint64_t block, uint64_t size)
{
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX; prefix += PYTHON_OBJECT_ALIGNMENT) {
        if (prefix + sizeof(struct object_head) > size)
            break;
        uint64_t object = block + prefix;
        /* Even an immortal object's count fits in 32 bits, which tells it from a pointer in the prefix. */
        uint64_t references = page_reader_word(census->reader, object);
        if (references == 0 || references > UINT32_MAX)
            continue;
        uint64_t type = page_reader_word(census->reader, object + offsetof(struct object_head, type));
        uint32_t name = type_name_at(census, type);
        if (name)
            return name;
    }
    return 0;
}

/* Sets the flag of each free block, at its offset divided by BLOCK_ALIGNMENT. The list may be changing, so
 * the walk also ends at a link that makes no sense or closes a loop. */
static void find_free_blocks(struct page_reader *reader, uint64_t pool, uint64_t first_free,
                             bool is_free[LARGE_POOL / BLOCK_ALIGNMENT])
{
    uint64_t block = first_free;
    while (block - pool < LARGE_POOL && block % BLOCK_ALIGNMENT == 0) {
        size_t index = (block - pool) / BLOCK_ALIGNMENT;
        if (is_free[index])
            return;
        is_free[index] = true;
        block = page_reader_word(reader, block);
    }
}

void pymalloc_visit_blocks(struct page_reader *reader, uint64_t pool, pymalloc_visitor *visit, void *context)
{
    const uint64_t *page = page_reader_page(reader, pool);
    if (!page || !pymalloc_pool_size(page, pool))
        return;
    struct pool_header header = header_of(page);
    if (header.used_blocks == 0)
        return;
    assert(header.next_offset <= LARGE_POOL);
    bool is_free[LARGE_POOL / BLOCK_ALIGNMENT] = {0};
    find_free_blocks(reader, pool, header.first_free, is_free);

    uint64_t size = block_size_of(&header);
    for (uint64_t offset = sizeof(header); offset < header.next_offset; offset += size)
        if (!is_free[offset / BLOCK_ALIGNMENT])
            visit(context, pool + offset, size);
}

static void count_object(void *context, uint64_t block, uint64_t size)
{
    struct object_census *census = context;
    uint32_t name = type_name_of_block(census, block, size);
    if (name)
        ranked_sums_add(&census->types, name, (struct amount){.blocks = 1, .bytes = size});
}

void pymalloc_count_objects(struct object_census *census, uint64_t pool)
{
    pymalloc_visit_blocks(census->reader, pool, count_object, census);
}

void object_census_free(struct object_census *census)
{
    map_free(&census->names);
    ranked_sums_free(&census->types);
}
