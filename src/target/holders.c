#include "target/holders.h"

#include <errno.h>

#include "base/clock.h"
#include "base/files.h"

#define TIME_LIMIT SECOND
#define MAX_LOCK_LIST (64 << 20)

static void add(struct map *lists, uint64_t key, struct holder holder)
{
    struct map_entry *entry = map_put(lists, key);
    holder_vec *list = entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(*list));
    vec_push(list, holder);
}

static const holder_vec *find(const struct map *lists, uint64_t key)
{
    static const holder_vec none;
    const holder_vec *list = map_get_pointer(lists, key);
    return list ? list : &none;
}

static void read_descriptors(struct holders *holders)
{
    u32_vec pids = holders->has_descriptors ? (u32_vec){0} : processes_all();
    uint64_t deadline = clock_now() + TIME_LIMIT;
    holders->has_descriptors = true;
    for (size_t i = 0; i < pids.count && !(holders->is_incomplete |= clock_now() > deadline); i++) {
        descriptor_vec descriptors = descriptors_list(process_any_thread(pids.items[i]));
        holders->is_incomplete |= !descriptors.count && errno != ENOENT && errno != ESRCH && errno;
        vec_each(descriptor, &descriptors) {
            if (descriptor->inode)
                add(&holders->by_inode, descriptor->inode,
                    (struct holder){pids.items[i], descriptor->number});
            else if (descriptor->kind == DESCRIPTOR_FILE)
                vec_push(&holders->files, (struct holder){pids.items[i], descriptor->number});
        }
        vec_free(&descriptors);
    }
    vec_free(&pids);
}

const holder_vec *holders_of_inode(struct holders *holders, uint64_t inode)
{
    read_descriptors(holders);
    return find(&holders->by_inode, inode);
}

/* A lock is described in the same words in /proc/locks and for each descriptor that has it, behind a number.
 */
static uint64_t lock_key(const char *line)
{
    const char *words = line + strcspn(line, ":");
    return hash_bytes(words, strcspn(words, "\n"), 0) | 1;
}

static void read_locks(struct holders *holders)
{
    uint64_t deadline = clock_now() + TIME_LIMIT;
    read_descriptors(holders);
    for (size_t i = 0; !holders->has_locks && i < holders->files.count &&
                       !(holders->is_incomplete |= clock_now() > deadline);
         i++) {
        char *info = descriptor_read_info(holders->files.items[i].pid, holders->files.items[i].descriptor);
        for (const char *line = info; line && (line = strstr(line, "\nlock:")); line++)
            add(&holders->by_lock, lock_key(line + strlen("\nlock:")), holders->files.items[i]);
        free(info);
    }
    holders->has_locks = true;
}

/* "1: FLOCK  ADVISORY  WRITE 123 fe:00:456 0 EOF", and for a waiter "->" after the number. A lock of an open
 * file has no pid. */
static bool is_about(const char *line, uint64_t inode, long *pid)
{
    const char *mode = strstr(line, "WRITE ") ? strstr(line, "WRITE ") : strstr(line, "READ "),
               *file = strrchr(line, ':');
    *pid = mode ? strtol(mode + strlen("READ "), NULL, 10) : 0;
    return mode && strtoull(file + 1, NULL, 10) == inode;
}

const holder_vec *holders_of_lock(struct holders *holders, uint32_t pid, uint64_t descriptor, uint32_t *taker)
{
    uint64_t inode = descriptor_info_number(pid, descriptor, "\nino:", 10), held = 0, found = 0;
    char *list = file_read("/proc/locks", MAX_LOCK_LIST, NULL);
    long holder = 0, named;
    for (char *rest = list, *line; !found && (line = strsep(&rest, "\n"));) {
        if (!strchr(line, ':') || !is_about(line, inode, &named))
            continue;
        if (!strstr(line, "->")) {
            held = lock_key(line);
            holder = named;
        } else if (named == pid || named < 0) {
            found = held;
        }
    }
    free(list);
    *taker = holder > 0 ? (uint32_t)holder : 0;
    if (found)
        read_locks(holders);
    return find(&holders->by_lock, found);
}

const holder_vec *holders_children(struct holders *holders, uint32_t pid)
{
    u32_vec pids = holders->has_children ? (u32_vec){0} : processes_all();
    struct process_status status;
    vec_each(other, &pids)
        if (process_read_status(*other, &status) && status.parent)
            add(&holders->children, status.parent, (struct holder){*other, status.killed_by});
    holders->has_children = true;
    vec_free(&pids);
    return find(&holders->children, pid);
}

void holders_free(struct holders *holders)
{
    struct map *maps[] = {&holders->by_inode, &holders->by_lock, &holders->children};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        map_each(entry, maps[i])
            vec_free((holder_vec *)entry->pointer);
        map_free_with_values(maps[i]);
    }
    vec_free(&holders->files);
    socket_peers_free(&holders->peers);
}
