#include "probe/batch_coverage.h"

#include <assert.h>
#include <errno.h>

#include "probe/feature_overrides.h"
#include "probe/perf_event.h"

#define MAX_COVER_ROUNDS 8

static struct perf_event_attr inherited_event(uint32_t type, uint64_t config, bool forbids_swaps)
{
    struct perf_event_attr attr = {.type = type, .config = config, .inherit = true};
    if (forbids_swaps)
        attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
    return attr;
}

bool batch_coverage_can_forbid_swaps(uint32_t own_pid)
{
    int trial = perf_event_open(
        inherited_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, /*forbids_swaps=*/true), own_pid);
    file_close(trial);
    return trial >= 0 && !feature_is_disabled("inherited reads");
}

void batch_coverage_close_oldest(struct probes *probes, struct batch *batch, size_t count)
{
    assert(count <= batch->coverage.count);
    size_t handed_over = MIN(count, batch->coverage_handed_over);
    fds_close_first(&batch->coverage, count);
    cleanup_helper_close_coverage(&probes->cleanup_helper, batch->group, handed_over);
    batch->coverage_handed_over -= handed_over;
}

/* The work of extending one batch. It goes on after an error, so that as much as possible is covered. */
struct covering {
    struct probes *probes;
    struct batch *batch;
    const struct kernel *kernel;
    struct map threads_done; /* a set of tids */
    int error;               /* the latest, or 0 */
};

static void cover_thread(struct covering *covering, uint32_t tid)
{
    struct batch *batch = covering->batch;
    for (enum probe_kind kind = 0; kind < PROBE_KINDS; kind++) {
        if (batch->event_ids[kind] < 0)
            continue;
        struct perf_event_attr attr = inherited_event(PERF_TYPE_TRACEPOINT, (uint64_t)batch->event_ids[kind],
                                                      covering->probes->can_forbid_swaps);
        int fd = perf_event_open(attr, tid);
        if (fd >= 0)
            vec_push(&batch->coverage, fd);
        else if (errno != ESRCH) /* a thread that has ended needs none */
            covering->error = errno;
    }
}

static void cover_new_threads_of(struct covering *covering, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(covering->kernel, pid);
    if (errno)
        covering->error = errno;
    vec_each(thread, &threads) {
        if (map_get(&covering->threads_done, thread->tid))
            continue;
        map_put(&covering->threads_done, thread->tid)->value = true;
        cover_thread(covering, thread->tid);
    }
    vec_free(&threads);
}

/* Returns whether it has found any thread that was not covered before. */
static bool cover_one_round(struct covering *covering, uint32_t scope)
{
    size_t threads_before = covering->threads_done.count;
    if (scope == ALL_PROBED_PROCESSES) {
        u32_vec pids = kernel_list_probed_processes(covering->kernel);
        vec_each(pid, &pids)
            cover_new_threads_of(covering, *pid);
        vec_free(&pids);
    } else {
        cover_new_threads_of(covering, scope);
    }
    return covering->threads_done.count > threads_before;
}

/* Returns false only if the cleanup helper has no room. If somebody has killed it, tracing can go on. */
static bool hand_over_new_coverage(struct probes *probes, struct batch *batch)
{
    size_t first_new = batch->coverage_handed_over;
    if (!cleanup_helper_keep(&probes->cleanup_helper, batch->group, DESCRIPTOR_COVERAGE,
                             batch->coverage.items + first_new, batch->coverage.count - first_new))
        return errno != EMFILE;
    batch->coverage_handed_over = batch->coverage.count;
    return true;
}

/* The threads keep running. One that starts meanwhile either inherits from a covered one or shows up in the
 * next round, so the rounds go on until one finds nothing new. */
bool batch_coverage_add(struct probes *probes, struct batch *batch, const struct kernel *kernel,
                        uint32_t scope)
{
    struct covering covering = {.probes = probes, .batch = batch, .kernel = kernel};
    for (int round = 0; round < MAX_COVER_ROUNDS; round++)
        if (!cover_one_round(&covering, scope))
            break;
    map_free(&covering.threads_done);
    if (!hand_over_new_coverage(probes, batch))
        covering.error = EMFILE;
    errno = covering.error;
    return covering.error == 0;
}
