#include "binary/modules.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/mounts.h"
#include "binary/resolve.h"

/* A map has neither a key nor a value of 0, so it holds a descriptor plus one. */
static uint64_t fd_to_word(int fd)
{
    assert(fd >= 0);
    return (uint64_t)fd + 1;
}

static int fd_from_word(uint64_t word)
{
    return (int)word - 1;
}

static bool has_sites(const struct module_file *file)
{
    return file->binary && file->binary->sites.count;
}

struct parsed_file module_file_source(const struct module_file *file)
{
    assert(file->binary);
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

/* The catalog calls this the first time that someone wants a frame's names. */
static void resolve(void *context, struct catalog *catalog, uint32_t id)
{
    struct modules *modules = context;
    const struct frame *frame = catalog_frame(catalog, id);
    struct module_file *file = map_get_pointer(&modules->by_id, frame->module);
    if (!file || file->has_failed_parser)
        return;
    uint64_t inside_instruction = frame->offset - 1;
    bool is_variable = frame->roles & FRAME_DATA;
    resolve_frame(catalog, id,
                  parser_symbols(modules->parser, module_file_source(file), inside_instruction, is_variable));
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
        close(fd_from_word(root->value));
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

/* Never 0, so that it can be a key in a map. */
static uint64_t file_key(uint64_t device, uint64_t inode)
{
    return hash_combine(device, inode) | 1;
}

uint64_t root_identity(int root)
{
    struct statx status;
    if (root < 0 || statx(root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID, &status))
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
        entry->value = fd_to_word(mounts_unpin(root, tid));
    /* The earliest user that is still there is the likeliest to stay. */
    struct map_entry *user = map_put(&modules->root_users, entry->value);
    if (!mounts_has_namespace((uint32_t)user->value))
        user->value = tid;
    return fd_from_word(entry->value);
}

static uint32_t user_of_root(const struct modules *modules, int root)
{
    return root < 0 ? 0 : (uint32_t)map_get(&modules->root_users, fd_to_word(root));
}

/* A number that changes when the file is written to. It is never 0. */
static uint64_t version_of(const struct stat *status)
{
    uint64_t hash = hash_combine((uint64_t)status->st_size, (uint64_t)status->st_mtim.tv_sec);
    return hash_combine(hash, (uint64_t)status->st_mtim.tv_nsec) | 1;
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

/* Frames get their names on demand, which needs the file. This is the last chance for these. */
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

/* The kernel may keep a probe, and its copy of the instruction, for as long as the inode exists. */
static void remember_probed_version(struct modules *modules, const struct module_file *file)
{
    struct stat now;
    if (!has_sites(file) || fstat(file->binary->file->fd, &now))
        return;
    bool is_deleted = now.st_nlink == 0;
    if (!is_deleted)
        map_put(&modules->once_probed, file_key(now.st_dev, now.st_ino))->value = version_of(&file->status);
}

static bool has_unwanted_files(const struct modules *modules)
{
    vec_each(file, &modules->all)
        if ((*file)->is_unwanted)
            return true;
    return false;
}

/* Moves the unwanted files to `closing`, where no look-up finds them. */
static void begin_closing_unwanted(struct modules *modules)
{
    name_frames_of_unwanted(modules);
    drop_unwanted_entries(&modules->by_inode);
    drop_unwanted_entries(&modules->by_mapped);
    drop_unwanted_entries(&modules->by_id);
    for (size_t i = modules->all.count; i > 0; i--) {
        struct module_file *file = modules->all.items[i - 1];
        if (file->is_unwanted) {
            remember_probed_version(modules, file);
            if (file->binary)
                file->binary->file->is_wanted_back = true;
            vec_push(&modules->closing, file);
            vec_remove(&modules->all, &modules->all.items[i - 1]);
        } else if (file->id && !map_get(&modules->by_id, file->id)) {
            /* This copy takes over from one with the same id that goes. */
            map_put(&modules->by_id, file->id)->pointer = file;
        }
    }
}

static void close_unborrowed(struct modules *modules)
{
    for (size_t i = modules->closing.count; i > 0; i--) {
        struct module_file *file = modules->closing.items[i - 1];
        bool is_borrowed = file->binary && file->binary->file->borrowers;
        if (!is_borrowed) {
            module_file_free(modules, file);
            vec_remove(&modules->closing, &modules->closing.items[i - 1]);
        }
    }
}

static void note_root_in_use(struct map *in_use, const struct module_file *file)
{
    if (file->root >= 0)
        map_put(in_use, fd_to_word(file->root))->value = true;
}

static void release_roots(struct modules *modules, struct map *in_use)
{
    struct map kept = {0};
    vec_each(file, &modules->all)
        note_root_in_use(in_use, *file);
    vec_each(file, &modules->closing)
        note_root_in_use(in_use, *file);
    map_each(root, &modules->roots) {
        if (map_get(in_use, root->value)) {
            map_put(&kept, root->key)->value = root->value;
        } else {
            map_remove(&modules->root_users, root->value);
            close(fd_from_word(root->value));
        }
    }
    map_free(&modules->roots);
    modules->roots = kept;
}

void modules_release_unwanted(struct modules *modules, struct map *roots_in_use)
{
    if (has_unwanted_files(modules))
        begin_closing_unwanted(modules);
    close_unborrowed(modules);
    release_roots(modules, roots_in_use);
}

bool module_file_is_rewritten(const struct module_file *file)
{
    struct stat now;
    /* A lease that a writer is breaking shows as F_UNLCK. */
    if (file->is_leased && fcntl(file->binary->file->fd, F_GETLEASE) != F_RDLCK)
        return true;
    return file->binary && !fstat(file->binary->file->fd, &now) && !is_same_version(&now, &file->status);
}

void module_file_set_lease(struct module_file *file, bool is_wanted)
{
    int fd = file->binary->file->fd;
    if (is_wanted == file->is_leased)
        return;
    /* The kernel tells of a writer with a signal. The usual SIGIO would kill us, and SIGURG is ignored. */
    bool is_done = !fcntl(fd, F_SETSIG, SIGURG) && !fcntl(fd, F_SETLEASE, is_wanted ? F_RDLCK : F_UNLCK);
    file->is_leased = is_wanted && is_done;
}

/* Whether the kernel may have probes for other contents of the file's inode. `earlier` is the version of it
 * that is still open, or NULL. */
static bool may_have_stale_probes(const struct modules *modules, const struct module_file *file,
                                  const struct module_file *earlier)
{
    if (earlier && has_sites(earlier))
        return true;
    uint64_t probed = map_get(&modules->once_probed, file_key(file->status.st_dev, file->status.st_ino));
    return probed && probed != version_of(&file->status) && has_sites(file);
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

    fd = mounts_unpin(fd, user_of_root(modules, root));
    char magic[SELFMAG];
    bool is_elf = file_read_at(fd, magic, sizeof(magic), 0) && !memcmp(magic, ELFMAG, SELFMAG);
    struct module_file *file = must_alloc(sizeof(*file));
    entry->pointer = file;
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
    if (may_have_stale_probes(modules, file, earlier))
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
    /* The kernel's name for a mapping has no symbolic links. One that has appeared since could lead to a file
     * that only root may read. */
    int fd = root < 0 ? -1 : mounts_open_unpinned(root, path, user_of_root(modules, root));
    if (fd >= 0 && !fstat(fd, &status) && (uint64_t)status.st_size == size)
        return modules_add(modules, fd, path, root);
    file_close(fd);
    return NULL;
}

void modules_want_probes(struct modules *modules, struct module_file *file)
{
    if (file->problem || file->is_probed || !has_sites(file))
        return;
    vec_each(queued, &modules->unprobed)
        if (*queued == file)
            return;
    vec_push(&modules->unprobed, file);
}
