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
#define TYPED_FILE_LIMIT (1 << 20)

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

int file_open_regular(int root, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int handle =
        root < 0 ? open(path, O_PATH | O_CLOEXEC) : (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    if (descriptor_checked(handle) < 0)
        return -1;
    struct stat status;
    char again[40];
    int fd = -1;
    snprintf(again, sizeof(again), "/proc/self/fd/%d", handle);
    errno = EINVAL;
    if (!fstat(handle, &status) && S_ISREG(status.st_mode))
        fd = descriptor_checked(open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    file_close(handle);
    return fd;
}

void file_close(int fd)
{
    int error = errno;
    if (fd >= 0)
        close(fd);
    errno = error;
}

void file_give_to_sudo_user(int fd)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    long uid, gid;
    if (!geteuid() && user && group && text_parse_integer(user, 0, UINT32_MAX - 1, &uid) &&
        text_parse_integer(group, 0, UINT32_MAX - 1, &gid) &&
        fchownat(fd, "", (uid_t)uid, (gid_t)gid, AT_EMPTY_PATH))
        log_note("an output file stays root's: %s", strerror(errno));
}

int file_create(int directory, const char *path, int flags, mode_t mode)
{
    /* A file that is there already keeps its owner, or a link could get the user any file of root's. */
    int fd = openat(directory, path, flags | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd >= 0)
        file_give_to_sudo_user(fd);
    return fd < 0 && errno == EEXIST ? openat(directory, path, flags | O_CREAT | O_CLOEXEC, mode) : fd;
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
    char *text = file_read(path, TYPED_FILE_LIMIT, &size);
    if (!text) {
        log_error("cannot read %s: %s; give a text file of at most 1 MiB", path, strerror(errno));
        return false;
    }
    bool ok = text_read_lines(path, text, size, take, context);
    free(text);
    return ok;
}
