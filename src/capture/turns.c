#include "capture/turns.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/files.h"

#define CLAIM_LENGTH (2 * SECOND)
#define LONGEST_CLAIM (8 * SECOND)
#define LONGEST_WAIT (12 * SECOND)

/* Every mount of tracefs has the same inodes, and only root can open these. */
struct turns turns_open(int tracefs)
{
    return (struct turns){.gate = openat(tracefs, "uprobe_profile", O_RDONLY | O_CLOEXEC),
                          .lock = openat(tracefs, "uprobe_events", O_RDONLY | O_CLOEXEC)};
}

void turns_close(struct turns *turns)
{
    file_close(turns->lock);
    file_close(turns->gate);
    *turns = (struct turns){.gate = -1, .lock = -1};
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

void turns_claim(struct turns *turns, bool may_wait)
{
    if (!turns->claimed_at) {
        uint64_t deadline = may_wait ? clock_now() + LONGEST_WAIT : 0;
        if (may_wait)
            lock_by(turns->gate, LOCK_EX, deadline);
        turns->claimed_at = lock_by(turns->lock, LOCK_SH, deadline) ? clock_now() : 0;
        flock(turns->gate, LOCK_UN);
    }
    turns->claimed_until =
        turns->claimed_at ? MIN(clock_now() + CLAIM_LENGTH, turns->claimed_at + LONGEST_CLAIM) : 0;
}

void turns_expire(struct turns *turns)
{
    if (turns->claimed_at && clock_now() >= turns->claimed_until) {
        flock(turns->lock, LOCK_UN);
        turns->claimed_at = turns->claimed_until = 0;
    }
}

void turns_take_exclusive(const struct turns *turns)
{
    uint64_t deadline = clock_now() + LONGEST_WAIT;
    lock_by(turns->gate, LOCK_EX, deadline);
    lock_by(turns->lock, LOCK_EX, deadline);
    flock(turns->gate, LOCK_UN);
}
