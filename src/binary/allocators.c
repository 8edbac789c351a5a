#include <string.h>

#include "base/text.h"
#include "binary/symbols.h"

#define ALLOC(symbol, letters, ...)                                                                          \
    {                                                                                                        \
        .name = symbol, .role = HW_ROLE_ALLOC, .arguments = letters, __VA_ARGS__                             \
    }
#define REALLOC(symbol, letters, ...)                                                                        \
    {                                                                                                        \
        .name = symbol, .role = HW_ROLE_REALLOC, .arguments = letters, __VA_ARGS__                           \
    }
#define FREE(symbol, letters, ...)                                                                           \
    {                                                                                                        \
        .name = symbol, .role = HW_ROLE_FREE, .arguments = letters, __VA_ARGS__                              \
    }
#define THROWS .may_throw = true
#define TWIN .has_heap_twin = true
#define FOREIGN_OK .site_flags = HW_SITE_FOREIGN_OK

#define COMMON_C_FORMS                                                                                       \
    ALLOC("malloc", "s"), ALLOC("calloc", "cs"), REALLOC("realloc", "ps"), FREE("free", "ps"),               \
        ALLOC("memalign", "_s"), ALLOC("aligned_alloc", "_s"), ALLOC("posix_memalign", "o_s"),               \
        ALLOC("valloc", "s")

/* No reallocarray: every libc passes it on to whichever realloc the process uses. A free takes its second
 * argument along because libstdc++'s sized delete jumps to it with the size still there. */
const struct heap_function standard_c_functions[] = {
    COMMON_C_FORMS,
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_WHOLE_PAGES),
    FREE("free_sized", "p"),
    FREE("free_aligned_sized", "p"),
    {0},
};

#define NOTHROW "RKSt9nothrow_t"
#define ALIGNED "St11align_val_t"
#define NEW_FORMS(stem)                                                                                      \
    ALLOC(stem, "s", THROWS), ALLOC(stem NOTHROW, "s", THROWS), ALLOC(stem ALIGNED, "s", THROWS),            \
        ALLOC(stem ALIGNED NOTHROW, "s", THROWS)
#define DELETE_FORMS(stem)                                                                                   \
    FREE(stem, "ps"), FREE(stem NOTHROW, "p"), FREE(stem ALIGNED, "p"), FREE(stem ALIGNED NOTHROW, "p"),     \
        FREE(stem "m", "ps"), FREE(stem "m" ALIGNED, "ps")

const struct heap_function standard_cxx_functions[] = {
    NEW_FORMS("_Znwm"), NEW_FORMS("_Znam"), DELETE_FORMS("_ZdlPv"), DELETE_FORMS("_ZdaPv"), {0},
};

#define TC_NEW_FORMS(stem)                                                                                   \
    ALLOC(stem, "s", THROWS), ALLOC(stem "_nothrow", "s", THROWS), ALLOC(stem "_aligned", "s", THROWS),      \
        ALLOC(stem "_aligned_nothrow", "s", THROWS)
#define TC_DELETE_FORMS(stem)                                                                                \
    FREE(stem, "ps"), FREE(stem "_nothrow", "p"), FREE(stem "_aligned", "p"),                                \
        FREE(stem "_aligned_nothrow", "p"), FREE(stem "_sized", "ps"), FREE(stem "_sized_aligned", "ps")

static const struct heap_function tcmalloc_functions[] = {
    ALLOC("malloc", "s"),
    ALLOC("malloc_skip_new_handler", "s"),
    ALLOC("calloc", "cs"),
    REALLOC("realloc", "ps"),
    FREE("free", "ps"),
    FREE("cfree", "p"),
    FREE("free_sized", "ps"),
    ALLOC("memalign", "_s"),
    ALLOC("posix_memalign", "o_s"),
    ALLOC("valloc", "s"),
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_WHOLE_PAGES),
    TC_NEW_FORMS("new"),
    TC_NEW_FORMS("newarray"),
    TC_DELETE_FORMS("delete"),
    TC_DELETE_FORMS("deletearray"),
    {0},
};

static const struct heap_function jemalloc_functions[] = {
    ALLOC("malloc", "s"),
    ALLOC("calloc", "cs"),
    REALLOC("realloc", "ps"),
    FREE("free", "ps"),
    ALLOC("memalign", "_s"),
    ALLOC("aligned_alloc", "_s"),
    ALLOC("posix_memalign", "o_s"),
    ALLOC("valloc", "s"),
    ALLOC("mallocx", "s"),
    REALLOC("rallocx", "ps"),
    FREE("dallocx", "p"),
    FREE("sdallocx", "p"),
    FREE("free_sized", "p"),
    FREE("free_aligned_sized", "p"),
    /* Redis's additions. */
    ALLOC("malloc_with_usize", "s"),
    ALLOC("calloc_with_usize", "cs"),
    REALLOC("realloc_with_usize", "ps"),
    FREE("free_with_usize", "p"),
    {0},
};

#define MI_ALIGNED_FORMS(form, stem, letters)                                                                \
    form(stem, letters, TWIN), form(stem "_aligned", letters, TWIN), form(stem "_aligned_at", letters, TWIN)

static const struct heap_function mimalloc_functions[] = {
    MI_ALIGNED_FORMS(ALLOC, "malloc", "s"),
    MI_ALIGNED_FORMS(ALLOC, "zalloc", "s"),
    MI_ALIGNED_FORMS(ALLOC, "calloc", "cs"),
    MI_ALIGNED_FORMS(REALLOC, "realloc", "ps"),
    MI_ALIGNED_FORMS(REALLOC, "rezalloc", "ps"),
    MI_ALIGNED_FORMS(REALLOC, "recalloc", "pcs"),
    ALLOC("mallocn", "cs", TWIN),
    ALLOC("malloc_small", "s", TWIN),
    ALLOC("zalloc_small", "s"),
    ALLOC("strdup", "", TWIN),
    ALLOC("strndup", "", TWIN),
    ALLOC("wcsdup", ""),
    ALLOC("mbsdup", ""),
    REALLOC("reallocn", "pcs", TWIN),
    REALLOC("reallocf", "ps", TWIN, .site_flags = HW_SITE_FREES_ON_FAILURE),
    REALLOC("reallocarray", "pcs"),
    REALLOC("aligned_recalloc", "pcs"),
    REALLOC("aligned_offset_recalloc", "pcs"),
    ALLOC("memalign", "_s"),
    ALLOC("aligned_alloc", "_s"),
    ALLOC("posix_memalign", "o_s"),
    ALLOC("valloc", "s"),
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_WHOLE_PAGES),
    ALLOC("new", "s", THROWS),
    ALLOC("new_nothrow", "s", THROWS),
    ALLOC("new_aligned", "s", THROWS),
    ALLOC("new_aligned_nothrow", "s", THROWS),
    ALLOC("new_n", "cs", THROWS),
    ALLOC("heap_alloc_new", "_s", THROWS),
    ALLOC("heap_alloc_new_n", "_cs", THROWS),
    REALLOC("new_realloc", "ps", THROWS),
    REALLOC("new_reallocn", "pcs", THROWS),
    FREE("free", "ps"),
    FREE("cfree", "p", FOREIGN_OK),
    FREE("free_size", "ps"),
    FREE("free_aligned", "p"),
    FREE("free_size_aligned", "ps"),
    {0},
};

static const struct heap_function tbb_functions[] = {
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
    {0},
};

/* No return probes: the driver reaches cancellation points. The driver's own functions also make blocks
 * that cudaFree takes, so a pointer that we do not know is no error. */
static const struct heap_function cuda_functions[] = {
    ALLOC("Malloc", "os", THROWS),
    ALLOC("MallocHost", "os", THROWS),
    ALLOC("HostAlloc", "os", THROWS),
    ALLOC("MallocManaged", "os", THROWS),
    ALLOC("MallocPitch", "o_sc", THROWS),
    ALLOC("Malloc3D", "o", THROWS),
    ALLOC("MallocAsync", "os", THROWS),
    ALLOC("MallocAsync_ptsz", "os", THROWS),
    ALLOC("MallocFromPoolAsync", "os", THROWS),
    ALLOC("MallocFromPoolAsync_ptsz", "os", THROWS),
    FREE("Free", "p", FOREIGN_OK),
    FREE("FreeHost", "p", FOREIGN_OK),
    FREE("FreeAsync", "p", FOREIGN_OK),
    FREE("FreeAsync_ptsz", "p", FOREIGN_OK),
    {0},
};

static const struct heap_function no_functions[] = {{0}};

/* Where one file has several, the first that defines_malloc gets the standard names. */
const struct allocator_kind allocator_kinds[] = {
    {"tcmalloc", "malloc", "newarray", "tc_", tcmalloc_functions, "libtcmalloc", "_ZN8tcmalloc", true, 0},
    {"jemalloc", "mallocx", "dallocx", NULL, jemalloc_functions, "libjemalloc", "je_", true, 0},
    {"mimalloc", "free", "heap_malloc", "mi_", mimalloc_functions, "libmimalloc", "_mi_", false, 0},
    {"tbb", "scalable_malloc", "scalable_free", "", tbb_functions, "libtbbmalloc", "_ZN3rml", false, 0},
    {"glibc", "__libc_malloc", "malloc_trim", "", no_functions, NULL, "_int_", true, HW_SITE_GLIBC_CHUNKS},
    {"musl", "__dls3", "malloc", "", no_functions, NULL, NULL, true, 0},
    {"musl", "__malloc_context", "malloc", "", no_functions, NULL, NULL, true, 0},
    {"cuda", "Malloc", "Free", "cuda", cuda_functions, NULL, NULL, false, HW_SITE_CUDA},
    {0},
};

static const struct heap_function *find_function(const struct heap_function *functions, const char *name)
{
    while (functions->name && strcmp(functions->name, name) != 0)
        functions++;
    return functions->name ? functions : NULL;
}

struct api_use api_of_name(const char *name)
{
    bool is_operator = text_starts_with(name, "_Zn") || text_starts_with(name, "_Zd");
    const struct heap_function *function =
        find_function(is_operator ? standard_cxx_functions : standard_c_functions,
                      strcmp(name, "reallocarray") != 0 ? name : "realloc");
    if (!function)
        return (struct api_use){0};
    struct api_use use = {API_MALLOC, false, function->role != HW_ROLE_FREE, function->role != HW_ROLE_ALLOC};
    if (is_operator) {
        bool is_array = name[3] == 'a';
        use.is_sized = use.releases && name[strlen("_ZdlPv")] == 'm';
        if (strstr(name, ALIGNED))
            use.api = is_array ? API_NEW_ARRAY_ALIGNED : API_NEW_ALIGNED;
        else
            use.api = is_array ? API_NEW_ARRAY : API_NEW;
    }
    return use;
}
