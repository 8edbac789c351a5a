#include "output/json/json_report.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "model/origin.h"
#include "output/json/json_tasks.h"
#include "output/json/json_waits.h"
#include "output/rerun.h"
#include "output/words/blind_spot_words.h"
#include "output/words/finding_words.h"
#include "output/words/related_words.h"

#define TOP_STACKS 10

static void add_texts(json_object *object, const char *key, const struct catalog *catalog,
                      const u32_vec *texts)
{
    json_object *array = json_add_array(object, key);
    vec_each(text, texts)
        json_object_array_add(array, json_text(catalog_text(catalog, *text)));
}

static json_object *json_frame(const struct stack_line *line)
{
    json_object *frame = json_object_new_object();
    json_add_text(frame, "function", line->function);
    json_add_text(frame, "module", line->module);
    json_add_text(frame, "file", line->file);
    if (line->line)
        json_add_number(frame, "line", line->line);
    if (line->roles & FRAME_PYTHON)
        json_add_text(frame, "language", "python");
    else if (!(line->roles & FRAME_REMARK))
        json_add_address(frame, "offset", line->offset);
    json_add_flag(frame, "inlined", line->is_inlined);
    json_add_flag(frame, "guessed", line->roles & FRAME_GUESSED);
    return frame;
}

json_object *json_stack(struct catalog *catalog, uint32_t stack)
{
    json_object *frames = json_object_new_array();
    stack_lines lines = stack_expand(catalog, stack_skip_remark(catalog, stack));
    vec_each(line, &lines)
        json_object_array_add(frames, json_frame(line));
    vec_free(&lines);
    return frames;
}

static void add_origin(json_object *object, struct catalog *catalog, uint32_t stack)
{
    struct origin origin = stack_origin(catalog, stack);
    if (!origin.line.function)
        return;
    json_object *frame = json_frame(&origin.line);
    json_add_text(frame, "calls", origin.library_function);
    json_add_flag(frame, "installed", !origin.is_own);
    json_add_flag(frame, "by_worker", stack_find_role(catalog, stack, FRAME_WORKER));
    json_object_object_add(object, "origin", frame);
}

void json_add_stack(json_object *object, struct catalog *catalog, uint32_t stack)
{
    add_origin(object, catalog, stack);
    json_object_object_add(object, "stack", json_stack(catalog, stack));
}

void json_add_parts(json_object *object, const event_vec *figures)
{
    json_add_number(object, "rss", figures_bytes(figures, FIGURE_PART));
    json_add_number(object, "swap", figures_bytes(figures, FIGURE_SWAP));
    json_object *parts = json_add_object(object, "parts");
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++)
        json_add_number(parts, memory_part_names[part], figures_part(figures, part));
}

static void add_leak(json_object *record, const struct leak_facts *facts)
{
    if (facts->reachability != REACHABILITY_UNKNOWN)
        json_object_object_add(record, "reachable",
                               json_object_new_boolean(facts->reachability == REACHABLE));
    if (facts->indirect.blocks) {
        json_add_number(record, "indirect_size", facts->indirect.bytes);
        json_add_number(record, "indirect_blocks", facts->indirect.blocks);
    }
}

static void add_abort(json_object *record, const struct catalog *catalog, const struct abort_account *account)
{
    json_add_text(record, "exception_type", catalog_text(catalog, account->exception_type));
    json_add_text(record, "abort_message", catalog_text(catalog, account->message));
}

static void add_out_of_memory(json_object *record, struct catalog *catalog,
                              const struct out_of_memory_facts *facts)
{
    json_add_number(record, "limit", figures_bytes(&facts->figures, FIGURE_LIMIT));
    bool is_limit_of_cgroup = figures_count(&facts->figures, FIGURE_LIMIT);
    json_add_text(record, "limited_by", is_limit_of_cgroup ? "cgroup" : "host");
    json_add_parts(record, &facts->figures);
    json_add_number(record, "unsurveyed", facts->unsurveyed);
    json_object *grown = json_add_array(record, "growth");
    vec_each(growth, &facts->grown) {
        json_object *entry = json_append_object(grown);
        json_add_number(entry, "bytes", growth->bytes);
        json_add_number(entry, "copied", growth->copied);
        json_add_number(entry, "first_written", growth->first_written);
        json_add_stack(entry, catalog, growth->stack);
    }
}

static const char *const refusal_cause_names[REFUSAL_CAUSES] = {
    [REFUSAL_GROWTH] = "growth",
    [REFUSAL_LARGE_STEP] = "large-step",
    [REFUSAL_FRAGMENTATION] = "fragmentation",
    [REFUSAL_HELD_OUTSIDE] = "outside",
    [REFUSAL_HELD_BY_OTHERS] = "others",
    [REFUSAL_UNKNOWN] = "unknown",
};

void json_append_unfollowed(json_object *lines, uint64_t bytes)
{
    if (!bytes)
        return;
    json_object *entry = json_append_object(lines);
    json_add_number(entry, "bytes", bytes);
    json_add_flag(entry, "before_tracing", true);
    json_add_array(entry, "stack");
}

static void append_device_line(json_object *lines, struct catalog *catalog, const struct device_line *line)
{
    json_object *entry = json_append_object(lines);
    json_add_number(entry, "bytes", line->held.bytes);
    json_add_number(entry, "blocks", line->held.blocks);
    json_add_number(entry, "grown", line->grown);
    json_add_stack(entry, catalog, line->stack);
}

static void add_refusal(json_object *finding, struct catalog *catalog, const struct device_refusal *refusal)
{
    const struct event *request = &refusal->request;
    json_add_text(finding, "device", catalog_text(catalog, request->device_refusal.name));
    json_add_text(finding, "cause", refusal_cause_names[refusal->cause]);
    json_add_text(finding, "holder", catalog_text(catalog, refusal->holder));
    json_add_number(finding, "allocated", refusal->allocated);
    if (refusal->is_reserved_known)
        json_add_number(finding, "reserved", refusal->allocated + refusal->unused);
    json_add_number(finding, "outside", refusal->outside);
    json_add_number(finding, "grown", refusal->grown);
    if (request->device_refusal.capacity)
        json_add_number(finding, "capacity", request->device_refusal.capacity);

    json_object *lines = json_add_array(finding, "lines");
    bool has_growing_line = !refusal->fastest_growing.stack;
    vec_each(line, &refusal->lines) {
        append_device_line(lines, catalog, line);
        has_growing_line |= line->stack == refusal->fastest_growing.stack;
    }
    if (!has_growing_line)
        append_device_line(lines, catalog, &refusal->fastest_growing);
    json_append_unfollowed(lines, refusal->unfollowed);
}

void json_add_thread(json_object *thread, struct catalog *catalog, const struct thread_view *view)
{
    json_add_number(thread, "pid", view->pid);
    json_add_number(thread, "tid", view->tid);
    json_add_text(thread, "name", catalog_text(catalog, view->name));
    json_add_text(thread, "waits_for", wait_traits_of(view->wait)->name);
    if (view->address)
        json_add_address(thread, "address", view->address);
    if (view->owner.tid)
        json_add_number(thread, "owner", view->owner.tid);
    json_add_flag(thread, "owner_gone", view->flags & WAIT_OWNER_GONE);
    json_add_flag(thread, "owner_uncertain", view->flags & WAIT_OWNER_UNSURE);
    json_add_flag(thread, "timed", view->flags & WAIT_TIMED);
    json_add_stack(thread, catalog, view->stack);
}

static void add_threads(json_object *record, struct catalog *catalog, const struct finding *finding,
                        const string_vec *chain)
{
    json_object *blocked = json_add_array(record, "blocked");
    vec_each(thread, &finding->blocked) {
        json_object *entry = json_append_object(blocked);
        json_add_thread(entry, catalog, thread);
        json_add_thread_details(entry, catalog, thread, &finding->links);
    }
    vec_each(task, &finding->blocked_tasks.tasks) {
        json_object *entry = json_append_object(blocked);
        json_add_task(entry, catalog, &finding->blocked_tasks, task, finding->pid);
        json_add_stack(entry, catalog, task->stack);
    }
    if (!chain->count)
        return;
    json_add_strings(record, "chain", chain);
    json_object *others = json_add_array(record, "other_threads");
    vec_each(group, &finding->other_threads) {
        json_object *thread = json_append_object(others);
        json_add_thread(thread, catalog, &group->first);
        json_add_number(thread, "count", group->tids.count);
    }
}

static void add_related(json_object *record, struct catalog *catalog, const struct finding *finding)
{
    if (!finding->related.count)
        return;
    json_object *related = json_add_array(record, "related");
    vec_each(event, &finding->related) {
        json_object *thread = json_append_object(related);
        char *title = related_thread_title(event);
        json_add_number(thread, "tid", event->related.tid);
        json_add_text(thread, "why", relation_name(event->related.relation));
        json_add_text(thread, "message", title);
        if (event->related.address)
            json_add_address(thread, "address", event->related.address);
        json_add_stack(thread, catalog, event->stack);
        free(title);
    }
}

static void add_identity(json_object *record, const struct catalog *catalog, const struct finding *finding)
{
    char fingerprint[17];
    snprintf(fingerprint, sizeof(fingerprint), "%016" PRIx64, finding->fingerprint);
    json_add_text(record, "kind", finding_kinds[finding->kind].name);
    json_add_text(record, "severity", finding->is_error ? "error" : "warning");
    json_add_text(record, "fingerprint", fingerprint);
    json_add_number(record, "count", finding->count);
    add_texts(record, "hosts", catalog, &finding->hosts);
}

/* A label is "name=value". One from a recording may have any name, and must not replace another field, so
 * only known names are added. */
static void add_labels(json_object *record, const struct catalog *catalog, const struct finding *finding)
{
    vec_each(label, &finding->labels) {
        const char *text = catalog_text(catalog, *label);
        for (const char *const *name = label_names; *name; name++)
            if (text_starts_with(text, *name) && text[strlen(*name)] == '=')
                json_add_text(record, *name, text + strlen(*name) + 1);
    }
}

static void add_numbers(json_object *record, const struct finding *finding)
{
    if (finding->address)
        json_add_address(record, "address", finding->address);
    if (finding->has_size)
        json_add_number(record, "size", finding->size);
    if (finding->has_offset)
        json_object_object_add(record, "offset", json_object_new_int64(finding->offset));
    if (finding->signal)
        json_add_number(record, "signal", finding->signal);
    if (finding->facts.type == FACTS_LEAK)
        json_add_number(record, "blocks", finding->facts.leak.blocks);
}

/* A text that is missing or empty adds no field. */
static void add_words(json_object *record, const struct catalog *catalog, const struct finding *finding,
                      const struct finding_words *words)
{
    json_add_text(record, "region", words->region);
    json_add_text(record, "abort_cause", words->abort_cause);
    json_add_text(record, "allocator", catalog_allocator_name(catalog, finding->allocator));
    json_add_text(record, "freed_by", catalog_allocator_name(catalog, finding->freed_by));
    json_add_text(record, "library", catalog_module_path(catalog, finding->library));
    json_add_text(record, "symbol", words->symbol);
    json_add_text(record, "damaged_bytes", catalog_text(catalog, finding->damaged_bytes));
    json_add_text(record, "allocator_message", catalog_text(catalog, finding->abort_message));
    json_add_text(record, "message", words->message);
    json_add_text(record, "object_type", catalog_text(catalog, finding->object_type));
    json_add_text(record, "evidence", words->evidence);
    json_add_text(record, "other_cause", words->other_cause);
    json_add_text(record, "hint", words->hint);
}

static void add_stacks(json_object *record, struct catalog *catalog, const struct finding *finding)
{
    for (size_t role = 0; role < STACK_ROLES; role++) {
        bool is_always_present = role == STACK_MAIN || role == STACK_ALLOC || role == STACK_FREE;
        if (finding->stacks[role].stack || is_always_present)
            json_object_object_add(record, stack_role_keys[role],
                                   json_stack(catalog, finding->stacks[role].stack));
    }
    uint32_t main_stack = finding->stacks[STACK_MAIN].stack;
    add_origin(record, catalog, main_stack ? main_stack : finding_cause_stack(finding));
}

json_object *json_finding(struct catalog *catalog, const struct finding *finding)
{
    struct finding_words words = finding_words_of(catalog, finding);
    struct rerun rerun = rerun_of_finding(catalog, finding);
    json_object *record = json_record("finding");
    add_identity(record, catalog, finding);
    json_add_text(record, "host", catalog_text(catalog, finding->hosts.items[0]));
    add_labels(record, catalog, finding);
    json_add_number(record, "pid", finding->pid);
    json_add_number(record, "tid", finding->tid);
    json_add_text(record, "process", catalog_text(catalog, finding->process_name));
    json_add_text(record, "script", catalog_text(catalog, finding->script));
    json_add_seconds(record, "time", finding->time);
    add_numbers(record, finding);
    add_words(record, catalog, finding, &words);
    rerun_add_to_json(&rerun, record);
    add_stacks(record, catalog, finding);
    add_related(record, catalog, finding);
    if (finding->facts.type == FACTS_ABORT)
        add_abort(record, catalog, &finding->facts.abort.account);
    if (finding->facts.type == FACTS_LEAK)
        add_leak(record, &finding->facts.leak);
    if (finding->facts.type == FACTS_OUT_OF_MEMORY)
        add_out_of_memory(record, catalog, &finding->facts.out_of_memory);
    if (finding->facts.type == FACTS_DEVICE_REFUSAL)
        add_refusal(record, catalog, &finding->facts.device_refusal);
    add_threads(record, catalog, finding, &words.chain);
    rerun_free(&rerun);
    finding_words_free(&words);
    return record;
}

json_object *json_occurrence(struct catalog *catalog, const struct finding *finding)
{
    json_object *record = json_finding(catalog, finding);
    json_add_number(record, "pid", finding->latest_pid);
    json_add_number(record, "count", 1);
    return record;
}

static void add_profile(json_object *record, struct catalog *catalog, const struct profile *profile,
                        enum grouping grouping)
{
    const uint64_t totals[MEASURES] = {
        [MEASURE_ALLOCATIONS] = profile->allocated.blocks,
        [MEASURE_BYTES_ALLOCATED] = profile->allocated.bytes,
        [MEASURE_BLOCKS_IN_USE] = profile->live.blocks + profile->left.blocks,
        [MEASURE_BYTES_IN_USE] = profile->live.bytes + profile->left.bytes,
        [MEASURE_PEAK_BYTES] = profile->peak_bytes,
        [MEASURE_SHORT_LIVED] = profile->short_lived,
    };
    json_object *top = json_object_new_object();
    for (size_t measure = 0; measure < MEASURES; measure++) {
        json_add_number(record, measure_names[measure], totals[measure]);
        json_object *stacks = json_add_array(top, measure_names[measure]);
        entry_vec entries = profile_entries(catalog, grouping, profile, (enum measure)measure, TOP_STACKS);
        vec_each(entry, &entries) {
            json_object *object = json_append_object(stacks);
            json_add_number(object, "value", entry->value);
            json_add_stack(object, catalog, entry->stack);
        }
        vec_free(&entries);
    }
    json_object_object_add(record, "top", top);
}

json_object *json_profile(const struct model *model, enum grouping grouping)
{
    json_object *record = json_record("profile");
    add_profile(record, model->catalog, &model->history.profile, grouping);
    if (model->peak_resident)
        json_add_number(record, "peak_resident", model->peak_resident);
    const struct profile *pools = &model->pool_history.profile;
    if (pools->allocated.blocks)
        add_profile(json_add_object(record, "pools"), model->catalog, pools, grouping);
    return record;
}

static void add_killed(json_object *record, const struct model *model)
{
    json_object *killed = json_add_array(record, "killed");
    vec_each(process, &model->killed) {
        json_object *entry = json_append_object(killed);
        json_add_number(entry, "pid", process->pid);
        json_add_number(entry, "signal", process->signal);
        json_add_text(entry, "process", catalog_text(model->catalog, process->name));
        if (process->stack && process->signal == SIGABRT)
            json_object_object_add(entry, "stack", json_stack(model->catalog, process->stack));
    }
}

json_object *json_summary(const struct analysis *analysis)
{
    const struct model *model = analysis->model;
    size_t findings = analysis_count_findings(analysis, /*only_errors=*/false);
    json_object *record = json_record("summary");
    json_add_number(record, "events", model->events);
    json_add_number(record, "lost", model->lost);
    json_add_number(record, "findings", findings);
    json_add_number(record, "errors", analysis_count_findings(analysis, /*only_errors=*/true));
    json_add_number(record, "suppressed", analysis->findings.in_order.count - findings);
    string_vec allocators = model_allocator_names(model);
    json_add_strings(record, "allocators", &allocators);
    string_vec_free(&allocators);
    json_object *blind_spots = json_add_array(record, "blind_spots");
    vec_each(spot, &model->blind_spots)
        json_object_array_add(blind_spots, json_text(blind_spot_words(analysis->catalog, spot)));
    add_killed(record, model);
    json_object *counts = json_add_array(record, "counts");
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            add_identity(json_append_object(counts), analysis->catalog, *finding);
    return record;
}
