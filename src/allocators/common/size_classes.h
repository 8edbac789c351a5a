/* The hooks that allocators with size classes share. Such an allocator divides its memory into pages, each of
 * which holds blocks of one size side by side. Most have no headers, and link their free blocks through the
 * first word, in lists whose heads cannot be found without symbols. */
#pragma once

#include "examine/heap/freed_change.h"

/* The hook `search_for_bad_pointer`. With no list to walk, it looks for the origin of a bad link
 * (examine/heap/link_origin.h), and then for the one live block whose contents run on past its end and hold
 * the pointer that the thread has faulted on. */
bool size_classes_search_for_bad_pointer(struct heap_exam *exam, const struct allocator_kind *kind);

/* The hook `check_link`, for a link that is a plain pointer. */
enum link_state size_classes_check_link(const struct heap_exam *exam, const struct freed_change *change);

/* A page that has become empty may have gone to another size class, or hold the allocator's own records. */
bool size_classes_may_have_reused_page(const struct suspect_change *suspect);
#define REUSED_PAGE_RULE {"reused-page", size_classes_may_have_reused_page}

/* The `change_rules` of an allocator that has only that one. */
extern const struct change_rule size_classes_change_rules[];
