#include "target/holders.h"

#include <errno.h>

#include "base/clock.h"
#include "base/files.h"

#define TIME_LIMIT SECOND
#define MAX_LOCK_LIST_SIZE (64 << 20)

static void add_holder(struct map *lists, uint64_t key, struct holder holder)
{
    struct map_entry *entry = map_put(lists, key);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(holder_vec));
    holder_vec *list = entry->pointer;
    vec_push(list, holder);
}

static const holder_vec *find_holders(const struct map *lists, uint64_t key)
{
    static const holder_vec none;
    const holder_vec *list = map_get_pointer(lists, key);
    return list ? list : &none;
}

/* Whether to go on reading. Once the answer is incomplete, more of it would prove nothing. */
static bool should_go_on(struct holders *holders, uint64_t deadline)
{
    if (clock_now() > deadline)
        holders->is_incomplete = true;
    return !holders->is_incomplete;
}

static void read_descriptors_of(struct holders *holders, uint32_t pid)
{
    descriptor_vec descriptors = descriptors_list(process_any_thread(pid));
    bool has_exited = errno == ENOENT || errno == ESRCH;
    if (errno != 0 && !has_exited)
        holders->is_incomplete = true;
    vec_each(descriptor, &descriptors) {
        struct holder holder = {.pid = pid, .descriptor = descriptor->number};
        if (descriptor->inode)
            add_holder(&holders->by_inode, descriptor->inode, holder);
        else if (descriptor->kind == DESCRIPTOR_FILE)
            vec_push(&holders->files, holder);
    }
    vec_free(&descriptors);
}

static void read_descriptors_once(struct holders *holders)
{
    if (holders->has_descriptors)
        return;
    holders->has_descriptors = true;
    u32_vec pids = processes_all();
    uint64_t deadline = clock_now() + TIME_LIMIT;
    for (size_t i = 0; i < pids.count && should_go_on(holders, deadline); i++)
        read_descriptors_of(holders, pids.items[i]);
    vec_free(&pids);
}

const holder_vec *holders_of_inode(struct holders *holders, uint64_t inode)
{
    read_descriptors_once(holders);
    return find_holders(&holders->by_inode, inode);
}

/* /proc/locks has a line for each lock, followed by one for each of its waiters:
 *
 *     1: FLOCK  ADVISORY  WRITE 123 fe:00:456 0 EOF
 *     1: -> FLOCK  ADVISORY  WRITE 124 fe:00:456 0 EOF
 *                                  pid device:inode
 *
 * The pid is that of the process that took the lock, which need not be the one that has it now. But the
 * fdinfo of each descriptor that has the lock repeats its line, with another number in front. So the rest of
 * the line identifies a lock, and this returns a hash of it. That is never 0, which means no lock. */
static uint64_t lock_key(const char *line)
{
    const char *description = line + strcspn(line, ":");
    return hash_bytes(description, strcspn(description, "\n"), 0) | 1;
}

static void read_locks_of(struct holders *holders, struct holder file)
{
    static const char label[] = "\nlock:";
    char *info = descriptor_read_info(file.pid, file.descriptor);
    if (!info)
        return;
    for (const char *line = strstr(info, label); line; line = strstr(line + 1, label))
        add_holder(&holders->by_lock, lock_key(line + strlen(label)), file);
    free(info);
}

static void read_locks_once(struct holders *holders)
{
    if (holders->has_locks)
        return;
    holders->has_locks = true;
    uint64_t deadline = clock_now() + TIME_LIMIT;
    read_descriptors_once(holders);
    for (size_t i = 0; i < holders->files.count && should_go_on(holders, deadline); i++)
        read_locks_of(holders, holders->files.items[i]);
}

struct lock_line {
    uint64_t inode;
    long pid; /* -1 for a lock that belongs to an open file, not to a process */
    bool is_waiter;
};

/* Returns false if this is no line of /proc/locks that we understand. */
static bool parse_lock_line(const char *line, struct lock_line *lock)
{
    const char *mode = strstr(line, "WRITE ");
    if (!mode)
        mode = strstr(line, "READ ");
    const char *last_colon = strrchr(line, ':');
    if (!mode || !last_colon)
        return false;
    lock->pid = strtol(strchr(mode, ' '), NULL, 10);
    lock->inode = strtoull(last_colon + 1, NULL, 10);
    lock->is_waiter = strstr(line, "->") != NULL;
    return true;
}

/* Returns the lock_key() of the lock on this inode that the process waits for, or 0. `taker` gets the process
 * that took it; if the waiter is not listed, that of the last lock on the inode. */
static uint64_t find_awaited_lock(uint32_t pid, uint64_t inode, uint32_t *taker)
{
    char *list = file_read("/proc/locks", MAX_LOCK_LIST_SIZE, NULL);
    uint64_t latest_lock = 0;
    uint64_t awaited_lock = 0;
    *taker = 0;
    for (char *rest = list; rest && !awaited_lock;) {
        const char *line = strsep(&rest, "\n");
        struct lock_line lock;
        if (!parse_lock_line(line, &lock) || lock.inode != inode)
            continue;
        if (!lock.is_waiter) {
            latest_lock = lock_key(line);
            *taker = lock.pid > 0 ? (uint32_t)lock.pid : 0;
        } else if (lock.pid == pid || lock.pid < 0) {
            awaited_lock = latest_lock;
        }
    }
    free(list);
    return awaited_lock;
}

const holder_vec *holders_of_lock(struct holders *holders, uint32_t pid, uint64_t descriptor, uint32_t *taker)
{
    uint64_t inode = descriptor_info_number(pid, descriptor, "\nino:", 10);
    uint64_t lock = find_awaited_lock(pid, inode, taker);
    if (lock)
        read_locks_once(holders);
    return find_holders(&holders->by_lock, lock);
}

static void read_children_once(struct holders *holders)
{
    if (holders->has_children)
        return;
    holders->has_children = true;
    u32_vec pids = processes_all();
    vec_each(pid, &pids) {
        struct process_status status;
        if (process_read_status(*pid, &status) && status.parent)
            add_holder(&holders->children, status.parent, (struct holder){*pid, status.killed_by});
    }
    vec_free(&pids);
}

const holder_vec *holders_children(struct holders *holders, uint32_t pid)
{
    read_children_once(holders);
    return find_holders(&holders->children, pid);
}

static void free_lists(struct map *lists)
{
    map_each(entry, lists)
        vec_free((holder_vec *)entry->pointer);
    map_free_with_values(lists);
}

void holders_free(struct holders *holders)
{
    free_lists(&holders->by_inode);
    free_lists(&holders->by_lock);
    free_lists(&holders->children);
    vec_free(&holders->files);
    socket_table_free(&holders->sockets);
}
