/* The malloc of glibc. include/allocators/glibc.h draws its chunks, and arenas.h its arenas. */
#include <string.h>

#include "allocators/allocator.h"
#include "allocators/function_rows.h"
#include "allocators/glibc/chunk_walk.h"
#include "allocators/glibc/chunks.h"
#include "allocators/glibc/free_lists.h"
#include "allocators/glibc/freed_blocks.h"
#include "allocators/glibc/headers.h"
#include "allocators/glibc/live_blocks.h"
#include "allocators/glibc/usage.h"
#include "allocators/spare.h"
#include "examine/heap/vouching.h"

/* The newest release against whose source and behaviour the rules have been checked. */
#define NEWEST_VERSION "2.43"

/* The standard functions come with `defines_malloc`. */
static const struct heap_function functions[] = {SIZE_QUERY("malloc_usable_size"), {0}};

static uint64_t usable_size(uint64_t size)
{
    return chunk_usable_size(size);
}

static uint64_t decode_link(uint64_t stored, uint64_t place)
{
    return chunk_mangle_link(stored, place);
}

/* The shared library has a banner, which ends as in "stable release version 2.36.". A static program does not
 * say what it was linked with. */
static const char *find_build_doubt(const struct elf_file *file)
{
    static const char label[] = " release version ";
    char banner[256];
    if (!build_has_text(file, "GNU C Library (", banner, sizeof(banner)))
        return NULL;
    char *version = strstr(banner, label);
    if (!version)
        return NULL;
    version += strlen(label);
    /* A snapshot from after a release has a third number, and so sorts behind that release. */
    version[strcspn(version, ",\n")] = '\0';
    return strverscmp(version, NEWEST_VERSION ".") > 0 ? "it is newer than version " NEWEST_VERSION : NULL;
}

const struct allocator_kind glibc_allocator = {
    .name = "glibc",
    .identity.interfaces =
        {{.prefix = "", .signatures = {"__libc_malloc"}, .proof = "malloc_trim", .functions = functions}},
    .identity.is_libc = true,
    .identity.defines_malloc = true,
    .identity.internal_prefixes = {"_int_"},

    .traits.header_size = CHUNK_HEADER_SIZE,
    .traits.link_size = CHUNK_TO_FORWARD_SIZE_LINK - CHUNK_TO_BLOCK,
    .traits.largest_link_size = CHUNK_TO_END_OF_LINKS - CHUNK_TO_BLOCK,
    .traits.spare_rule = HW_SPARE_OF_CHUNK,
    .traits.has_boundary_tags = true,
    .traits.largest_cached_size = TCACHE_LARGEST_BLOCK,
    .traits.avoids_static_data = true,
    .traits.has_malloc_hooks = true,
    .site_flags = HW_SITE_CHUNKS,

    .blocks.usable_size = usable_size,
    .blocks.has_valid_header = glibc_has_valid_header,
    .blocks.decode_link = decode_link,
    .blocks.check_block = glibc_check_block,
    .blocks.check_before_free = glibc_check_before_free,
    .blocks.check_all_headers = glibc_check_all_headers,
    .blocks.check_free_lists = glibc_check_free_lists,
    .blocks.walk_heap = glibc_walk_heap,
    .blocks.survey_heaps = glibc_survey_heaps,
    .blocks.mapped_block_length = glibc_mapped_block_length,
    .blocks.add_dead_memory = glibc_add_dead_memory,

    .judgement.find_build_doubt = find_build_doubt,
    .judgement.word_rules = glibc_word_rules,
    .judgement.change_rules = glibc_change_rules,
    .judgement.check_link = glibc_check_link,
    .judgement.overwrites_fill = glibc_overwrites_fill,
};
