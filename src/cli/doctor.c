#include <sys/utsname.h>

#include "base/log.h"
#include "cli/hazards.h"
#include "cli/options.h"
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

static bool check_host(const struct text_report *report)
{
    struct utsname system;
    bool is_ready = true;
    uname(&system);
    text_put(report, STYLE_STRONG, "Linux %s on %s", system.release, system.machine);
    text_end_line(report);
    for (enum feature id = 0; id < FEATURE_COUNT; id++) {
        const struct feature_info *feature = feature_info(id);
        bool is_present = features_have(id);
        text_put(report,
                 is_present             ? STYLE_HINT
                 : feature->is_optional ? STYLE_WARNING
                                        : STYLE_ERROR,
                 "  %-8s", is_present ? "ok" : "missing");
        text_put(report, STYLE_PLAIN, "%s%s%s", feature->name, is_present ? "" : ": ",
                 is_present ? "" : feature->remedy);
        text_end_line(report);
        is_ready &= is_present || feature->is_optional;
        /* Without it the rest would fail for the wrong reason. */
        if (!is_present && feature->is_basic)
            break;
    }
    text_put(report, STYLE_PLAIN,
             is_ready ? "This host can be traced." : "This host cannot be traced yet. " COMMANDS_WITHOUT_BPF);
    text_end_line(report);
    if (is_ready && !features_allow_pauses())
        put_limits_without_pauses(report);
    return is_ready;
}

int command_doctor(const struct options *options)
{
    struct text_report report = text_report_to(stdout);
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (options->operands.count > 1) {
        log_error("doctor takes one PID at most: heapwarden doctor [PID]");
    } else if (options_parse_pids(options, &pids)) {
        status = check_host(&report) ? EXIT_CLEAN : EXIT_FINDINGS;
        fflush(stdout);
        int verdict = pids.count ? hazards_report(&report, pids.items[0]) : EXIT_CLEAN;
        status = status == EXIT_CLEAN ? verdict : status;
    }
    vec_free(&pids);
    return status;
}
