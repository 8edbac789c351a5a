#include "examine/sources/source_access.h"

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_systems.h"
#include "base/files.h"
#include "base/text.h"

#define MAX_SOURCE_SIZE (8 << 20)

/* By the name that the file has behind any symbolic links. This keeps a user's keys and passwords out of a
 * report that the user may share. */
static bool is_named_like_source(int fd)
{
    static const char *const endings[] = {".py",  ".pyx", ".c",   ".h",  ".cc", ".cpp", ".cxx", ".hh",
                                          ".hpp", ".cu",  ".cuh", ".rs", ".go", ".f",   ".f90", ".zig"};
    char link[40], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof(path) - 1) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends_with(path, endings[i]))
            return true;
    return false;
}

/* The source of a program that hangs on a dead mount may well lie on that mount. */
static int open_file(const struct source_request *request, const char *path)
{
    return file_path_answers(request->root, path) ? file_open_regular(request->root, path) : -1;
}

static int open_in_directory(const struct source_request *request, const char *directory, size_t length)
{
    char *path = must_format("%.*s/%s", (int)length, directory, request->path);
    int fd = open_file(request, path);
    free(path);
    return fd;
}

/* A relative path is tried beside the module, and then from our working directory. */
static int open_source(const struct source_request *request)
{
    if (*request->path == '/')
        return open_file(request, request->path);
    int fd = -1;
    const char *module = request->module_path;
    if (module)
        fd = open_in_directory(request, module, (size_t)(text_basename(module) - module));
    char here[PATH_MAX];
    if (fd < 0 && request->is_our_root && getcwd(here, sizeof(here)))
        fd = open_in_directory(request, here, strlen(here));
    return fd;
}

/* Returns when the module that ran was built, or 0 if that is not known. */
static uint64_t find_build_time(const struct source_request *request)
{
    if (request->built_at)
        return request->built_at;
    struct stat status;
    int fd = open_file(request, request->module_path);
    uint64_t written_at = 0;
    if (fd >= 0 && fstat(fd, &status) == 0)
        written_at = timespec_nanoseconds(status.st_mtim);
    file_close(fd);
    bool is_rebuilt = written_at > request->last_run_at;
    return is_rebuilt ? 0 : written_at;
}

/* The modification time tells when the text was written. Programs such as cp, mv and tar carry that over to
 * a file that replaces another, which only the change time reveals. */
static bool is_unchanged(const struct source_request *request, const struct stat *source)
{
    /* This is when the compiler or the interpreter read the source. */
    uint64_t read_at = request->module_path ? find_build_time(request) : request->loaded_at;
    uint64_t written_at = timespec_nanoseconds(source->st_mtim);
    uint64_t put_in_place_at = timespec_nanoseconds(source->st_ctim);
    return read_at && written_at <= read_at && put_in_place_at <= MAX(read_at, request->loaded_at);
}

static char *read_if_quotable(const struct source_request *request, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || status.st_size > MAX_SOURCE_SIZE)
        return NULL;
    if (!is_named_like_source(fd) || !is_unchanged(request, &status))
        return NULL;
    char *text = must_alloc((size_t)status.st_size + 1);
    if (file_read_at(fd, text, (size_t)status.st_size, 0))
        return text;
    free(text);
    return NULL;
}

char *source_access_read(const struct source_request *request)
{
    assert(request->user && request->root >= 0);
    struct saved_credentials saved;
    int fd = credentials_assume(request->user, &saved) ? open_source(request) : -1;
    char *text = fd < 0 ? NULL : read_if_quotable(request, fd);
    file_close(fd);
    credentials_restore(&saved);
    return text;
}
