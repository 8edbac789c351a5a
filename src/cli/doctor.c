/* `heapwarden doctor`: tries what tracing needs on this host, and gives a remedy for what is missing. With a
 * PID it goes on to that process's hazards. */
#include <sys/utsname.h>

#include "base/log.h"
#include "cli/hazards.h"
#include "cli/options.h"
#include "cli/target_options.h"
#include "probe/features.h"

static void put_limits_without_pauses(const struct text_report *report)
{
    static const char *const lines[] = {
        "But this kernel cannot pause a thread, so:",
        "  - an allocator that was not foreseen is probed a moment after it is loaded;",
        "  - after a crash only 1 MiB of the heap is read, and free lists are not followed;",
        "  - at an exit, freed blocks are not checked and lost ones are not told from reachable ones;",
        "  - the other threads at a fork are seen late, so `fork-in-init` knows only the forking one;",
        "  - a process that forks as soon as it has started can be without probes for 50 ms;",
        "  - --guard does nothing;",
        "  - a program that outruns the tracer loses events, as does one with over 4096 threads.",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        text_put(report, STYLE_PLAIN, "%s", lines[i]);
        text_end_line(report);
    }
}

static void put_feature(const struct text_report *report, const struct feature_info *feature, bool is_present)
{
    if (is_present) {
        text_put(report, STYLE_HINT, "  ok      ");
        text_put(report, STYLE_PLAIN, "%s", feature->name);
    } else {
        text_put(report, feature->is_optional ? STYLE_WARNING : STYLE_ERROR, "  missing ");
        text_put(report, STYLE_PLAIN, "%s: %s", feature->name, feature->remedy);
    }
    text_end_line(report);
}

/* Shows a line for each. Returns whether all that tracing requires are there. */
static bool check_features(const struct text_report *report)
{
    bool has_required = true;
    for (enum feature id = 0; id < FEATURE_COUNT; id++) {
        const struct feature_info *feature = feature_info(id);
        bool is_present = features_have(id);
        put_feature(report, feature, is_present);
        if (is_present)
            continue;
        if (!feature->is_optional)
            has_required = false;
        /* Without it the rest would fail for the wrong reason. */
        if (feature->is_basic)
            break;
    }
    return has_required;
}

/* Returns whether the host can be traced. */
static bool check_host(const struct text_report *report)
{
    struct utsname system;
    uname(&system);
    text_put(report, STYLE_STRONG, "Linux %s on %s", system.release, system.machine);
    text_end_line(report);
    if (!check_features(report)) {
        text_put(report, STYLE_PLAIN, "This host cannot be traced yet. " COMMANDS_WITHOUT_BPF);
        text_end_line(report);
        return false;
    }
    text_put(report, STYLE_PLAIN, "This host can be traced.");
    text_end_line(report);
    if (!features_allow_pauses())
        put_limits_without_pauses(report);
    return true;
}

/* Returns the exit status, for which the host comes first. */
static int check_host_and_process(const u32_vec *pids)
{
    struct text_report report = text_report_to(stdout);
    bool can_trace = check_host(&report);
    /* An error about the process goes to stderr, and must come after this. */
    fflush(stdout);
    bool is_process_checked = !pids->count || hazards_report(&report, pids->items[0]);
    if (!can_trace)
        return EXIT_FINDINGS;
    return is_process_checked ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}

int command_doctor(const struct options *options)
{
    if (options->operands.count > 1) {
        log_error("doctor takes one PID at most: heapwarden doctor [PID]");
        return EXIT_TOOL_FAILED;
    }
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (options_find_pids(options, &pids))
        status = check_host_and_process(&pids);
    vec_free(&pids);
    return status;
}
