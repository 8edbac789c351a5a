#include "probe/probes.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "probe/batch.h"
#include "probe/batch_coverage.h"
#include "probe/features.h"
#include "probe/perf_event.h"

/* Site number 0, and the answer for any that is not known. */
static const struct site_info no_site = {.role = HW_ROLE_EXIT, .flags = HW_SITE_MID_FUNCTION};

struct probes *probes_open(enum heap_sites heap_sites)
{
    struct probes *probes = must_alloc(sizeof(*probes));
    probes->heap_sites = heap_sites;
    probes->cleanup_helper.socket = -1;
    probes->probe_lock = (struct probe_lock){.gate = -1, .lock = -1};
    vec_push(&probes->sites, no_site);
    probes->tracefs = tracefs_open();
    if (probes->tracefs < 0 || !cleanup_helper_start(&probes->cleanup_helper, probes->tracefs)) {
        features_explain_failure("set up probes", errno);
        probes_close(probes);
        return NULL;
    }
    probes->probe_lock = probe_lock_open(probes->tracefs);
    return probes;
}

bool probes_try_events(struct probes *probes)
{
    if (!features_have(FEATURE_PERF_EVENTS)) {
        features_explain_failure("set up probes", errno);
        return false;
    }
    probes->can_forbid_swaps = batch_coverage_can_forbid_swaps(probes_cleanup_helper_pid(probes));
    return true;
}

void probes_finish(struct probes *probes)
{
    vec_each(batch, &probes->batches)
        batch_give_up_leases(*batch);
    probe_lock_close(&probes->probe_lock);
    cleanup_helper_disconnect(&probes->cleanup_helper);
}

void probes_close(struct probes *probes)
{
    if (!probes)
        return;
    map_each(pin, &probes->pins)
        file_close((int)pin->value - 1);
    map_free(&probes->pins);
    probes_finish(probes);
    vec_each(batch, &probes->batches)
        batch_free(*batch);
    file_close(probes->tracefs);
    vec_free(&probes->batches);
    vec_free(&probes->sites);
    free(probes);
}

void probes_give_way(struct probes *probes)
{
    probe_lock_expire(&probes->probe_lock);
}

uint32_t probes_cleanup_helper_pid(const struct probes *probes)
{
    return (uint32_t)probes->cleanup_helper.pid;
}

const struct site_info *probes_site(const struct probes *probes, uint16_t site)
{
    if (!probes || site >= probes->sites.count)
        return &no_site;
    return &probes->sites.items[site];
}

/* Each breakpoint takes the target's mmap lock for writing. A paused thread gives up its CPU only while it
 * has that lock for reading, and the kernel makes a writer wait out a tick for such readers, unless it is a
 * real-time task. Returns whether we have become one. */
static bool become_real_time_if_threads_wait(const struct kernel *kernel)
{
    if (!kernel->control->waiters || sched_getscheduler(0) != SCHED_OTHER)
        return false;
    return sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) == 0;
}

static bool any_file_imports_usable_size(const struct modules *modules)
{
    vec_each(file, &modules->all)
        if ((*file)->binary && (*file)->binary->imports_usable_size)
            return true;
    return false;
}

/* One more batch adds half to the time that the kernel takes to remove a session's probes, and other tracers
 * wait for that. Every session has a C library, so that gets one only if it is likely to be asked. */
static bool should_set_size_queries_apart(const struct modules *modules, const struct module_file *file)
{
    vec_each(site, &file->binary->sites)
        if (site->site.role == HW_ROLE_SIZE_QUERY)
            return !file->binary->has_libc || any_file_imports_usable_size(modules);
    return false;
}

static struct batch *find_size_query_batch(const struct probes *probes, const struct module_file *file)
{
    vec_each(batch, &probes->batches)
        if ((*batch)->kind == BATCH_OF_SIZE_QUERIES && (*batch)->files.items[0] == file)
            return *batch;
    return NULL;
}

static void note_size_queries_probed(struct module_file *file)
{
    if (file->are_size_queries_suspended)
        file->size_queries_resumed_at = clock_now();
    file->are_size_queries_suspended = false;
}

/* Keeps the batch if it can be started, and otherwise discards it and sets errno. */
static bool add_size_query_batch(struct probes *probes, struct kernel *kernel, struct catalog *catalog,
                                 struct module_file *file)
{
    module_file_vec only_file = {.items = &file, .count = 1, .capacity = 1};
    struct batch *batch = batch_gather(&only_file, BATCH_OF_SIZE_QUERIES);
    if (!batch_start(probes, batch, kernel, catalog)) {
        int error = errno;
        batch_discard(probes, batch);
        errno = error;
        return false;
    }
    vec_push(&probes->batches, batch);
    note_size_queries_probed(batch->files.items[0]);
    return true;
}

/* The size queries go first, so that none is missed for a block whose allocation is seen. */
static bool start_with_size_queries(struct probes *probes, struct batch *batch, struct kernel *kernel,
                                    const struct modules *modules)
{
    vec_each(file, &batch->files) {
        if (batch->kind == BATCH_OF_OTHER_SITES || find_size_query_batch(probes, *file))
            continue;
        (*file)->are_size_queries_apart |= should_set_size_queries_apart(modules, *file);
        if ((*file)->are_size_queries_apart && !add_size_query_batch(probes, kernel, modules->catalog, *file))
            return false;
    }
    return batch_start(probes, batch, kernel, modules->catalog);
}

/* Takes at least one file off the list, and probes it or gives it a `problem`. */
static void add_batch(struct probes *probes, struct kernel *kernel, const struct modules *modules,
                      module_file_vec *files, enum batch_kind kind)
{
    /* Before the first batch, no thread can be waiting for us. */
    bool may_wait = probes->batches.count == 0;
    probe_lock_claim(&probes->probe_lock, may_wait);

    struct batch *batch = batch_gather(files, kind);
    bool is_real_time = become_real_time_if_threads_wait(kernel);
    bool is_live = start_with_size_queries(probes, batch, kernel, modules);
    int error = errno;
    if (is_real_time)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});

    vec_each(file, &batch->files) {
        if (kind != BATCH_OF_HEAP_SITES)
            (*file)->is_probed = is_live;
        if (kind != BATCH_OF_OTHER_SITES)
            (*file)->has_heap_probes = is_live;
        if (!is_live)
            (*file)->problem = must_format("the kernel refused its probes (%s)", strerror(error));
    }
    if (is_live)
        vec_push(&probes->batches, batch);
    else
        batch_discard(probes, batch);
}

static bool lacks_heap_probes(const struct module_file *file)
{
    if (!file->is_probed || file->has_heap_probes || file->problem)
        return false;
    vec_each(site, &file->binary->sites)
        if (site->site.is_of_heap)
            return true;
    return false;
}

void probes_add_heap_sites(struct probes *probes, struct kernel *kernel, struct modules *modules)
{
    assert(probes->heap_sites != HEAP_SITES_ALWAYS);
    probes->heap_sites = HEAP_SITES_ON;
    module_file_vec files = {0};
    vec_each(file, &modules->all)
        if (lacks_heap_probes(*file))
            vec_push(&files, *file);
    while (files.count)
        add_batch(probes, kernel, modules, &files, BATCH_OF_HEAP_SITES);
    vec_free(&files);
}

bool probes_add_new_files(struct probes *probes, struct kernel *kernel, struct modules *modules)
{
    bool is_any = modules->unprobed.count > 0;
    enum batch_kind kind =
        probes->heap_sites == HEAP_SITES_ALWAYS ? BATCH_OF_ALL_SITES : BATCH_OF_OTHER_SITES;
    while (modules->unprobed.count)
        add_batch(probes, kernel, modules, &modules->unprobed, kind);
    if (probes->heap_sites == HEAP_SITES_ON)
        probes_add_heap_sites(probes, kernel, modules);
    return is_any;
}

static void remove_batch(struct probes *probes, size_t index)
{
    struct batch *batch = probes->batches.items[index];
    vec_each(file, &batch->files) {
        if (batch_is_primary(batch))
            (*file)->is_probed = false;
        if (batch->kind == BATCH_OF_ALL_SITES || batch->kind == BATCH_OF_HEAP_SITES)
            (*file)->has_heap_probes = false;
    }
    batch_discard(probes, batch);
    vec_remove_at(&probes->batches, index);
}

void probes_drop_heap_sites(struct probes *probes)
{
    assert(probes->heap_sites != HEAP_SITES_ALWAYS);
    probes->heap_sites = HEAP_SITES_OFF;
    for (size_t i = probes->batches.count; i > 0; i--)
        if (!batch_is_primary(probes->batches.items[i - 1]))
            remove_batch(probes, i - 1);
}

bool probes_have_heap_sites(const struct probes *probes)
{
    return probes->heap_sites != HEAP_SITES_OFF;
}

void probes_suspend_size_queries(struct probes *probes, struct module_file *file)
{
    struct batch *batch = find_size_query_batch(probes, file);
    if (!batch)
        return;
    file->are_size_queries_suspended = true;
    batch_coverage_close_oldest(probes, batch, batch->coverage.count);
}

void probes_resume_size_queries(struct probes *probes, const struct kernel *kernel, struct module_file *file)
{
    struct batch *batch = find_size_query_batch(probes, file);
    if (!batch || !file->are_size_queries_suspended)
        return;
    if (batch_coverage_add(probes, batch, kernel, ALL_PROBED_PROCESSES))
        note_size_queries_probed(file);
    else
        batch_coverage_close_oldest(probes, batch, batch->coverage.count);
}

static bool is_suspended(const struct batch *batch)
{
    return batch->kind == BATCH_OF_SIZE_QUERIES && batch->files.items[0]->are_size_queries_suspended;
}

static bool has_wanted_file(const struct batch *batch)
{
    vec_each(file, &batch->files)
        if (!(*file)->is_unwanted)
            return true;
    return false;
}

/* Marks every file as wanted that shares a batch with a wanted one. Returns whether that has changed any. */
static bool keep_batches_whole(struct probes *probes)
{
    bool has_changed = false;
    vec_each(batch, &probes->batches) {
        if (!has_wanted_file(*batch))
            continue;
        vec_each(file, &(*batch)->files) {
            has_changed |= (*file)->is_unwanted;
            (*file)->is_unwanted = false;
        }
    }
    return has_changed;
}

void probes_drop_unwanted(struct probes *probes)
{
    /* A file may be in two batches, so keeping one batch may keep another. */
    while (keep_batches_whole(probes))
        continue;
    for (size_t i = probes->batches.count; i > 0; i--)
        if (!has_wanted_file(probes->batches.items[i - 1]))
            remove_batch(probes, i - 1);
}

static bool has_rewritten_file(const struct batch *batch)
{
    vec_each(file, &batch->files)
        if (module_file_is_rewritten(*file))
            return true;
    return false;
}

/* The kernel knows a probe by inode and offset, and would put it into the middle of the new code. */
bool probes_drop_rewritten(struct probes *probes, struct kernel *kernel, struct modules *modules)
{
    bool is_any = false;
    for (size_t i = probes->batches.count; i > 0; i--) {
        struct batch *batch = probes->batches.items[i - 1];
        if (!has_rewritten_file(batch))
            continue;
        vec_each(file, &batch->files)
            if (batch_is_primary(batch) && !module_file_is_rewritten(*file))
                vec_push(&modules->unprobed, *file);
        remove_batch(probes, i - 1);
        is_any = true;
    }
    if (is_any)
        probes_add_new_files(probes, kernel, modules);
    return is_any;
}

bool probes_cover(struct probes *probes, const struct kernel *kernel, uint32_t pid)
{
    probes_pin(probes, pid);
    vec_each(batch, &probes->batches)
        if (!is_suspended(*batch) && !batch_coverage_add(probes, *batch, kernel, pid))
            return false;
    return true;
}

static bool cover_again(struct probes *probes, const struct kernel *kernel, const u32_vec *scopes)
{
    vec_each(batch, &probes->batches)
        vec_each(scope, scopes)
            if (!is_suspended(*batch) && !batch_coverage_add(probes, *batch, kernel, *scope))
                return false;
    return true;
}

bool probes_narrow(struct probes *probes, const struct kernel *kernel, const u32_vec *pids)
{
    probe_lock_claim(&probes->probe_lock, /*may_wait=*/false);
    u64_vec old_counts = {0}; /* of each batch's coverage */
    vec_each(batch, &probes->batches)
        vec_push(&old_counts, (*batch)->coverage.count);
    /* The new coverage comes first, so that the processes which stay are never without breakpoints. */
    bool is_covered = cover_again(probes, kernel, pids);
    if (is_covered)
        for (size_t i = 0; i < old_counts.count; i++)
            batch_coverage_close_oldest(probes, probes->batches.items[i], old_counts.items[i]);
    vec_free(&old_counts);
    return is_covered;
}

bool probes_withdraw(struct probes *probes, const struct kernel *kernel)
{
    uint32_t scope = ALL_PROBED_PROCESSES;
    return probes_narrow(probes, kernel, &(u32_vec){.items = &scope, .count = 1, .capacity = 1});
}

void probes_pin(struct probes *probes, uint32_t pid)
{
    if (probes->can_forbid_swaps || map_get(&probes->pins, pid))
        return;
    int fd = perf_event_open_dummy(pid);
    if (fd >= 0)
        map_put(&probes->pins, pid)->value = (uint64_t)fd + 1;
}

void probes_unpin(struct probes *probes, uint32_t pid)
{
    uint64_t fd_plus_one = map_get(&probes->pins, pid);
    if (!fd_plus_one)
        return;
    file_close((int)fd_plus_one - 1);
    map_remove(&probes->pins, pid);
}
