#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/replay.h"

static const struct export_format *find_format(const char *name)
{
    char *names = NULL;
    const struct export_format *const *format = export_formats;
    for (; *format && strcmp((*format)->name, name) != 0; format++)
        text_append(&names, "%s%s", names ? ", " : "", (*format)->name);
    if (!*format)
        log_error("`%s` is no format; use one of %s", name, names);
    free(names);
    return *format;
}

int command_export(const struct options *options)
{
    if (!options->format || !options->output || options->operands.count != 1) {
        log_error(
            "export needs a format, an output and one recording: heapwarden export --format F -o OUT FILE");
        return EXIT_TOOL_FAILED;
    }
    const struct export_format *format = find_format(options->format);
    if (!format)
        return EXIT_TOOL_FAILED;
    if (format->is_binary && !strcmp(options->output, "-") && isatty(STDOUT_FILENO)) {
        log_error("%s is binary and stdout is a terminal; give -o a file", format->name);
        return EXIT_TOOL_FAILED;
    }
    return replay(options, format, options->output, "-o");
}
