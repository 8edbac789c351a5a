#include "cli/checkpoints.h"

#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/end_signals.h"
#include "output/json/json_report.h"
#include "output/text/text_finding.h"
#include "output/words/blind_spot_words.h"

#define ASK_TO_CHECK "check "
#define ASK_FOR_LEAKS "leaks "
/* Other processes may keep the ring full. A finding that is still in it then comes with a later answer. */
#define LONGEST_CATCH_UP (5 * SECOND)
/* Ids are reused, so a chain of parents may be a circle. */
#define MAX_ANCESTORS 64

struct checkpoints {
    struct session *session;
    byte_vec partial_question;
    struct map told; /* the pairs of a finding and a process since the last answer */
};

static void put_record(json_object *record)
{
    json_put_line(stdout, record);
    fflush(stdout);
}

static void add_text_of_finding(json_object *record, const struct reporter *reporter,
                                const struct finding *finding)
{
    json_object *lines = json_add_array(record, "text");
    char *text = NULL;
    size_t size;
    struct text_report report = reporter->text;
    report.has_colour = false;
    report.out = open_memstream(&text, &size);
    if (!report.out)
        return;
    text_put_finding(&report, reporter->catalog, finding);
    fclose(report.out);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        json_object_array_add(lines, json_text(line));
    free(text);
}

static void add_family(json_object *record, const struct model *model, uint32_t pid)
{
    json_object *family = json_add_array(record, "family");
    for (int count = 0; pid && count < MAX_ANCESTORS; count++) {
        json_object_array_add(family, json_object_new_int64(pid));
        const struct process *process = model_find_process(model, pid);
        pid = process ? process->parent : 0;
    }
}

static void tell_of_occurrence(struct checkpoints *checkpoints, const struct finding *finding)
{
    const struct reporter *reporter = &checkpoints->session->reporter;
    struct map_entry *pair =
        map_put(&checkpoints->told, hash_combine(finding->fingerprint, finding->latest_pid) | 1);
    if (pair->value)
        return;
    pair->value = true;
    json_object *record = json_record("occurrence");
    json_object_object_add(record, "finding", json_finding(reporter->catalog, finding));
    json_object_object_add(record, "cause", json_stack(reporter->catalog, finding_cause_stack(finding)));
    json_add_flag(record, "found_by_chance", finding->is_found_by_chance);
    add_family(record, reporter->analysis->model, finding->latest_pid);
    add_text_of_finding(record, reporter, finding);
    put_record(record);
}

static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    (void)event;
    tell_of_occurrence(context, finding);
}

/* Leaks and verdicts on jobs belong to no event, so on_occurred() does not hear of them. */
static void tell_of_findings_from(struct checkpoints *checkpoints, size_t first)
{
    const struct finding_list *findings = &checkpoints->session->reporter.analysis->findings;
    for (size_t i = first; i < findings->in_order.count; i++)
        if (!findings->in_order.items[i]->is_suppressed)
            tell_of_occurrence(checkpoints, findings->in_order.items[i]);
}

static void catch_up(struct session *session)
{
    uint64_t deadline = clock_now() + LONGEST_CATCH_UP;
    session->skips_wait = true;
    do
        session_step(session);
    while (tracer_is_behind(session->tracer) && clock_now() < deadline);
    session->skips_wait = false;
}

static void report_leaks(struct checkpoints *checkpoints)
{
    struct session *session = checkpoints->session;
    size_t known = session->reporter.analysis->findings.in_order.count;
    tracer_finish_leak_search(session->tracer);
    reporter_report_leaks(&session->reporter);
    tell_of_findings_from(checkpoints, known);
}

static void answer(struct checkpoints *checkpoints, uint32_t pid)
{
    const struct session *session = checkpoints->session;
    const struct model *model = session->reporter.analysis->model;
    const struct process *process = model_find_process(model, pid);
    json_object *record = json_record("checkpoint");
    json_add_flag(record, "traced", tracer_has_probes_in(session->tracer, pid));
    json_add_flag(record, "searched", process && process->space->is_scanned);
    json_add_number(record, "lost", model->lost);
    json_object *blind_spots = json_add_array(record, "blind_spots");
    vec_each(spot, &model->blind_spots)
        json_object_array_add(blind_spots, json_text(blind_spot_words(model->catalog, spot)));
    put_record(record);
    map_free(&checkpoints->told);
}

/* Logs a question that is none. */
static bool take_question(struct checkpoints *checkpoints, const char *question)
{
    bool asks_for_leaks = text_starts_with(question, ASK_FOR_LEAKS);
    bool is_known = asks_for_leaks || text_starts_with(question, ASK_TO_CHECK);
    long pid;
    if (!is_known || !text_parse_integer(strchr(question, ' ') + 1, 1, INT32_MAX, &pid)) {
        log_error("`%s` is no question; install the pytest plugin and the program together", question);
        return false;
    }
    catch_up(checkpoints->session);
    if (asks_for_leaks)
        report_leaks(checkpoints);
    answer(checkpoints, (uint32_t)pid);
    return true;
}

/* stdin must be readable. Returns false if no more questions will be taken. */
static bool read_questions(struct checkpoints *checkpoints)
{
    byte_vec *question = &checkpoints->partial_question;
    uint8_t bytes[256];
    ssize_t got = read(STDIN_FILENO, bytes, sizeof(bytes));
    for (ssize_t i = 0; i < got; i++) {
        bool is_complete = bytes[i] == '\n';
        vec_push(question, is_complete ? '\0' : bytes[i]);
        if (!is_complete)
            continue;
        question->count = 0;
        if (!take_question(checkpoints, (const char *)question->items))
            return false;
    }
    return got > 0;
}

int checkpoints_serve(struct session *session)
{
    struct checkpoints checkpoints = {.session = session};
    struct analysis *analysis = session->reporter.analysis;
    session->wake_fd = STDIN_FILENO;
    session->reporter.occurred = on_occurred;
    session->reporter.context = &checkpoints;
    tell_of_findings_from(&checkpoints, 0);

    while (!end_signals_take(session->signal_fd) && !session_has_reached_limit(session)) {
        bool has_question = session_step(session);
        if (has_question && !read_questions(&checkpoints))
            break;
    }

    size_t known = analysis->findings.in_order.count;
    bool is_written = session_finish(session);
    tell_of_findings_from(&checkpoints, known);
    put_record(json_summary(analysis));
    session->reporter.occurred = NULL;
    vec_free(&checkpoints.partial_question);
    map_free(&checkpoints.told);
    return is_written ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}
