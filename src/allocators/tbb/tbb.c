/* The scalable allocator of Intel's Threading Building Blocks. Its calls are followed, but nothing is known
 * of its layout, so its heap is not examined. */
#include "allocators/allocator.h"
#include "allocators/function_rows.h"

static const struct heap_function functions[] = {
    ALLOC("scalable_malloc", "s"),
    ALLOC("scalable_calloc", "cs"),
    REALLOC("scalable_realloc", "ps"),
    FREE("scalable_free", "p"),
    ALLOC("scalable_aligned_malloc", "s"),
    REALLOC("scalable_aligned_realloc", "ps"),
    FREE("scalable_aligned_free", "p"),
    ALLOC("scalable_posix_memalign", "o_s"),
    FREE("__TBB_malloc_safer_free", "p", FOREIGN_OK),
    REALLOC("__TBB_malloc_safer_realloc", "ps", FOREIGN_OK),
    REALLOC("__TBB_malloc_safer_aligned_realloc", "ps", FOREIGN_OK),
    SIZE_QUERY("scalable_msize"),
    SIZE_QUERY("__TBB_malloc_safer_msize"),
    SIZE_QUERY("__TBB_malloc_safer_aligned_msize"),
    {0},
};

/* Its C++ exports manage memory pools, whose blocks never reach the functions above. */
static const char *const harmless_exports[] = {"_Z*", "MallocInitializeITT", "scalable_allocation_*", NULL};

const struct allocator_kind tbb_allocator = {
    .name = "tbb",
    .identity.interfaces =
        {{.prefix = "", .signatures = {"scalable_malloc"}, .proof = "scalable_free", .functions = functions}},
    .identity.library = "libtbbmalloc",
    .identity.proxy_library = "libtbbmalloc_proxy",
    .identity.sonames = {"libtbbmalloc.so.2"},
    .identity.internal_prefixes = {"_ZN3rml"},
    .identity.harmless_exports = harmless_exports,
};
