/* `heapwarden report`: shows the findings and the heap profile of recordings, or compares two. */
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
    struct export_request page = {&export_html, options->html, "--html"};
    return replay_recordings(options, options->html ? &page : NULL);
}
