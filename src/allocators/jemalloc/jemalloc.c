/* jemalloc, with whatever prefix it was built. Blocks of one size class lie side by side with no headers. It
 * keeps track of free blocks elsewhere, and so writes nothing into them. */
#include "allocators/allocator.h"
#include "allocators/common/size_classes.h"
#include "allocators/function_rows.h"
#include "allocators/jemalloc/controls.h"
#include "allocators/jemalloc/extents.h"
#include "allocators/spare.h"
#include "examine/heap/block_room.h"

static const struct heap_function functions[] = {
    ALLOC("malloc", "s"),
    ALLOC("calloc", "cs"),
    REALLOC("realloc", "ps"),
    FREE("free", "psa"),
    ALLOC("memalign", "as"),
    ALLOC("aligned_alloc", "as"),
    ALLOC("posix_memalign", "oas"),
    ALLOC("valloc", "s"),
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_WHOLE_PAGES),
    ALLOC("mallocx", "s"),
    SIZE_QUERY("xallocx"),
    SIZE_QUERY("sallocx"),
    SIZE_QUERY("malloc_usable_size"),
    REALLOC("rallocx", "ps"),
    FREE("dallocx", "p"),
    FREE("sdallocx", "p"),
    FREE("free_sized", "p"),
    FREE("free_aligned_sized", "p"),
    CONTROL("mallctl", "pc__s"),
    CONTROL("mallctlbymib", "__c__s"),
    CONTROL("malloc_stats_print", ""),
    /* Redis's additions. */
    ALLOC("malloc_with_usize", "s"),
    ALLOC("calloc_with_usize", "cs"),
    REALLOC("realloc_with_usize", "ps"),
    FREE("free_with_usize", "p"),
    {0},
};

static const char *const harmless_exports[] = {"mallctlnametomib", "mallctlmibnametomib", "nallocx",
                                               "get_defrag_hint", NULL};

static const struct allocator_remedy remedies[] = {
    {"libarrow", "pyarrow.jemalloc_memory_pool().release_unused() returns it, and "
                 "pyarrow.jemalloc_set_decay_ms(0) makes that prompt."},
    {"libduckdb", "SET allocator_background_threads = true makes DuckDB return it while it is idle."},
    {"_duckdb", "SET allocator_background_threads = true makes DuckDB return it while it is idle."},
    {NULL, "jemalloc returns free pages only while it is being called. MALLOC_CONF=background_thread:true "
           "makes it do so when idle too, and dirty_decay_ms:0 at once."},
    {0},
};

static const char *const size_class_functions[] = {"*nallocx", "*_with_usize", "smallocx*", NULL};

const struct allocator_kind jemalloc_allocator = {
    .name = "jemalloc",
    .identity.interfaces = {{.signatures = {"dallocx", "sdallocx"}, .functions = functions}},
    .identity.defines_malloc = true,
    .identity.library = "libjemalloc",
    .identity.sonames = {"libjemalloc.so.2"},
    .identity.usable_size_function = "malloc_usable_size",
    .identity.size_class_functions = size_class_functions,
    .identity.internal_prefixes = {"je_"},
    .identity.harmless_exports = harmless_exports,
    .identity.private_function = "arena_malloc_hard",
    .identity.query_function = "mallctl",
    .identity.slow_path = "je_malloc_default",
    .identity.message = "<jemalloc>: ",

    .traits.keeps_address_space = true,
    .traits.spare_rule = HW_SPARE_FOUR_CLASSES,
    .traits.heap_areas = HEAP_AREA_UNRESERVED | HEAP_AREA_ANY,
    .site_flags = HW_SITE_HAS_SETTINGS,

    .blocks.walk_heap = jemalloc_walk_heap,
    .blocks.measure_room = block_room_ask,
    .blocks.search_for_bad_pointer = size_classes_search_for_bad_pointer,

    .judgement.find_doubt = jemalloc_find_doubt,
    .judgement.control_effect = jemalloc_control_effect,
    .judgement.change_rules = size_classes_change_rules,

    .remedies = remedies,
};
