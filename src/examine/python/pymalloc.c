#include "examine/python/pymalloc.h"

#include "arch/processor.h"
#include "examine/python/python_runtime.h"

#define POOL_HEADER 48
#define SIZE_CLASSES 32
/* From 3.10. */
#define LARGE_POOL (16 << 10)
/* The collector's links, and an instance's dictionary, may come before an object. */
#define LONGEST_PREFIX 32
#define MAX_CANDIDATES (1 << 18)
#define LEAST_POINTER 0x10000

struct pool_header {
    uint64_t used, first_free, next, previous;
    uint32_t arena, size_class, next_offset, last_offset;
};

static struct pool_header header_of(const uint64_t *page)
{
    struct pool_header header;
    memcpy(&header, page, sizeof(header));
    return header;
}

uint64_t pymalloc_pool_size(const uint64_t *page, uint64_t address)
{
    struct pool_header pool = header_of(page);
    uint64_t size = 16 * (pool.size_class + 1ULL), whole = pool.last_offset + size;
    bool is_pool = pool.size_class < SIZE_CLASSES && (whole == HW_PAGE || whole == LARGE_POOL) &&
                   address % whole == 0 && pool.next_offset > POOL_HEADER && pool.next_offset <= whole &&
                   (pool.next_offset - POOL_HEADER) % size == 0;
    return is_pool ? whole : 0;
}

static uint32_t name_of(struct object_census *census, uint64_t type)
{
    if (type % 8 || type < LEAST_POINTER || type >= processor->user_addresses)
        return 0;
    if (!map_get(&census->names, type) && census->names.count < MAX_CANDIDATES) {
        uint32_t name = page_reader_state(census->reader, type) & PAGE_RESIDENT
                            ? python_type_name(census->process->examiner->catalog, census->memory,
                                               python_version(&census->process->python), type)
                            : 0;
        map_put(&census->names, type)->value = name + 1ULL;
    }
    return (uint32_t)MAX(map_get(&census->names, type), 1) - 1;
}

/* A count of references comes first, and is no pointer. That of an immortal object is 32 bits. */
static uint32_t type_of_block(struct object_census *census, uint64_t block, uint64_t size)
{
    for (uint64_t object = block; object <= block + LONGEST_PREFIX && object + 16 <= block + size;
         object += 16) {
        uint64_t references = page_reader_word(census->reader, object);
        uint32_t name = references && references <= UINT32_MAX
                            ? name_of(census, page_reader_word(census->reader, object + 8))
                            : 0;
        if (name)
            return name;
    }
    return 0;
}

void pymalloc_count_objects(struct object_census *census, uint64_t pool)
{
    const uint64_t *page = page_reader_page(census->reader, pool);
    if (!page || !pymalloc_pool_size(page, pool) || !(uint32_t)page[0])
        return;
    struct pool_header header = header_of(page);
    uint64_t size = 16 * (header.size_class + 1ULL);
    bool is_free[LARGE_POOL / 16] = {0};
    for (uint64_t block = header.first_free;
         block - pool < LARGE_POOL && block % 16 == 0 && !is_free[(block - pool) / 16];
         block = page_reader_word(census->reader, block))
        is_free[(block - pool) / 16] = true;
    for (uint64_t at = POOL_HEADER; at < header.next_offset; at += size) {
        uint32_t name = is_free[at / 16] ? 0 : type_of_block(census, pool + at, size);
        if (name)
            ranked_sums_add(&census->types, name, (struct amount){1, size});
    }
}

void object_census_free(struct object_census *census)
{
    map_free(&census->names);
    ranked_sums_free(&census->types);
}
