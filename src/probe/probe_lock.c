#include "probe/probe_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/files.h"

/* A claim lasts this long after it was last asked for, but no longer than LONGEST_CLAIM in all. */
#define CLAIM_LENGTH (2 * SECOND)
#define LONGEST_CLAIM (8 * SECOND)
/* A stopped tracer keeps its claim, so a cleanup helper gives up waiting after this. */
#define LONGEST_WAIT (12 * SECOND)
/* A new tracer must outwait that, and the removals that follow. If it began among them, its first pause would
 * hold them up until it timed out, and make the next new tracer give up too. */
#define LONGEST_WAIT_AT_START (30 * SECOND)
#define POLL_INTERVAL (2 * MILLISECOND)

/* Every mount of tracefs has the same inodes, and only root can open these. */
struct probe_lock probe_lock_open(int tracefs)
{
    return (struct probe_lock){.gate = openat(tracefs, "uprobe_profile", O_RDONLY | O_CLOEXEC),
                               .lock = openat(tracefs, "uprobe_events", O_RDONLY | O_CLOEXEC)};
}

void probe_lock_close(struct probe_lock *probe_lock)
{
    file_close(probe_lock->lock);
    file_close(probe_lock->gate);
    *probe_lock = (struct probe_lock){.gate = -1, .lock = -1};
}

/* Tries until the deadline, and at least once. flock() itself has no timeout. Returns false if time
 * ran out. */
static bool lock_until(int fd, int operation, uint64_t deadline)
{
    if (fd < 0)
        return true;
    while (flock(fd, operation | LOCK_NB) != 0) {
        if (clock_now() >= deadline)
            return false;
        clock_sleep(POLL_INTERVAL);
    }
    return true;
}

static bool take_shared_lock(const struct probe_lock *probe_lock, bool may_wait)
{
    if (!may_wait)
        return lock_until(probe_lock->lock, LOCK_SH, 0);
    uint64_t deadline = clock_now() + LONGEST_WAIT_AT_START;
    lock_until(probe_lock->gate, LOCK_EX, deadline);
    bool is_taken = lock_until(probe_lock->lock, LOCK_SH, deadline);
    flock(probe_lock->gate, LOCK_UN);
    return is_taken;
}

void probe_lock_claim(struct probe_lock *probe_lock, bool may_wait)
{
    if (!probe_lock->claimed_at) {
        if (!take_shared_lock(probe_lock, may_wait))
            return;
        probe_lock->claimed_at = clock_now();
    }
    probe_lock->claimed_until = MIN(clock_now() + CLAIM_LENGTH, probe_lock->claimed_at + LONGEST_CLAIM);
}

void probe_lock_expire(struct probe_lock *probe_lock)
{
    if (!probe_lock->claimed_at || clock_now() < probe_lock->claimed_until)
        return;
    flock(probe_lock->lock, LOCK_UN);
    probe_lock->claimed_at = 0;
    probe_lock->claimed_until = 0;
}

void probe_lock_begin_removal(const struct probe_lock *probe_lock)
{
    uint64_t deadline = clock_now() + LONGEST_WAIT;
    lock_until(probe_lock->gate, LOCK_SH, deadline);
    /* Getting the lock shows that all claims have ended. It is not kept, so that removals can run side by
     * side. */
    lock_until(probe_lock->lock, LOCK_EX, deadline);
    flock(probe_lock->lock, LOCK_UN);
}
