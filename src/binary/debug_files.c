#include "binary/debug_files.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_CHECKSUMMED (2LL << 30)

/* Takes the path. */
static int open_path(const struct debug_search *search, int root, char *path)
{
    int fd = search->open ? search->open(root, path) : file_open_regular(root, path);
    free(path);
    return fd;
}

static bool is_build_id(const char *text)
{
    return strlen(text) > 2 && !text[strspn(text, "0123456789abcdef")];
}

static int open_by_build_id(const struct debug_search *search, int root, const char *directory,
                            const char *id)
{
    return is_build_id(id)
               ? open_path(search, root, must_format("%s/.build-id/%.2s/%s.debug", directory, id, id + 2))
               : -1;
}

/* Loaded on demand: it brings in libcurl and some thirty other libraries, which tracing has no use for. */
static int download(const char *id)
{
    const char *servers = getenv(DEBUGINFOD_URLS_ENV_VAR);
    if (!servers || !*servers || !is_build_id(id))
        return -1;
    void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
    __typeof__(debuginfod_begin) *begin = library ? dlsym(library, "debuginfod_begin") : NULL;
    __typeof__(debuginfod_find_debuginfo) *find =
        library ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
    __typeof__(debuginfod_end) *end = library ? dlsym(library, "debuginfod_end") : NULL;
    debuginfod_client *client = begin && find && end ? begin() : NULL;
    if (!client) {
        log_note("DEBUGINFOD_URLS is set, but libdebuginfod cannot be used; install libdebuginfod1, and a "
                 "heapwarden that is not static");
        return -1;
    }
    int fd = find(client, (const unsigned char *)id, 0, NULL);
    end(client);
    return MAX(fd, -1);
}

static struct elf_file *open_elf(int fd)
{
    const char *problem;
    return fd < 0 ? NULL : elf_file_open(fd, &problem);
}

static struct elf_file *if_same(const struct debug_search *search, int fd)
{
    struct elf_file *file = open_elf(fd);
    if (file && !strcmp(file->identity, search->identity))
        return file;
    elf_file_close(file);
    return NULL;
}

static uint32_t checksum(int fd)
{
    uint8_t bytes[65536];
    uLong sum = 0;
    off_t at = 0;
    for (ssize_t got; at < MAX_CHECKSUMMED && (got = pread(fd, bytes, sizeof(bytes), at)) > 0; at += got)
        sum = crc32(sum, bytes, (uInt)got);
    return (uint32_t)sum;
}

static struct elf_file *follow_debug_link(const struct debug_search *search, Elf *own)
{
    static const char *const places[][2] = {{"", ""}, {"", ".debug/"}, {SYSTEM_DEBUG_DIRECTORY, ""}};
    GElf_Word expected;
    const char *name = own ? dwelf_elf_gnu_debuglink(own, &expected) : NULL;
    int directory_length = (int)(text_basename(search->path) - search->path);
    for (size_t i = 0; name && !strchr(name, '/') && i < COUNT_OF(places); i++) {
        char *path =
            must_format("%s%.*s%s%s", places[i][0], directory_length, search->path, places[i][1], name);
        struct elf_file *file = open_elf(open_path(search, search->root, path));
        if (file && file->has_symbol_table &&
            (search->has_build_id ? !strcmp(file->identity, search->identity)
                                  : checksum(file->fd) == expected))
            return file;
        elf_file_close(file);
    }
    return NULL;
}

static struct elf_file *search_directory(const struct debug_search *search, const char *directory)
{
    const char *name = text_basename(search->path);
    struct elf_file *file = if_same(search, open_by_build_id(search, -1, directory, search->identity));
    if (!file)
        file = if_same(search, open_path(search, -1, must_format("%s/%s.debug", directory, name)));
    return file ? file : if_same(search, open_path(search, -1, must_format("%s/%s", directory, name)));
}

struct elf_file *debug_file_find(const struct debug_search *search, Elf *own)
{
    struct elf_file *file = NULL;
    for (size_t i = 0; !file && search->directories && i < search->directories->count; i++)
        file = search_directory(search, search->directories->items[i]);
    if (!file && own)
        file =
            if_same(search, open_by_build_id(search, search->root, SYSTEM_DEBUG_DIRECTORY, search->identity));
    if (!file && own && search->root >= 0)
        file = if_same(search, open_by_build_id(search, -1, SYSTEM_DEBUG_DIRECTORY, search->identity));
    if (!file)
        file = follow_debug_link(search, own);
    if (!file && search->may_download && search->has_build_id)
        file = if_same(search, download(search->identity));
    return file;
}

int debug_file_find_shared(const struct debug_search *search, const char *path, const char *build_id)
{
    int fd = path[0] == '/' ? open_path(search, search->root, must_copy(path)) : -1;
    if (fd < 0)
        fd = open_by_build_id(search, search->root, SYSTEM_DEBUG_DIRECTORY, build_id);
    for (size_t i = 0; fd < 0 && search->directories && i < search->directories->count; i++)
        fd = open_by_build_id(search, -1, search->directories->items[i], build_id);
    return fd < 0 && search->may_download ? download(build_id) : fd;
}
