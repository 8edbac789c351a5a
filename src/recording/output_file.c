#include "recording/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/caller.h"
#include "base/files.h"
#include "base/log.h"
#include "recording/format.h"

#define RECORDING_MODE 0600
#define HEADER_SIZE sizeof(struct file_header)

static bool write_file_header(int fd)
{
    struct file_header header = {.magic = FILE_MAGIC,
                                 .size = sizeof(header) - SKIPPABLE_PREFIX,
                                 .signature = RECORDING_SIGNATURE,
                                 .version = RECORDING_VERSION};
    return file_write_all(fd, &header, sizeof(header));
}

/* A recording holds bytes of the target's memory. Only the file's owner may change its mode. */
static bool make_private(int fd, const struct stat *status)
{
    if ((status->st_mode & ALLPERMS) == RECORDING_MODE)
        return true;
    /* A file with no name is the agent's own, in memory. */
    const struct credentials *user = status->st_nlink ? caller_credentials() : NULL;
    struct saved_credentials saved;
    bool ok = credentials_assume(user, &saved) && !fchmod(fd, RECORDING_MODE);
    credentials_restore(&saved);
    return ok;
}

/* What is behind it is the shell's business, so it is neither emptied nor made private. */
static int open_standard_output(bool keeps_window)
{
    if (keeps_window) {
        log_error("--record-limit needs a regular file; give --record a path in place of -");
        return -1;
    }
    if (isatty(STDOUT_FILENO)) {
        log_error("--record - would write binary data to the terminal; redirect it, as in `> node1.hw`");
        return -1;
    }
    int fd = descriptor_checked(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    if (fd >= 0 && write_file_header(fd))
        return fd;
    log_error("cannot write the recording to stdout: %s; redirect it to a file with room", strerror(errno));
    file_close(fd);
    return -1;
}

/* Sets `has_header` for a file that held nothing: writing to that at once finds a full disk early. Logs a
 * failure. */
static int open_file(const char *path, bool keeps_window, bool *has_header)
{
    struct stat status;
    int fd = caller_open_output(path, O_RDWR, RECORDING_MODE);
    bool ok = fd >= 0 && !fstat(fd, &status);
    bool is_regular = ok && S_ISREG(status.st_mode);
    if (ok && keeps_window && !is_regular) {
        log_error("--record-limit needs a regular file, and %s is none", path);
        close(fd);
        return -1;
    }
    if (is_regular)
        ok = make_private(fd, &status);
    *has_header = ok && status.st_size == 0;
    if (*has_header)
        ok = write_file_header(fd);
    if (ok)
        return fd;
    log_error("cannot write %s: %s; give --record a path on a writable disk with room%s", path,
              strerror(errno), caller_explain_refusal(errno));
    file_close(fd);
    return -1;
}

bool output_file_open(struct output_file *file, const char *path, bool keeps_window)
{
    *file = (struct output_file){.keeps_window = keeps_window, .size = HEADER_SIZE};
    if (!strcmp(path, "-")) {
        file->fd = open_standard_output(keeps_window);
        file->has_header = true;
        return file->fd >= 0;
    }
    file->fd = open_file(path, keeps_window, &file->has_header);
    if (file->fd < 0)
        return false;
    file->path = realpath(path, NULL);
    return true;
}

bool output_file_begin(struct output_file *file)
{
    if (!file->has_header)
        file->has_header = file_empty(file->fd) && write_file_header(file->fd);
    return file->has_header;
}

static uint64_t latest_segment_size(const struct output_file *file)
{
    return file->size - file->segment_start;
}

/* Cuts the file back to its header, and writes the latest segment again. Whoever copies the file at this
 * moment gets a recording that is cut short, so this is only for a file that cannot be replaced. */
static bool move_segment_to_front(struct output_file *file)
{
    size_t size = latest_segment_size(file);
    void *segment = must_resize(NULL, size);
    bool ok = file_read_at(file->fd, segment, size, file->segment_start);
    ok = ok && ftruncate(file->fd, HEADER_SIZE) == 0 && lseek(file->fd, 0, SEEK_END) > 0;
    ok = ok && file_write_all(file->fd, segment, size);
    free(segment);
    return ok;
}

static bool copy_latest_segment(const struct output_file *file, int to)
{
    /* Each call moves `at` past what it has copied. */
    off_t at = (off_t)file->segment_start;
    while (at < (off_t)file->size)
        if (copy_file_range(file->fd, &at, to, NULL, file->size - (uint64_t)at, 0) <= 0)
            return false;
    return true;
}

/* Writes a new file that has only the latest segment, and renames it over the old one. So the path is a whole
 * recording at every moment. */
static bool replace_with_latest_segment(struct output_file *file)
{
    char *temporary = must_format("%s.XXXXXX", file->path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    bool is_written = fd >= 0 && write_file_header(fd) && copy_latest_segment(file, fd);
    bool is_replaced = is_written && rename(temporary, file->path) == 0;
    int error = errno;
    if (is_replaced) {
        file_close(file->fd);
        file->fd = fd;
    } else if (fd >= 0) {
        unlink(temporary);
        file_close(fd);
    }
    free(temporary);
    errno = error;
    return is_replaced;
}

static bool drop_older_segment(struct output_file *file)
{
    if (!file->path)
        return move_segment_to_front(file);
    struct saved_credentials saved;
    bool ok = credentials_assume(caller_credentials(), &saved) && replace_with_latest_segment(file);
    credentials_restore(&saved);
    return ok;
}

bool output_file_start_segment(struct output_file *file)
{
    bool has_two_segments = file->segment_start > HEADER_SIZE;
    if (file->keeps_window && has_two_segments) {
        if (!drop_older_segment(file))
            return false;
        file->size = HEADER_SIZE + latest_segment_size(file);
    }
    file->segment_start = file->size;
    return true;
}

bool output_file_append(struct output_file *file, const byte_vec *bytes)
{
    assert(file->has_header);
    file->size += bytes->count;
    return file_write_all(file->fd, bytes->items, bytes->count);
}

bool output_file_close(struct output_file *file)
{
    free(file->path);
    return close(file->fd) == 0;
}
