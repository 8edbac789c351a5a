#include "probe/probes.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "probe/cleanup_helper.h"
#include "probe/features.h"
#include "probe/perf_event.h"
#include "probe/probe_lock.h"

#define MAX_COVER_ROUNDS 8
/* In place of a process id. */
#define ALL_PROBED_PROCESSES 0

struct batch {
    uint16_t number;
    char group[TRACEFS_GROUP_SIZE];
    int event_ids[2]; /* entry and return; -1 if it has none */
    VEC(struct module_file *) files;
    fd_vec coverage;
    size_t coverage_handed_over, links_handed_over; /* to the cleanup helper */
    fd_vec links;                                   /* only if it could not take them */
};

struct probes {
    int tracefs;
    struct cleanup_helper cleanup_helper;
    struct probe_lock probe_lock;
    VEC(struct batch *) batches;
    VEC(struct site_info) sites;
    uint16_t last_batch;
    bool events_stay_put;
    struct map pins; /* pid to descriptor + 1 */
};

static const struct site_info no_site = {.role = HW_ROLE_EXIT, .flags = HW_SITE_MID_FUNCTION};

/* When the scheduler switches between relatives whose perf events are all inherited, it swaps their event
 * lists to save time. A uprobe event still names its first owner, so the exit of one relative would then
 * take the other's breakpoints out. From Linux 6.12, asking for PERF_SAMPLE_READ turns the swap off.
 * Before that, an event that is not inherited does, for its own task. */
static struct perf_event_attr inherited(const struct probes *probes, uint32_t type, uint64_t config)
{
    return (struct perf_event_attr){.type = type,
                                    .config = config,
                                    .inherit = true,
                                    .sample_type =
                                        probes->events_stay_put ? PERF_SAMPLE_READ | PERF_SAMPLE_TID : 0};
}

void probes_pin(struct probes *probes, uint32_t pid)
{
    if (probes->events_stay_put || map_get(&probes->pins, pid))
        return;
    int fd = perf_event_open_dummy(pid);
    if (fd >= 0)
        map_put(&probes->pins, pid)->value = (uint64_t)fd + 1;
}

void probes_unpin(struct probes *probes, uint32_t pid)
{
    file_close((int)map_get(&probes->pins, pid) - 1);
    map_remove(&probes->pins, pid);
}

struct probes *probes_open(void)
{
    struct probes *probes = must_alloc(sizeof(*probes));
    probes->cleanup_helper.socket = probes->probe_lock.gate = probes->probe_lock.lock = -1;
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
    probes->events_stay_put = true;
    int trial = perf_event_open(inherited(probes, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY),
                                (uint32_t)probes->cleanup_helper.pid);
    probes->events_stay_put = trial >= 0 && !feature_is_disabled("inherited reads");
    file_close(trial);
    return true;
}

static void uncover_first(struct probes *probes, struct batch *batch, size_t count)
{
    size_t handed_over = MIN(count, batch->coverage_handed_over);
    fds_close_first(&batch->coverage, count);
    cleanup_helper_release(&probes->cleanup_helper, batch->group, handed_over);
    batch->coverage_handed_over -= handed_over;
}

static void give_up_leases(struct batch *batch)
{
    vec_each(file, &batch->files)
        module_file_set_lease(*file, false);
}

static void batch_free(struct batch *batch)
{
    fds_close_first(&batch->coverage, batch->coverage.count);
    fds_close_first(&batch->links, batch->links.count);
    vec_free(&batch->coverage);
    vec_free(&batch->links);
    vec_free(&batch->files);
    free(batch);
}

static void batch_discard(struct probes *probes, struct batch *batch)
{
    uncover_first(probes, batch, batch->coverage.count);
    give_up_leases(batch);
    cleanup_helper_discard(&probes->cleanup_helper, batch->group, batch->links_handed_over);
    batch_free(batch);
}

void probes_close(struct probes *probes)
{
    if (!probes)
        return;
    map_each(pin, &probes->pins)
        close((int)pin->value - 1);
    map_free(&probes->pins);
    probes_finish(probes);
    vec_each(batch, &probes->batches)
        batch_free(*batch);
    file_close(probes->tracefs);
    vec_free(&probes->batches);
    vec_free(&probes->sites);
    free(probes);
}

void probes_finish(struct probes *probes)
{
    vec_each(batch, &probes->batches)
        give_up_leases(*batch);
    probe_lock_close(&probes->probe_lock);
    cleanup_helper_dismiss(&probes->cleanup_helper);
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
    return probes && site < probes->sites.count ? &probes->sites.items[site] : &no_site;
}

/* A thread that is started meanwhile inherits from a covered one, or shows up in the next round. */
static bool cover_process(struct probes *probes, struct batch *batch, const struct kernel *kernel,
                          uint32_t pid, struct map *covered)
{
    hw_thread_vec threads = kernel_list_threads(kernel, pid);
    int error = errno;
    vec_each(thread, &threads) {
        if (map_put(covered, thread->tid)->value++)
            continue;
        for (size_t i = 0; i < COUNT_OF(batch->event_ids) && batch->event_ids[i] >= 0; i++) {
            int fd = perf_event_open(inherited(probes, PERF_TYPE_TRACEPOINT, (uint64_t)batch->event_ids[i]),
                                     thread->tid);
            if (fd >= 0)
                vec_push(&batch->coverage, fd);
            else if (errno != ESRCH)
                error = errno;
        }
    }
    vec_free(&threads);
    errno = error;
    return !error;
}

/* `only` is a process, or ALL_PROBED_PROCESSES. */
static bool cover(struct probes *probes, struct batch *batch, const struct kernel *kernel, uint32_t only)
{
    struct map covered = {0};
    size_t before;
    int rounds = 0, error = 0;
    do {
        u32_vec pids = {0};
        before = covered.count;
        if (only)
            vec_push(&pids, only);
        else
            pids = kernel_list_probed_processes(kernel);
        vec_each(pid, &pids)
            if (!cover_process(probes, batch, kernel, *pid, &covered))
                error = errno;
        vec_free(&pids);
    } while (covered.count > before && ++rounds < MAX_COVER_ROUNDS);
    map_free(&covered);
    /* Without a cleanup helper, which somebody has killed, tracing can go on. */
    size_t first = batch->coverage_handed_over;
    if (cleanup_helper_keep(&probes->cleanup_helper, batch->group, CHARGE_COVERAGE,
                            batch->coverage.items + first, batch->coverage.count - first))
        batch->coverage_handed_over = batch->coverage.count;
    else if (errno == EMFILE)
        error = EMFILE;
    errno = error;
    return !error;
}

bool probes_cover(struct probes *probes, const struct kernel *kernel, uint32_t pid)
{
    probes_pin(probes, pid);
    vec_each(batch, &probes->batches)
        if (!cover(probes, *batch, kernel, pid))
            return false;
    return true;
}

bool probes_narrow(struct probes *probes, const struct kernel *kernel, const u32_vec *pids)
{
    u64_vec old_counts = {0};
    bool ok = true;
    probe_lock_claim(&probes->probe_lock, false);
    vec_each(batch, &probes->batches) {
        vec_push(&old_counts, (*batch)->coverage.count);
        vec_each(pid, pids)
            ok = ok && cover(probes, *batch, kernel, *pid);
    }
    for (size_t i = 0; ok && i < old_counts.count; i++)
        uncover_first(probes, probes->batches.items[i], old_counts.items[i]);
    vec_free(&old_counts);
    return ok;
}

bool probes_withdraw(struct probes *probes, const struct kernel *kernel)
{
    return probes_narrow(probes, kernel, &(u32_vec){&(uint32_t){ALL_PROBED_PROCESSES}, 1, 1});
}

/* A program attached to one perf event runs for every hit of the tracefs event. */
static bool attach_program(struct probes *probes, struct batch *batch, int event_id, int program,
                           bool has_links)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = batch->number);
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .config = (uint64_t)event_id};
    int event = perf_event_open(attr, (uint32_t)probes->cleanup_helper.pid);
    /* On an old kernel the event itself holds the program. */
    int link = event < 0   ? -1
               : has_links ? descriptor_checked(bpf_link_create(program, event, BPF_PERF_EVENT, &options))
               : ioctl(event, PERF_EVENT_IOC_SET_BPF, program) ? -1
                                                               : event;
    if (link != event)
        file_close(event);
    if (link < 0)
        return false;
    bool is_handed_over = cleanup_helper_keep(&probes->cleanup_helper, batch->group, CHARGE_LINK, &link, 1);
    batch->links_handed_over += is_handed_over;
    if (is_handed_over)
        close(link);
    else
        vec_push(&batch->links, link);
    return true;
}

static bool define_sites(const struct probes *probes, const struct batch *batch)
{
    size_t count = probes->sites.count;
    vec_each(file, &batch->files) {
        int fd = (*file)->binary->file->fd;
        errno = ENOSPC;
        if ((count += (*file)->binary->sites.count) > HW_MAX_SITES)
            return false;
        vec_each(site, &(*file)->binary->sites)
            if (!tracefs_define(probes->tracefs, batch->group, false, fd, site->site.offset) ||
                (site->site.flags & HW_SITE_RETURN_PROBE &&
                 !tracefs_define(probes->tracefs, batch->group, true, fd, site->site.offset)))
                return false;
    }
    return true;
}

static void list_site(struct probes *probes, const struct batch *batch, struct hw_site_table *table,
                      struct module_file *file, const struct probe_site *site, struct catalog *catalog)
{
    uint16_t id = (uint16_t)probes->sites.count,
             *bucket = &table->buckets[hw_site_bucket(batch->number, site->site.offset)];
    table->sites[id] = site->site;
    table->sites[id].batch = batch->number;
    table->sites[id].next = *bucket;
    __atomic_store_n(bucket, id, __ATOMIC_RELEASE);
    struct site_info info = {
        .role = site->site.role,
        .flags = site->site.flags,
        .has_size = site->site.size != HW_NO_REGISTER,
        .effect = site->effect,
        .name = catalog_add_text(catalog, site->name),
        .pool_row = site->pool_row,
    };
    if (site->allocator) {
        info.allocator = module_file_allocator(catalog, file, site->allocator);
        info.traits = site->allocator->traits;
    }
    vec_push(&probes->sites, info);
}

static bool start_batch(struct probes *probes, struct batch *batch, struct kernel *kernel,
                        struct catalog *catalog)
{
    bool is_old = kernel->support == SUPPORT_OLD;
    size_t first_site = probes->sites.count;
    if (!probes->last_batch++) {
        cleanup_helper_keep(&probes->cleanup_helper, "", CHARGE_PROCESS_MAP,
                            &(int){kernel_process_map(kernel)}, 1);
        cleanup_helper_keep(&probes->cleanup_helper, "", CHARGE_COUNT_PROGRAM, &kernel->count_program, 1);
    }
    tracefs_new_group(batch->group);
    cleanup_helper_expect(&probes->cleanup_helper, batch->group);
    /* With no pause before an exec or a load, a file's probes must be gone before it is rewritten. */
    vec_each(file, &batch->files)
        module_file_set_lease(*file, is_old);
    vec_each(file, &batch->files)
        kernel->control->probed_sizes[hw_size_bucket((uint64_t)(*file)->status.st_size)] = true;
    if (!define_sites(probes, batch))
        return false;
    for (int on_return = 0; on_return < 2; on_return++)
        batch->event_ids[on_return] = tracefs_event_id(probes->tracefs, batch->group, on_return);
    batch->number = is_old ? (uint16_t)batch->event_ids[0] : probes->last_batch;
    vec_each(file, &batch->files)
        vec_each(site, &(*file)->binary->sites)
            list_site(probes, batch, kernel->sites, *file, site, catalog);
    for (int on_return = 0; on_return < 2; on_return++) {
        int id = batch->event_ids[on_return];
        if (id < 0 && on_return)
            continue;
        if (!attach_program(probes, batch, id, on_return ? kernel->return_program : kernel->entry_program,
                            !is_old) ||
            (!is_old && (!on_return || kernel->waits_on_return) &&
             !attach_program(probes, batch, id, kernel->wait_program, true)))
            return false;
    }
    bool is_covered = cover(probes, batch, kernel, ALL_PROBED_PROCESSES);
    uint64_t live_since = is_old ? clock_now() : 0;
    for (size_t site = first_site; site < probes->sites.count; site++)
        probes->sites.items[site].live_since = live_since;
    vec_each(file, &batch->files)
        (*file)->probed_since = live_since;
    return is_covered;
}

/* Within a batch a site is known by its offset alone. */
static bool claim_offsets(struct map *offsets, const struct binary *binary)
{
    vec_each(site, &binary->sites)
        if (map_get(offsets, site->site.offset + 1ULL))
            return false;
    vec_each(site, &binary->sites)
        map_put(offsets, site->site.offset + 1ULL)->value = true;
    return true;
}

/* A batch is removed as a whole, and until then keeps the file systems of all its files active. */
static bool is_on_same_file_system(const struct batch *batch, const struct module_file *file)
{
    return !batch->files.count || batch->files.items[0]->status.st_dev == file->status.st_dev;
}

static struct batch *gather_batch(struct modules *modules)
{
    struct batch *batch = must_alloc(sizeof(*batch));
    struct map offsets = {0};
    for (size_t i = modules->unprobed.count; i--;) {
        if (is_on_same_file_system(batch, modules->unprobed.items[i]) &&
            claim_offsets(&offsets, modules->unprobed.items[i]->binary)) {
            vec_push(&batch->files, modules->unprobed.items[i]);
            vec_remove(&modules->unprobed, &modules->unprobed.items[i]);
        }
    }
    map_free(&offsets);
    return batch;
}

/* Each breakpoint takes the target's mmap lock for writing. A paused thread gives up its CPU only while it
 * has that lock for reading, and the kernel makes a writer wait out a tick for such readers, unless it is a
 * real-time task. Returns whether we have become one. */
static bool outrank_paused_threads(const struct kernel *kernel)
{
    return kernel->control->waiters && sched_getscheduler(0) == SCHED_OTHER &&
           !sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
}

bool probes_add_new_files(struct probes *probes, struct kernel *kernel, struct modules *modules)
{
    bool is_any = modules->unprobed.count;
    while (modules->unprobed.count) {
        /* Before the first batch, no thread can be waiting for us. */
        probe_lock_claim(&probes->probe_lock, !probes->batches.count);
        struct batch *batch = gather_batch(modules);
        bool is_real_time = outrank_paused_threads(kernel);
        bool is_live = start_batch(probes, batch, kernel, modules->catalog);
        int error = errno;
        if (is_real_time)
            sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
        vec_each(file, &batch->files) {
            (*file)->is_probed = is_live;
            if (!is_live)
                (*file)->problem = must_format("the kernel refused its probes (%s)", strerror(error));
        }
        if (is_live) {
            vec_push(&probes->batches, batch);
        } else {
            batch_discard(probes, batch);
        }
    }
    return is_any;
}

void probes_drop_unwanted(struct probes *probes)
{
    for (size_t i = probes->batches.count; i--;) {
        struct batch *batch = probes->batches.items[i];
        bool is_wanted = false;
        vec_each(file, &batch->files)
            is_wanted |= !(*file)->is_unwanted;
        vec_each(file, &batch->files)
            (*file)->is_unwanted = !is_wanted;
        if (!is_wanted) {
            batch_discard(probes, batch);
            vec_remove_at(&probes->batches, i);
        }
    }
}

/* The kernel knows a probe by inode and offset, and would put it into the middle of the new code. */
bool probes_drop_rewritten(struct probes *probes, struct kernel *kernel, struct modules *modules)
{
    bool is_any = false;
    for (size_t i = probes->batches.count; i--;) {
        struct batch *batch = probes->batches.items[i];
        bool is_stale = false;
        vec_each(file, &batch->files)
            is_stale |= module_file_is_rewritten(*file);
        if (!is_stale)
            continue;
        vec_each(file, &batch->files) {
            (*file)->is_probed = false;
            if (!module_file_is_rewritten(*file))
                vec_push(&modules->unprobed, *file);
        }
        batch_discard(probes, batch);
        vec_remove_at(&probes->batches, i);
        is_any = true;
    }
    if (is_any)
        probes_add_new_files(probes, kernel, modules);
    return is_any;
}
