#include "detect/analysis.h"

#include "model/stack.h"

/* Bounds the memory that a program with endless distinct bugs can cost. */
#define MAX_FINDINGS 10000

struct analysis *analysis_new(struct catalog *catalog, struct analysis_listener listener)
{
    struct analysis *analysis = must_alloc(sizeof(*analysis));
    *analysis = (struct analysis){.catalog = catalog, .model = model_new(catalog), .listener = listener};
    return analysis;
}

void analysis_free(struct analysis *analysis)
{
    if (!analysis)
        return;
    finding_list_free(&analysis->findings);
    model_free(analysis->model);
    free(analysis);
}

size_t analysis_count_findings(const struct analysis *analysis, bool only_errors)
{
    size_t count = 0;
    vec_each(finding, &analysis->findings.in_order)
        count += !(*finding)->is_suppressed && (!only_errors || (*finding)->is_error);
    return count;
}

static void count_occurrence(struct analysis *analysis, const struct process *process,
                             struct finding *finding)
{
    bool is_known_host = false;
    vec_each(host, &finding->hosts)
        is_known_host |= *host == analysis->model->host;
    if (!is_known_host)
        vec_push(&finding->hosts, analysis->model->host);
    finding->count++;
    finding->latest_pid = process ? process->pid : 0;
}

static void tell_occurrence(const struct analysis *analysis, const struct finding *finding)
{
    if (analysis->listener.occurred && analysis->event && !finding->is_suppressed)
        analysis->listener.occurred(analysis->listener.context, finding, analysis->event);
}

void analysis_add_blind_spot(struct analysis *analysis, char *text)
{
    model_apply(analysis->model, NULL,
                &(struct event){.type = EVENT_BLIND_SPOT,
                                .note.text = catalog_add_text(analysis->catalog, text),
                                .time = analysis->model->time});
    free(text);
}

struct finding *finding_begin(struct analysis *analysis, const struct process *process,
                              enum finding_kind kind, uint64_t identity)
{
    uint64_t fingerprint = hash_combine(hash_string(finding_kinds[kind].name), identity);
    fingerprint += !fingerprint;
    struct finding *finding = map_get_pointer(&analysis->findings.by_fingerprint, fingerprint);
    if (finding) {
        count_occurrence(analysis, process, finding);
        tell_occurrence(analysis, finding);
        return NULL;
    }
    if (analysis->findings.in_order.count >= MAX_FINDINGS) {
        analysis_add_blind_spot(analysis,
                                must_format("findings beyond the first %d were dropped", MAX_FINDINGS));
        return NULL;
    }

    finding = must_alloc(sizeof(*finding));
    *finding = (struct finding){.kind = kind,
                                .is_error = finding_kinds[kind].is_error,
                                .fingerprint = fingerprint,
                                .time = analysis->model->time};
    if (process) {
        finding->pid = process->pid;
        finding->tid = analysis->event->tid;
        finding->time = analysis->event->time;
        finding->process_name = process->name;
        vec_append(&finding->labels, &process->labels);
    }
    count_occurrence(analysis, process, finding);
    vec_push(&analysis->findings.in_order, finding);
    map_put(&analysis->findings.by_fingerprint, fingerprint)->pointer = finding;
    return finding;
}

struct finding *finding_begin_at(struct analysis *analysis, const struct process *process,
                                 enum finding_kind kind, uint32_t stack)
{
    return finding_begin(analysis, process, kind,
                         stack_fingerprint(analysis->catalog, stack, FINGERPRINT_FRAMES));
}

void finding_publish(struct analysis *analysis, struct finding *finding)
{
    if (!finding->stacks[STACK_MAIN].tid)
        finding_set_moment(finding, STACK_MAIN, finding->tid, finding->time);
    analysis->listener.found(analysis->listener.context, finding);
    tell_occurrence(analysis, finding);
}
