/* mimalloc. Blocks of one size class lie side by side with no headers, and free ones are linked through their
 * first word. */
#include "allocators/allocator.h"
#include "allocators/common/size_classes.h"
#include "allocators/function_rows.h"
#include "allocators/mimalloc/arenas.h"
#include "allocators/mimalloc/segments.h"
#include "allocators/spare.h"
#include "examine/heap/block_room.h"
#include "examine/heap/vouching.h"

/* Its secure and debugging builds put this behind each block. */
#define DEBUG_PADDING 0xde

#define MI_ALIGNED_FORMS(form, stem, letters, ...)                                                           \
    form(stem, letters, HEAP_FORMS, __VA_ARGS__),                                                            \
        form(stem "_aligned", letters "a", HEAP_FORMS, __VA_ARGS__),                                         \
        form(stem "_aligned_at", letters "a", HEAP_FORMS, __VA_ARGS__)

static const struct heap_function functions[] = {
    MI_ALIGNED_FORMS(ALLOC, "malloc", "s"),
    MI_ALIGNED_FORMS(ALLOC, "zalloc", "s", ZEROES),
    MI_ALIGNED_FORMS(ALLOC, "calloc", "cs"),
    MI_ALIGNED_FORMS(REALLOC, "realloc", "ps"),
    MI_ALIGNED_FORMS(REALLOC, "rezalloc", "ps"),
    MI_ALIGNED_FORMS(REALLOC, "recalloc", "pcs"),
    ALLOC("mallocn", "cs", HEAP_FORMS),
    ALLOC("malloc_small", "s", HEAP_FORMS),
    ALLOC("zalloc_small", "s", HEAP_FORMS, ZEROES),
    ALLOC("wmalloc_small", "", HEAP_FORMS),
    ALLOC("wzalloc_small", "", HEAP_FORMS),
    ALLOC("umalloc", "s"),
    ALLOC("umalloc_small", "s"),
    ALLOC("umalloc_aligned", "s"),
    ALLOC("uzalloc_small", "s", ZEROES),
    ALLOC("uzalloc_aligned", "s", ZEROES),
    ALLOC("ucalloc", "cs"),
    REALLOC("urealloc", "ps"),
    ALLOC("realpath", "_p", HEAP_FORMS, THROWS),
    ALLOC("dupenv_s", "o"),
    ALLOC("wdupenv_s", "o"),
    ALLOC("stats_get_json", "_p", HEAP_FORMS),
    ALLOC("stats_as_json", "__p"),
    ALLOC("subproc_stats_get_json", "__p"),
    ALLOC("strdup", "", HEAP_FORMS),
    ALLOC("strndup", "", HEAP_FORMS),
    ALLOC("wcsdup", ""),
    ALLOC("mbsdup", ""),
    REALLOC("reallocn", "pcs", HEAP_FORMS),
    REALLOC("reallocf", "ps", HEAP_FORMS, .site_flags = HW_SITE_FREES_ON_FAILURE),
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
    ALLOC("alloc_new", "s", HEAP_FORMS, THROWS),
    ALLOC("alloc_new_n", "cs", HEAP_FORMS, THROWS),
    ALLOC("alloc_new_nothrow", "s", HEAP_FORMS, THROWS),
    ALLOC("try_new", "s", HEAP_FORMS, THROWS),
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
    /* Their records come from the program's size classes, in some builds by inlined code. */
    CONTROL("heap_new", ""),
    CONTROL("heap_new_ex", ""),
    CONTROL("heap_new_in_arena", ""),
    CONTROL("heap_new_qsbr", ""),
    CONTROL("subproc_new", ""),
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
static const char *const harmless_exports[] = {"*_visit_blocks",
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
                                               "subproc_visit_heaps",
                                               "thread_*",
                                               "unsafe_heap_page_is_under_utilized",
                                               "version",
                                               NULL};

/* Versions 2 and 3 have little in common, and a copy that is built into another file does not say which it
 * is. */
static void walk_heap(struct heap_walk *walk)
{
    mimalloc_walk_segments(walk);
    if (walk->spans.count == walk->first_span)
        mimalloc_walk_arenas(walk);
}

static const struct allocator_remedy remedies[] = {
    {"libarrow", "pyarrow.default_memory_pool().release_unused() returns the free pages, and "
                 "MIMALLOC_PURGE_DELAY=0 makes mimalloc do so at once."},
    {"python", "gc.collect() lets the interpreter free pages that have emptied, and MIMALLOC_PURGE_DELAY=0 "
               "makes it return them at once."},
    {"libpython", "gc.collect() lets the interpreter free pages that have emptied, and "
                  "MIMALLOC_PURGE_DELAY=0 makes it return them at once."},
    {NULL, "mi_collect(true) returns the free pages, and MIMALLOC_PURGE_DELAY=0 (before version 2.1, "
           "MIMALLOC_DECOMMIT_DELAY=0) makes mimalloc do so at once."},
    {0},
};

/* Each of these builds has an error message that the others lack. */
static const char *find_build_doubt(const struct elf_file *file)
{
    if (build_has_text(file, "corrupted free list entry", NULL, 0))
        return "it is a secure or debug build, which encodes its links and may pad its blocks";
    if (build_has_text(file, "memory for the page map", NULL, 0))
        return "only versions 1 and 2 are known";
    return NULL;
}

static const char *const size_class_functions[] = {"*_good_size", "mi_umalloc*", "mi_uzalloc*",
                                                   "mi_ucalloc",  "mi_urealloc", NULL};

const struct allocator_kind mimalloc_allocator = {
    .name = "mimalloc",
    .identity.interfaces = {{.prefix = "mi_", .signatures = {"free"}, .functions = functions}},
    .identity.library = "libmimalloc",
    .identity.sonames = {"libmimalloc.so.2"},
    .identity.usable_size_function = "usable_size",
    .identity.size_class_functions = size_class_functions,
    .identity.internal_prefixes = {"_mi_", "mi_"},
    .identity.harmless_exports = harmless_exports,
    .identity.slow_path = "_mi_malloc_generic",
    .identity.inlining_symbol = "_PyMem_MiMalloc",
    .identity.message = "mimalloc: ",
    .identity.is_part_of_python = true,

    .traits.link_size = sizeof(uint64_t),
    .traits.largest_link_size = sizeof(uint64_t),
    .traits.frees_to_other_list = true,
    .traits.spare_rule = HW_SPARE_FOUR_CLASSES,
    .traits.padding_byte = DEBUG_PADDING,
    .traits.heap_areas = HEAP_AREA_UNRESERVED | HEAP_AREA_ANY,

    .blocks.walk_heap = walk_heap,
    .blocks.measure_room = block_room_ask,
    .blocks.search_for_bad_pointer = size_classes_search_for_bad_pointer,

    .judgement.find_build_doubt = find_build_doubt,
    .judgement.change_rules = size_classes_change_rules,
    .judgement.check_link = size_classes_check_link,

    .remedies = remedies,
};
