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

/* Names sort by time, and a recording before its finding. */
static void trim(const char *directory, int handle, uint64_t limit)
{
    struct dirent **entries = NULL;
    struct stat status;
    uint64_t total = 0;
    for (int i = scandir(directory, &entries, is_ours, alphasort); i-- > 0; free(entries[i])) {
        total +=
            fstatat(handle, entries[i]->d_name, &status, AT_SYMLINK_NOFOLLOW) ? 0 : (uint64_t)status.st_size;
        if (total > limit)
            unlinkat(handle, entries[i]->d_name, 0);
    }
    free(entries);
}

static int create(int handle, const char *stem, const char *suffix)
{
    char *name = must_format("%s.%s", stem, suffix);
    int fd = openat(handle, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    free(name);
    return fd;
}

static void add_files(const char *directory, uint64_t limit, json_object *finding, int recording)
{
    char now[32];
    struct tm parts;
    strftime(now, sizeof(now), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    char *stem =
        must_format("%s-%s-%s", now, json_field(finding, "kind"), json_field(finding, "fingerprint"));
    char *line = must_format("%s\n", json_compact(finding));
    int handle = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC), json = create(handle, stem, "json");
    int copy = recording < 0 ? -1 : create(handle, stem, "hw");
    ssize_t sent = 0;
    for (off_t at = 0; recording >= 0 && (sent = sendfile(copy, recording, &at, 1 << 24)) > 0;)
        continue;
    if (sent < 0 || !file_write_all(json, line, strlen(line)))
        log_error("cannot write to the spool %s: %s; make room there", directory, strerror(errno));
    file_close(copy);
    file_close(json);
    if (handle >= 0)
        trim(directory, handle, limit);
    file_close(handle);
    free(line);
    free(stem);
}

void spool_add(const char *directory, uint64_t limit, json_object *finding, int recording)
{
    struct saved_credentials saved;
    if (credentials_assume(caller_credentials(), &saved))
        add_files(directory, limit, finding, recording);
    else
        log_error("cannot write to the spool %s: %s%s", directory, strerror(errno),
                  caller_explain_refusal(errno));
    credentials_restore(&saved);
}
