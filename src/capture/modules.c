#include "capture/modules.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "binary/resolve.h"

#define MAX_INTERPRETERS 4
#define DELETED " (deleted)"

struct debug_search module_file_search(const struct module_file *file)
{
    const struct elf_file *elf = file->binary->file;
    return (struct debug_search){
        .path = file->path, .identity = elf->identity, .has_build_id = elf->has_build_id, .root = file->root};
}

static void resolve(void *context, struct catalog *catalog, uint32_t frame)
{
    struct module_file *file =
        map_get_pointer(&((struct modules *)context)->by_id, catalog_frame(catalog, frame)->module);
    if (!file)
        return;
    if (!file->symbolizer) {
        struct debug_search search = module_file_search(file);
        file->symbolizer = symbolizer_open(file->binary->file, &search);
    }
    resolve_frame(catalog, frame, file->symbolizer);
}

void modules_init(struct modules *modules, struct catalog *catalog)
{
    *modules = (struct modules){.catalog = catalog};
    catalog->resolve = resolve;
    catalog->resolver_context = modules;
}

static void module_file_free(struct module_file *file)
{
    symbolizer_close(file->symbolizer);
    binary_close(file->binary);
    map_free_with_values(&file->points);
    free(file->problem);
    free(file->path);
    free(file);
}

void modules_free(struct modules *modules)
{
    vec_append(&modules->all, &modules->closing);
    vec_each(file, &modules->all)
        module_file_free(*file);
    vec_free(&modules->closing);
    map_free(&modules->once_probed);
    map_each(root, &modules->roots)
        close((int)root->value - 1);
    vec_free(&modules->all);
    vec_free(&modules->unprobed);
    map_free(&modules->by_inode);
    map_free(&modules->by_mapped);
    map_free(&modules->by_id);
    map_free(&modules->roots);
    modules->catalog->resolve = NULL;
}

bool memory_area_next(char **text, struct memory_area *area)
{
    char *at = strsep(text, "\n");
    if (!at || !*at)
        return false;
    area->start = strtoull(at, &at, 16);
    area->end = strtoull(at + 1, &at, 16);
    area->is_code = at[3] == 'x';
    area->is_shared = at[4] == 's';
    area->offset = strtoull(at + 5, &at, 16);
    unsigned long major = strtoul(at, &at, 16), minor = strtoul(at + 1, &at, 16);
    area->device = makedev(major, minor);
    area->inode = strtoull(at, &at, 10);
    if (text_ends_with(at, DELETED))
        at[strlen(at) - strlen(DELETED)] = 0;
    area->path = at + strspn(at, " ");
    return true;
}

static uint64_t file_key(uint64_t device, uint64_t inode)
{
    return hash_combine(device, inode) | 1;
}

/* Many processes share one root, and one descriptor for it. */
int modules_root_of(struct modules *modules, uint32_t tid)
{
    char path[40];
    struct statx status;
    snprintf(path, sizeof(path), "/proc/%u/root", tid);
    int root = descriptor_checked(open(path, O_PATH | O_CLOEXEC));
    if (root < 0 || statx(root, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &status)) {
        file_close(root);
        return -1;
    }
    struct map_entry *entry = map_put(&modules->roots, file_key(status.stx_mnt_id, status.stx_ino));
    if (entry->value)
        close(root);
    else
        entry->value = (uint64_t)root + 1;
    return (int)entry->value - 1;
}

static uint64_t version_of(const struct stat *status)
{
    return hash_combine(hash_combine((uint64_t)status->st_size, (uint64_t)status->st_mtim.tv_sec),
                        (uint64_t)status->st_mtim.tv_nsec) |
           1;
}

static bool is_same_version(const struct stat *a, const struct stat *b)
{
    return version_of(a) == version_of(b);
}

/* CUDA's runtimes and its driver take each other's blocks. */
uint32_t module_file_allocator(struct catalog *catalog, const struct module_file *file,
                               const struct allocator_kind *kind)
{
    return catalog_add_allocator(catalog, kind->name, kind->site_flags & HW_SITE_CUDA ? 0 : file->id);
}

static void name_frames_of_unwanted(struct modules *modules)
{
    struct catalog *catalog = modules->catalog;
    size_t count;
    for (uint32_t frame = 1; frame < catalog->frames.count; frame++) {
        const struct module_file *file =
            map_get_pointer(&modules->by_id, catalog_frame(catalog, frame)->module);
        if (file && file->is_unwanted)
            catalog_symbols(catalog, frame, &count);
    }
}

static void drop_unwanted_entries(struct map *files)
{
    struct map kept = {0};
    map_each(entry, files)
        if (entry->pointer && !((struct module_file *)entry->pointer)->is_unwanted)
            map_put(&kept, entry->key)->pointer = entry->pointer;
    map_free(files);
    *files = kept;
}

static void begin_closing(struct modules *modules, struct module_file *file)
{
    struct stat now;
    if (file->binary && file->binary->sites.count && !fstat(file->binary->file->fd, &now) && now.st_nlink)
        map_put(&modules->once_probed, file_key(now.st_dev, now.st_ino))->value = version_of(&file->status);
    if (file->binary)
        file->binary->file->is_wanted_back = true;
    vec_push(&modules->closing, file);
}

static void release_roots(struct modules *modules, struct map *in_use)
{
    struct map kept = {0};
    vec_each(file, &modules->all)
        map_put(in_use, (uint64_t)MAX((*file)->root, 0) + 1)->value = true;
    vec_each(file, &modules->closing)
        map_put(in_use, (uint64_t)MAX((*file)->root, 0) + 1)->value = true;
    map_each(root, &modules->roots) {
        if (map_get(in_use, root->value))
            map_put(&kept, root->key)->value = root->value;
        else
            close((int)root->value - 1);
    }
    map_free(&modules->roots);
    modules->roots = kept;
}

void modules_release_unwanted(struct modules *modules, struct map *roots_in_use)
{
    bool is_any = false;
    vec_each(file, &modules->all)
        is_any |= (*file)->is_unwanted;
    if (is_any) {
        name_frames_of_unwanted(modules);
        drop_unwanted_entries(&modules->by_inode);
        drop_unwanted_entries(&modules->by_mapped);
        drop_unwanted_entries(&modules->by_id);
    }
    for (size_t i = modules->all.count; is_any && i--;) {
        struct module_file *file = modules->all.items[i];
        if (file->is_unwanted) {
            begin_closing(modules, file);
            vec_remove(&modules->all, &modules->all.items[i]);
        } else if (file->id && !map_get(&modules->by_id, file->id)) {
            map_put(&modules->by_id, file->id)->pointer = file;
        }
    }
    for (size_t i = modules->closing.count; i--;) {
        struct module_file *file = modules->closing.items[i];
        if (!file->binary || !file->binary->file->borrowers) {
            module_file_free(file);
            vec_remove(&modules->closing, &modules->closing.items[i]);
        }
    }
    release_roots(modules, roots_in_use);
}

bool module_file_is_rewritten(const struct module_file *file)
{
    struct stat now;
    return file->binary && !fstat(file->binary->file->fd, &now) && !is_same_version(&now, &file->status);
}

/* Takes the descriptor. */
static struct module_file *add_file(struct modules *modules, int fd, const char *path, int root)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status)) {
        file_close(fd);
        return NULL;
    }
    struct map_entry *entry = map_put(&modules->by_inode, file_key(status.st_dev, status.st_ino));
    struct module_file *earlier = entry->pointer;
    if (earlier && is_same_version(&earlier->status, &status)) {
        close(fd);
        earlier->last_used = clock_now();
        return earlier;
    }

    const char *problem;
    struct module_file *file = entry->pointer = must_alloc(sizeof(*file));
    *file = (struct module_file){.binary = binary_open(fd, modules->policy, &problem),
                                 .path = must_copy(path),
                                 .root = root,
                                 .last_used = clock_now(),
                                 .status = status};
    vec_push(&modules->all, file);
    if (!file->binary) {
        file->problem = must_copy(problem);
        return file;
    }
    uint64_t probed_version = map_get(&modules->once_probed, file_key(status.st_dev, status.st_ino));
    if ((earlier && earlier->binary && earlier->binary->sites.count) ||
        (probed_version && probed_version != version_of(&status) && file->binary->sites.count))
        file->problem =
            must_copy("it was rewritten in place while the kernel held probes for its old contents");
    file->id = catalog_add_module(modules->catalog, path, file->binary->file->identity, file->binary->flags);
    if (file->binary->allocator)
        file->allocator = module_file_allocator(modules->catalog, file, file->binary->allocator);
    map_put(&modules->by_id, file->id)->pointer = file;
    return file;
}

struct module_file *modules_of_area(struct modules *modules, uint32_t tid, const struct memory_area *area)
{
    uint64_t key = file_key(area->device, area->inode);
    struct module_file *file = map_get_pointer(&modules->by_mapped, key);
    /* Only an open descriptor keeps an inode number from being used again. */
    if (file && file->binary && !module_file_is_rewritten(file))
        return file;
    char path[80];
    snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, area->start, area->end);
    file = add_file(modules, file_open_regular(-1, path), area->path, modules_root_of(modules, tid));
    map_put(&modules->by_mapped, key)->pointer = file;
    return file;
}

struct module_file *modules_of_path(struct modules *modules, int root, const char *path, uint64_t size)
{
    struct stat status;
    int fd = root < 0 ? -1 : file_open_regular(root, path);
    if (fd >= 0 && !fstat(fd, &status) && (uint64_t)status.st_size == size)
        return add_file(modules, fd, path, root);
    file_close(fd);
    return NULL;
}

static bool read_thread_link(uint32_t tid, const char *name, char target[PATH_MAX])
{
    char link[40];
    snprintf(link, sizeof(link), "/proc/%u/%s", tid, name);
    return readlink(link, target, PATH_MAX - 1) >= 0;
}

static int open_as_thread(uint32_t tid, int root, const char *path)
{
    char directory[PATH_MAX] = "", top[PATH_MAX] = "";
    if (!strcmp(path, "/proc/self/exe"))
        return -1; /* it is probed already, and "self" would be us */
    if (root < 0 ||
        (path[0] != '/' && !(read_thread_link(tid, "cwd", directory) && read_thread_link(tid, "root", top))))
        return -1;
    /* Both links are as we would write them, and the path is opened inside the thread's root. */
    char *whole =
        must_format("%s/%s", directory + (text_starts_with(directory, top) ? strlen(top) : 0), path);
    int fd = file_open_regular(root, whole);
    free(whole);
    return fd;
}

static struct module_file *add_opened(struct modules *modules, int fd, int root)
{
    char link[40], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd < 0 || readlink(link, path, sizeof(path) - 1) < 0) {
        file_close(fd);
        return NULL;
    }
    struct module_file *file = add_file(modules, fd, path, root);
    if (file)
        modules_want_probes(modules, file);
    return file;
}

struct module_file *modules_of_program(struct modules *modules, uint32_t tid, const char *path)
{
    int root = modules_root_of(modules, tid), fd = open_as_thread(tid, root, path);
    for (int scripts = 0; fd >= 0 && scripts < MAX_INTERPRETERS; scripts++) {
        char line[256] = "";
        if (pread(fd, line, sizeof(line) - 1, 0) < 2 || !text_starts_with(line, "#!"))
            break;
        char *interpreter = line + 2 + strspn(line + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = 0;
        close(fd);
        fd = open_as_thread(tid, root, interpreter);
    }
    struct module_file *program = add_opened(modules, fd, root);
    if (program && program->binary && program->binary->file->interpreter)
        add_opened(modules, open_as_thread(tid, root, program->binary->file->interpreter), root);
    return program;
}

void modules_want_probes(struct modules *modules, struct module_file *file)
{
    if (file->problem || file->is_probed || !file->binary->sites.count)
        return;
    vec_each(queued, &modules->unprobed)
        if (*queued == file)
            return;
    vec_push(&modules->unprobed, file);
}

struct code_point *module_file_point(struct modules *modules, struct module_file *file, uint64_t offset)
{
    struct code_point *point = map_get_pointer(&file->points, offset + 1);
    if (point)
        return point;
    point = map_put(&file->points, offset + 1)->pointer = must_alloc(sizeof(*point));
    point->roles = binary_roles_at(file->binary, offset - 1);
    point->rule = binary_table_rule(file->binary, offset - 1);
    uint64_t home;
    if (point->rule.kind == UNWIND_END && file->binary->has_libc &&
        binary_stub_rule(file->binary, offset, &point->rule, &home))
        point->roles |= binary_roles_at(file->binary, home);
    point->has_rule = point->rule.kind != UNWIND_UNKNOWN;
    if (!point->has_rule && binary_is_signal_return(file->binary, offset)) {
        point->rule.kind = UNWIND_SIGNAL;
        point->has_rule = true;
    }
    point->roles |= point->rule.kind == UNWIND_SIGNAL ? FRAME_SIGNAL : 0;
    point->frame = catalog_add_frame(modules->catalog, file->id, offset, point->roles);
    return point;
}
