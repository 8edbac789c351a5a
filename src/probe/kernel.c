#include "probe/kernel.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "probe/features.h"

#ifdef __clang_analyzer__
/* It cannot see that libbpf frees this. */
#define bpf_object__destroy_skeleton(skeleton)                                                               \
    ((skeleton) ? free((skeleton)->maps), free((skeleton)->progs), free(skeleton) : (void)0)
#endif
#include "tracer.skel.h"

#define PAUSE_LIMIT (5 * SECOND)
#define RECORDS_A_DRAIN 65536
#define RULES_SIZE (HW_RULE_BUCKETS * sizeof(struct hw_rule_bucket))

PRINTF_LIKE(2, 0)
static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && log_is_debugging() ? vfprintf(stderr, format, arguments) : 0;
}

static void configure(struct tracer_bpf *object, const struct kernel_options *options)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    object->rodata->pid_namespace = (uint32_t)namespace.st_ino;
    object->rodata->tracer_pid = (uint32_t)getpid();
    object->rodata->stack_depth = options->depth;
    object->rodata->ring_size = options->ring_size;
    object->rodata->pause_limit_ns = PAUSE_LIMIT;
    bpf_map__set_max_entries(object->maps.ring, (uint32_t)options->ring_size);
    bpf_program__set_autoattach(object->progs.list_threads, false);
    object->rodata->has_guards = options->has_guards;
    object->rodata->is_sentinel = options->is_sentinel;
    object->rodata->has_scope = options->cgroup;
    bpf_program__set_autoattach(object->progs.on_write, false);
    bpf_program__set_autoattach(object->progs.renew_epoch, false);

    bool has_probes = !options->only_snapshots && !options->is_sentinel;
    struct bpf_program *program;
    bpf_object__for_each_program(program, object->obj)
    {
        bool is_wanted =
            text_starts_with(bpf_program__name(program), "sentinel_") ? options->is_sentinel : has_probes;
        if (program != object->progs.list_threads)
            bpf_program__set_autoload(program,
                                      program == object->progs.on_write ? options->has_guards : is_wanted);
    }
    if (has_probes)
        return;
    struct bpf_map *for_probes[] = {object->maps.site_table, object->maps.rules,   object->maps.known_stacks,
                                    object->maps.processes,  object->maps.guarded, object->maps.freed};
    for (size_t i = 0; i < COUNT_OF(for_probes); i++)
        bpf_map__set_autocreate(for_probes[i], false);
    bpf_map__set_autocreate(object->maps.ring, options->is_sentinel);
}

/* libbpf would drain for as long as the producers write. */
static int take_record(void *context, void *data, size_t size)
{
    struct kernel *kernel = context;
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

static bool start_sentinel(struct kernel *kernel, const char *cgroup)
{
    int directory = cgroup ? open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    bool ok = !cgroup || !bpf_map_update_elem(bpf_map__fd(kernel->object->maps.scope), &(uint32_t){0},
                                              &directory, BPF_ANY);
    file_close(directory);
    if (!ok)
        log_error("%s is not in the unified hierarchy; give watch a cgroup v2 directory", cgroup);
    return ok && start_ring(kernel);
}

static bool start(struct kernel *kernel)
{
    struct tracer_bpf *object = kernel->object;
    kernel->entry_program = bpf_program__fd(object->progs.on_entry);
    kernel->return_program = bpf_program__fd(object->progs.on_return);
    kernel->wait_program = bpf_program__fd(object->progs.wait_if_asked);
    kernel->write_program = bpf_program__fd(object->progs.on_write);
    kernel->waits_on_return = object->rodata->has_guards;
    return (kernel->sites = map_into_memory(object->maps.site_table, sizeof(*kernel->sites))) &&
           (kernel->freed = map_into_memory(object->maps.freed, sizeof(*kernel->freed))) &&
           (kernel->rules = map_into_memory(object->maps.rules, RULES_SIZE)) && start_ring(kernel);
}

/* Linux 6.0 loads everything, but would list every thread of the host as a target's, to be probed. */
static bool lists_one_process(const struct kernel *kernel)
{
    hw_thread_vec threads = kernel_list_threads(kernel, (uint32_t)getpid());
    bool are_ours = threads.count && !feature_is_disabled(feature_info(FEATURE_SCOPED_ITERATORS)->name);
    vec_each(thread, &threads)
        are_ours = are_ours && !tgkill(getpid(), (pid_t)thread->tid, 0);
    vec_free(&threads);
    return are_ours;
}

struct kernel *kernel_open(const struct kernel_options *options, record_handler *handle, void *context)
{
    libbpf_set_print(print_libbpf);
    struct kernel *kernel = must_alloc(sizeof(*kernel));
    *kernel = (struct kernel){
        .object = tracer_bpf__open(), .handle = handle, .handler_context = context, .last_epoch = 1};
    if (kernel->object) {
        configure(kernel->object, options);
        if (!tracer_bpf__load(kernel->object)) {
            kernel->control = &kernel->object->bss->control;
            if (lists_one_process(kernel) &&
                (options->only_snapshots ||
                 (options->is_sentinel ? start_sentinel(kernel, options->cgroup) : start(kernel))))
                return kernel;
        }
    }
    features_explain_failure("load the BPF programs", errno);
    kernel_close(kernel);
    return NULL;
}

void kernel_close(struct kernel *kernel)
{
    if (!kernel)
        return;
    if (kernel->control)
        kernel->control->enabled = false;
    ring_buffer__free(kernel->ring);
    if (kernel->sites)
        munmap(kernel->sites, sizeof(*kernel->sites));
    if (kernel->freed)
        munmap((void *)kernel->freed, sizeof(*kernel->freed));
    if (kernel->rules)
        munmap(kernel->rules, RULES_SIZE);
    tracer_bpf__destroy(kernel->object);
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
    if (!record->ticket || resume->ticket == record->ticket)
        return;
    resume->epoch = epoch;
    resume->python = python;
    __atomic_store_n(&resume->ticket, record->ticket, __ATOMIC_RELEASE);
}

uint64_t kernel_pause_deadline(const struct kernel *kernel, const struct hw_record *record)
{
    bool is_waiting = record->ticket && kernel->control->enabled &&
                      kernel->control->resumes[record->ticket % HW_TICKETS].ticket != record->ticket;
    return is_waiting ? record->time + PAUSE_LIMIT : 0;
}

bool kernel_is_paused(const struct kernel *kernel, const struct hw_record *record)
{
    return clock_now() < kernel_pause_deadline(kernel, record);
}

uint32_t kernel_new_epoch(struct kernel *kernel)
{
    return kernel->last_epoch += 2;
}

/* The newest rule goes in front, and pushes the oldest out. */
void kernel_cache_rule(struct kernel *kernel, uint32_t epoch, uint64_t ip, enum hw_rule_kind kind,
                       uint32_t cfa_offset, uint32_t fp_offset)
{
    __u64 key = hw_rule_key(hw_rule_seed(epoch), ip), rule = hw_rule_pack(key, kind, cfa_offset, fp_offset);
    volatile __u64 *ways = kernel->rules[hw_rule_index(key)].ways;
    for (size_t way = 0; way < HW_RULE_WAYS; way++)
        if (ways[way] == rule)
            return;
    for (size_t way = HW_RULE_WAYS - 1; way; way--)
        ways[way] = ways[way - 1];
    ways[0] = rule;
}

void kernel_await_program(struct kernel *kernel, uint64_t inode, bool is_awaited)
{
    int map = bpf_map__fd(kernel->object->maps.awaited);
    if (is_awaited)
        kernel->failures += bpf_map_update_elem(map, &inode, &(uint8_t){true}, BPF_ANY) != 0;
    else
        bpf_map_delete_elem(map, &inode);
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

bool kernel_has_process(const struct kernel *kernel, uint32_t pid)
{
    struct hw_process process;
    return !bpf_map_lookup_elem(bpf_map__fd(kernel->object->maps.processes), &pid, &process);
}

void kernel_renew_epoch(struct kernel *kernel, uint32_t pid)
{
    uint64_t arguments[] = {pid};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    kernel->failures += bpf_prog_test_run_opts(bpf_program__fd(kernel->object->progs.renew_epoch), &run) != 0;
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

hw_thread_vec kernel_list_threads(const struct kernel *kernel, uint32_t pid)
{
    enum {
        THREADS_A_READ = 64
    };
    union bpf_iter_link_info scope = {.task.pid = pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &scope, .iter_info_len = sizeof(scope));
    int link =
        bpf_link_create(bpf_program__fd(kernel->object->progs.list_threads), 0, BPF_TRACE_ITER, &options);
    int reader = descriptor_checked(link < 0 ? -1 : bpf_iter_create(link)), error = reader < 0 ? errno : 0;
    hw_thread_vec threads = {0};
    size_t size = 0;
    for (ssize_t got = reader >= 0; got > 0; size += got > 0 ? (size_t)got : 0) {
        vec_reserve(&threads, size / sizeof(struct hw_thread) + THREADS_A_READ);
        got = read(reader, (char *)threads.items + size, threads.capacity * sizeof(struct hw_thread) - size);
        error = got < 0 ? errno : 0;
    }
    threads.count = size / sizeof(struct hw_thread);
    file_close(reader);
    file_close(link);
    errno = error;
    return threads;
}
