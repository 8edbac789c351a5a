/* The tcmalloc of gperftools. Blocks of one size class lie side by side with no headers, and free ones are
 * linked through their first word. */
#include "allocators/allocator.h"
#include "allocators/common/size_classes.h"
#include "allocators/function_rows.h"
#include "allocators/spare.h"
#include "allocators/tcmalloc/spans.h"
#include "examine/heap/block_room.h"
#include "examine/heap/vouching.h"

#define TC_NEW_FORMS(stem)                                                                                   \
    ALLOC(stem, "s", THROWS), ALLOC(stem "_nothrow", "s", THROWS), ALLOC(stem "_aligned", "sa", THROWS),     \
        ALLOC(stem "_aligned_nothrow", "sa", THROWS)
#define TC_DELETE_FORMS(stem)                                                                                \
    FREE(stem, "psa"), FREE(stem "_nothrow", "psa"), FREE(stem "_aligned", "psa"),                           \
        FREE(stem "_aligned_nothrow", "psa"), FREE(stem "_sized", "psa"), FREE(stem "_sized_aligned", "psa")

static const struct heap_function functions[] = {
    ALLOC("malloc", "s"),
    ALLOC("malloc_skip_new_handler", "s"),
    ALLOC("calloc", "cs"),
    REALLOC("realloc", "ps"),
    FREE("free", "psa"),
    FREE("cfree", "p"),
    FREE("free_sized", "ps"),
    FREE("free_aligned_sized", "p"),
    SIZE_QUERY("malloc_size"),
    ALLOC("memalign", "as"),
    ALLOC("posix_memalign", "oas"),
    ALLOC("valloc", "s"),
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_WHOLE_PAGES),
    TC_NEW_FORMS("new"),
    TC_NEW_FORMS("newarray"),
    TC_DELETE_FORMS("delete"),
    TC_DELETE_FORMS("deletearray"),
    {0},
};

/* Its C++ classes and its copy of libbacktrace deal in no block that free would take. GetHeapProfile gets
 * its result from malloc, which is probed. */
static const char *const harmless_exports[] = {
    "_Z*",       "Malloc*",   "Heap*",        "GetHeapProfile",   "IsHeapProfilerRunning",
    "Profil*",   "TCMalloc*", "*Valgrind",    "ValgrindSlowdown", "tcmalloc_backtrace_*",
    "mmap",      "mmap64",    "mremap",       "munmap",           "sbrk",
    "mallinfo*", "mallopt",   "malloc_stats", "nallocx",          "*_new_mode",
    "version",   NULL};

static const struct allocator_remedy remedies[] = {
    {NULL, "MallocExtension_ReleaseFreeMemory() returns the free pages. TCMALLOC_RELEASE_RATE=10 makes "
           "tcmalloc return them sooner, and TCMALLOC_AGGRESSIVE_DECOMMIT=1 at once."},
    {0},
};

/* The debug allocator has a header and a trailer around each block, and fills those that are freed. */
static const char *find_build_doubt(const struct elf_file *file)
{
    return build_has_text(file, "memory stomping bug", NULL, 0) ? "it is the debug allocator" : NULL;
}

/* The methods of MallocExtension are virtual, so any of them is in reach of whoever gets its instance. */
static const char *const size_class_functions[] = {"*nallocx", "_ZN15MallocExtension8instanceEv",
                                                   "MallocExtension_Get*AllocatedSize", NULL};

const struct allocator_kind tcmalloc_allocator = {
    .name = "tcmalloc",
    .identity.interfaces =
        {{.prefix = "tc_", .signatures = {"malloc"}, .proof = "newarray", .functions = functions}},
    .identity.defines_malloc = true,
    .identity.library = "libtcmalloc",
    .identity.sonames = {"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"},
    .identity.usable_size_function = "malloc_size",
    .identity.size_class_functions = size_class_functions,
    .identity.internal_prefixes = {"_ZN8tcmalloc"},
    .identity.harmless_exports = harmless_exports,
    .identity.query_function = "MallocExtension_GetNumericProperty",
    .identity.message = "src/tcmalloc.cc",

    .traits.link_size = sizeof(uint64_t),
    .traits.largest_link_size = sizeof(uint64_t),
    .traits.keeps_address_space = true,
    .traits.walk_misses_caches = true,
    .traits.spare_rule = HW_SPARE_EIGHT_CLASSES,
    .traits.heap_areas = HEAP_AREA_UNRESERVED | HEAP_AREA_BRK | HEAP_AREA_ANY,

    .blocks.walk_heap = tcmalloc_walk_heap,
    .blocks.ask_usage = tcmalloc_ask_usage,
    .blocks.measure_room = block_room_ask,
    .blocks.search_for_bad_pointer = size_classes_search_for_bad_pointer,

    .judgement.find_build_doubt = find_build_doubt,
    .judgement.change_rules = size_classes_change_rules,
    .judgement.check_link = size_classes_check_link,

    .remedies = remedies,
};
