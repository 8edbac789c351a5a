#include "fleet/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/caller.h"
#include "base/log.h"

/* Nothing else in the directory is ours to count or delete. */
#define OUR_FILES "[0-9]*T[0-9]*Z-*-????????????????.@(json|hw)"
#define COPY_STEP (16 << 20)

static bool make_directory(const char *directory)
{
    if (mkdir(directory, 0700) && errno != EEXIST)
        return false;
    int handle = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_writable = handle >= 0 && !faccessat(handle, ".", W_OK | X_OK, AT_EACCESS);
    file_close(handle);
    return is_writable;
}

bool spool_prepare(const char *directory)
{
    struct saved_credentials saved;
    bool ok = credentials_assume(caller_credentials(), &saved) && make_directory(directory);
    credentials_restore(&saved);
    if (!ok)
        log_error("cannot use %s: %s; give --spool a writable directory%s", directory, strerror(errno),
                  caller_explain_refusal(errno));
    return ok;
}

static int is_ours(const struct dirent *entry)
{
    return !fnmatch(OUR_FILES, entry->d_name, FNM_EXTMATCH);
}

/* 0 if it has gone. */
static uint64_t size_of_file(int handle, const char *name)
{
    struct stat status;
    return fstatat(handle, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ? (uint64_t)status.st_size : 0;
}

/* Goes from the newest file to the oldest, and deletes all from where their sum passes the limit. "hw" sorts
 * before "json", so a recording goes before its finding does. */
static void delete_oldest(const char *directory, int handle, uint64_t limit)
{
    struct dirent **entries = NULL;
    int count = scandir(directory, &entries, is_ours, alphasort);
    uint64_t total = 0;
    for (int i = count - 1; i >= 0; i--) {
        total += size_of_file(handle, entries[i]->d_name);
        if (total > limit)
            unlinkat(handle, entries[i]->d_name, 0);
        free(entries[i]);
    }
    free(entries);
}

/* The name of a finding's files, without the suffix. From malloc. */
static char *stem_of(json_object *finding)
{
    time_t now = time(NULL);
    struct tm utc;
    char stamp[32];
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
    return must_format("%s-%s-%s", stamp, json_field(finding, "kind"), json_field(finding, "fingerprint"));
}

static int create_file(int handle, const char *stem, const char *suffix)
{
    char *name = must_format("%s.%s", stem, suffix);
    int fd = openat(handle, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    free(name);
    return fd;
}

/* It leaves the position of `from` alone, since a worker may still be writing there. */
static bool copy_file(int to, int from)
{
    off_t offset = 0;
    ssize_t sent;
    do
        sent = sendfile(to, from, &offset, COPY_STEP);
    while (sent > 0);
    return sent == 0;
}

static void add_files(const char *directory, int handle, uint64_t limit, json_object *finding, int recording)
{
    bool has_recording = recording >= 0;
    char *stem = stem_of(finding);
    char *line = must_format("%s\n", json_compact(finding));
    int json_file = create_file(handle, stem, "json");
    int recording_file = has_recording ? create_file(handle, stem, "hw") : -1;

    /* The JSON is written last, so whoever can read a finding has its whole recording too. */
    bool is_copied = !has_recording || copy_file(recording_file, recording);
    if (!is_copied || !file_write_all(json_file, line, strlen(line)))
        log_error("cannot write to the spool %s: %s; make room there", directory, strerror(errno));
    file_close(recording_file);
    file_close(json_file);
    delete_oldest(directory, handle, limit);
    free(line);
    free(stem);
}

void spool_add(const char *directory, uint64_t limit, json_object *finding, int recording)
{
    struct saved_credentials saved;
    int handle = -1;
    if (credentials_assume(caller_credentials(), &saved))
        handle = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (handle >= 0)
        add_files(directory, handle, limit, finding, recording);
    else
        log_error("cannot write to the spool %s: %s%s", directory, strerror(errno),
                  caller_explain_refusal(errno));
    file_close(handle);
    credentials_restore(&saved);
}
