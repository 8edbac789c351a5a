#include "output/jobs.h"

#include "base/text.h"
#include "model/origin.h"
#include "output/json/json_report.h"
#include "output/text/text_stack.h"
#include "output/words/job_words.h"

#define GROUPS_WITH_STACKS 6
#define STACK_LINES 10
#define CONNECTIONS_IN_TEXT 12

static void put_stacks(const struct text_report *report, struct catalog *catalog,
                       const struct job_verdict *verdict)
{
    for (size_t i = 0; i < MIN(verdict->groups.count, GROUPS_WITH_STACKS); i++) {
        const struct rank_group *group = &verdict->groups.items[i];
        if (group->first.seen.flags & RANK_HAS_DIED)
            continue;
        char *name = rank_group_name(catalog, group);
        text_put_line(report, STYLE_STRONG, "  Where %s stand%s:", name,
                      group->numbers.count == 1 ? "s" : "");
        text_put_stack(report, catalog, group->first.seen.stack, STACK_LINES);
        text_end_line(report);
        free(name);
    }
}

bool text_put_jobs(const struct text_report *report, const struct analysis *analysis, bool with_stacks)
{
    bool has_verdict = false;
    vec_each(verdict, &analysis->jobs) {
        char *message = job_message(analysis->catalog, verdict);
        if (message && !verdict->is_stuck) {
            char *hint = job_hint(analysis->catalog, verdict);
            text_put_line(report, STYLE_STRONG, "heapwarden: %s", message);
            text_put_line(report, STYLE_HINT, "  %s", hint);
            text_end_line(report);
            if (with_stacks)
                put_stacks(report, analysis->catalog, verdict);
            free(hint);
        }
        has_verdict = has_verdict || message;
        free(message);
    }
    return has_verdict;
}

/* Returns NULL unless the other end was seen on another host, and the wait is in the user's own code. A
 * library's thread that polls all its connections says nothing about who waits for whom. */
static const struct connection_end *awaited_end(const struct model *model, const struct connection_wait *wait)
{
    const struct connection_end *end = cluster_find_end(&model->cluster, wait->other_end);
    bool is_same_process =
        end && end->process.host == wait->process.host && end->process.pid == wait->process.pid;
    if (!end || is_same_process || !stack_from_own_code(model->catalog, wait->stack))
        return NULL;
    return end;
}

static void put_process(const struct text_report *report, const struct catalog *catalog,
                        const struct located_process *process)
{
    text_put(report, STYLE_PLAIN, "%s, process %u on %s", catalog_text(catalog, process->name), process->pid,
             catalog_text(catalog, process->host));
}

void text_put_connections(const struct text_report *report, const struct model *model)
{
    size_t count = 0;
    vec_each(wait, &model->cluster.waits) {
        const struct connection_end *end = awaited_end(model, wait);
        if (!end)
            continue;
        count++;
        if (count == 1)
            text_put_line(report, STYLE_STRONG, "Waits on connections whose other end was recorded too:");
        if (count > CONNECTIONS_IN_TEXT)
            continue;
        struct origin origin = stack_origin(model->catalog, wait->stack);
        text_put(report, STYLE_PLAIN, "  ");
        put_process(report, model->catalog, &wait->process);
        text_put(report, STYLE_PLAIN, ", waits at %s for %s, which is ",
                 origin_describe(model->catalog, &origin), catalog_text(model->catalog, wait->peer));
        put_process(report, model->catalog, &end->process);
        text_end_line(report);
    }
    if (count > CONNECTIONS_IN_TEXT)
        text_put_line(report, STYLE_FAINT, "  and %zu more, which --json lists", count - CONNECTIONS_IN_TEXT);
    if (count)
        text_end_line(report);
}

static void add_numbers(json_object *object, const char *key, const u32_vec *numbers)
{
    json_object *array = json_add_array(object, key);
    vec_each(number, numbers)
        json_object_array_add(array, json_object_new_uint64(*number));
}

static void add_process(json_object *object, const struct catalog *catalog,
                        const struct located_process *process)
{
    json_add_text(object, "host", catalog_text(catalog, process->host));
    json_add_number(object, "pid", process->pid);
    json_add_text(object, "process", catalog_text(catalog, process->name));
}

json_object *json_job(struct catalog *catalog, const struct job_verdict *verdict)
{
    char *message = job_message(catalog, verdict);
    if (!message)
        return NULL;
    char *hint = job_hint(catalog, verdict);
    json_object *record = json_record("job");
    json_add_text(record, "state", job_state_name(verdict->state));
    json_add_flag(record, "stuck", verdict->is_stuck);
    json_add_number(record, "size", verdict->size);
    json_add_text(record, "message", message);
    json_add_text(record, "hint", hint);
    add_numbers(record, "missing", &verdict->missing);
    json_object *groups = json_add_array(record, "groups");
    vec_each(group, &verdict->groups) {
        json_object *entry = json_append_object(groups);
        add_numbers(entry, "ranks", &group->numbers);
        add_process(entry, catalog, &group->first.process);
        json_add_text(entry, "collective", catalog_text(catalog, group->first.seen.rank.collective));
        json_add_flag(entry, "dead", group->first.seen.flags & RANK_HAS_DIED);
        json_add_stack(entry, catalog, group->first.seen.stack);
    }
    free(hint);
    free(message);
    return record;
}

void json_put_jobs_and_connections(FILE *out, const struct analysis *analysis)
{
    struct catalog *catalog = analysis->catalog;
    vec_each(verdict, &analysis->jobs) {
        json_object *record = json_job(catalog, verdict);
        if (record)
            json_put_line(out, record);
    }
    vec_each(wait, &analysis->model->cluster.waits) {
        const struct connection_end *end = awaited_end(analysis->model, wait);
        if (!end)
            continue;
        json_object *record = json_record("connection");
        add_process(record, catalog, &wait->process);
        json_add_stack(record, catalog, wait->stack);
        json_object *peer = json_add_object(record, "peer");
        json_add_text(peer, "address", catalog_text(catalog, wait->peer));
        add_process(peer, catalog, &end->process);
        json_put_line(out, record);
    }
}
