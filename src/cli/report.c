#include "base/log.h"
#include "cli/replay.h"

int command_report(const struct options *options)
{
    if (options->diff && options->operands.count != 1) {
        log_error("--diff compares two recordings: heapwarden report --diff BEFORE AFTER");
        return EXIT_TOOL_FAILED;
    }
    if (!options->operands.count) {
        log_error("report needs a file that --record wrote: heapwarden report FILE...");
        return EXIT_TOOL_FAILED;
    }
    return replay(options, options->html ? &export_html : NULL, options->html, "--html");
}
