#include "probe/probe_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/files.h"

#define CLAIM_LENGTH (2 * SECOND)
#define LONGEST_CLAIM (8 * SECOND)
/* A stopped tracer keeps its claim, so a cleanup helper gives up waiting after this. */
#define LONGEST_WAIT (12 * SECOND)
/* A new tracer must outwait that, and the removals that follow. If it began among them, its first pause would
 * hold them up until it timed out, and make the next new tracer give up too. */
#define LONGEST_WAIT_AT_START (30 * SECOND)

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

static bool lock_by(int fd, int operation, uint64_t deadline)
{
    while (fd >= 0 && flock(fd, operation | LOCK_NB)) {
        if (clock_now() >= deadline)
            return false;
        clock_sleep(2 * MILLISECOND);
    }
    return true;
}

void probe_lock_claim(struct probe_lock *probe_lock, bool may_wait)
{
    if (!probe_lock->claimed_at) {
        uint64_t deadline = may_wait ? clock_now() + LONGEST_WAIT_AT_START : 0;
        if (may_wait)
            lock_by(probe_lock->gate, LOCK_EX, deadline);
        probe_lock->claimed_at = lock_by(probe_lock->lock, LOCK_SH, deadline) ? clock_now() : 0;
        flock(probe_lock->gate, LOCK_UN);
    }
    probe_lock->claimed_until =
        probe_lock->claimed_at ? MIN(clock_now() + CLAIM_LENGTH, probe_lock->claimed_at + LONGEST_CLAIM) : 0;
}

void probe_lock_expire(struct probe_lock *probe_lock)
{
    if (probe_lock->claimed_at && clock_now() >= probe_lock->claimed_until) {
        flock(probe_lock->lock, LOCK_UN);
        probe_lock->claimed_at = probe_lock->claimed_until = 0;
    }
}

void probe_lock_begin_removal(const struct probe_lock *probe_lock)
{
    uint64_t deadline = clock_now() + LONGEST_WAIT;
    lock_by(probe_lock->gate, LOCK_SH, deadline);
    lock_by(probe_lock->lock, LOCK_EX, deadline);
    flock(probe_lock->lock, LOCK_UN);
}
