#include "fleet/windows.h"

#include <inttypes.h>

#include "fleet/census.h"

#define LONGEST_WINDOW (2 * SECOND)

void windows_free(struct windows *windows)
{
    budget_free(&windows->budget);
    heap_profile_free(&windows->profile);
}

void windows_open_next(struct windows *windows)
{
    if (windows->worker.pid || !allowance_has_room(&windows->allowance))
        return;
    windows->pid = budget_choose(&windows->budget, clock_now(), &windows->turn);
    if (!windows->pid)
        return;
    if (process_opts_out(windows->pid)) {
        budget_exempt(&windows->budget, windows->pid);
        return;
    }
    string_vec arguments = {0};
    vec_push(&arguments, must_format("--duration=%llums", LONGEST_WINDOW / MILLISECOND));
    vec_push(&arguments, must_copy("--no-python"));
    vec_push(&arguments, must_format("--max-events=%" PRIu64, windows->turn.events));
    vec_push(&arguments, must_format("%u", windows->pid));
    worker_start(&windows->worker, arguments, windows->publisher->settings->suppressions);
}

bool windows_collect(struct windows *windows)
{
    struct worker *worker = &windows->worker;
    struct metrics *metrics = windows->publisher->metrics;
    if (!worker->pid || !worker_read_output(worker))
        return worker->pid;
    uint64_t events = json_number(worker->summary, "events");
    publisher_take_from_worker(windows->publisher, worker);
    metrics_add_summary(metrics, worker->summary);
    metrics->overhead += budget_charge(&windows->budget, windows->pid, events);
    metrics->windows++;
    allowance_spend(&windows->allowance, worker->cpu_time);
    if (worker->summary)
        heap_profile_add(&windows->profile, worker->recording, windows->turn.period,
                         events < windows->turn.events ? LONGEST_WINDOW : 0);
    worker_free(worker);
    return false;
}

uint64_t windows_settled_until(const struct windows *windows)
{
    return windows->worker.pid ? windows->worker.started_at : UINT64_MAX;
}
