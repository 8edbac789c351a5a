/* `heapwarden run`: starts a command under the tracer, and then behaves towards its own parent as the command
 * does. */
#include "base/log.h"
#include "cli/job_control.h"
#include "cli/repeat.h"

int command_run(const struct options *options)
{
    if (!options->operands.count) {
        log_error("run needs a command: heapwarden run -- CMD...");
        return EXIT_RUN_FAILED;
    }
    struct inherited_state inherited = inherited_state_read();
    struct run_ending ending;
    if (options->repeat)
        ending = repeat_runs(options, &inherited);
    else
        ending = traced_run_execute(&(struct traced_run){.options = options, .inherited = &inherited});
    if (ending.is_interrupted)
        job_die_of_interrupt();
    return ending.exit_status;
}
