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

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"
#define READ_STEP 16384
#define MAX_PROC_FILE_BYTES (256 << 20)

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
    size_t closed = MIN(count, fds->count);
    for (size_t i = 0; i < closed; i++)
        file_close(fds->items[i]);
    for (size_t i = closed; i < fds->count; i++)
        fds->items[i - closed] = fds->items[i];
    fds->count -= closed;
}

/* Appends the rest of the file, and leaves room for one more byte. */
static bool read_to_end(int fd, size_t limit, byte_vec *bytes)
{
    while (bytes->count <= limit) {
        vec_reserve(bytes, bytes->count + READ_STEP + 1);
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, bytes->items + bytes->count, READ_STEP));
        if (size <= 0)
            return size == 0;
        bytes->count += (size_t)size;
    }
    errno = EFBIG;
    return false;
}

char *file_read(const char *path, size_t limit, size_t *size)
{
    int fd = descriptor_checked(open(path, O_RDONLY | O_CLOEXEC));
    if (fd < 0)
        return NULL;
    byte_vec bytes = {0};
    bool is_read = read_to_end(fd, limit, &bytes);
    int error = errno;
    close(fd);
    if (!is_read) {
        vec_free(&bytes);
        errno = error;
        return NULL;
    }
    bytes.items[bytes.count] = '\0';
    if (size)
        *size = bytes.count;
    return (char *)bytes.items;
}

char *proc_read(uint32_t pid, const char *name, size_t *size)
{
    char path[96];
    snprintf(path, sizeof(path), "/proc/%u/%s", pid, name);
    return file_read(path, MAX_PROC_FILE_BYTES, size);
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
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));
        if (written < 0)
            return false;
        done += (size_t)written;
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
    /* open() takes the lowest free number. These are closed on exec, so that the target of `run` starts as it
     * would have. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) != fd)
            fatal("cannot open /dev/null in place of a closed standard stream");
}

/* Ends the first line of `*text` in place and returns it, and moves `*text` to the next. A line may end with
 * \n, with \r or with both. */
static char *take_line(char **text)
{
    char *line = *text;
    char *end = line + strcspn(line, "\r\n");
    if (text_starts_with(end, "\r\n"))
        *text = end + 2;
    else
        *text = *end ? end + 1 : end;
    *end = '\0';
    return line;
}

bool text_read_lines(const char *name, char *text, size_t size, line_reader *take, void *context)
{
    bool has_zero_byte = strlen(text) != size;
    if (has_zero_byte) {
        log_error("%s is not text, or is UTF-16; save it as UTF-8", name);
        return false;
    }
    if (text_starts_with(text, UTF8_BYTE_ORDER_MARK))
        text += strlen(UTF8_BYTE_ORDER_MARK);
    for (unsigned number = 1; *text; number++) {
        char *line = text_trim(take_line(&text));
        if (*line == '\0' || *line == '#')
            continue;
        char *problem = take(context, line, number);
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
