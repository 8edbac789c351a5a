/* The tables and functions that functions.h declares. */
#include "allocators/functions.h"

#include <string.h>

#include "allocators/function_rows.h"
#include "base/text.h"

/* reallocarray is missing on purpose: every libc passes it on to whichever realloc the process uses.
 * free lists two more arguments than it has, because libstdc++'s operators delete jump to it with their size
 * and alignment still in the registers. The caller's call instruction later tells whether they were real. */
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

/* Parameter types as they appear in mangled names. An "m" is a size_t. */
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

#define ARRAY_NEW_STEM "_Zna"
#define ARRAY_DELETE_STEM "_Zda"
/* The mangled name of either operator delete has its first parameter within so many characters. */
#define DELETE_STEM_LENGTH (sizeof("_ZdlPv") - 1)

bool name_is_heap_operator(const char *name)
{
    return text_starts_with(name, "_Zn") || text_starts_with(name, "_Zd");
}

static const struct heap_function *find_function(const struct heap_function *table, const char *name)
{
    for (const struct heap_function *function = table; function->name; function++)
        if (!strcmp(function->name, name))
            return function;
    return NULL;
}

static enum api api_of_operator(const char *name)
{
    bool is_array = text_starts_with(name, ARRAY_NEW_STEM) || text_starts_with(name, ARRAY_DELETE_STEM);
    if (strstr(name, ALIGNED))
        return is_array ? API_NEW_ARRAY_ALIGNED : API_NEW_ALIGNED;
    return is_array ? API_NEW_ARRAY : API_NEW;
}

struct api_use api_of_name(const char *name)
{
    if (!strcmp(name, "reallocarray"))
        name = "realloc";
    bool is_operator = name_is_heap_operator(name);
    const struct heap_function *function =
        find_function(is_operator ? standard_cxx_functions : standard_c_functions, name);
    if (!function)
        return (struct api_use){0};

    struct api_use use = {
        .api = API_MALLOC,
        .allocates = function->role != HW_ROLE_FREE,
        .releases = function->role != HW_ROLE_ALLOC,
    };
    if (is_operator) {
        use.api = api_of_operator(name);
        use.is_sized = use.releases && name[DELETE_STEM_LENGTH] == 'm';
    }
    return use;
}
