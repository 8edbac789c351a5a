#include "probe/batch.h"

#include <assert.h>
#include <bpf/bpf.h>
#include <errno.h>
#include <sys/ioctl.h>

#include "probe/batch_coverage.h"
#include "probe/perf_event.h"

/* Within a batch, BPF knows a site by its offset alone. This adds a file's offsets to the set, unless one of
 * them is taken. The keys are the offsets plus one. */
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

struct batch *batch_gather(module_file_vec *files, enum batch_kind kind)
{
    struct batch *batch = must_alloc(sizeof(*batch));
    batch->kind = kind;
    struct map offsets = {0};
    /* Backwards, because a removal moves the last item. */
    for (size_t i = files->count; i > 0; i--) {
        struct module_file *file = files->items[i - 1];
        if (is_on_same_file_system(batch, file) && claim_offsets(&offsets, file->binary)) {
            vec_push(&batch->files, file);
            vec_remove(files, &files->items[i - 1]);
        }
    }
    map_free(&offsets);
    assert(batch->files.count > 0);
    return batch;
}

static bool has_site(const struct batch *batch, const struct module_file *file, const struct probe_site *site)
{
    bool is_apart = site->site.role == HW_ROLE_SIZE_QUERY && file->are_size_queries_apart;
    if (batch->kind == BATCH_OF_SIZE_QUERIES)
        return is_apart;
    if (is_apart)
        return false;
    if (batch->kind == BATCH_OF_ALL_SITES)
        return true;
    return site->site.is_of_heap == (batch->kind == BATCH_OF_HEAP_SITES);
}

static bool define_site(int tracefs, const char *group, int file, const struct hw_site *site)
{
    if (!tracefs_define(tracefs, group, PROBE_ENTRY, file, site->offset))
        return false;
    if (!(site->flags & HW_SITE_RETURN_PROBE))
        return true;
    return tracefs_define(tracefs, group, PROBE_RETURN, file, site->offset);
}

/* Creates the batch's events in tracefs, and notes their ids. */
static bool define_events(const struct probes *probes, struct batch *batch)
{
    size_t sites_in_all = probes->sites.count;
    vec_each(file, &batch->files) {
        const struct binary *binary = (*file)->binary;
        vec_each(site, &binary->sites) {
            if (!has_site(batch, *file, site))
                continue;
            sites_in_all++;
            if (sites_in_all > HW_MAX_SITES) {
                errno = ENOSPC;
                return false;
            }
            if (!define_site(probes->tracefs, batch->group, binary->file->fd, &site->site))
                return false;
        }
    }
    for (enum probe_kind kind = 0; kind < PROBE_KINDS; kind++)
        batch->event_ids[kind] = tracefs_event_id(probes->tracefs, batch->group, kind);
    return true;
}

/* BPF may be searching the table for another batch's site, so this one is complete before it is linked in. */
static void add_to_site_table(struct hw_site_table *table, uint16_t number, const struct batch *batch,
                              struct hw_site site)
{
    uint16_t *bucket = &table->buckets[hw_site_bucket(batch->number, site.offset)];
    site.batch = batch->number;
    site.next = *bucket;
    table->sites[number] = site;
    __atomic_store_n(bucket, number, __ATOMIC_RELEASE);
}

static struct site_info describe_site(struct catalog *catalog, struct module_file *file,
                                      const struct probe_site *site)
{
    struct site_info info = {
        .role = site->site.role,
        .flags = site->site.flags,
        .has_size = site->site.size != HW_NO_REGISTER,
        .clears = site->site.count != HW_NO_REGISTER,
        .effect = site->effect,
        .device_action = site->device_action,
        .name = catalog_add_text(catalog, site->name),
        .pool_row = site->pool_row,
    };
    if (site->allocator) {
        info.allocator = module_file_allocator(catalog, file, site->allocator);
        info.traits = site->allocator->traits;
    }
    return info;
}

/* Gives each site the next number, under which both BPF and we then know it. */
static void number_sites(struct probes *probes, const struct batch *batch, struct kernel *kernel,
                         struct catalog *catalog)
{
    vec_each(file, &batch->files) {
        vec_each(site, &(*file)->binary->sites) {
            if (!has_site(batch, *file, site))
                continue;
            add_to_site_table(kernel->sites, (uint16_t)probes->sites.count, batch, site->site);
            vec_push(&probes->sites, describe_site(catalog, *file, site));
        }
    }
}

/* Returns the descriptor that keeps the program on the perf event, or -1. It takes over `event`. */
static int link_program(const struct kernel *kernel, int event, int program, uint16_t batch_number)
{
    /* An old kernel has no links for perf events, and there the event itself holds the program. */
    if (kernel->support == SUPPORT_OLD) {
        if (ioctl(event, PERF_EVENT_IOC_SET_BPF, program) == 0)
            return event;
        file_close(event);
        return -1;
    }
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = batch_number);
    int link = descriptor_checked(bpf_link_create(program, event, BPF_PERF_EVENT, &options));
    file_close(event);
    return link;
}

/* A program that is attached to one perf event runs for every hit of the tracefs event, in any process. That
 * perf event is opened on the cleanup helper, which outlives every target. */
static bool attach_program(struct probes *probes, struct batch *batch, const struct kernel *kernel,
                           enum probe_kind kind, int program)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .config = (uint64_t)batch->event_ids[kind]};
    int event = perf_event_open(attr, (uint32_t)probes->cleanup_helper.pid);
    if (event < 0)
        return false;
    int link = link_program(kernel, event, program, batch->number);
    if (link < 0)
        return false;
    if (cleanup_helper_keep(&probes->cleanup_helper, batch->group, DESCRIPTOR_LINK, &link, 1)) {
        batch->links_handed_over++;
        file_close(link);
    } else {
        vec_push(&batch->links, link);
    }
    return true;
}

/* Programs run in the order in which they were attached. The one that waits goes second, because it carries
 * out the pause that the first asks for. */
static bool attach_programs(struct probes *probes, struct batch *batch, const struct kernel *kernel)
{
    bool can_wait = kernel->support != SUPPORT_OLD;
    if (!attach_program(probes, batch, kernel, PROBE_ENTRY, kernel->entry_program))
        return false;
    if (can_wait && !attach_program(probes, batch, kernel, PROBE_ENTRY, kernel->wait_program))
        return false;

    if (batch->event_ids[PROBE_RETURN] < 0)
        return true;
    if (!attach_program(probes, batch, kernel, PROBE_RETURN, kernel->return_program))
        return false;
    if (can_wait && kernel->waits_on_return)
        return attach_program(probes, batch, kernel, PROBE_RETURN, kernel->wait_program);
    return true;
}

/* The cleanup helper needs these for any batch, so it gets them with the first. */
static void equip_cleanup_helper(struct probes *probes, const struct kernel *kernel)
{
    int process_map = kernel_process_map(kernel);
    cleanup_helper_keep(&probes->cleanup_helper, "", DESCRIPTOR_PROCESS_MAP, &process_map, 1);
    cleanup_helper_keep(&probes->cleanup_helper, "", DESCRIPTOR_COUNT_PROGRAM, &kernel->count_program, 1);
}

/* A file's probes must be gone before it is rewritten and run again. A kernel that can pause threads holds up
 * the exec or the load of any file of that size. On an old one, a lease holds up the writer instead. */
static void watch_for_rewrites(struct batch *batch, struct kernel *kernel)
{
    vec_each(file, &batch->files) {
        module_file_set_lease(*file, kernel->support == SUPPORT_OLD);
        kernel->control->probed_sizes[hw_size_bucket((uint64_t)(*file)->status.st_size)] = true;
    }
}

static void note_live_since(struct probes *probes, struct batch *batch, size_t first_site, uint64_t time)
{
    for (size_t site = first_site; site < probes->sites.count; site++)
        probes->sites.items[site].live_since = time;
    vec_each(file, &batch->files)
        (*file)->probed_since = time;
}

bool batch_start(struct probes *probes, struct batch *batch, struct kernel *kernel, struct catalog *catalog)
{
    bool is_old = kernel->support == SUPPORT_OLD;
    if (probes->batches_started == 0)
        equip_cleanup_helper(probes, kernel);
    probes->batches_started++;

    /* The cleanup helper hears of the group before that exists, in case we are killed while defining it. */
    tracefs_new_group(batch->group);
    cleanup_helper_add_group(&probes->cleanup_helper, batch->group);
    watch_for_rewrites(batch, kernel);
    if (!define_events(probes, batch))
        return false;

    /* BPF gets the number as its link's cookie. An old kernel has no cookies, and gives it the event's id. */
    batch->number = is_old ? (uint16_t)batch->event_ids[PROBE_ENTRY] : probes->batches_started;
    size_t first_site = probes->sites.count;
    number_sites(probes, batch, kernel, catalog);
    /* Its files may have only sites of the other kind. */
    if (probes->sites.count == first_site)
        return true;
    if (!attach_programs(probes, batch, kernel))
        return false;

    /* The breakpoints come last, when all is ready for their first hit. */
    bool is_covered = batch_coverage_add(probes, batch, kernel, ALL_PROBED_PROCESSES);
    note_live_since(probes, batch, first_site, is_old ? clock_now() : 0);
    return is_covered;
}

void batch_give_up_leases(struct batch *batch)
{
    vec_each(file, &batch->files)
        module_file_set_lease(*file, false);
}

void batch_free(struct batch *batch)
{
    fds_close_first(&batch->coverage, batch->coverage.count);
    fds_close_first(&batch->links, batch->links.count);
    vec_free(&batch->coverage);
    vec_free(&batch->links);
    vec_free(&batch->files);
    free(batch);
}

void batch_discard(struct probes *probes, struct batch *batch)
{
    batch_coverage_close_oldest(probes, batch, batch->coverage.count);
    if (batch_is_primary(batch))
        batch_give_up_leases(batch);
    cleanup_helper_remove_group(&probes->cleanup_helper, batch->group, batch->links_handed_over);
    batch_free(batch);
}
