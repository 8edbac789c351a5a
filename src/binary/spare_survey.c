#include "binary/spare_survey.h"

#include <string.h>

#include "allocators/spare.h"
#include "base/text.h"

/* Where an allocator is linked into other code, a question for a block's usable size may have been inlined. A
 * C library is built apart from the program even then. */
static uint8_t spare_rule_of(const struct survey *survey, const struct wanted_probe *probe)
{
    const struct allocator_kind *kind = probe->allocator;
    bool are_queries_visible = kind->identity.is_libc || survey_has_soname(survey, kind->identity.library);
    bool has_exact_size = strchr(probe->arguments, 's') && !(probe->site_flags & HW_SITE_WHOLE_PAGES);
    return are_queries_visible && has_exact_size ? kind->traits.spare_rule : HW_SPARE_NONE;
}

static bool zeroes_block(const struct wanted_probe *probe)
{
    const struct heap_function *function = probe->allocator->identity.interfaces[0].functions;
    for (; function->name; function++)
        if (function->zeroes && text_ends_with(probe->name, function->name))
            return true;
    return false;
}

static bool is_usable_size_function(const struct binary *binary, const struct wanted_probe *probe)
{
    const char *name = probe->allocator->identity.usable_size_function;
    return name && probe->allocator == binary->allocator && text_ends_with(probe->name, name);
}

void survey_spare_bytes(struct survey *survey)
{
    struct binary *binary = survey->binary;
    vec_each(probe, &survey->wanted) {
        if (!probe->allocator)
            continue;
        if (hw_role_allocates(probe->role)) {
            probe->spare_rule = spare_rule_of(survey, probe);
            probe->zeroes = zeroes_block(probe);
        } else if (!binary->usable_size_function && is_usable_size_function(binary, probe)) {
            binary->usable_size_function = probe->function.address;
        }
    }
}
