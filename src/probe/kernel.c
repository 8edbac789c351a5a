#include "probe/kernel.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/map.h"
#include "probe/features.h"
#include "probe/skeleton.h"
#include "target/proc_threads.h"

#define RECORDS_A_DRAIN 65536
#define RULES_SIZE (HW_RULE_BUCKETS * sizeof(struct hw_rule_bucket))

static void take_part(struct kernel *kernel, const struct hw_part *part)
{
    struct map_entry *entry = map_put(&kernel->unfinished_records, part->thread);
    byte_vec *whole = entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(*whole));
    if (part->type == HW_FIRST_PART)
        whole->count = 0;
    bytes_append(whole, part + 1, part->size);
    if (part->type != HW_LAST_PART)
        return;
    map_remove(&kernel->unfinished_records, part->thread);
    kernel->handle(kernel->handler_context, (const struct hw_record *)whole->items, whole->count);
    vec_free(whole);
    free(whole);
}

/* libbpf would drain for as long as the producers write. */
static int take_record(void *context, void *data, size_t size)
{
    struct kernel *kernel = context;
    if (((const struct hw_record *)data)->type >= HW_FIRST_PART)
        take_part(kernel, data);
    else
        kernel->handle(kernel->handler_context, data, size);
    return --kernel->records_left ? 0 : -EAGAIN;
}

static void *map_into_memory(const struct bpf_map *map, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool start_ring(struct kernel *kernel)
{
    kernel->control->enabled = true;
    return (kernel->ring =
                ring_buffer__new(bpf_map__fd(kernel->object->maps.ring), take_record, kernel, NULL)) &&
           !tracer_bpf__attach(kernel->object);
}

static bool start_sampling(struct kernel *kernel, const struct bpf_program *on_fault)
{
    kernel->fault_program = bpf_program__fd(on_fault);
    return (kernel->rules = map_into_memory(kernel->object->maps.rules, RULES_SIZE)) && start_ring(kernel);
}

static bool start_sentinel(struct kernel *kernel, const char *cgroup)
{
    int directory = cgroup ? open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    bool ok = !cgroup || !bpf_map_update_elem(bpf_map__fd(kernel->object->maps.scope), &(uint32_t){0},
                                              &directory, BPF_ANY);
    file_close(directory);
    if (!ok)
        log_error("%s is not in the unified hierarchy; give watch a cgroup v2 directory", cgroup);
    return ok && start_sampling(kernel, kernel->object->progs.sentinel_on_fault);
}

static bool start_probes(struct kernel *kernel)
{
    struct tracer_bpf *object = kernel->object;
    kernel->return_program = bpf_program__fd(object->progs.on_return);
    kernel->wait_program = bpf_program__fd(object->progs.wait_if_asked);
    kernel->write_program = bpf_program__fd(object->progs.on_write);
    kernel->count_program = bpf_program__fd(object->progs.count_event_users);
    kernel->waits_on_return = object->rodata->has_guards;
    return (kernel->sites = map_into_memory(object->maps.site_table, sizeof(*kernel->sites))) &&
           (kernel->freed = map_into_memory(object->maps.freed, sizeof(*kernel->freed))) &&
           (kernel->rules = map_into_memory(object->maps.rules, RULES_SIZE)) && start_ring(kernel);
}

static bool start(struct kernel *kernel, const struct kernel_options *options)
{
    switch (options->mode) {
    case KERNEL_PROBES:
        return start_probes(kernel);
    case KERNEL_SENTINEL:
        return start_sentinel(kernel, options->cgroup);
    case KERNEL_GROWTH:
        return start_sampling(kernel, kernel->object->progs.growth_on_fault);
    default:
        return true;
    }
}

/* Linux 6.0 loads everything, but would list every thread of the host as a target's, to be probed. */
static bool lists_one_process(const struct kernel *kernel)
{
    hw_thread_vec threads = kernel_list_threads(kernel, (uint32_t)getpid());
    bool are_ours = threads.count;
    vec_each(thread, &threads)
        are_ours = are_ours && !tgkill(getpid(), (pid_t)thread->tid, 0);
    vec_free(&threads);
    return are_ours;
}

static bool load(struct kernel *kernel, const struct kernel_options *options, enum kernel_support support)
{
    tracer_bpf__destroy(kernel->object);
    file_close(kernel->entry_program);
    kernel->object = programs_load(options, kernel->support = support, &kernel->entry_program);
    kernel->control = kernel->object ? &kernel->object->bss->control : NULL;
    if (!kernel->object)
        return false;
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

/* Asking for features takes time, so that is done only when the full build has failed. */
static bool load_best(struct kernel *kernel, const struct kernel_options *options)
{
    if (!features_are_ruled_out(FEATURE_BPF, FEATURE_BPF) &&
        ((!features_are_ruled_out(FEATURE_DYNAMIC_POINTERS, FEATURE_SCOPED_ITERATORS) &&
          load(kernel, options, SUPPORT_FULL)) ||
         (needs_old_build() && load(kernel, options, SUPPORT_OLD))))
        return true;
    return options->mode == KERNEL_SNAPSHOTS && !descriptor_shortages() &&
           load(kernel, options, SUPPORT_NONE);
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
    for (int i = object ? object->skeleton->prog_cnt : 0; i--;) {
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
    ring_buffer__free(kernel->ring);
    map_each(entry, &kernel->unfinished_records)
        vec_free((byte_vec *)entry->pointer);
    map_free_with_values(&kernel->unfinished_records);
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

size_t kernel_drain(struct kernel *kernel)
{
    if (!kernel->ring)
        return 0;
    kernel->records_left = RECORDS_A_DRAIN;
    ring_buffer__consume(kernel->ring);
    if (kernel->records_left && kernel->control->pauses_suspended)
        kernel->control->pauses_suspended = false;
    return RECORDS_A_DRAIN - kernel->records_left;
}

bool kernel_wait(struct kernel *kernel, int other_fd, uint64_t timeout)
{
    /* The ring's own descriptor would be ready whenever it holds anything. The epoll set is ready only
     * after a wakeup. */
    struct pollfd fds[] = {{other_fd, POLLIN, 0},
                           {kernel->ring ? ring_buffer__epoll_fd(kernel->ring) : -1, POLLIN, 0}};
    kernel->control->reader_asleep = timeout > 0;
    ppoll(fds, COUNT_OF(fds), &(struct timespec){(time_t)(timeout / SECOND), (long)(timeout % SECOND)}, NULL);
    kernel->control->reader_asleep = false;
    return fds[0].revents;
}

void kernel_resume(struct kernel *kernel, const struct hw_record *record, uint32_t epoch, uint32_t python)
{
    struct hw_resume *resume = &kernel->control->resumes[record->ticket % HW_TICKETS];
    if (!record->ticket || kernel_is_resumed(kernel, record))
        return;
    resume->epoch = epoch;
    resume->python = python;
    __atomic_store_n(&resume->ticket, record->ticket, __ATOMIC_RELEASE);
}

bool kernel_is_resumed(const struct kernel *kernel, const struct hw_record *record)
{
    return record->ticket && kernel->control->resumes[record->ticket % HW_TICKETS].ticket == record->ticket;
}

bool kernel_is_paused(const struct kernel *kernel, const struct hw_record *record)
{
    return record->ticket && kernel->control->enabled && !kernel_is_resumed(kernel, record) &&
           clock_now() < record->time + PAUSE_LIMIT;
}

uint32_t kernel_new_epoch(struct kernel *kernel)
{
    return kernel->last_epoch += 2;
}

/* The newest rule goes in front, and pushes the oldest out. */
bool kernel_cache_rule(struct kernel *kernel, uint32_t epoch, uint64_t ip, enum hw_rule_kind kind,
                       struct hw_frame frame)
{
    __u64 key = hw_rule_key(hw_rule_seed(epoch), ip), rule = hw_rule_pack(key, kind, frame);
    volatile __u64 *ways = kernel->rules[hw_rule_index(key)].ways;
    for (size_t way = 0; way < HW_RULE_WAYS; way++)
        if (ways[way] == rule)
            return false;
    for (size_t way = HW_RULE_WAYS - 1; way; way--)
        ways[way] = ways[way - 1];
    ways[0] = rule;
    return true;
}

void kernel_count_stack(struct kernel *kernel, bool is_repeated)
{
    if (known_stacks_count(&kernel->known_stacks, is_repeated))
        kernel->control->known_stack_mask = kernel->known_stacks.buckets - 1;
}

void kernel_await_program(struct kernel *kernel, uint64_t program, bool is_awaited)
{
    int map = bpf_map__fd(kernel->object->maps.awaited);
    if (is_awaited)
        kernel->failures += bpf_map_update_elem(map, &program, &(uint8_t){true}, BPF_ANY) != 0;
    else
        bpf_map_delete_elem(map, &program);
}

void kernel_guard(struct kernel *kernel, uint64_t key)
{
    kernel->failures +=
        bpf_map_update_elem(bpf_map__fd(kernel->object->maps.guarded), &key, &(uint8_t){true}, BPF_ANY) != 0;
}

bool kernel_add_process(struct kernel *kernel, uint32_t pid, uint32_t python)
{
    struct hw_process process = {.epoch = kernel_new_epoch(kernel), .python = python};
    return !bpf_map_update_elem(bpf_map__fd(kernel->object->maps.processes), &pid, &process, BPF_NOEXIST);
}

bool kernel_add_withdrawn_process(struct kernel *kernel, uint32_t pid)
{
    struct hw_process process = {.epoch = kernel_new_epoch(kernel), .is_withdrawn = true};
    return !bpf_map_update_elem(kernel_process_map(kernel), &pid, &process, BPF_NOEXIST);
}

bool kernel_has_process(const struct kernel *kernel, uint32_t pid)
{
    struct hw_process process;
    return !bpf_map_lookup_elem(bpf_map__fd(kernel->object->maps.processes), &pid, &process);
}

bool kernel_is_withdrawn(const struct kernel *kernel, uint32_t pid)
{
    struct hw_process process;
    return !bpf_map_lookup_elem(kernel_process_map(kernel), &pid, &process) && process.is_withdrawn;
}

static void run_program(struct kernel *kernel, const struct bpf_program *program, uint64_t first,
                        uint64_t second)
{
    uint64_t arguments[] = {first, second};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    kernel->failures += bpf_prog_test_run_opts(bpf_program__fd(program), &run) != 0;
}

void kernel_renew_epoch(struct kernel *kernel, uint32_t pid)
{
    run_program(kernel, kernel->object->progs.renew_epoch, pid, 0);
}

void kernel_set_python(struct kernel *kernel, uint32_t pid, uint32_t python)
{
    run_program(kernel, kernel->object->progs.set_python, pid, python);
}

void kernel_set_withdrawn(struct kernel *kernel, uint32_t pid, bool is_withdrawn)
{
    run_program(kernel, kernel->object->progs.set_withdrawn, pid, is_withdrawn);
}

void kernel_stay_paused(struct kernel *kernel)
{
    kernel->control->busy_until = clock_now() + PAUSE_LIMIT;
}

int kernel_process_map(const struct kernel *kernel)
{
    return bpf_map__fd(kernel->object->maps.processes);
}

void kernel_remove_process(struct kernel *kernel, uint32_t pid)
{
    bpf_map_delete_elem(bpf_map__fd(kernel->object->maps.processes), &pid);
}

u32_vec kernel_list_processes(const struct kernel *kernel)
{
    u32_vec pids = {0};
    int map = bpf_map__fd(kernel->object->maps.processes);
    /* A key that is deleted meanwhile starts the listing again. */
    for (uint32_t pid = 0;
         pids.count < 4UL * HW_MAX_PROCESSES && !bpf_map_get_next_key(map, pid ? &pid : NULL, &pid);)
        vec_push(&pids, pid);
    return pids;
}

u32_vec kernel_list_probed_processes(const struct kernel *kernel)
{
    u32_vec all = kernel_list_processes(kernel), probed = {0};
    vec_each(pid, &all)
        if (!kernel_is_withdrawn(kernel, *pid))
            vec_push(&probed, *pid);
    vec_free(&all);
    return probed;
}

void kernel_ignore_process(struct kernel *kernel, uint32_t pid)
{
    bpf_map_update_elem(bpf_map__fd(kernel->object->maps.processes), &pid,
                        &(struct hw_process){.is_ignored = true}, BPF_EXIST);
}

static byte_vec run_iterator(const struct bpf_program *program, uint32_t pid)
{
    enum {
        READ_SIZE = 16384
    };
    union bpf_iter_link_info scope = {.task.pid = pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &scope, .iter_info_len = sizeof(scope));
    int link = bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, &options);
    int reader = descriptor_checked(link < 0 ? -1 : bpf_iter_create(link)), error = reader < 0 ? errno : 0;
    byte_vec output = {0};
    for (ssize_t got = reader >= 0; got > 0; output.count += got > 0 ? (size_t)got : 0) {
        vec_reserve(&output, output.count + READ_SIZE);
        got = read(reader, output.items + output.count, output.capacity - output.count);
        error = got < 0 ? errno : 0;
    }
    file_close(reader);
    file_close(link);
    errno = error;
    return output;
}

hw_thread_vec kernel_list_threads(const struct kernel *kernel, uint32_t pid)
{
    if (kernel->support == SUPPORT_NONE)
        return proc_list_threads(pid);
    kernel->control->listed_pid = pid;
    byte_vec output =
        run_iterator(kernel->object->progs.list_threads, kernel->support == SUPPORT_OLD ? 0 : pid);
    size_t count = output.count / sizeof(struct hw_thread);
    return (hw_thread_vec){(struct hw_thread *)output.items, count, count};
}

process_figures_vec kernel_measure_processes(const struct kernel *kernel)
{
    byte_vec output = run_iterator(kernel->object->progs.sentinel_list_processes, 0);
    process_figures_vec processes = {0};
    struct map index_of_pid = {0};
    for (size_t i = 0; i < output.count / sizeof(struct hw_process_figures); i++) {
        struct hw_process_figures thread = ((const struct hw_process_figures *)output.items)[i];
        struct map_entry *known = thread.pid ? map_put(&index_of_pid, thread.pid) : NULL;
        if (known && known->value && processes.items) {
            struct hw_process_figures *process = &processes.items[known->value - 1];
            uint64_t cpu_time = process->cpu_time + thread.cpu_time;
            *process = thread.start_time ? thread : *process;
            process->cpu_time = cpu_time;
        } else if (known) {
            vec_push(&processes, thread);
            known->value = processes.count;
        }
    }
    map_free(&index_of_pid);
    vec_free(&output);
    return processes;
}
