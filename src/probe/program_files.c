#include "probe/program_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/files.h"
#include "base/text.h"
#include "target/processes.h"

/* These two are the kernel's limits for scripts: how deeply they nest, and how much of the "#!"
 * line counts. */
#define MAX_INTERPRETERS 4
#define SCRIPT_LINE_SIZE 256
#define MAX_LIBRARIES_SOUGHT 256

/* `target` must be filled with zeros, because readlink() writes none. */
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

static bool is_descriptor_link(const char *name)
{
    if (!text_starts_with(name, "fd/"))
        return false;
    const char *number = name + strlen("fd/");
    return strspn(number, "0123456789") == strlen(number);
}

/* Paths such as /proc/self/exe and /dev/fd/3 would mean our own files to us. For those this returns the name
 * of the link in the thread's /proc directory, and for any other NULL. */
static const char *own_link_name(const char *path)
{
    static const char *const prefixes[] = {"/proc/self/", "/dev/"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (!text_starts_with(path, prefixes[i]))
            continue;
        const char *name = path + strlen(prefixes[i]);
        if (strcmp(name, "exe") == 0 || is_descriptor_link(name))
            return name;
    }
    return NULL;
}

/* Returns the path that leads to the same file from the thread's root, or NULL. A relative one starts at the
 * directory behind the link `start_link`. The caller frees the result. */
static char *path_from_root(uint32_t tid, const char *start_link, const char *path)
{
    if (path[0] == '/')
        return must_copy(path);
    char start[PATH_MAX] = "";
    char root[PATH_MAX] = "";
    if (!read_thread_link(tid, start_link, start) || !read_thread_link(tid, "root", root))
        return NULL;
    /* Both links read as seen from our own root. */
    size_t root_length = text_starts_with(start, root) ? strlen(root) : 0;
    return must_format("%s/%s", start + root_length, path);
}

static int open_in_threads_root(uint32_t tid, const char *path)
{
    /* The root that `modules` keeps may lack the mounts below it. */
    int root = process_open_root(tid);
    if (root < 0)
        return -1;
    int fd = file_open_regular(root, path);
    close(root);
    return fd;
}

/* Opens what the thread's execveat(directory, path) would. */
static int open_at_as_thread(uint32_t tid, int directory, const char *path)
{
    char start_link[24] = "cwd";
    if (directory != AT_FDCWD)
        snprintf(start_link, sizeof(start_link), "fd/%d", directory);
    /* With AT_EMPTY_PATH, the descriptor is the file itself. */
    if (!*path)
        return open_thread_link(tid, start_link);
    const char *own_link = own_link_name(path);
    if (own_link)
        return open_thread_link(tid, own_link);

    char *whole = path_from_root(tid, start_link, path);
    if (!whole)
        return -1;
    int fd = open_in_threads_root(tid, whole);
    free(whole);
    return fd;
}

static int open_as_thread(uint32_t tid, const char *path)
{
    return open_at_as_thread(tid, AT_FDCWD, path);
}

/* Returns a descriptor of the thread's root directory, which belongs to `modules`. */
static int keep_root_of(struct modules *modules, uint32_t tid)
{
    return modules_keep_root(modules, process_open_root(tid), tid);
}

/* This and the next take over `fd`. They return NULL if that is -1. */
static struct module_file *add_without_probes(struct modules *modules, int fd, int root)
{
    char link[40];
    char path[PATH_MAX] = "";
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
    int root = keep_root_of(modules, tid);
    return add_without_probes(modules, open_thread_link(tid, "exe"), root);
}

struct module_file *program_files_add(struct modules *modules, uint32_t tid, const char *path)
{
    return program_files_add_at(modules, tid, AT_FDCWD, path);
}

/* Takes over `fd`. If the file is a script, it returns a descriptor of the interpreter instead, or -1. */
static int follow_interpreters(uint32_t tid, int fd)
{
    for (int depth = 0; fd >= 0 && depth < MAX_INTERPRETERS; depth++) {
        char line[SCRIPT_LINE_SIZE] = "";
        if (pread(fd, line, sizeof(line) - 1, 0) < 0 || !text_starts_with(line, "#!"))
            break;
        char *interpreter = line + strlen("#!");
        interpreter += strspn(interpreter, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        close(fd);
        fd = open_as_thread(tid, interpreter);
    }
    return fd;
}

struct module_file *program_files_add_at(struct modules *modules, uint32_t tid, int directory,
                                         const char *path)
{
    int root = keep_root_of(modules, tid);
    int fd = follow_interpreters(tid, open_at_as_thread(tid, directory, path));
    struct module_file *program = add_opened(modules, fd, root);
    if (!program || !program->binary)
        return program;
    const char *loader = program->binary->file->interpreter;
    if (loader)
        add_opened(modules, open_as_thread(tid, loader), root);
    return program;
}

/* A rough imitation of the loader's search. A wrong guess only wastes probes. */
struct library_search {
    struct modules *modules;
    uint32_t tid;
    int root;
    const char *directories;
    struct map names_sought;         /* a set of hashes */
    VEC(struct module_file *) found; /* whose own dependencies are to be sought in turn */
};

/* Returns a descriptor of the first file with this name in a list like LD_LIBRARY_PATH, or -1. It cuts up the
 * list. */
static int open_in_any(uint32_t tid, char *directories, const char *name)
{
    int fd = -1;
    while (fd < 0 && directories) {
        const char *directory = strsep(&directories, ":");
        if (!*directory)
            continue;
        char *path = must_format("%s/%s", directory, name);
        fd = open_as_thread(tid, path);
        free(path);
    }
    return fd;
}

/* `needed_by` is the path of the file that needs the library. Its directory, and ../lib from there, stand in
 * for its run path. */
static int open_library(const struct library_search *search, const char *name, const char *needed_by)
{
    if (strchr(name, '/')) {
        int fd = open_as_thread(search->tid, name);
        if (fd >= 0)
            return fd;
    }
    int directory_length = (int)(text_basename(needed_by) - needed_by);
    char *directories = must_format("%s:%.*s:%.*s../lib:" ARCH_LIBRARY_PATH, search->directories,
                                    directory_length, needed_by, directory_length, needed_by);
    int fd = open_in_any(search->tid, directories, name);
    free(directories);
    return fd;
}

static void find_library(struct library_search *search, const char *name, const char *needed_by)
{
    uint64_t key = hash_string(name) | 1;
    if (search->names_sought.count >= MAX_LIBRARIES_SOUGHT || map_get(&search->names_sought, key))
        return;
    map_put(&search->names_sought, key)->value = true;
    struct module_file *file =
        add_opened(search->modules, open_library(search, name, needed_by), search->root);
    if (file && file->binary)
        vec_push(&search->found, file);
}

static void find_preloads(struct library_search *search, const char *preloads, const char *program_path)
{
    char *list = must_copy(preloads);
    for (char *rest = list; rest;) {
        const char *name = strsep(&rest, ": ");
        if (*name)
            find_library(search, name, program_path);
    }
    free(list);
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

void program_files_add_likely_libraries(struct modules *modules, uint32_t tid, struct module_file *program,
                                        const char *preloads, const char *directories)
{
    struct library_search search = {
        .modules = modules, .tid = tid, .root = keep_root_of(modules, tid), .directories = directories};
    const char *path = program ? program->path : "/";
    if (program && program->binary)
        vec_push(&search.found, program);
    find_preloads(&search, preloads, path);
    find_often_loaded_late(&search, path);
    /* The list grows while this goes through it. */
    for (size_t i = 0; i < search.found.count; i++) {
        const struct module_file *file = search.found.items[i];
        vec_each(name, &file->binary->file->needed)
            find_library(&search, *name, file->path);
    }
    map_free(&search.names_sought);
    vec_free(&search.found);
}
