#include "probe/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/mount.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "probe/feature_overrides.h"

/* Earlier releases remove every group that is named heapwarden_*, even one that is in use. */
#define GROUP_PREFIX "heapwarden2_"
/* A younger group may belong to a tracer that is about to claim it. */
#define NEW_GROUP_SECONDS 10
#define MAX_LISTING (64 << 20)

static const char *event_name(enum probe_kind kind)
{
    return kind == PROBE_RETURN ? "return" : "entry";
}

static int mount_privately(void)
{
    int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    int mount = -1;
    if (syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
        mount = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
    file_close(context);
    return mount;
}

int tracefs_open(void)
{
    if (feature_is_disabled("tracefs"))
        return -1;
    int tracefs = mount_privately();
    if (tracefs < 0)
        tracefs = open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);
    if (tracefs >= 0 && faccessat(tracefs, "uprobe_events", W_OK, AT_EACCESS) == 0)
        return tracefs;
    file_close(tracefs);
    return -1;
}

static uint64_t seconds_since_boot(void)
{
    return clock_read(CLOCK_BOOTTIME) / SECOND;
}

void tracefs_new_group(char group[TRACEFS_GROUP_SIZE])
{
    uint64_t unique;
    /* Early in a boot there is no randomness yet. */
    if (getrandom(&unique, sizeof(unique), GRND_NONBLOCK) < 0)
        unique = clock_now() ^ ((uint64_t)getpid() << 40);
    snprintf(group, TRACEFS_GROUP_SIZE, GROUP_PREFIX "%" PRIu64 "_%016" PRIx64, seconds_since_boot(), unique);
}

/* Never O_TRUNC, which would delete every definition on the host. */
int tracefs_open_definitions(int tracefs)
{
    return descriptor_checked(openat(tracefs, "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC));
}

PRINTF_LIKE(2, 3) static bool write_command(int tracefs, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *line = must_vformat(format, arguments);
    va_end(arguments);
    int fd = tracefs_open_definitions(tracefs);
    bool ok = fd >= 0 && file_write_all(fd, line, strlen(line));
    file_close(fd);
    free(line);
    return ok;
}

bool tracefs_define(int tracefs, const char *group, enum probe_kind kind, int file, uint64_t offset)
{
    char type = kind == PROBE_RETURN ? 'r' : 'p';
    /* The path goes through our descriptor, because the file may have no name that we can reach. */
    return write_command(tracefs, "%c:%s/%s /proc/self/fd/%d:0x%" PRIx64 "\n", type, group, event_name(kind),
                         file, offset);
}

static char *read_file(int tracefs, const char *name)
{
    char *path = must_format("/proc/self/fd/%d/%s", tracefs, name);
    char *text = file_read(path, MAX_LISTING, NULL);
    free(path);
    return text;
}

int tracefs_event_id(int tracefs, const char *group, enum probe_kind kind)
{
    char *name = must_format("events/%s/%s/id", group, event_name(kind));
    char *text = read_file(tracefs, name);
    long id;
    if (!text || !text_parse_integer(text_trim(text), 0, INT32_MAX, &id))
        id = -1;
    free(text);
    free(name);
    return (int)id;
}

void tracefs_remove_unused(int tracefs, const char *group, enum probe_kind kind)
{
    write_command(tracefs, "-:%s/%s\n", group, event_name(kind));
}

/* A claim is a lock on the byte that the group's name picks. Every mount of tracefs has the same inodes. */
bool tracefs_claim(int claims, const char *group)
{
    off_t byte = (off_t)(hash_string(group) >> 2); /* so that it is positive, and so is its end */
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(claims, F_OFD_SETLK, &lock) == 0;
}

static bool is_new(const char *group)
{
    uint64_t made = strtoull(group + strlen(GROUP_PREFIX), NULL, 10);
    return seconds_since_boot() <= made + NEW_GROUP_SECONDS;
}

/* A line looks like "p:GROUP/entry /path:0x1234". If its group is any heapwarden's, this cuts the line after
 * that name and returns the name. Otherwise it returns NULL. */
static const char *cut_out_group(char *line)
{
    if (!*line || !text_starts_with(line + 1, ":" GROUP_PREFIX))
        return NULL;
    char *group = line + strlen("p:");
    group[strcspn(group, "/")] = '\0';
    return group;
}

string_vec tracefs_claim_abandoned(int tracefs, int claims)
{
    char *listing = read_file(tracefs, "uprobe_events");
    const char *previous = "";
    string_vec groups = {0};
    for (char *rest = listing; rest;) {
        const char *group = cut_out_group(strsep(&rest, "\n"));
        /* A group has a line for each of its sites. */
        if (!group || strcmp(group, previous) == 0)
            continue;
        if (!is_new(group) && tracefs_claim(claims, group))
            vec_push(&groups, must_copy(group));
        previous = group;
    }
    free(listing);
    return groups;
}
