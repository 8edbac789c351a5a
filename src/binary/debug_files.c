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

#define MAX_CHECKSUMMED_SIZE (2LL << 30)
/* As a root directory: ours, whatever the target's is. */
#define ON_HOST (-1)

/* Takes the descriptor, which may be -1. */
static struct elf_file *read_elf(int fd)
{
    const char *problem;
    return fd < 0 ? NULL : elf_file_open(fd, &problem);
}

/* Takes the path, which is from malloc. */
static int open_path(const struct debug_search *search, int root, char *path)
{
    debug_file_opener *open_file = search->open ? search->open : file_open_regular;
    int fd = open_file(root, path);
    free(path);
    return fd;
}

/* Takes the descriptor, which may be -1, and returns the file if it is of the module's build. */
static struct elf_file *read_if_identical(const struct debug_search *search, int fd)
{
    struct elf_file *file = read_elf(fd);
    if (file && !strcmp(file->identity, search->identity))
        return file;
    elf_file_close(file);
    return NULL;
}

/* An identity from a recording may be any text, and becomes part of a path or a URL. */
static bool is_build_id(const char *text)
{
    size_t length = strlen(text);
    return length > 2 && strspn(text, "0123456789abcdef") == length;
}

static int open_by_build_id(const struct debug_search *search, int root, const char *directory,
                            const char *id)
{
    if (!is_build_id(id))
        return -1;
    return open_path(search, root, must_format("%s/.build-id/%.2s/%s.debug", directory, id, id + 2));
}

static struct elf_file *find_by_build_id(const struct debug_search *search, int root, const char *directory)
{
    return read_if_identical(search, open_by_build_id(search, root, directory, search->identity));
}

struct debuginfod_functions {
    __typeof__(debuginfod_begin) *begin;
    __typeof__(debuginfod_find_debuginfo) *find_debuginfo;
    __typeof__(debuginfod_end) *end;
};

/* Loaded on demand: it brings in libcurl and some thirty other libraries, which tracing has no use for. */
static bool load_debuginfod(struct debuginfod_functions *functions)
{
    void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
    if (!library)
        return false;
    functions->begin = dlsym(library, "debuginfod_begin");
    functions->find_debuginfo = dlsym(library, "debuginfod_find_debuginfo");
    functions->end = dlsym(library, "debuginfod_end");
    return functions->begin && functions->find_debuginfo && functions->end;
}

static int download(const char *id)
{
    const char *servers = getenv(DEBUGINFOD_URLS_ENV_VAR);
    if (!servers || !*servers || !is_build_id(id))
        return -1;
    struct debuginfod_functions debuginfod;
    debuginfod_client *client = load_debuginfod(&debuginfod) ? debuginfod.begin() : NULL;
    if (!client) {
        log_note("DEBUGINFOD_URLS is set, but libdebuginfod cannot be used; install libdebuginfod1, and a "
                 "heapwarden that is not static");
        return -1;
    }
    /* A length of 0 says that the ID is in hex. */
    int fd = debuginfod.find_debuginfo(client, (const unsigned char *)id, 0, NULL);
    debuginfod.end(client);
    return MAX(fd, -1);
}

static uint32_t crc32_of_file(int fd)
{
    uint8_t bytes[65536];
    uLong sum = 0;
    for (off_t at = 0; at < MAX_CHECKSUMMED_SIZE;) {
        ssize_t got = pread(fd, bytes, sizeof(bytes), at);
        if (got <= 0)
            break;
        sum = crc32(sum, bytes, (uInt)got);
        at += got;
    }
    return (uint32_t)sum;
}

/* A debug link has a checksum of the file that it names, but comparing build IDs is much faster. */
static bool is_linked_file(const struct debug_search *search, const struct elf_file *file, uint32_t checksum)
{
    if (!file->has_symbol_table)
        return false;
    if (search->has_build_id)
        return !strcmp(file->identity, search->identity);
    return crc32_of_file(file->fd) == checksum;
}

static struct elf_file *follow_debug_link(const struct debug_search *search, Elf *module)
{
    /* The places that gdb tries, by what stands before and after the module's directory. */
    static const struct {
        const char *before, *after;
    } places[] = {{"", ""}, {"", LOCAL_DEBUG_DIRECTORY}, {SYSTEM_DEBUG_DIRECTORY, ""}};
    GElf_Word checksum;
    const char *name = dwelf_elf_gnu_debuglink(module, &checksum);
    if (!name || strchr(name, '/'))
        return NULL;
    int directory_length = (int)(text_basename(search->path) - search->path);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char *path = must_format("%s%.*s%s%s", places[i].before, directory_length, search->path,
                                 places[i].after, name);
        struct elf_file *file = read_elf(open_path(search, search->root, path));
        if (file && is_linked_file(search, file, checksum))
            return file;
        elf_file_close(file);
    }
    return NULL;
}

/* Such a directory may hold a tree of build IDs, debug files by name, or the unstripped modules. */
static struct elf_file *find_in_given_directory(const struct debug_search *search, const char *directory)
{
    static const char *const suffixes[] = {".debug", ""};
    struct elf_file *file = find_by_build_id(search, ON_HOST, directory);
    for (size_t i = 0; !file && i < COUNT_OF(suffixes); i++) {
        char *path = must_format("%s/%s%s", directory, text_basename(search->path), suffixes[i]);
        file = read_if_identical(search, open_path(search, ON_HOST, path));
    }
    return file;
}

static struct elf_file *find_installed(const struct debug_search *search, Elf *module)
{
    struct elf_file *file = find_by_build_id(search, search->root, SYSTEM_DEBUG_DIRECTORY);
    /* Containers rarely have debug files, but the host may have those of the same build. */
    if (!file && search->root != ON_HOST)
        file = find_by_build_id(search, ON_HOST, SYSTEM_DEBUG_DIRECTORY);
    return file ? file : follow_debug_link(search, module);
}

static size_t count_given_directories(const struct debug_search *search)
{
    return search->directories ? search->directories->count : 0;
}

struct elf_file *debug_file_find(const struct debug_search *search, Elf *module)
{
    struct elf_file *file = NULL;
    for (size_t i = 0; !file && i < count_given_directories(search); i++)
        file = find_in_given_directory(search, search->directories->items[i]);
    if (!file && module)
        file = find_installed(search, module);
    if (!file && search->may_download && search->has_build_id)
        file = read_if_identical(search, download(search->identity));
    return file;
}

/* Takes the descriptor, and returns it or -1. A shared file has no segments, so elf_file_open() would refuse
 * it. */
static int keep_if_has_build_id(int fd, const char *wanted)
{
    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    const void *id;
    ssize_t length = elf ? dwelf_elf_gnu_build_id(elf, &id) : 0;
    char *hex = length > 0 ? text_hex(id, (size_t)length) : NULL;
    bool matches = hex && !strcmp(hex, wanted);
    free(hex);
    elf_end(elf);
    if (matches)
        return fd;
    file_close(fd);
    return -1;
}

int debug_file_find_shared(const struct debug_search *search, const char *path, const char *build_id)
{
    int fd = -1;
    if (path[0] == '/')
        fd = keep_if_has_build_id(open_path(search, search->root, must_copy(path)), build_id);
    if (fd < 0)
        fd = open_by_build_id(search, search->root, SYSTEM_DEBUG_DIRECTORY, build_id);
    for (size_t i = 0; fd < 0 && i < count_given_directories(search); i++)
        fd = open_by_build_id(search, ON_HOST, search->directories->items[i], build_id);
    if (fd < 0 && search->may_download)
        fd = download(build_id);
    return keep_if_has_build_id(fd, build_id);
}
