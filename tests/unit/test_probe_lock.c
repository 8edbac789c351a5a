#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "probe/probe_lock.h"
#include "support.h"

static const char *const lock_files[] = {"uprobe_profile", "uprobe_events"};

static bool is_gate_open(const struct probe_lock *newcomer)
{
    return !flock(newcomer->gate, LOCK_EX | LOCK_NB) && !flock(newcomer->gate, LOCK_UN);
}

/* Any directory with these two files can stand in for tracefs. */
TEST(new_tracers_wait_until_every_pending_removal_is_done)
{
    char path[] = "/tmp/heapwarden-lock-XXXXXX";
    assert_non_null(mkdtemp(path));
    int directory = open(path, O_PATH);
    if (directory < 0)
        abort();
    for (size_t i = 0; i < COUNT_OF(lock_files); i++)
        close(openat(directory, lock_files[i], O_CREAT | O_WRONLY, 0600));
    struct probe_lock first = probe_lock_open(directory);
    struct probe_lock second = probe_lock_open(directory);
    struct probe_lock newcomer = probe_lock_open(directory);

    probe_lock_begin_removal(&first);
    probe_lock_begin_removal(&second);
    assert_false(is_gate_open(&newcomer));
    probe_lock_close(&first);
    assert_false(is_gate_open(&newcomer));
    probe_lock_close(&second);
    assert_true(is_gate_open(&newcomer));

    probe_lock_close(&newcomer);
    for (size_t i = 0; i < COUNT_OF(lock_files); i++)
        unlinkat(directory, lock_files[i], 0);
    close(directory);
    rmdir(path);
}
