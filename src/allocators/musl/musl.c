/* The malloc of musl 1.2.1 and later. slots.h draws its layout. */
#include "allocators/allocator.h"
#include "allocators/function_rows.h"
#include "allocators/musl/groups.h"
#include "allocators/musl/slots.h"
#include "allocators/spare.h"

/* The standard functions come with `defines_malloc`. */
static const struct heap_function functions[] = {SIZE_QUERY("malloc_usable_size"), {0}};

static const struct allocator_remedy remedies[] = {
    {NULL, "musl returns a group of blocks once all of them are free, and has no setting for that. Allocate "
           "what lives long apart from what is soon freed."},
    {0},
};

const struct allocator_kind musl_allocator = {
    .name = "musl",
    /* The first signature is in the shared library, and the second in a static program. */
    .identity.interfaces = {{.prefix = "",
                             .signatures = {"__dls3", "__malloc_context"},
                             .proof = "malloc",
                             .functions = functions}},
    .identity.is_libc = true,
    .identity.defines_malloc = true,

    .traits.header_size = SLOT_HEADER_SIZE,
    .traits.spare_rule = HW_SPARE_OF_SLOT,
    .traits.heap_areas = HEAP_AREA_ANY,

    .blocks.walk_heap = musl_walk_heap,
    .blocks.measure_room = musl_measure_room,
    .blocks.check_block = musl_check_block,

    .judgement.find_build_doubt = musl_find_build_doubt,
    .judgement.word_rules = musl_word_rules,
    .judgement.change_rules = musl_change_rules,

    .remedies = remedies,
};
