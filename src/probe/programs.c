#include "probe/programs.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "probe/feature_overrides.h"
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
        return true;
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

uint32_t programs_max_paused_threads(void)
{
    enum {
        USUAL = 256,
        FOR_TESTS = 4
    };
    return feature_is_disabled("many pauses") ? FOR_TESTS : USUAL;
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
    object->rodata->max_paused_threads = programs_max_paused_threads();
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

static struct tracer_bpf *open_build(const struct kernel_options *options, bool is_old, int kernel_types)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", kernel_types);
    LIBBPF_OPTS(bpf_object_open_opts, opening, .btf_custom_path = kernel_types < 0 ? NULL : path);
    struct tracer_bpf *object = must_alloc(sizeof(*object));
    if (!tracer_bpf__create_skeleton(object)) {
        if (is_old)
            object->skeleton->data = (void *)old_tracer_bpf__elf_bytes(&object->skeleton->data_sz);
        if (!bpf_object__open_skeleton(object->skeleton, &opening)) {
            configure(object, options, is_old);
            return object;
        }
    }
    tracer_bpf__destroy(object);
    return NULL;
}

static void want_only(struct tracer_bpf *object, const struct bpf_program *wanted)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, object->obj) bpf_program__set_autoload(program, program == wanted);
}

static bool share_maps(const struct tracer_bpf *from, struct tracer_bpf *to)
{
    for (int i = 0; i < from->skeleton->map_cnt; i++) {
        const struct bpf_map *map = *from->skeleton->maps[i].map;
        if (bpf_map__autocreate(map) && bpf_map__reuse_fd(*to->skeleton->maps[i].map, bpf_map__fd(map)))
            return false;
    }
    return true;
}

/* Later versions of libbpf map the variables only of an object that has made them. */
static bool map_shared_variables(struct tracer_bpf *object)
{
    return mmap(object->bss, sizeof(*object->bss), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                bpf_map__fd(object->maps.bss), 0) != MAP_FAILED;
}

/* An object that is loaded while its caller does something else. */
struct side_load {
    struct tracer_bpf *object;
    pthread_t thread;
    bool has_thread;
    int error;
};

static void *load_on_the_side(void *context)
{
    struct side_load *load = context;
    load->error = -tracer_bpf__load(load->object);
    return NULL;
}

static void begin_side_load(struct side_load *load, struct tracer_bpf *object)
{
    load->object = object;
    load->has_thread = !pthread_create(&load->thread, NULL, load_on_the_side, load);
}

/* Returns whether both have gone well, and leaves the reason in errno. */
static bool end_side_load(struct side_load *load, bool is_other_work_done)
{
    int error = errno;
    if (load->has_thread)
        pthread_join(load->thread, NULL);
    else
        load_on_the_side(load);
    errno = is_other_work_done ? load->error : error;
    return is_other_work_done && !load->error;
}

static void destroy_keeping_errno(struct tracer_bpf *object)
{
    int error = errno;
    tracer_bpf__destroy(object);
    errno = error;
}

static bool write_kernel_types(int kernel_types, const struct tracer_bpf *object)
{
    return kernel_types < 0 || kernel_types_write(kernel_types, bpf_object__btf(object->obj));
}

/* Maps need none of the kernel's types, and take as long to make as those to read. */
static bool make_maps_and_kernel_types(struct tracer_bpf *object, const struct kernel_options *options,
                                       bool is_old, int kernel_types)
{
    int no_types = new_kernel_types_file();
    struct tracer_bpf *maps =
        no_types < 0 || kernel_types_write_none(no_types) ? open_build(options, is_old, no_types) : NULL;
    bool is_done = false;
    if (maps) {
        struct side_load side;
        want_only(maps, NULL);
        begin_side_load(&side, maps);
        is_done = end_side_load(&side, write_kernel_types(kernel_types, object)) && share_maps(maps, object);
    }
    file_close(no_types);
    destroy_keeping_errno(maps);
    return is_done;
}

/* on_entry takes as long to verify as all else together. libbpf loads one program after the other, so that
 * one goes through a second object, and a third makes the maps for both. Returns its descriptor, or -1. */
static int load_with_probes(struct tracer_bpf *object, const struct kernel_options *options, bool is_old,
                            int kernel_types)
{
    struct tracer_bpf *entry = make_maps_and_kernel_types(object, options, is_old, kernel_types)
                                   ? open_build(options, is_old, kernel_types)
                                   : NULL;
    int program = -1;
    if (entry && share_maps(object, entry)) {
        struct side_load side;
        want_only(entry, entry->progs.on_entry);
        bpf_program__set_autoload(object->progs.on_entry, false);
        begin_side_load(&side, entry);
        if (end_side_load(&side, !tracer_bpf__load(object)) && map_shared_variables(object))
            program = fcntl(bpf_program__fd(entry->progs.on_entry), F_DUPFD_CLOEXEC, 0);
    }
    destroy_keeping_errno(entry);
    return program;
}

struct tracer_bpf *programs_load(const struct kernel_options *options, enum kernel_support support,
                                 int *entry_program)
{
    libbpf_set_print(print_libbpf);
    *entry_program = -1;
    if (support == SUPPORT_NONE)
        return tracer_bpf__open();
    bool is_old = support == SUPPORT_OLD;
    int kernel_types = new_kernel_types_file();
    struct tracer_bpf *object = open_build(options, is_old, kernel_types);
    bool is_loaded = false;
    if (object && options->mode == KERNEL_PROBES)
        is_loaded = (*entry_program = load_with_probes(object, options, is_old, kernel_types)) >= 0;
    else if (object)
        is_loaded = write_kernel_types(kernel_types, object) && !tracer_bpf__load(object);
    file_close(kernel_types);
    if (!is_loaded)
        destroy_keeping_errno(object);
    return is_loaded ? object : NULL;
}
