#include "target/mount_table.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file_systems.h"
#include "base/files.h"
#include "base/text.h"

#define MAX_SYMBOLIC_LINKS 40

/* The kernel writes white space and backslashes as \040 and the like. This decodes them in place. */
static const char *unescape(char *field)
{
    const int octal = 8;
    char *to = field;
    for (const char *from = field; *from; to++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            char digits[] = {from[1], from[2], from[3], '\0'};
            *to = (char)strtol(digits, NULL, octal);
            from += strlen("\\040");
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return field;
}

/*     36 35 0:52 /sub /mnt/data rw,noatime master:1 - nfs4 server:/export rw,vers=4.2
 *     id    device    point                           type source
 */
static bool parse_mount(char *line, struct mount *mount)
{
    enum {
        FIELD_ID = 0,
        FIELD_DEVICE = 2,
        FIELD_POINT = 4,
        FIELDS
    };
    char *rest = strstr(line, " - ");
    if (!rest)
        return false;
    rest += strlen(" - ");
    char *fields[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = strsep(&line, " ");
    char *type = strsep(&rest, " ");
    char *source = strsep(&rest, " ");
    if (!fields[FIELD_POINT] || !source)
        return false;
    char *colon;
    uint64_t major_number = strtoull(fields[FIELD_DEVICE], &colon, 10);
    if (*colon != ':')
        return false;
    *mount = (struct mount){.id = strtoull(fields[FIELD_ID], NULL, 10),
                            .device = makedev(major_number, strtoull(colon + 1, NULL, 10)),
                            .point = unescape(fields[FIELD_POINT]),
                            .type = unescape(type),
                            .source = unescape(source)};
    return true;
}

struct mount_table mount_table_parse(char *text)
{
    struct mount_table table = {.text = text};
    struct mount mount;
    for (char *rest = text; rest;)
        if (parse_mount(strsep(&rest, "\n"), &mount))
            vec_push(&table.mounts, mount);
    return table;
}

struct mount_table mount_table_read(uint32_t tid)
{
    return mount_table_parse(proc_read(tid, "mountinfo", NULL));
}

void mount_table_free(struct mount_table *table)
{
    vec_free(&table->mounts);
    free(table->text);
    table->text = NULL;
}

const struct mount *mount_with_id(const struct mount_table *table, uint64_t id)
{
    vec_each(mount, &table->mounts)
        if (mount->id == id)
            return mount;
    return NULL;
}

static bool is_at_or_below(const char *path, const char *directory)
{
    if (!text_starts_with(path, directory))
        return false;
    char next = path[strlen(directory)];
    return next == '\0' || next == '/' || strcmp(directory, "/") == 0;
}

/* Of several mounts on one point, the last hides the others. */
const struct mount *mount_of_path(const struct mount_table *table, const char *path)
{
    const struct mount *deepest = NULL;
    vec_each(mount, &table->mounts)
        if (is_at_or_below(path, mount->point) &&
            (!deepest || strlen(mount->point) >= strlen(deepest->point)))
            deepest = mount;
    return deepest;
}

bool mount_is_remote(const struct mount *mount)
{
    static const char *const local_types[] = {"overlay", "tmpfs", "devtmpfs", "ramfs", "rootfs",
                                              "btrfs",   "zfs",   "proc",     "sysfs", "devpts"};
    for (size_t i = 0; i < COUNT_OF(local_types); i++)
        if (strcmp(mount->type, local_types[i]) == 0)
            return false;
    return device_may_be_remote(mount->device);
}

/* Returns where the symbolic link at `path` points, from malloc; or NULL if it is none or may not be read. */
static char *read_cached_link(const struct mount_table *table, int root, const char *path)
{
    const struct mount *mount = mount_of_path(table, path);
    if (!mount || mount_is_remote(mount))
        return NULL;
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | RESOLVE_CACHED};
    int link = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    char target[PATH_MAX] = "";
    bool is_link = link >= 0 && readlinkat(link, "", target, sizeof(target) - 1) > 0;
    file_close(link);
    return is_link ? must_copy(target) : NULL;
}

static void drop_last_name(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
}

char *mount_table_resolve(const struct mount_table *table, int root, const char *path)
{
    char *resolved = must_copy(""); /* empty for the root */
    char *pending = must_copy(path);
    int links = 0;
    for (char *rest = pending; rest;) {
        const char *name = strsep(&rest, "/");
        if (strcmp(name, "..") == 0)
            drop_last_name(resolved);
        if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        text_append(&resolved, "/%s", name);
        char *target = links < MAX_SYMBOLIC_LINKS ? read_cached_link(table, root, resolved) : NULL;
        if (!target)
            continue;
        links++;
        drop_last_name(resolved);
        if (*target == '/')
            *resolved = '\0';
        text_append(&target, "/%s", rest ? rest : "");
        free(pending);
        pending = rest = target;
    }
    free(pending);
    if (!*resolved)
        text_append(&resolved, "/");
    return resolved;
}
