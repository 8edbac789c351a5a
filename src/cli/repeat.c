#include "cli/repeat.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/caller.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/held_report.h"
#include "cli/outputs.h"
#include "cli/signal_relay.h"
#include "output/rerun.h"

/* How much a run has told, from the least to the most. */
enum grade {
    GRADE_NOTHING,
    GRADE_SUSPICIOUS, /* a warning, or a command that has failed */
    GRADE_LACKS_HISTORY,
    GRADE_LACKS_WRITER,
    GRADE_COMPLETE,
};

struct attempt {
    long number; /* from 1; 0 if there has been none */
    struct held_report report;
    enum grade grade;
    enum finding_kind kind; /* of its first error */
    struct rerun rerun;     /* with GRADE_LACKS_WRITER */
    bool is_released;       /* it is the one to report, and its report is being passed on */
    struct run_ending ending;
};

struct repetition {
    const struct options *options;
    const struct inherited_state *inherited;
    struct report_streams outputs;
    off_t input_start;    /* where each run starts to read a file on stdin, or -1 */
    char *next_recording; /* where a run records while the file of --record has a better one; or NULL */
    struct attempt best, current;
};

static void free_attempt(struct attempt *attempt)
{
    if (attempt->number)
        held_report_close(&attempt->report);
    rerun_free(&attempt->rerun);
    *attempt = (struct attempt){0};
}

/* ---- Judging a run ---- */

static const struct finding *first_error(const struct reporter *reporter)
{
    vec_each(finding, &reporter->analysis->findings.in_order)
        if ((*finding)->is_error && !(*finding)->is_suppressed)
            return *finding;
    return NULL;
}

/* Later errors are often consequences of the first, so that one decides. */
static void grade_by_findings(struct attempt *attempt, const struct reporter *reporter)
{
    const struct finding *error = first_error(reporter);
    if (!error) {
        if (analysis_count_findings(reporter->analysis, /*only_errors=*/false))
            attempt->grade = GRADE_SUSPICIOUS;
        return;
    }
    attempt->kind = error->kind;
    attempt->rerun = rerun_of_finding(reporter->catalog, error);
    bool was_light = reporter->analysis->model->session_flags & SESSION_LIGHT;
    if (attempt->rerun.guard)
        attempt->grade = GRADE_LACKS_WRITER;
    else if (was_light && finding_lacks_history(error))
        attempt->grade = GRADE_LACKS_HISTORY;
    else
        attempt->grade = GRADE_COMPLETE;
}

static void release(struct repetition *repetition, struct attempt *attempt)
{
    if (!attempt->is_released) {
        output_begin(repetition->outputs.json);
        output_begin(repetition->outputs.sarif);
    }
    attempt->is_released = true;
    held_report_release(&attempt->report, &repetition->outputs);
}

/* A command that hangs never ends, so a finding that needs no further run is shown at once. */
static void observe(void *context, const struct reporter *reporter)
{
    struct repetition *repetition = context;
    struct attempt *current = &repetition->current;
    if (current->grade <= GRADE_SUSPICIOUS)
        grade_by_findings(current, reporter);
    if (current->grade == GRADE_COMPLETE)
        release(repetition, current);
}

/* Of two runs that tell as much, the first is kept. But a report of nothing might as well be the latest. */
static bool is_current_better(const struct repetition *repetition)
{
    return repetition->current.grade > repetition->best.grade || repetition->best.grade == GRADE_NOTHING;
}

/* ---- One run ---- */

static void announce_run(const struct repetition *repetition)
{
    const struct attempt *best = &repetition->best;
    long number = repetition->current.number, most = repetition->options->repeat;
    const char *kind = finding_kinds[best->kind].name;
    if (best->grade == GRADE_LACKS_HISTORY)
        log_note("run %ld of %ld, with full tracing, to explain the %s of run %ld", number, most, kind,
                 best->number);
    else if (best->grade == GRADE_LACKS_WRITER)
        log_note("run %ld of %ld, with --guard, to catch the write behind the %s of run %ld", number, most,
                 kind, best->number);
    else
        log_note("run %ld of %ld", number, most);
}

/* A pipe or a device gets the recordings of all runs, one after the other. */
static bool records_beside_best(const struct repetition *repetition)
{
    struct stat status;
    if (!repetition->next_recording || repetition->best.grade == GRADE_NOTHING)
        return false;
    return stat(repetition->options->record, &status) == 0 && S_ISREG(status.st_mode);
}

/* Leaves the recording of the better run in the file of --record. */
static void settle_recordings(const struct repetition *repetition)
{
    if (!records_beside_best(repetition))
        return;
    if (!is_current_better(repetition))
        caller_remove(repetition->next_recording);
    else if (!caller_rename(repetition->next_recording, repetition->options->record))
        log_error("cannot replace %s: %s; the reported run is in %s", repetition->options->record,
                  strerror(errno), repetition->next_recording);
}

static struct run_ending execute_run(struct repetition *repetition)
{
    const struct attempt *best = &repetition->best;
    struct options options = *repetition->options;
    if (best->grade >= GRADE_LACKS_HISTORY) {
        options.light = false;
        options.start_after = (struct heap_start){.kind = HEAP_START_AT_ONCE};
    }
    char *block = NULL;
    if (best->grade == GRADE_LACKS_WRITER) {
        block = block_choice_format(&best->rerun.block);
        options.guard = best->rerun.guard;
        options.guard_block = block;
    }
    if (records_beside_best(repetition))
        options.record = repetition->next_recording;
    struct report_streams streams = held_report_streams(&repetition->current.report);
    options.streams = &streams;
    struct run_ending ending =
        traced_run_execute(&(struct traced_run){&options, repetition->inherited, observe, repetition});
    free(block);
    return ending;
}

/* Returns how that run has ended. */
static struct run_ending make_attempt(struct repetition *repetition, long number)
{
    struct attempt *current = &repetition->current;
    *current = (struct attempt){.number = number, .ending.exit_status = EXIT_RUN_FAILED};
    if (repetition->input_start >= 0)
        lseek(STDIN_FILENO, repetition->input_start, SEEK_SET);
    announce_run(repetition);
    if (held_report_open(&current->report, &repetition->outputs))
        current->ending = execute_run(repetition);

    struct run_ending ending = current->ending;
    if (!ending.has_report)
        current->grade = GRADE_NOTHING;
    else if (ending.exit_status && !ending.was_asked_to_end)
        current->grade = MAX(current->grade, GRADE_SUSPICIOUS);
    settle_recordings(repetition);
    if (is_current_better(repetition)) {
        free_attempt(&repetition->best);
        repetition->best = *current;
        *current = (struct attempt){0};
    }
    free_attempt(current);
    return ending;
}

/* ---- All runs ---- */

static void plan_standard_input(struct repetition *repetition)
{
    struct stat status;
    bool is_known = fstat(STDIN_FILENO, &status) == 0;
    if (is_known && S_ISREG(status.st_mode)) {
        repetition->input_start = lseek(STDIN_FILENO, 0, SEEK_CUR);
        log_note("standard input is a file, and each run reads all of it");
    } else if (isatty(STDIN_FILENO)) {
        log_note("standard input is the terminal, and each run that reads it waits for you");
    } else if (is_known && !S_ISCHR(status.st_mode)) {
        log_note("standard input is a pipe, so a run gets only what earlier ones have left; "
                 "`<FILE` gives each the same");
    }
}

static bool open_outputs(struct repetition *repetition)
{
    const struct options *options = repetition->options;
    struct report_streams *outputs = &repetition->outputs;
    outputs->text = stderr;
    if (options->json)
        outputs->json = output_open(options->json, "--json", /*appends=*/false);
    if (options->sarif)
        outputs->sarif = output_open(options->sarif, "--sarif", /*appends=*/false);
    return (outputs->json || !options->json) && (outputs->sarif || !options->sarif);
}

static bool close_outputs(const struct repetition *repetition)
{
    const struct report_streams *outputs = &repetition->outputs;
    bool is_json_written = !outputs->json || output_close(outputs->json, repetition->options->json);
    bool is_sarif_written = !outputs->sarif || output_close(outputs->sarif, repetition->options->sarif);
    return is_json_written && is_sarif_written;
}

/* Between two runs no relay reads our signals, and they stay pending. Returns the signal, or 0. */
static int find_pending_end_signal(void)
{
    sigset_t pending;
    sigpending(&pending);
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigismember(&pending, number) && signal_ends_job(number))
            return number;
    return 0;
}

static void put_outcome(const struct repetition *repetition, long runs)
{
    const struct attempt *best = &repetition->best;
    if (best->grade == GRADE_NOTHING)
        log_note("no finding in %ld run%s; that is the report of the last", runs,
                 text_plural((uint64_t)runs));
    else if (best->grade == GRADE_COMPLETE || best->number == runs)
        log_note("that is the report of run %ld", best->number);
    else
        log_note("that is the report of run %ld; no later one, up to run %ld, has told more", best->number,
                 runs);
}

static struct run_ending make_attempts(struct repetition *repetition)
{
    struct attempt *best = &repetition->best;
    struct run_ending last = {0};
    int end_signal = 0;
    long runs = 0;
    while (runs < repetition->options->repeat && best->grade != GRADE_COMPLETE && !end_signal) {
        runs++;
        last = make_attempt(repetition, runs);
        if (!last.has_report || last.was_asked_to_end)
            break;
        end_signal = find_pending_end_signal();
    }
    if (!best->ending.has_report)
        return last;
    release(repetition, best);
    put_outcome(repetition, runs);
    if (end_signal && best->grade == GRADE_NOTHING)
        best->ending.exit_status = EXIT_SIGNALLED + end_signal;
    best->ending.is_interrupted |= last.is_interrupted || end_signal == SIGINT;
    return best->ending;
}

struct run_ending repeat_runs(const struct options *options, const struct inherited_state *inherited)
{
    struct repetition repetition = {.options = options, .inherited = inherited, .input_start = -1};
    struct run_ending ending = {.exit_status = EXIT_RUN_FAILED};
    if (options->record)
        repetition.next_recording = must_format("%s.run-%d", options->record, getpid());
    if (open_outputs(&repetition)) {
        plan_standard_input(&repetition);
        ending = make_attempts(&repetition);
    }
    if (!close_outputs(&repetition))
        ending = (struct run_ending){.exit_status = EXIT_RUN_FAILED};
    free_attempt(&repetition.best);
    free(repetition.next_recording);
    return ending;
}
