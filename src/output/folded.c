/* Folded stacks, for flame graph tools: the bytes allocated by each stack, outermost frame first. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "model/stack.h"
#include "output/export.h"

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    (void)state;
    vec_each(site, &analysis->model->history.profile.sites) {
        if (!site->allocated.bytes)
            continue;
        stack_lines lines = stack_expand(analysis->catalog, site->stack);
        for (size_t i = lines.count; i--;) {
            char *name = text_printable(lines.items[i].function);
            for (char *separator = name; (separator = strchr(separator, ';'));)
                *separator = ':';
            fprintf(out, "%s%s", name, i ? ";" : "");
            free(name);
        }
        fprintf(out, "%s %" PRIu64 "\n", lines.count ? "" : "unknown", site->allocated.bytes);
        vec_free(&lines);
    }
}

const struct export_format export_folded = {"folded", .end = end};
