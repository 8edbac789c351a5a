/* Google's own TCMalloc, as in MongoDB 8. It shares a name with the one in gperftools, but not the layout:
 * its free blocks hold arrays of indices, whose shape differs between commits, and it has no version to ask
 * for. So its calls are followed, but its heap is not examined. */
#include "allocators/allocator.h"
#include "allocators/function_rows.h"
#include "allocators/google_tcmalloc/statistics.h"
#include "allocators/spare.h"
#include "examine/heap/block_room.h"

/* These forms of operator new take a hint of how often the block will be used, as their last argument. */
#define HINT "12__hot_cold_t"
#define NOTHROW "RKSt9nothrow_t"
#define ALIGNED "St11align_val_t"
#define HINTED_NEW_FORMS(stem)                                                                               \
    ALLOC(stem HINT, "s", THROWS), ALLOC(stem NOTHROW HINT, "s", THROWS),                                    \
        ALLOC(stem ALIGNED HINT, "sa", THROWS), ALLOC(stem ALIGNED NOTHROW HINT, "sa", THROWS)

/* These return a pair of the block and its usable size, of which the first is in the usual register. */
#define SIZE_RETURNING_FORMS(stem, end)                                                                      \
    ALLOC(stem end, "s", THROWS), ALLOC(stem "_hot_cold" end, "s", THROWS),                                  \
        ALLOC(stem "_aligned" end, "sa", THROWS), ALLOC(stem "_aligned_hot_cold" end, "sa", THROWS)

/* The standard functions come with `defines_malloc`. */
static const struct heap_function functions[] = {
    FREE("sdallocx", "p"),
    HINTED_NEW_FORMS("_Znwm"),
    HINTED_NEW_FORMS("_Znam"),
    SIZE_RETURNING_FORMS("tcmalloc_size_returning_operator_new", ""),
    SIZE_RETURNING_FORMS("tcmalloc_size_returning_operator_new", "_nothrow"),
    SIZE_RETURNING_FORMS("__size_returning_new", ""),
    SIZE_QUERY("MallocExtension_Internal_GetAllocatedSize"),
    {0},
};

static const struct allocator_remedy remedies[] = {
    {NULL, "tcmalloc::MallocExtension::ReleaseMemoryToSystem() returns the free pages, and "
           "SetBackgroundReleaseRate() makes its background thread do so. In MongoDB, set the parameter "
           "tcmallocReleaseRate."},
    {0},
};

static const char *const size_class_functions[] = {"nallocx", "tcmalloc_size_returning*", "__size_returning*",
                                                   "*GetEstimatedAllocatedSize", NULL};

const struct allocator_kind google_tcmalloc_allocator = {
    .name = "google-tcmalloc",
    .identity.interfaces = {{.prefix = "",
                             .signatures = {"TCMallocInternalMalloc",
                                            "MallocExtension_Internal_GetOwnership"},
                             .proof = "malloc",
                             .functions = functions}},
    .identity.defines_malloc = true,
    .identity.library = "libtcmalloc",
    .identity.query_function = "MallocExtension_Internal_GetNumericProperty",
    .identity.usable_size_function = "MallocExtension_Internal_GetAllocatedSize",
    .identity.size_class_functions = size_class_functions,
    .identity.internal_prefixes = {"_ZN8tcmalloc17tcmalloc_internal"},

    .traits.keeps_address_space = true,
    .traits.spare_rule = HW_SPARE_EIGHT_CLASSES,
    .traits.heap_areas = HEAP_AREA_UNRESERVED | HEAP_AREA_ANY,

    .blocks.measure_room = block_room_ask,

    .blocks.ask_usage = google_tcmalloc_ask_usage,

    .remedies = remedies,
};
