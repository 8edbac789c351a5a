#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fatal.h"
#include "base/log.h"
#include "base/text.h"

#define READ_STEP 16384
#define PROC_FILE_LIMIT (256 << 20)

static _Atomic uint64_t shortages;

int descriptor_checked(int fd)
{
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        shortages++;
    return fd;
}

uint64_t descriptor_shortages(void)
{
    return shortages;
}

uint64_t descriptor_limit(void)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) ? 0 : files.rlim_cur;
}

void fds_close_first(fd_vec *fds, size_t count)
{
    count = MIN(count, fds->count);
    for (size_t i = 0; i < fds->count; i++) {
        if (i < count)
            file_close(fds->items[i]);
        else
            fds->items[i - count] = fds->items[i];
    }
    fds->count -= count;
}

char *file_read(const char *path, size_t limit, size_t *size)
{
    int fd = descriptor_checked(open(path, O_RDONLY | O_CLOEXEC));
    if (fd < 0)
        return NULL;
    byte_vec bytes = {0};
    ssize_t got;
    do {
        vec_reserve(&bytes, bytes.count + READ_STEP + 1);
        got = read(fd, bytes.items + bytes.count, READ_STEP);
        bytes.count += got > 0 ? (size_t)got : 0;
    } while ((got > 0 || (got < 0 && errno == EINTR)) && bytes.count <= limit);
    int error = got < 0 ? errno : EFBIG;
    close(fd);
    if (got) {
        vec_free(&bytes);
        errno = error;
        return NULL;
    }
    bytes.items[bytes.count] = 0;
    if (size)
        *size = bytes.count;
    return (char *)bytes.items;
}

char *proc_read(uint32_t pid, const char *name, size_t *size)
{
    char path[96];
    snprintf(path, sizeof(path), "/proc/%u/%s", pid, name);
    return file_read(path, PROC_FILE_LIMIT, size);
}

bool file_read_at(int fd, void *to, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)to + done, size - done, (off_t)(offset + done));
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

bool file_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = write(fd, (const char *)bytes + done, size - done);
        if (put < 0 && errno != EINTR)
            return false;
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

/* `resolve` has openat2()'s flags. An O_PATH descriptor only locates a file, so getting one has no effect. */
static int open_regular(int directory, const char *path, uint64_t resolve)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = resolve};
    int location = resolve ? (int)syscall(SYS_openat2, directory, path, &how, sizeof(how))
                           : openat(directory, path, (int)how.flags);
    if (descriptor_checked(location) < 0)
        return -1;
    struct stat status;
    int fd = -1;
    errno = EINVAL;
    if (!fstat(location, &status) && S_ISREG(status.st_mode)) {
        char link[40];
        snprintf(link, sizeof(link), "/proc/self/fd/%d", location);
        /* Without O_NONBLOCK, the file's owner could make us wait by holding a lease on it. */
        fd = descriptor_checked(open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    }
    file_close(location);
    return fd;
}

int file_open_regular(int root, const char *path)
{
    if (root < 0)
        return open_regular(AT_FDCWD, path, 0);
    return open_regular(root, path, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int file_open_regular_without_links(int root, const char *path)
{
    if (root < 0)
        return open_regular(AT_FDCWD, path, RESOLVE_NO_SYMLINKS);
    return open_regular(root, path, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
}

void file_close(int fd)
{
    int error = errno;
    if (fd >= 0)
        close(fd);
    errno = error;
}

bool file_empty(int fd)
{
    struct stat status;
    if (fstat(fd, &status))
        return false;
    return !S_ISREG(status.st_mode) || !ftruncate(fd, 0);
}

void file_reserve_standard_streams(void)
{
    /* Closed on exec, so that the target of `run` starts as it would have. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) != fd)
            fatal("cannot open /dev/null in place of a closed standard stream");
}

bool text_read_lines(const char *name, char *text, size_t size, line_reader *take, void *context)
{
    if (strlen(text) != size) {
        log_error("%s is not text, or is UTF-16; save it as UTF-8", name);
        return false;
    }
    if (text_starts_with(text, "\xef\xbb\xbf"))
        text += 3;
    for (unsigned number = 1; *text; number++) {
        char *line = text;
        text += strcspn(text, "\r\n");
        size_t ending = text_starts_with(text, "\r\n") ? 2 : *text != 0;
        *text = 0;
        text += ending;
        line = text_trim(line);
        char *problem = *line && *line != '#' ? take(context, line, number) : NULL;
        if (problem) {
            log_error("%s:%u: %s", name, number, problem);
            free(problem);
            return false;
        }
    }
    return true;
}

bool file_read_lines(const char *path, line_reader *take, void *context)
{
    size_t size;
    char *text = file_read(path, MAX_TYPED_FILE_SIZE, &size);
    if (!text) {
        log_error("cannot read %s: %s; give a text file of at most 1 MiB", path, strerror(errno));
        return false;
    }
    bool ok = text_read_lines(path, text, size, take, context);
    free(text);
    return ok;
}
