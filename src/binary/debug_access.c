#include "binary/debug_access.h"

#include <elf.h>
#include <sys/stat.h>

#include "base/credentials.h"
#include "base/files.h"
#include "base/mounts.h"
#include "base/text.h"
#include "binary/parse_protocol.h"

/* The rest of `path` if it lies under `directory`, from the slash on; otherwise NULL. */
static const char *path_under(const char *path, const char *directory)
{
    if (!text_starts_with(path, directory))
        return NULL;
    const char *rest = path + strlen(directory);
    bool leads_upwards = strstr(rest, "/../");
    return *rest == '/' && !leads_upwards ? rest : NULL;
}

static bool is_beside_module(const struct debug_access *access, const char *path)
{
    size_t directory_length = (size_t)(text_basename(access->module_path) - access->module_path);
    if (strncmp(path, access->module_path, directory_length) != 0)
        return false;
    const char *name = path + directory_length;
    if (text_starts_with(name, LOCAL_DEBUG_DIRECTORY))
        name += strlen(LOCAL_DEBUG_DIRECTORY);
    return !strchr(name, '/');
}

/* Takes the descriptor. Returns -1, or one of the same file that the helper may keep open. */
static int keep_if_elf_but_no_core(int fd)
{
    Elf64_Ehdr header;
    bool is_elf =
        fd >= 0 && file_read_at(fd, &header, sizeof(header), 0) && !memcmp(header.e_ident, ELFMAG, SELFMAG);
    /* dwz writes its shared files as ET_REL. */
    if (is_elf && (header.e_type == ET_EXEC || header.e_type == ET_DYN || header.e_type == ET_REL))
        return mounts_unpin(fd, 0);
    file_close(fd);
    return -1;
}

/* For a directory that only root can enter, and for a tracer that cannot change its user. A symbolic link
 * could lead from an allowed directory to any other, so none is followed. */
static int open_if_marked_public(int root, const char *path)
{
    struct stat status;
    int fd = file_open_regular_without_links(root, path);
    if (fd >= 0 && !fstat(fd, &status) && status.st_mode & S_IROTH)
        return fd;
    file_close(fd);
    return -1;
}

static int open_for_module_owner(const struct debug_access *access, int root, const char *path)
{
    struct stat module;
    if (fstat(access->module_fd, &module))
        return -1;
    /* The module's group says nothing of its owner's groups, so the owner gets none. */
    struct credentials owner = credentials_of_nobody;
    if (module.st_uid != 0)
        owner.uid = module.st_uid;
    int fd = credentials_open_regular(&owner, root, path);
    if (fd < 0)
        fd = open_if_marked_public(root, path);
    return keep_if_elf_but_no_core(fd);
}

int debug_access_open_in_root(const struct debug_access *access, const char *path)
{
    if (!path_under(path, SYSTEM_DEBUG_DIRECTORY) && !is_beside_module(access, path))
        return -1;
    return open_for_module_owner(access, access->root, path);
}

static int open_in_given_directories(const string_vec *directories, const char *rest)
{
    int fd = -1;
    for (size_t i = 0; directories && i < directories->count && fd < 0; i++) {
        char *path = must_format("%s%s", directories->items[i], rest);
        fd = keep_if_elf_but_no_core(file_open_regular(-1, path));
        free(path);
    }
    return fd;
}

int debug_access_open_on_host(const struct debug_access *access, const char *path)
{
    const char *rest = path_under(path, GIVEN_DIRECTORY);
    if (rest)
        return open_in_given_directories(access->given_directories, rest);
    bool is_root_ours = access->root < 0;
    if (is_root_ours)
        return debug_access_open_in_root(access, path);
    return path_under(path, SYSTEM_DEBUG_DIRECTORY) ? open_for_module_owner(access, -1, path) : -1;
}
