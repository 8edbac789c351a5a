#include "probe/kernel.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "probe/features.h"
#include "probe/short_pauses.h"
#include "probe/skeleton.h"

#define RULES_SIZE (HW_RULE_BUCKETS * sizeof(struct hw_rule_bucket))

/* Returns NULL on failure. */
static void *map_into_memory(const struct bpf_map *map, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* The last step in every mode that has records. From here on, the tracepoints send them. */
static bool start_records(struct kernel *kernel)
{
    kernel->rules = map_into_memory(kernel->object->maps.rules, RULES_SIZE);
    if (!kernel->rules || !kernel_ring_open(kernel))
        return false;
    kernel->control->enabled = true;
    return tracer_bpf__attach(kernel->object) == 0;
}

/* Keeps the sentinel to one cgroup and those below it. */
static bool set_scope(struct kernel *kernel, const char *cgroup)
{
    uint32_t only_key = 0;
    int directory = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_set =
        bpf_map_update_elem(bpf_map__fd(kernel->object->maps.scope), &only_key, &directory, BPF_ANY) == 0;
    file_close(directory);
    if (!is_set)
        log_error("%s is not in the unified hierarchy; give watch a cgroup v2 directory", cgroup);
    return is_set;
}

static bool prepare_for_probes(struct kernel *kernel)
{
    struct tracer_bpf *object = kernel->object;
    kernel->return_program = bpf_program__fd(object->progs.on_return);
    kernel->wait_program = bpf_program__fd(object->progs.wait_if_asked);
    kernel->write_program = bpf_program__fd(object->progs.on_write);
    kernel->count_program = bpf_program__fd(object->progs.count_event_users);
    kernel->waits_on_return = object->rodata->has_guards;
    kernel->short_pauses = short_pauses_open(bpf_map__fd(object->maps.short_pauses), kernel->control);
    kernel->sites = map_into_memory(object->maps.site_table, sizeof(*kernel->sites));
    if (!kernel->sites)
        return false;
    kernel->freed = map_into_memory(object->maps.freed, sizeof(*kernel->freed));
    return kernel->freed != NULL;
}

static bool start(struct kernel *kernel, const struct kernel_options *options)
{
    if (options->samples_faults)
        kernel->fault_program = bpf_program__fd(kernel->object->progs.growth_on_fault);
    switch (options->mode) {
    case KERNEL_PROBES:
        return prepare_for_probes(kernel) && start_records(kernel);
    case KERNEL_SENTINEL:
        if (options->cgroup && !set_scope(kernel, options->cgroup))
            return false;
        kernel->fault_program = bpf_program__fd(kernel->object->progs.sentinel_on_fault);
        return start_records(kernel);
    case KERNEL_PROCESSES:
        return start_records(kernel);
    default:
        return true;
    }
}

/* Linux 6.0 loads everything, but would list every thread of the host as a target's, to be probed. This tries
 * the listing on ourselves. */
static bool lists_one_process(const struct kernel *kernel)
{
    hw_thread_vec threads = kernel_list_threads(kernel, (uint32_t)getpid());
    bool are_ours = threads.count > 0;
    /* Signal 0 is not sent, and only checks that the thread is this process's. */
    for (size_t i = 0; are_ours && i < threads.count; i++)
        are_ours = tgkill(getpid(), (pid_t)threads.items[i].tid, 0) == 0;
    vec_free(&threads);
    return are_ours;
}

/* Loads one build, in place of any that was tried before. Returns whether it works. */
static bool try_build(struct kernel *kernel, const struct kernel_options *options,
                      enum kernel_support support)
{
    tracer_bpf__destroy(kernel->object);
    file_close(kernel->entry_program);
    kernel->control = NULL;
    kernel->support = support;
    kernel->object = programs_load(options, support, &kernel->entry_program);
    if (!kernel->object)
        return false;
    kernel->control = &kernel->object->bss->control;
    /* Where no thread can wait for room, a stack that is sent twice may cost an event. */
    kernel->known_stacks.buckets =
        support == SUPPORT_OLD ? HW_KNOWN_STACK_BUCKETS : HW_FIRST_KNOWN_STACK_BUCKETS;
    kernel->control->known_stack_mask = kernel->known_stacks.buckets - 1;
    return lists_one_process(kernel);
}

/* Keeps errno, which tells why the full build has failed. */
static bool needs_old_build(void)
{
    int error = errno;
    bool is_old = !features_allow_pauses();
    errno = error;
    return is_old;
}

static bool load_either_build(struct kernel *kernel, const struct kernel_options *options)
{
    if (features_is_ruled_out(FEATURE_BPF))
        return false;
    /* Trying out features takes time, so that is done only when the full build has failed. */
    bool is_full_build_ruled_out =
        features_is_ruled_out(FEATURE_DYNAMIC_POINTERS) || features_is_ruled_out(FEATURE_SCOPED_ITERATORS);
    if (!is_full_build_ruled_out && try_build(kernel, options, SUPPORT_FULL))
        return true;
    return needs_old_build() && try_build(kernel, options, SUPPORT_OLD);
}

static bool load_best(struct kernel *kernel, const struct kernel_options *options)
{
    if (load_either_build(kernel, options))
        return true;
    /* Snapshots can do without BPF. But if it failed for want of descriptors, so would the reading
     * of /proc. */
    if (options->mode != KERNEL_SNAPSHOTS || descriptor_shortages())
        return false;
    return try_build(kernel, options, SUPPORT_NONE);
}

struct kernel *kernel_open(const struct kernel_options *options, record_handler *handle, void *context)
{
    struct kernel *kernel = must_alloc(sizeof(*kernel));
    *kernel =
        (struct kernel){.handle = handle, .handler_context = context, .entry_program = -1, .last_epoch = 1};
    if (load_best(kernel, options) && start(kernel, options))
        return kernel;
    features_explain_failure("load the BPF programs", errno);
    kernel_close(kernel);
    return NULL;
}

/* Where two programs share a tracepoint, the kernel waits for a grace period if the first one goes first. */
static void detach_in_reverse(struct tracer_bpf *object)
{
    if (!object)
        return;
    for (int i = object->skeleton->prog_cnt - 1; i >= 0; i--) {
        struct bpf_link **link = object->skeleton->progs[i].link;
        bpf_link__destroy(*link);
        *link = NULL;
    }
}

void kernel_close(struct kernel *kernel)
{
    if (!kernel)
        return;
    if (kernel->control)
        kernel->control->enabled = false;
    short_pauses_close(kernel->short_pauses);
    kernel_ring_close(kernel);
    if (kernel->sites)
        munmap(kernel->sites, sizeof(*kernel->sites));
    if (kernel->freed)
        munmap((void *)kernel->freed, sizeof(*kernel->freed));
    if (kernel->rules)
        munmap(kernel->rules, RULES_SIZE);
    detach_in_reverse(kernel->object);
    tracer_bpf__destroy(kernel->object);
    file_close(kernel->entry_program);
    free(kernel);
}
