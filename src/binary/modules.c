#include "binary/modules.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/mounts.h"
#include "binary/resolve.h"

struct parsed_file module_file_source(const struct module_file *file)
{
    return (struct parsed_file){file->binary->file, file->path, file->root};
}

void modules_note_failure(struct modules *modules, struct module_file *file)
{
    const char *problem = parser_problem(modules->parser);
    if (problem && !file->has_failed_parser) {
        file->has_failed_parser = true;
        vec_push(&modules->problems,
                 must_format("some frames in %s have no name or no caller: %s", file->path, problem));
    }
}

static void resolve(void *context, struct catalog *catalog, uint32_t id)
{
    struct modules *modules = context;
    const struct frame *frame = catalog_frame(catalog, id);
    struct module_file *file = map_get_pointer(&modules->by_id, frame->module);
    if (!file || file->has_failed_parser)
        return;
    resolve_frame(catalog, id,
                  parser_symbols(modules->parser, module_file_source(file), frame->offset - 1,
                                 frame->roles & FRAME_DATA));
    modules_note_failure(modules, file);
}

void modules_init(struct modules *modules, struct catalog *catalog, struct parser *parser)
{
    *modules = (struct modules){.catalog = catalog, .parser = parser};
    catalog->resolve = resolve;
    catalog->resolver_context = modules;
}

static void module_file_free(struct modules *modules, struct module_file *file)
{
    if (file->binary)
        parser_forget(modules->parser, file->binary->file);
    map_free(&file->return_addresses);
    map_free(&file->questions_by_area);
    for (size_t i = 0; i < KEPT_CALL_AREAS; i++)
        if (modules->call_areas[i].file == file) {
            modules->call_areas[i].file = NULL;
            vec_free(&modules->call_areas[i].calls);
        }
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
        module_file_free(modules, *file);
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
    map_free(&modules->root_users);
    string_vec_free(&modules->problems);
    parser_close(modules->parser);
    modules->catalog->resolve = NULL;
}

static uint64_t file_key(uint64_t device, uint64_t inode)
{
    return hash_combine(device, inode) | 1;
}

uint64_t root_identity(int root)
{
    struct statx status;
    if (root < 0 || statx(root, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &status))
        return UNKNOWN_ROOT;
    /* A mount's id is used again once it has been unmounted. */
    uint64_t mount = hash_combine(status.stx_mnt_id, makedev(status.stx_dev_major, status.stx_dev_minor));
    return file_key(mount, status.stx_ino);
}

int modules_find_root(const struct modules *modules, uint64_t identity)
{
    return (int)map_get(&modules->roots, identity) - 1;
}

uint64_t modules_identify_root(const struct modules *modules, int kept_root)
{
    map_each(entry, &modules->roots)
        if ((int)entry->value - 1 == kept_root)
            return entry->key;
    return UNKNOWN_ROOT;
}

int modules_keep_root(struct modules *modules, int root, uint32_t tid)
{
    uint64_t identity = root_identity(root);
    if (identity == UNKNOWN_ROOT) {
        file_close(root);
        return -1;
    }
    struct map_entry *entry = map_put(&modules->roots, identity);
    if (entry->value)
        close(root);
    else
        entry->value = (uint64_t)mounts_unpin(root, tid) + 1;
    map_put(&modules->root_users, entry->value)->value = tid;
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

/* The libraries that serve one device take each other's blocks, so they count as one allocator. */
uint32_t module_file_allocator(struct catalog *catalog, const struct module_file *file,
                               const struct allocator_kind *kind)
{
    return catalog_add_allocator(catalog, kind->name, kind->traits.is_device ? 0 : file->id);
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
            module_file_free(modules, file);
            vec_remove(&modules->closing, &modules->closing.items[i]);
        }
    }
    release_roots(modules, roots_in_use);
}

bool module_file_is_rewritten(const struct module_file *file)
{
    struct stat now;
    if (file->is_leased && fcntl(file->binary->file->fd, F_GETLEASE) != F_RDLCK)
        return true;
    return file->binary && !fstat(file->binary->file->fd, &now) && !is_same_version(&now, &file->status);
}

/* The kernel tells of a writer with a signal. This one is ignored. */
void module_file_set_lease(struct module_file *file, bool is_wanted)
{
    int fd = file->binary->file->fd;
    if (is_wanted != file->is_leased)
        file->is_leased = !fcntl(fd, F_SETSIG, SIGURG) &&
                          !fcntl(fd, F_SETLEASE, is_wanted ? F_RDLCK : F_UNLCK) && is_wanted;
}

struct module_file *modules_add(struct modules *modules, int fd, const char *path, int root)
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

    uint32_t user = root < 0 ? 0 : (uint32_t)map_get(&modules->root_users, (uint64_t)root + 1);
    fd = mounts_unpin(fd, user);
    char magic[SELFMAG];
    bool is_elf = file_read_at(fd, magic, sizeof(magic), 0) && !memcmp(magic, ELFMAG, SELFMAG);
    struct module_file *file = entry->pointer = must_alloc(sizeof(*file));
    *file = (struct module_file){.binary = parser_survey(modules->parser, fd, path, root),
                                 .path = must_copy(path),
                                 .root = root,
                                 .is_elf = is_elf,
                                 .last_used = clock_now(),
                                 .may_be_unmounted = !mounts_is_root_device(status.st_dev),
                                 .status = status};
    vec_push(&modules->all, file);
    if (!file->binary) {
        file->problem = must_copy(parser_problem(modules->parser));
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

struct module_file *modules_find_mapped(const struct modules *modules, uint64_t device, uint64_t inode)
{
    struct module_file *file = map_get_pointer(&modules->by_mapped, file_key(device, inode));
    /* Only an open descriptor keeps an inode number from being used again. */
    if (!file || !file->binary || module_file_is_rewritten(file))
        return NULL;
    file->last_used = clock_now();
    return file;
}

void modules_note_mapped(struct modules *modules, uint64_t device, uint64_t inode, struct module_file *file)
{
    map_put(&modules->by_mapped, file_key(device, inode))->pointer = file;
}

struct module_file *modules_of_path(struct modules *modules, int root, const char *path, uint64_t size)
{
    struct stat status;
    int fd = root < 0 ? -1 : file_open_regular(root, path);
    if (fd >= 0 && !fstat(fd, &status) && (uint64_t)status.st_size == size)
        return modules_add(modules, fd, path, root);
    file_close(fd);
    return NULL;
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
