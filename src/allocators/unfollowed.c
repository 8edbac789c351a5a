#include "allocators/unfollowed.h"

#include "base/memory.h"
#include "base/text.h"

static const char *const name_starts[] = {
    "_ZN8snmalloc", "sn_rust_", "sn_malloc_usable_size", /* snmalloc */
    "_ZN5scudo",                                         /* Scudo */
    "rpmalloc",                                          /* rpmalloc */
};

bool name_is_of_unfollowed_allocator(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(name_starts); i++)
        if (text_starts_with(name, name_starts[i]))
            return true;
    return false;
}
