#include <string.h>

#include "base/text.h"
#include "binary/symbols.h"

#define ALLOC(symbol, letters, ...) {.name = symbol, .role = HW_ROLE_ALLOC, .arguments = letters, __VA_ARGS__}
#define REALLOC(symbol, letters, ...)                                                                        \
    {.name = symbol, .role = HW_ROLE_REALLOC, .arguments = letters, __VA_ARGS__}
#define FREE(symbol, letters, ...) {.name = symbol, .role = HW_ROLE_FREE, .arguments = letters, __VA_ARGS__}
#define UNSEEN(symbol, what, ...)                                                                            \
    {.name = symbol, .role = HW_ROLE_UNSEEN, .arguments = "", .effect = what, __VA_ARGS__}
#define SIZE_QUERY(symbol) {.name = symbol, .role = HW_ROLE_SIZE_QUERY, .arguments = "p"}
#define THROWS .may_throw = true
#define TWIN .has_heap_twin = true
#define FOREIGN_OK .site_flags = HW_SITE_FOREIGN_OK

/* No reallocarray: every libc passes it on to whichever realloc the process uses. A free takes two more
 * arguments along because libstdc++'s operators jump to it with theirs still there. The caller's call says
 * what they are. */
const struct heap_function standard_c_functions[] = {
    ALLOC("malloc", "s"),
    ALLOC("calloc", "cs"),
    REALLOC("realloc", "ps"),
    FREE("free", "psa"),
    ALLOC("memalign", "as"),
    ALLOC("aligned_alloc", "as"),
    ALLOC("posix_memalign", "oas"),
    ALLOC("valloc", "s", .site_flags = HW_SITE_PAGE_ALIGNED),
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_PAGE_ALIGNED | HW_SITE_WHOLE_PAGES),
    FREE("free_sized", "p"),
    FREE("free_aligned_sized", "p"),
    {0},
};

const struct heap_function replacement_functions[] = {
    ALLOC("__libc_malloc", "s"),
    ALLOC("__libc_calloc", "cs"),
    REALLOC("__libc_realloc", "ps"),
    FREE("__libc_free", "p"),
    FREE("__libc_cfree", "p"),
    ALLOC("__libc_memalign", "as"),
    ALLOC("__libc_valloc", "s", .site_flags = HW_SITE_PAGE_ALIGNED),
    ALLOC("__libc_pvalloc", "s", .site_flags = HW_SITE_PAGE_ALIGNED | HW_SITE_WHOLE_PAGES),
    ALLOC("__posix_memalign", "oas"),
    ALLOC("__aligned_alloc", "as"),
    ALLOC("_aligned_malloc", ""), /* versions disagree on the order of its arguments */
    FREE("cfree", "p"),
    FREE("vfree", "p"),
    REALLOC("reallocf", "ps", .site_flags = HW_SITE_FREES_ON_FAILURE),
    REALLOC("reallocarray", "pcs"),
    UNSEEN("reallocarr", UNSEEN_ANYTHING),
    ALLOC("strdup", ""),
    ALLOC("strndup", ""),
    SIZE_QUERY("malloc_usable_size"),
    SIZE_QUERY("malloc_size"),
    {0},
};

#define NOTHROW "RKSt9nothrow_t"
#define ALIGNED "St11align_val_t"
#define NEW_FORMS(stem)                                                                                      \
    ALLOC(stem, "s", THROWS), ALLOC(stem NOTHROW, "s", THROWS), ALLOC(stem ALIGNED, "sa", THROWS),           \
        ALLOC(stem ALIGNED NOTHROW, "sa", THROWS)
#define DELETE_FORMS(stem)                                                                                   \
    FREE(stem, "psa"), FREE(stem NOTHROW, "psa"), FREE(stem ALIGNED, "psa"),                                 \
        FREE(stem ALIGNED NOTHROW, "psa"), FREE(stem "m", "psa"), FREE(stem "m" ALIGNED, "psa")

const struct heap_function standard_cxx_functions[] = {
    NEW_FORMS("_Znwm"), NEW_FORMS("_Znam"), DELETE_FORMS("_ZdlPv"), DELETE_FORMS("_ZdaPv"), {0},
};

#define TC_NEW_FORMS(stem)                                                                                   \
    ALLOC(stem, "s", THROWS), ALLOC(stem "_nothrow", "s", THROWS), ALLOC(stem "_aligned", "sa", THROWS),     \
        ALLOC(stem "_aligned_nothrow", "sa", THROWS)
#define TC_DELETE_FORMS(stem)                                                                                \
    FREE(stem, "psa"), FREE(stem "_nothrow", "psa"), FREE(stem "_aligned", "psa"),                           \
        FREE(stem "_aligned_nothrow", "psa"), FREE(stem "_sized", "psa"), FREE(stem "_sized_aligned", "psa")

static const struct heap_function tcmalloc_functions[] = {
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

/* Its C++ classes and its copy of libbacktrace deal in no block that free would take. GetHeapProfile calls
 * malloc. */
static const char *const tcmalloc_harmless[] = {
    "_Z*",       "Malloc*",   "Heap*",        "GetHeapProfile",   "IsHeapProfilerRunning",
    "Profil*",   "TCMalloc*", "*Valgrind",    "ValgrindSlowdown", "tcmalloc_backtrace_*",
    "mmap",      "mmap64",    "mremap",       "munmap",           "sbrk",
    "mallinfo*", "mallopt",   "malloc_stats", "nallocx",          "*_new_mode",
    "version",   NULL};

static const struct heap_function jemalloc_functions[] = {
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
    /* Redis's additions. */
    ALLOC("malloc_with_usize", "s"),
    ALLOC("calloc_with_usize", "cs"),
    REALLOC("realloc_with_usize", "ps"),
    FREE("free_with_usize", "p"),
    {0},
};

static const char *const jemalloc_harmless[] = {"mallctl*", "malloc_stats_print", "nallocx",
                                                "get_defrag_hint", NULL};

#define MI_ALIGNED_FORMS(form, stem, letters)                                                                \
    form(stem, letters, TWIN), form(stem "_aligned", letters "a", TWIN),                                     \
        form(stem "_aligned_at", letters "a", TWIN)

static const struct heap_function mimalloc_functions[] = {
    MI_ALIGNED_FORMS(ALLOC, "malloc", "s"),
    MI_ALIGNED_FORMS(ALLOC, "zalloc", "s"),
    MI_ALIGNED_FORMS(ALLOC, "calloc", "cs"),
    MI_ALIGNED_FORMS(REALLOC, "realloc", "ps"),
    MI_ALIGNED_FORMS(REALLOC, "rezalloc", "ps"),
    MI_ALIGNED_FORMS(REALLOC, "recalloc", "pcs"),
    ALLOC("mallocn", "cs", TWIN),
    ALLOC("malloc_small", "s", TWIN),
    ALLOC("zalloc_small", "s", TWIN),
    ALLOC("wmalloc_small", "", TWIN),
    ALLOC("wzalloc_small", "", TWIN),
    ALLOC("umalloc", "s"),
    ALLOC("umalloc_small", "s"),
    ALLOC("umalloc_aligned", "s"),
    ALLOC("uzalloc_small", "s"),
    ALLOC("uzalloc_aligned", "s"),
    ALLOC("ucalloc", "cs"),
    REALLOC("urealloc", "ps"),
    ALLOC("realpath", "_p", TWIN, THROWS),
    ALLOC("dupenv_s", "o"),
    ALLOC("wdupenv_s", "o"),
    ALLOC("stats_get_json", "_p", TWIN),
    ALLOC("stats_as_json", "__p"),
    ALLOC("subproc_stats_get_json", "__p"),
    ALLOC("strdup", "", TWIN),
    ALLOC("strndup", "", TWIN),
    ALLOC("wcsdup", ""),
    ALLOC("mbsdup", ""),
    REALLOC("reallocn", "pcs", TWIN),
    REALLOC("reallocf", "ps", TWIN, .site_flags = HW_SITE_FREES_ON_FAILURE),
    REALLOC("reallocarray", "pcs"),
    REALLOC("aligned_recalloc", "pcs"),
    REALLOC("aligned_offset_recalloc", "pcs"),
    ALLOC("memalign", "as"),
    ALLOC("aligned_alloc", "as"),
    ALLOC("posix_memalign", "oas"),
    ALLOC("valloc", "s"),
    ALLOC("pvalloc", "s", .site_flags = HW_SITE_WHOLE_PAGES),
    ALLOC("new", "s", THROWS),
    ALLOC("new_nothrow", "s", THROWS),
    ALLOC("new_aligned", "sa", THROWS),
    ALLOC("new_aligned_nothrow", "sa", THROWS),
    ALLOC("new_n", "cs", THROWS),
    ALLOC("alloc_new", "s", TWIN, THROWS),
    ALLOC("alloc_new_n", "cs", TWIN, THROWS),
    ALLOC("alloc_new_nothrow", "s", TWIN, THROWS),
    ALLOC("try_new", "s", TWIN, THROWS),
    REALLOC("new_realloc", "ps", THROWS),
    REALLOC("new_reallocn", "pcs", THROWS),
    FREE("free", "psa"),
    FREE("cfree", "p", FOREIGN_OK),
    FREE("free_size", "ps"),
    FREE("free_aligned", "psa"),
    FREE("free_size_aligned", "psa"),
    FREE("free_small", "p"),
    FREE("free_small_local", "p"),
    FREE("free_small_nonnull", "p"),
    FREE("free_small_local_nonnull", "p"),
    FREE("ufree", "p"),
    SIZE_QUERY("usable_size"),
    SIZE_QUERY("malloc_usable_size"),
    SIZE_QUERY("malloc_size"),
    SIZE_QUERY("expand"),
    SIZE_QUERY("_expand"),
    UNSEEN("heap_destroy", UNSEEN_FREES),
    UNSEEN("subproc_destroy", UNSEEN_FREES),
    UNSEEN("arena_unload", UNSEEN_FREES),
    UNSEEN("heap_unload", UNSEEN_FREES),
    UNSEEN("arena_reload", UNSEEN_ANYTHING),
    UNSEEN("heap_reload", UNSEEN_ANYTHING),
    UNSEEN("reallocarr", UNSEEN_ANYTHING),
    {0},
};

/* What these allocate for themselves, they also free themselves. */
static const char *const mimalloc_harmless[] = {"*_visit_blocks",
                                                "*_visit_abandoned_blocks",
                                                "*_contains",
                                                "*_contains_block",
                                                "*check_owned",
                                                "*collect",
                                                "*good_size",
                                                "*_print",
                                                "*_print_out",
                                                "*stats_get",
                                                "*stats_get_bin_size",
                                                "*stats_get_exclusive",
                                                "*stats_merge",
                                                "*stats_merge_to_heap",
                                                "*stats_merge_to_subproc",
                                                "stats_reset",
                                                "*_get_default",
                                                "*_set_default",
                                                "*profile",
                                                "*profile_disable",
                                                "profiler_*",
                                                "pprof_profiler_*",
                                                "*heap_delete",
                                                "heap_new*",
                                                "heap_get_backing",
                                                "heap_guarded_*",
                                                "heap_main",
                                                "heap_of",
                                                "heap_set_*",
                                                "heap_theap",
                                                "theap_guarded_*",
                                                "theap_quiescent_abandon",
                                                "arena_area",
                                                "arena_max_*",
                                                "arena_min_*",
                                                "arenas_purge",
                                                "debug_show_arenas",
                                                "is_*",
                                                "manage_*",
                                                "option_*",
                                                "process_*",
                                                "register_*",
                                                "reserve_*",
                                                "subproc_add_current_thread",
                                                "subproc_current",
                                                "subproc_delete",
                                                "subproc_main",
                                                "subproc_new",
                                                "subproc_visit_heaps",
                                                "thread_*",
                                                "unsafe_heap_page_is_under_utilized",
                                                "version",
                                                NULL};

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
    SIZE_QUERY("scalable_msize"),
    SIZE_QUERY("__TBB_malloc_safer_msize"),
    SIZE_QUERY("__TBB_malloc_safer_aligned_msize"),
    {0},
};

/* A pool's blocks go back only to the pool. */
static const char *const tbb_harmless[] = {"_Z*", "MallocInitializeITT", "scalable_allocation_*", NULL};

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
    ALLOC("ExternalMemoryGetMappedBuffer", "o", THROWS),
    ALLOC("MemPoolImportPointer", "o", THROWS),
    UNSEEN("GraphLaunch", UNSEEN_REUSE),
    UNSEEN("GraphLaunch_ptsz", UNSEEN_REUSE),
    UNSEEN("DeviceReset", UNSEEN_RESET),
    UNSEEN("ThreadExit", UNSEEN_RESET),
    {0},
};

#define DRIVER_FORMS(form, stem, ...)                                                                        \
    form(stem, __VA_ARGS__), form(stem "_v2", __VA_ARGS__), form(stem "_ptsz", __VA_ARGS__)

static const struct heap_function cuda_driver_functions[] = {
    DRIVER_FORMS(ALLOC, "MemAlloc", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocPitch", "o_sc", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocHost", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocAsync", "os", THROWS),
    DRIVER_FORMS(ALLOC, "MemAllocFromPoolAsync", "os", THROWS),
    ALLOC("MemAllocManaged", "os", THROWS),
    ALLOC("MemHostAlloc", "os", THROWS),
    ALLOC("ExternalMemoryGetMappedBuffer", "o", THROWS),
    ALLOC("MemPoolImportPointer", "o", THROWS),
    DRIVER_FORMS(FREE, "MemFree", "p", FOREIGN_OK),
    DRIVER_FORMS(FREE, "MemFreeAsync", "p", FOREIGN_OK),
    FREE("MemFreeHost", "p", FOREIGN_OK),
    DRIVER_FORMS(UNSEEN, "GraphLaunch", UNSEEN_REUSE, ),
    DRIVER_FORMS(UNSEEN, "CtxDestroy", UNSEEN_RESET, ),
    DRIVER_FORMS(UNSEEN, "DevicePrimaryCtxReset", UNSEEN_RESET, ),
    {0},
};

static const struct heap_function libc_functions[] = {SIZE_QUERY("malloc_usable_size"), {0}};

#define JEMALLOC(release)                                                                                    \
    {.name = "jemalloc",                                                                                     \
     .signature = release,                                                                                   \
     .functions = jemalloc_functions,                                                                        \
     .library = "libjemalloc",                                                                               \
     .internals = {"je_"},                                                                                   \
     .defines_malloc = true,                                                                                 \
     .harmless = jemalloc_harmless,                                                                          \
     .slow_path = "je_malloc_default",                                                                       \
     .message = "<jemalloc>: "}
#define CUDA_DRIVER(allocation)                                                                              \
    {"cuda", allocation, NULL, "cu", cuda_driver_functions, .site_flags = HW_SITE_CUDA}

/* Where one file has several, the first that defines_malloc gets the standard names. */
const struct allocator_kind allocator_kinds[] = {
    {"tcmalloc",
     "malloc",
     "newarray",
     "tc_",
     tcmalloc_functions,
     "libtcmalloc",
     {"_ZN8tcmalloc"},
     true,
     .harmless = tcmalloc_harmless,
     .message = "src/tcmalloc.cc"},
    JEMALLOC("dallocx"),
    JEMALLOC("sdallocx"),
    {"mimalloc",
     "free",
     NULL,
     "mi_",
     mimalloc_functions,
     "libmimalloc",
     {"_mi_", "mi_"},
     .harmless = mimalloc_harmless,
     .slow_path = "_mi_malloc_generic",
     .message = "mimalloc: "},
    {"tbb",
     "scalable_malloc",
     "scalable_free",
     "",
     tbb_functions,
     "libtbbmalloc",
     {"_ZN3rml"},
     .harmless = tbb_harmless},
    {"glibc",
     "__libc_malloc",
     "malloc_trim",
     "",
     libc_functions,
     NULL,
     {"_int_"},
     true,
     .site_flags = HW_SITE_GLIBC_CHUNKS},
    {"musl", "__dls3", "malloc", "", libc_functions, .defines_malloc = true},
    {"musl", "__malloc_context", "malloc", "", libc_functions, .defines_malloc = true},
    {"cuda", "Free", NULL, "cuda", cuda_functions, .site_flags = HW_SITE_CUDA},
    CUDA_DRIVER("MemAlloc_v2"),
    CUDA_DRIVER("MemAlloc"),
    {0},
};

bool allocator_is_libc(const struct allocator_kind *kind)
{
    return kind->functions == libc_functions;
}

bool allocator_export_is_harmless(const struct allocator_kind *kind, const char *name)
{
    bool is_operator = text_starts_with(name, "_Zn") || text_starts_with(name, "_Zd");
    for (const char *const *pattern = kind->harmless; *pattern && !is_operator; pattern++)
        if (name_matches(*pattern, name))
            return true;
    return !strcmp(name, "_init") || !strcmp(name, "_fini");
}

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
