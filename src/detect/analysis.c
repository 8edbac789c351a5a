#include "detect/analysis.h"

#include <assert.h>

#include "detect/crash_clues.h"
#include "model/stack.h"

/* So many frames make a stack's identity. Part of every fingerprint, so it never changes. */
#define IDENTITY_FRAMES 6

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
    job_verdicts_free(&analysis->jobs);
    model_free(analysis->model);
    free(analysis);
}

size_t analysis_count_findings(const struct analysis *analysis, bool only_errors)
{
    size_t count = 0;
    vec_each(entry, &analysis->findings.in_order) {
        const struct finding *finding = *entry;
        if (!finding->is_suppressed && (finding->is_error || !only_errors))
            count++;
    }
    return count;
}

uint64_t analysis_identity_of_stack(const struct analysis *analysis, uint32_t stack)
{
    return stack_fingerprint(analysis->catalog, stack, IDENTITY_FRAMES);
}

/* Never 0, which a map cannot have as a key. */
static uint64_t make_fingerprint(enum finding_kind kind, uint64_t identity)
{
    uint64_t hash = hash_combine(hash_string(finding_kinds[kind].name), identity);
    return hash ? hash : 1;
}

static void count_occurrence(const struct analysis *analysis, const struct process *process,
                             struct finding *finding)
{
    u32_vec_add_once(&finding->hosts, analysis->model->host);
    finding->count++;
    finding->latest_pid = process ? process->pid : 0;
}

/* The listener shows findings, so it may look up names although the detector that calls it may not. */
static void tell_listener(const struct analysis *analysis, struct finding *finding, bool is_new)
{
    const struct analysis_listener *listener = &analysis->listener;
    bool was_forbidden = analysis->catalog->forbids_lookups;
    analysis->catalog->forbids_lookups = false;
    if (is_new)
        listener->found(listener->context, finding);
    if (listener->occurred && analysis->event && !finding->is_suppressed)
        listener->occurred(listener->context, finding, analysis->event);
    analysis->catalog->forbids_lookups = was_forbidden;
}

static struct finding *new_finding(const struct analysis *analysis, const struct process *process,
                                   enum finding_kind kind, uint64_t fingerprint)
{
    struct finding *finding = must_alloc(sizeof(*finding));
    finding->kind = kind;
    finding->is_error = finding_kinds[kind].is_error;
    finding->fingerprint = fingerprint;
    finding->time = analysis->model->time;
    finding->is_without_heap = analysis->model->session_flags & SESSION_WITHOUT_HEAP;
    finding->command = analysis->model->command;
    if (process) {
        assert(analysis->event);
        finding->pid = process->pid;
        finding->tid = analysis->event->tid;
        finding->time = analysis->event->time;
        finding->process_name = process->name;
        finding->script = process->script;
        finding->is_exec_seen = process->space->is_exec_seen;
        vec_append(&finding->labels, &process->labels);
    }
    return finding;
}

struct finding *finding_begin(struct analysis *analysis, const struct process *process,
                              enum finding_kind kind, uint64_t identity)
{
    struct finding_list *list = &analysis->findings;
    uint64_t fingerprint = make_fingerprint(kind, identity);
    struct finding *known = map_get_pointer(&list->by_fingerprint, fingerprint);
    if (known) {
        count_occurrence(analysis, process, known);
        tell_listener(analysis, known, /*is_new=*/false);
        return NULL;
    }
    if (list->in_order.count >= MAX_DISTINCT_FINDINGS) {
        blind_spots_add(&analysis->model->blind_spots,
                        (struct blind_spot){.code = BLIND_SPOT_FINDINGS_DROPPED});
        return NULL;
    }

    struct finding *finding = new_finding(analysis, process, kind, fingerprint);
    count_occurrence(analysis, process, finding);
    vec_push(&list->in_order, finding);
    map_put(&list->by_fingerprint, fingerprint)->pointer = finding;
    return finding;
}

struct finding *finding_begin_at(struct analysis *analysis, const struct process *process,
                                 enum finding_kind kind, uint32_t stack)
{
    return finding_begin(analysis, process, kind, analysis_identity_of_stack(analysis, stack));
}

void finding_publish(struct analysis *analysis, struct finding *finding, enum facts_type type)
{
    assert(finding->count == 1);
    finding->facts.type = type;
    if (!finding->stacks[STACK_MAIN].tid)
        finding_set_moment(finding, STACK_MAIN, finding->tid, finding->time);
    const struct process *process =
        analysis->event ? model_find_process(analysis->model, finding->pid) : NULL;
    if (process)
        finding_add_clues(finding, analysis->catalog, process, analysis->event);
    tell_listener(analysis, finding, /*is_new=*/true);
}
