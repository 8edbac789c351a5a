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
    if (level == LIBBPF_DEBUG || !log_is_debugging())
        return 0;
    return vfprintf(stderr, format, arguments);
}

/* Whether the program keeps BPF's map of the traced processes up to date. */
static bool follows_processes(const struct tracer_bpf *object, const struct bpf_program *program)
{
    if (program == object->progs.on_fork || program == object->progs.on_exec)
        return true;
    return program == object->progs.on_exit || program == object->progs.renew_epoch;
}

/* A program that only the sentinel or only growth needs says so in its name. */
static bool is_wanted(const struct tracer_bpf *object, const struct bpf_program *program,
                      const struct kernel_options *options, bool is_old)
{
    enum kernel_mode mode = options->mode;
    if (program == object->progs.list_threads || program == object->progs.count_open_file)
        return true;
    if (mode == KERNEL_SNAPSHOTS)
        return false;
    if (program == object->progs.kill_on_signal || program == object->progs.set_python)
        return true;

    const char *name = bpf_program__name(program);
    if (text_starts_with(name, "sentinel_"))
        return mode == KERNEL_SENTINEL;
    if (mode == KERNEL_SENTINEL)
        return false;
    if (text_starts_with(name, "resources_"))
        return options->sees_new_resources;
    if (text_starts_with(name, "growth_"))
        return options->samples_faults;
    if (program == object->progs.on_write)
        return object->rodata->has_guards;
    if (program == object->progs.wait_if_asked && is_old)
        return false;
    return mode == KERNEL_PROBES || follows_processes(object, program);
}

uint32_t programs_max_paused_threads(void)
{
    enum {
        USUAL = 256,
        FOR_TESTS = 4
    };
    return feature_is_disabled("many pauses") ? FOR_TESTS : USUAL;
}

/* Returns 0 for NULL, or for a file that is not there. */
static uint64_t inode_of(const char *path)
{
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return 0;
    return status.st_ino;
}

/* The verifier takes these as constants, and drops the code that they rule out. */
static void set_constants(struct tracer_bpf *object, const struct kernel_options *options, bool is_old)
{
    enum kernel_mode mode = options->mode;
    object->rodata->pid_namespace = (uint32_t)inode_of("/proc/self/ns/pid");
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
    object->rodata->scope_id = inode_of(options->cgroup);
}

static void choose_programs(struct tracer_bpf *object, const struct kernel_options *options, bool is_old)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, object->obj)
    {
        bpf_program__set_autoload(program, is_wanted(object, program, options, is_old));
        /* libbpf attaches the tracepoints. The other programs are attached or run by our own code. */
        bpf_program__set_autoattach(program, text_starts_with(bpf_program__section_name(program), "tp_btf/"));
    }
}

/* Leaves out the large maps that the mode does not use. */
static void choose_maps(struct tracer_bpf *object, const struct kernel_options *options, bool is_old)
{
    struct bpf_map *for_probes[] = {object->maps.site_table, object->maps.guarded, object->maps.freed,
                                    object->maps.watched_events};
    struct bpf_map *for_records[] = {object->maps.ring, object->maps.rules, object->maps.known_stacks,
                                     object->maps.processes, object->maps.short_pauses};
    for (size_t i = 0; i < COUNT_OF(for_probes); i++)
        bpf_map__set_autocreate(for_probes[i], options->mode == KERNEL_PROBES);
    for (size_t i = 0; i < COUNT_OF(for_records); i++)
        bpf_map__set_autocreate(for_records[i], options->mode != KERNEL_SNAPSHOTS);
    bpf_map__set_max_entries(object->maps.ring, (uint32_t)options->ring_size);
    bpf_map__set_max_entries(object->maps.short_pauses, (uint32_t)getpagesize());
    /* The old build's map of threads has all its entries allocated when it is created. */
    if (is_old && options->mode == KERNEL_SNAPSHOTS)
        bpf_map__set_max_entries(object->maps.threads, 1);
}

/* Returns an empty file in memory for kernel_types.h. A limit on file sizes would hold for that too, so then
 * it returns -1, and libbpf reads all of the kernel's types. That is only slower. */
static int new_kernel_types_file(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY)
        return -1;
    return memfd_create("kernel types", MFD_CLOEXEC);
}

/* This is what the skeleton's own tracer_bpf__open() does, but with a choice of the build. */
static bool open_skeleton(struct tracer_bpf *object, bool is_old, int kernel_types)
{
    if (tracer_bpf__create_skeleton(object) != 0)
        return false;
    if (is_old)
        object->skeleton->data = (void *)old_tracer_bpf__elf_bytes(&object->skeleton->data_sz);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", kernel_types);
    LIBBPF_OPTS(bpf_object_open_opts, opening, .btf_custom_path = kernel_types < 0 ? NULL : path);
    return bpf_object__open_skeleton(object->skeleton, &opening) == 0;
}

/* Returns an object that is ready to be loaded, or NULL. The file `kernel_types` is read only at the load. */
static struct tracer_bpf *open_build(const struct kernel_options *options, bool is_old, int kernel_types)
{
    struct tracer_bpf *object = must_alloc(sizeof(*object));
    if (!open_skeleton(object, is_old, kernel_types)) {
        tracer_bpf__destroy(object);
        return NULL;
    }
    set_constants(object, options, is_old);
    choose_programs(object, options, is_old);
    choose_maps(object, options, is_old);
    return object;
}

/* With NULL, the object will load no program, and only create its maps. */
static void want_only(struct tracer_bpf *object, const struct bpf_program *wanted)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, object->obj)
    {
        bpf_program__set_autoload(program, program == wanted);
    }
}

/* Makes `to`, which is not loaded yet, use the maps of `from` and create none of its own. */
static bool share_maps(const struct tracer_bpf *from, struct tracer_bpf *to)
{
    for (int i = 0; i < from->skeleton->map_cnt; i++) {
        const struct bpf_map *map = *from->skeleton->maps[i].map;
        if (!bpf_map__autocreate(map))
            continue;
        if (bpf_map__reuse_fd(*to->skeleton->maps[i].map, bpf_map__fd(map)) != 0)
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

/* The load of an object, in a thread, while the caller does other work. */
struct background_load {
    struct tracer_bpf *object;
    pthread_t thread;
    bool has_thread; /* if none could be started, the object is loaded at the end */
    int error;
};

static void *run_background_load(void *context)
{
    struct background_load *load = context;
    load->error = -tracer_bpf__load(load->object);
    return NULL;
}

static void begin_background_load(struct background_load *load, struct tracer_bpf *object)
{
    load->object = object;
    load->has_thread = pthread_create(&load->thread, NULL, run_background_load, load) == 0;
}

/* Waits for the load. Returns whether both it and the other work have succeeded. If not, errno says why. */
static bool end_background_load(struct background_load *load, bool has_other_work_succeeded)
{
    int error_of_other_work = errno;
    if (load->has_thread)
        pthread_join(load->thread, NULL);
    else
        run_background_load(load);
    if (!has_other_work_succeeded) {
        errno = error_of_other_work;
        return false;
    }
    errno = load->error;
    return load->error == 0;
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

/* Returns an object that will load no program and read none of the kernel's types, or NULL. */
static struct tracer_bpf *open_for_maps_only(const struct kernel_options *options, bool is_old, int no_types)
{
    if (no_types >= 0 && !kernel_types_write_none(no_types))
        return NULL;
    struct tracer_bpf *object = open_build(options, is_old, no_types);
    if (object)
        want_only(object, NULL);
    return object;
}

/* The first step of load_with_probes(). */
static bool make_maps_and_kernel_types(struct tracer_bpf *object, const struct kernel_options *options,
                                       bool is_old, int kernel_types)
{
    int no_types = new_kernel_types_file();
    struct tracer_bpf *for_maps = open_for_maps_only(options, is_old, no_types);
    bool is_done = false;
    if (for_maps) {
        struct background_load load;
        begin_background_load(&load, for_maps);
        bool has_types = write_kernel_types(kernel_types, object);
        is_done = end_background_load(&load, has_types) && share_maps(for_maps, object);
    }
    file_close(no_types);
    destroy_keeping_errno(for_maps);
    return is_done;
}

/* The second step. Returns a descriptor of on_entry, or -1. */
static int load_side_by_side(struct tracer_bpf *object, struct tracer_bpf *for_entry)
{
    if (!share_maps(object, for_entry))
        return -1;
    want_only(for_entry, for_entry->progs.on_entry);
    bpf_program__set_autoload(object->progs.on_entry, false);
    struct background_load load;
    begin_background_load(&load, for_entry);
    bool is_loaded = tracer_bpf__load(object) == 0;
    if (!end_background_load(&load, is_loaded) || !map_shared_variables(object))
        return -1;
    return fcntl(bpf_program__fd(for_entry->progs.on_entry), F_DUPFD_CLOEXEC, 0);
}

/* The user waits for this load, and libbpf does the work of one object in sequence. So the work is split
 * among three copies of the object, which share their maps. The two parts of each step take about equally
 * long:
 *
 *                this thread                          a second thread
 *     step 1     extract the kernel's types           `for_maps` creates the maps
 *     step 2     `object` loads the other programs    `for_entry` loads on_entry
 *
 * Returns a descriptor of on_entry, or -1. */
static int load_with_probes(struct tracer_bpf *object, const struct kernel_options *options, bool is_old,
                            int kernel_types)
{
    if (!make_maps_and_kernel_types(object, options, is_old, kernel_types))
        return -1;
    struct tracer_bpf *for_entry = open_build(options, is_old, kernel_types);
    if (!for_entry)
        return -1;
    int entry_program = load_side_by_side(object, for_entry);
    destroy_keeping_errno(for_entry);
    return entry_program;
}

static bool load_object(struct tracer_bpf *object, const struct kernel_options *options, bool is_old,
                        int kernel_types, int *entry_program)
{
    if (options->mode != KERNEL_PROBES)
        return write_kernel_types(kernel_types, object) && tracer_bpf__load(object) == 0;
    *entry_program = load_with_probes(object, options, is_old, kernel_types);
    return *entry_program >= 0;
}

struct tracer_bpf *programs_load(const struct kernel_options *options, enum kernel_support support,
                                 int *entry_program)
{
    libbpf_set_print(print_libbpf);
    *entry_program = -1;
    /* An object that is never loaded still has its variables, so callers need no special case. */
    if (support == SUPPORT_NONE)
        return tracer_bpf__open();
    bool is_old = support == SUPPORT_OLD;
    int kernel_types = new_kernel_types_file();
    struct tracer_bpf *object = open_build(options, is_old, kernel_types);
    if (object && !load_object(object, options, is_old, kernel_types, entry_program)) {
        destroy_keeping_errno(object);
        object = NULL;
    }
    file_close(kernel_types);
    return object;
}
