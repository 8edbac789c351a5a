#include "allocators/allocator.h"

#include <assert.h>
#include <string.h>

/* The list of allocators. Each NAME stands for `NAME_allocator` in NAME/NAME.c. The order matters where one
 * file holds several: the standard names, such as `malloc`, go to the first that can claim them. */
#define ALLOCATORS(each)                                                                                     \
    each(tcmalloc) each(google_tcmalloc) each(jemalloc) each(mimalloc) each(tbb) each(glibc) each(musl)      \
        each(cuda) each(pytorch) each(tensorflow)

#define DECLARE(name) extern const struct allocator_kind name##_allocator;
ALLOCATORS(DECLARE)

#define ADDRESS_OF(name) &name##_allocator,
const struct allocator_kind *const allocator_kinds[] = {ALLOCATORS(ADDRESS_OF) NULL};

static_assert(COUNT_OF(allocator_kinds) <= MAX_ALLOCATOR_KINDS, "arrays have an item for each number");

size_t allocator_kind_count(void)
{
    return COUNT_OF(allocator_kinds) - 1;
}

const struct allocator_kind *allocator_kind_named(const char *name)
{
    static const struct allocator_kind unknown = {.name = ""};
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if (!strcmp((*kind)->name, name))
            return *kind;
    return &unknown;
}

const struct allocator_kind *allocator_kind_of(const struct catalog *catalog, uint32_t allocator)
{
    assert(allocator < catalog->allocators.count);
    return allocator_kind_named(catalog_allocator_name(catalog, allocator));
}

size_t allocator_kind_number(const struct allocator_kind *kind)
{
    for (size_t i = 0; allocator_kinds[i]; i++)
        if (allocator_kinds[i] == kind)
            return i + 1;
    assert(!kind);
    return 0;
}

const struct allocator_kind *allocator_kind_by_number(size_t number)
{
    if (number == 0 || number > allocator_kind_count())
        return NULL;
    return allocator_kinds[number - 1];
}

uint64_t allocator_usable_size(const struct allocator_kind *kind, uint64_t size)
{
    return kind->blocks.usable_size ? kind->blocks.usable_size(size) : size;
}

uint64_t allocator_block_stride(const struct allocator_kind *kind, uint64_t size)
{
    if (!kind->traits.has_boundary_tags)
        return size;
    return allocator_usable_size(kind, size) + kind->traits.header_size;
}

bool allocator_accepts_header(const struct allocator_kind *kind, struct target *memory, uint64_t address)
{
    return !kind->blocks.has_valid_header || kind->blocks.has_valid_header(memory, address);
}

bool allocator_has_link_stacks(const struct allocator_kind *kind)
{
    return kind->traits.link_size && !kind->traits.header_size && !kind->traits.frees_to_other_list;
}

bool allocator_judges_freed_blocks(const struct allocator_kind *kind)
{
    return kind && kind->judgement.change_rules;
}
