/* `heapwarden export`: converts a recording for another viewer. */
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/replay.h"

static void log_unknown_format(const char *name)
{
    char *names = must_copy(export_formats[0]->name);
    for (size_t i = 1; export_formats[i]; i++)
        text_append(&names, ", %s", export_formats[i]->name);
    log_error("`%s` is no format; use one of %s", name, names);
    free(names);
}

static const struct export_format *find_format(const char *name)
{
    for (size_t i = 0; export_formats[i]; i++)
        if (!strcmp(export_formats[i]->name, name))
            return export_formats[i];
    return NULL;
}

int command_export(const struct options *options)
{
    if (!options->format || !options->output || options->operands.count != 1) {
        log_error(
            "export needs a format, an output and one recording: heapwarden export --format F -o OUT FILE");
        return EXIT_TOOL_FAILED;
    }
    const struct export_format *format = find_format(options->format);
    if (!format) {
        log_unknown_format(options->format);
        return EXIT_TOOL_FAILED;
    }
    bool goes_to_terminal = !strcmp(options->output, "-") && isatty(STDOUT_FILENO);
    if (format->is_binary && goes_to_terminal) {
        log_error("%s is binary and stdout is a terminal; give -o a file", format->name);
        return EXIT_TOOL_FAILED;
    }
    return replay_recordings(options, &(struct export_request){format, options->output, "-o"});
}
