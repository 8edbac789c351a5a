#include "probe/programs.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "probe/kernel_types.h"
#include "probe/skeleton.h"

#include "old_tracer.skel.h"

_Static_assert(sizeof(struct old_tracer_bpf__rodata) == sizeof(struct tracer_bpf__rodata) &&
                   sizeof(struct old_tracer_bpf__bss) == sizeof(struct tracer_bpf__bss),
               "one skeleton serves both builds");

PRINTF_LIKE(2, 0)
static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && log_is_debugging() ? vfprintf(stderr, format, arguments) : 0;
}

static bool is_wanted(const struct tracer_bpf *object, const struct bpf_program *program,
                      const struct kernel_options *options, bool is_old)
{
    const char *name = bpf_program__name(program);
    enum kernel_mode mode = options->mode;
    if (program == object->progs.list_threads || mode == KERNEL_SNAPSHOTS)
        return program == object->progs.list_threads;
    if (program == object->progs.kill_on_signal)
        return true;
    if (program == object->progs.set_python)
        return mode != KERNEL_PROBES || is_old;
    if (program == object->progs.wait_if_asked && is_old)
        return false;
    if (text_starts_with(name, "sentinel_") || mode == KERNEL_SENTINEL)
        return text_starts_with(name, "sentinel_") && mode == KERNEL_SENTINEL;
    if (text_starts_with(name, "growth_"))
        return mode == KERNEL_GROWTH;
    if (program == object->progs.on_write)
        return object->rodata->has_guards;
    return mode == KERNEL_PROBES || program == object->progs.on_fork || program == object->progs.on_exec ||
           program == object->progs.on_exit || program == object->progs.renew_epoch;
}

static void configure(struct tracer_bpf *object, const struct kernel_options *options, bool is_old)
{
    struct stat namespace = {0}, scope = {0};
    enum kernel_mode mode = options->mode;
    stat("/proc/self/ns/pid", &namespace);
    object->rodata->pid_namespace = (uint32_t)namespace.st_ino;
    object->rodata->tracer_pid = (uint32_t)getpid();
    object->rodata->stack_depth = options->depth;
    object->rodata->ring_size = options->ring_size;
    object->rodata->pause_limit_ns = PAUSE_LIMIT;
    object->rodata->page_size = (uint64_t)getpagesize();
    object->rodata->may_probe = mode == KERNEL_PROBES;
    object->rodata->may_pause = mode == KERNEL_PROBES && !is_old;
    object->rodata->has_guards = options->has_guards && !is_old;
    object->rodata->checks_freed_blocks = options->checks_freed_blocks;
    object->rodata->scope_id = options->cgroup && !stat(options->cgroup, &scope) ? scope.st_ino : 0;
    bpf_map__set_max_entries(object->maps.ring, (uint32_t)options->ring_size);

    struct bpf_program *program;
    bpf_object__for_each_program(program, object->obj)
    {
        bpf_program__set_autoload(program, is_wanted(object, program, options, is_old));
        bpf_program__set_autoattach(program, text_starts_with(bpf_program__section_name(program), "tp_btf/"));
    }
    struct bpf_map *for_probes[] = {object->maps.site_table, object->maps.guarded, object->maps.freed,
                                    object->maps.watched_events},
                   *for_stacks[] = {object->maps.rules, object->maps.known_stacks, object->maps.processes};
    for (size_t i = 0; i < COUNT_OF(for_probes); i++)
        bpf_map__set_autocreate(for_probes[i], mode == KERNEL_PROBES);
    for (size_t i = 0; i < COUNT_OF(for_stacks); i++)
        bpf_map__set_autocreate(for_stacks[i], mode != KERNEL_SNAPSHOTS);
    bpf_map__set_autocreate(object->maps.ring, mode != KERNEL_SNAPSHOTS);
    /* There they are allocated ahead. */
    if (is_old && mode == KERNEL_SNAPSHOTS)
        bpf_map__set_max_entries(object->maps.threads, 1);
}

/* -1 leaves libbpf to read all of them, which is slower. A limit on file sizes holds in memory too. */
static int new_kernel_types_file(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY)
        return -1;
    return memfd_create("kernel types", MFD_CLOEXEC);
}

static struct tracer_bpf *open_build(bool is_old, int kernel_types)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", kernel_types);
    LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = kernel_types < 0 ? NULL : path);
    struct tracer_bpf *object = must_alloc(sizeof(*object));
    if (!tracer_bpf__create_skeleton(object)) {
        if (is_old)
            object->skeleton->data = (void *)old_tracer_bpf__elf_bytes(&object->skeleton->data_sz);
        if (!bpf_object__open_skeleton(object->skeleton, &options))
            return object;
    }
    tracer_bpf__destroy(object);
    return NULL;
}

struct tracer_bpf *programs_load(const struct kernel_options *options, enum kernel_support support)
{
    libbpf_set_print(print_libbpf);
    if (support == SUPPORT_NONE)
        return tracer_bpf__open();
    int kernel_types = new_kernel_types_file();
    struct tracer_bpf *object = open_build(support == SUPPORT_OLD, kernel_types);
    if (object)
        configure(object, options, support == SUPPORT_OLD);
    bool is_loaded = object &&
                     (kernel_types < 0 || kernel_types_write(kernel_types, bpf_object__btf(object->obj))) &&
                     !tracer_bpf__load(object);
    int error = errno;
    if (!is_loaded)
        tracer_bpf__destroy(object);
    file_close(kernel_types);
    errno = error;
    return is_loaded ? object : NULL;
}
