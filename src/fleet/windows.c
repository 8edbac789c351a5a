#include "fleet/windows.h"

#include <assert.h>
#include <inttypes.h>

#include "fleet/opt_out.h"

#define LONGEST_WINDOW (2 * SECOND)

static bool is_open(const struct windows *windows)
{
    return windows->worker.pid != 0;
}

void windows_free(struct windows *windows)
{
    assert(!is_open(windows));
    budget_free(&windows->budget);
    heap_profile_free(&windows->profile);
}

void windows_open_next(struct windows *windows)
{
    if (is_open(windows) || !allowance_has_room(&windows->allowance))
        return;
    windows->target_pid = budget_choose(&windows->budget, clock_now(), &windows->turn);
    if (!windows->target_pid)
        return;
    if (process_opts_out(windows->target_pid)) {
        budget_exempt(&windows->budget, windows->target_pid);
        return;
    }
    string_vec arguments = {0};
    vec_push(&arguments, must_format("--duration=%llums", LONGEST_WINDOW / MILLISECOND));
    vec_push(&arguments, must_copy("--no-python"));
    vec_push(&arguments, must_format("--max-events=%" PRIu64, windows->turn.events));
    vec_push(&arguments, must_format("%u", windows->target_pid));
    worker_start(&windows->worker, arguments, windows->publisher->settings->suppressions);
}

static void add_to_profile(struct windows *windows, uint64_t events)
{
    /* A window that has used up its events has ended early, and only the recording tells when. */
    bool has_lasted_whole_time = events < windows->turn.events;
    uint64_t length = has_lasted_whole_time ? LONGEST_WINDOW : WINDOW_LENGTH_UNKNOWN;
    heap_profile_add(&windows->profile, windows->worker.recording, windows->turn.period, length);
}

/* For a window whose worker has ended. */
static void close_window(struct windows *windows)
{
    struct worker *worker = &windows->worker;
    struct metrics *metrics = windows->publisher->metrics;
    uint64_t events = json_number(worker->summary, "events");
    publisher_take_from_worker(windows->publisher, worker);
    metrics_add_summary(metrics, worker->summary);
    metrics->windows++;
    metrics->overhead += budget_charge(&windows->budget, windows->target_pid, events);
    allowance_spend(&windows->allowance, worker->cpu_time);
    /* A worker without a summary has failed. */
    if (worker->summary)
        add_to_profile(windows, events);
    worker_free(worker);
}

bool windows_collect(struct windows *windows)
{
    if (is_open(windows) && worker_read_output(&windows->worker))
        close_window(windows);
    return is_open(windows);
}

/* A window reports only at its end. */
uint64_t windows_reported_until(const struct windows *windows)
{
    return is_open(windows) ? windows->worker.started_at : UINT64_MAX;
}
