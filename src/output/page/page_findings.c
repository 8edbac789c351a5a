#include "output/page/page_findings.h"

#include "output/jobs.h"
#include "output/json/json_report.h"
#include "output/json/json_tasks.h"
#include "output/words/finding_words.h"

static void add_place(json_object *object, struct catalog *catalog, uint32_t stack)
{
    struct origin origin = stack_origin(catalog, stack);
    if (origin.line.function)
        json_add_text(object, "at", origin_describe(catalog, &origin));
}

/* When and in which thread each of the finding's stacks was taken. */
static void add_moments(json_object *record, const struct finding *finding)
{
    json_object *moments = json_add_object(record, "moments");
    for (enum stack_role role = 0; role < STACK_ROLES; role++) {
        const struct finding_stack *stack = &finding->stacks[role];
        if (!stack->stack || !stack->tid)
            continue;
        json_object *moment = json_add_object(moments, stack_role_keys[role]);
        json_add_number(moment, "tid", stack->tid);
        json_add_seconds(moment, "time", stack->time);
    }
}

/* A tid of 0 is any thread of the process. */
static void append_awaited(json_object *awaited, struct thread_id id, const struct thread_view *waiter)
{
    json_object *object = json_append_object(awaited);
    json_add_number(object, "pid", id.pid ? id.pid : waiter->pid);
    json_add_number(object, "tid", id.tid);
}

static void add_waiters(json_object *record, struct catalog *catalog, const struct finding *finding)
{
    json_object *waiters = json_add_array(record, "waiters");
    vec_each(thread, &finding->blocked) {
        json_object *waiter = json_append_object(waiters);
        json_add_thread(waiter, catalog, thread);
        json_object_object_del(waiter, "stack");
        add_place(waiter, catalog, thread->stack);
        json_object *awaited = json_add_array(waiter, "waits_on");
        if (thread->owner.tid)
            append_awaited(awaited, thread->owner, thread);
        for (uint32_t i = 0; i < thread->links; i++)
            append_awaited(awaited, finding->links.items[thread->first_link + i].link.to, thread);
    }
    vec_each(task, &finding->blocked_tasks.tasks) {
        json_object *waiter = json_append_object(waiters);
        json_add_task(waiter, catalog, &finding->blocked_tasks, task, finding->pid);
        add_place(waiter, catalog, task->stack);
    }
}

static void add_finding(json_object *record, struct page_stacks *stacks, const struct finding *finding)
{
    struct catalog *catalog = stacks->catalog;
    struct finding_words words = finding_words_of(catalog, finding);
    json_add_text(record, "kind", finding_kinds[finding->kind].name);
    json_add_text(record, "severity", finding->is_error ? "error" : "warning");
    json_add_text(record, "message", words.message);
    json_add_number(record, "stack", page_whole_stack(stacks, finding_cause_stack(finding)));
    json_add_number(record, "count", finding->count);
    json_object *hosts = json_add_array(record, "hosts");
    vec_each(host, &finding->hosts)
        json_object_array_add(hosts, json_text(catalog_text(catalog, *host)));
    add_moments(record, finding);
    add_waiters(record, catalog, finding);
    finding_words_free(&words);
}

/* The `job` record of the JSON report, with nodes for its stacks. */
static void add_job(json_object *jobs, struct page_stacks *stacks, const struct job_verdict *verdict)
{
    json_object *record = json_job(stacks->catalog, verdict);
    if (!record)
        return;
    json_object *groups = json_object_object_get(record, "groups");
    for (size_t i = 0; i < verdict->groups.count; i++) {
        json_object *group = json_object_array_get_idx(groups, i);
        uint32_t stack = verdict->groups.items[i].first.seen.stack;
        json_add_number(group, "stack", page_whole_stack(stacks, stack));
        add_place(group, stacks->catalog, stack);
    }
    json_object_array_add(jobs, record);
}

void page_add_findings(json_object *data, struct page_stacks *stacks, const struct analysis *analysis)
{
    json_object *findings = json_add_array(data, "findings");
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            add_finding(json_append_object(findings), stacks, *finding);
    json_object *jobs = json_add_array(data, "jobs");
    vec_each(verdict, &analysis->jobs)
        add_job(jobs, stacks, verdict);
}
