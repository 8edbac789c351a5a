/* glibc's malloc. */
#include "allocators/allocator.h"
#include "allocators/function_rows.h"

/* The standard functions come with `defines_malloc`. */
static const struct heap_function functions[] = {SIZE_QUERY("malloc_usable_size"), {0}};

const struct allocator_kind glibc_allocator = {
    .name = "glibc",
    .identity.interfaces =
        {{.prefix = "", .signatures = {"__libc_malloc"}, .proof = "malloc_trim", .functions = functions}},
    .identity.is_libc = true,
    .identity.defines_malloc = true,
    .identity.internal_prefixes = {"_int_"},

    .traits.header_size = 8,
    .traits.link_size = 16,
    .traits.largest_link_size = 32,
    .traits.has_boundary_tags = true,
    .traits.largest_cached_size = 1032,
    .traits.avoids_static_data = true,
    .traits.has_malloc_hooks = true,
    .site_flags = HW_SITE_GLIBC_CHUNKS,
};
