#include "probe/program_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/files.h"
#include "base/text.h"
#include "target/processes.h"

#define MAX_INTERPRETERS 4
#define MAX_FORESEEN_FILES 256

static bool read_thread_link(uint32_t tid, const char *name, char target[PATH_MAX])
{
    char link[40];
    snprintf(link, sizeof(link), "/proc/%u/%s", tid, name);
    return readlink(link, target, PATH_MAX - 1) >= 0;
}

/* Opens the very file that the thread has as "exe" or as "fd/N". */
static int open_thread_link(uint32_t tid, const char *name)
{
    char link[48];
    snprintf(link, sizeof(link), "/proc/%u/%s", tid, name);
    return file_open_regular(-1, link);
}

/* For a path by which a process names a file that it has open, gives the link's name in /proc. */
static const char *own_link_name(const char *path)
{
    static const char *const prefixes[] = {"/proc/self/", "/dev/"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (!text_starts_with(path, prefixes[i]))
            continue;
        const char *name = path + strlen(prefixes[i]);
        const char *number = text_starts_with(name, "fd/") ? name + strlen("fd/") : NULL;
        if (!strcmp(name, "exe") || (number && !number[strspn(number, "0123456789")]))
            return name;
    }
    return NULL;
}

/* Opens what the thread's execveat(directory, path) would. */
static int open_at_as_thread(uint32_t tid, int directory, const char *path)
{
    char link[24] = "cwd", start[PATH_MAX] = "", top[PATH_MAX] = "";
    if (directory != AT_FDCWD)
        snprintf(link, sizeof(link), "fd/%d", directory);
    if (!*path)
        return open_thread_link(tid, link);
    if (own_link_name(path))
        return open_thread_link(tid, own_link_name(path));
    if (path[0] != '/' && !(read_thread_link(tid, link, start) && read_thread_link(tid, "root", top)))
        return -1;
    /* The root that `modules` keeps may lack the mounts below it. */
    int root = process_open_root(tid);
    if (root < 0)
        return -1;
    /* Both links are as we would write them, and the path is opened inside the thread's root. */
    char *whole = must_format("%s/%s", start + (text_starts_with(start, top) ? strlen(top) : 0), path);
    int fd = file_open_regular(root, whole);
    close(root);
    free(whole);
    return fd;
}

static int open_as_thread(uint32_t tid, const char *path)
{
    return open_at_as_thread(tid, AT_FDCWD, path);
}

static struct module_file *add_without_probes(struct modules *modules, int fd, int root)
{
    char link[40], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd < 0 || readlink(link, path, sizeof(path) - 1) < 0) {
        file_close(fd);
        return NULL;
    }
    return modules_add(modules, fd, path, root);
}

static struct module_file *add_opened(struct modules *modules, int fd, int root)
{
    struct module_file *file = add_without_probes(modules, fd, root);
    if (file)
        modules_want_probes(modules, file);
    return file;
}

struct module_file *program_file_of(struct modules *modules, uint32_t tid)
{
    int root = modules_keep_root(modules, process_open_root(tid), tid);
    return add_without_probes(modules, open_thread_link(tid, "exe"), root);
}

struct module_file *program_files_add(struct modules *modules, uint32_t tid, const char *path)
{
    return program_files_add_at(modules, tid, AT_FDCWD, path);
}

struct module_file *program_files_add_at(struct modules *modules, uint32_t tid, int directory,
                                         const char *path)
{
    int root = modules_keep_root(modules, process_open_root(tid), tid);
    int fd = open_at_as_thread(tid, directory, path);
    for (int scripts = 0; fd >= 0 && scripts < MAX_INTERPRETERS; scripts++) {
        char line[256] = "";
        if (pread(fd, line, sizeof(line) - 1, 0) < 2 || !text_starts_with(line, "#!"))
            break;
        char *interpreter = line + 2 + strspn(line + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = 0;
        close(fd);
        fd = open_as_thread(tid, interpreter);
    }
    struct module_file *program = add_opened(modules, fd, root);
    if (program && program->binary && program->binary->file->interpreter)
        add_opened(modules, open_as_thread(tid, program->binary->file->interpreter), root);
    return program;
}

struct library_search {
    struct modules *modules;
    uint32_t tid;
    int root;
    const char *directories;
    struct map names;
    VEC(struct module_file *) found;
};

/* Where a program keeps its own libraries stands in for its run path. A wrong guess only wastes probes. */
static void find_library(struct library_search *search, const char *name, const char *user)
{
    if (search->names.count >= MAX_FORESEEN_FILES || map_put(&search->names, hash_string(name) | 1)->value++)
        return;
    int length = (int)(text_basename(user) - user),
        fd = strchr(name, '/') ? open_as_thread(search->tid, name) : -1;
    char *list = must_format("%s:%.*s:%.*s../lib:" ARCH_LIBRARY_PATH, search->directories, length, user,
                             length, user),
         *rest = list;
    for (const char *directory; fd < 0 && (directory = strsep(&rest, ":"));) {
        char *path = must_format("%s/%s", directory, name);
        fd = *directory ? open_as_thread(search->tid, path) : -1;
        free(path);
    }
    free(list);
    struct module_file *file = add_opened(search->modules, fd, search->root);
    if (file && file->binary)
        vec_push(&search->found, file);
}

/* Plugins often bring an allocator or the C++ runtime with them. `path` is the program's. */
static void find_often_loaded_late(struct library_search *search, const char *path)
{
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const struct allocator_identity *identity = &(*kind)->identity;
        for (size_t i = 0; i < COUNT_OF(identity->sonames) && identity->sonames[i]; i++)
            find_library(search, identity->sonames[i], path);
    }
    find_library(search, "libstdc++.so.6", path);
}

void program_files_foresee(struct modules *modules, uint32_t tid, struct module_file *program,
                           const char *preloads, const char *directories)
{
    struct library_search search = {modules, tid, modules_keep_root(modules, process_open_root(tid), tid),
                                    .directories = directories};
    const char *path = program ? program->path : "/";
    char *list = must_copy(preloads), *rest = list;
    if (program && program->binary)
        vec_push(&search.found, program);
    for (const char *name; (name = strtok_r(rest, ": ", &rest));)
        find_library(&search, name, path);
    find_often_loaded_late(&search, path);
    for (size_t i = 0; i < search.found.count; i++) {
        const struct module_file *user = search.found.items[i];
        vec_each(name, &user->binary->file->needed)
            find_library(&search, *name, user->path);
    }
    free(list);
    map_free(&search.names);
    vec_free(&search.found);
}
