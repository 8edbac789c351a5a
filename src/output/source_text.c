#include "output/source_text.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"

#define MAX_SOURCE_FILE (8 << 20)
#define MAX_SHOWN 100

static bool is_named_like_source(const char *path)
{
    static const char *const endings[] = {".py",  ".pyx", ".c",   ".h",  ".cc", ".cpp", ".cxx", ".hh",
                                          ".hpp", ".cu",  ".cuh", ".rs", ".go", ".f",   ".f90", ".zig"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends_with(path, endings[i]))
            return true;
    return false;
}

static char *read_source(const char *path)
{
    char *real = realpath(path, NULL), *text = NULL;
    int fd = real && is_named_like_source(real) ? file_open_regular(-1, real) : -1;
    struct stat status;
    if (fd >= 0 && !fstat(fd, &status) && status.st_size <= MAX_SOURCE_FILE) {
        text = must_alloc((size_t)status.st_size + 1);
        file_read_at(fd, text, (size_t)status.st_size, 0);
    }
    file_close(fd);
    free(real);
    return text;
}

/* A relative path is tried beside the module, and then from here. */
char *source_text_of(const struct catalog *catalog, uint32_t pid, const struct stack_line *line)
{
    (void)catalog, (void)pid;
    if (!line->line)
        return NULL;
    char *beside =
        must_format("%.*s%s", (int)(text_basename(line->module) - line->module), line->module, line->file);
    char *source = *line->file == '/' ? NULL : read_source(beside), *wanted = NULL;
    source = source ? source : read_source(line->file);
    char *rest = source;
    for (uint32_t number = 0; number < line->line && (wanted = strsep(&rest, "\n"));)
        number++;
    wanted = wanted ? text_trim(wanted) : NULL;
    char *shown = wanted && *wanted
                      ? must_format("%.*s%s", MAX_SHOWN, wanted, strlen(wanted) > MAX_SHOWN ? "..." : "")
                      : NULL;
    free(beside);
    free(source);
    return shown;
}
