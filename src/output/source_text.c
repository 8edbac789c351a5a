#include "output/source_text.h"

#include "base/text.h"

#define MAX_SHOWN 100

/* Lines count from 1. Cuts the text up, and returns NULL if it is too short. */
static char *find_line(char *text, uint32_t number)
{
    for (uint32_t skipped = 1; skipped < number && text; skipped++)
        strsep(&text, "\n");
    return strsep(&text, "\n");
}

char *source_text_of(const struct catalog *catalog, uint32_t pid, const struct stack_line *line)
{
    if (!catalog->sources || !line->line)
        return NULL;
    uint32_t module = catalog_frame(catalog, line->frame)->module;
    char *file = catalog->read_source(catalog->sources, pid, module, line->file);
    char *text = find_line(file, line->line), *shown = NULL;
    if (text)
        text = text_trim(text);
    if (text && *text)
        shown = must_format("%.*s%s", MAX_SHOWN, text, strlen(text) > MAX_SHOWN ? "..." : "");
    free(file);
    return shown;
}
