/* Folded stacks, for flame graph tools. Each line has a stack, outermost frame first, and the bytes that it
 * has allocated: `main;load;malloc 4096`. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "model/stack.h"
#include "output/export/export.h"

/* A semicolon in a name would be taken for the end of the frame. */
static void put_function(FILE *out, const char *function)
{
    char *name = text_printable(function);
    for (const char *at = name; *at; at++)
        fputc(*at == ';' ? ':' : *at, out);
    free(name);
}

static void put_stack(FILE *out, struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack);
    if (!lines.count)
        fputs("unknown", out);
    for (size_t left = lines.count; left > 0; left--) {
        put_function(out, lines.items[left - 1].function);
        if (left > 1)
            fputc(';', out);
    }
    vec_free(&lines);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    (void)state;
    vec_each(site, &analysis->model->history.profile.sites) {
        if (!site->allocated.bytes)
            continue;
        put_stack(out, analysis->catalog, site->stack);
        fprintf(out, " %" PRIu64 "\n", site->allocated.bytes);
    }
}

const struct export_format export_folded = {.name = "folded", .end = end};
