/* The hang monitor's decisions: which threads have stalled, and when their stacks are worth a snapshot. It
 * makes no system call and reads no clock. hang_monitor.c gives it a *sample* of each thread now and then.
 *
 * A thread has *stalled* if it has done one of these for the whole timeout:
 *
 * - slept in a futex without a time limit, and never been woken;
 * - *polled*: woken and slept again, always at the same depth of its stack;
 * - *spun*: run in a busy wait, in a child that a fork has left without some thread;
 * - stayed inside one fork, whatever it does there, since a fork handler may spin or poll;
 * - kept Python's GIL from another thread, without letting go once.
 *
 * A *signature* is a hash of which threads have stalled and since when. It is 0 if none has, and it changes
 * when there is something new to see. So a process that stays as it is costs one snapshot, not one a round.
 *
 * All times are in nanoseconds, and never go back. */
#pragma once

#include "base/map.h"
#include "model/model.h"

struct stall_rules {
    uint64_t timeout;
    uint64_t interval;     /* at which samples should come */
    bool notices_polling;  /* for when no probe tells of a fork: one snapshot shows if the thread is in one */
    bool follows_suspects; /* a suspect's stacks are read in every round, and not only when there is news */
};

enum spin_evidence {
    SPIN_RULED_OUT, /* the thread is not running, or its process lacks no thread */
    SPIN_NOT_SEEN,
    SPIN_SEEN, /* it is yielding, or is near a spin-wait instruction */
};

struct thread_sample {
    uint32_t tid;
    bool is_asleep;
    bool is_stopped; /* by a signal, a debugger or the freezer */
    bool is_cloning; /* it is inside the system call of a fork */
    bool is_main;
    enum wait_kind wait; /* as thread_wait_kind() gives it */
    bool is_timed;
    bool has_shared_futex; /* it waits on one that another process could wake */
    enum spin_evidence spin;
    uint64_t switches;      /* of context, so far */
    uint64_t children_mark; /* as in struct hw_thread */
    uint64_t sp;
};

typedef VEC(struct thread_sample) thread_sample_vec;

/* A GIL that one thread holds and another wants. It is all zeros if there is none. */
struct gil_sample {
    uint64_t address;
    uint64_t switches; /* how often it has changed hands */
    uint32_t holder;
    uint64_t excused; /* all of the holder's time so far that is not to count against it */
};

struct process_sample {
    uint64_t time;
    thread_sample_vec threads; /* all that it has */
    bool was_found_running;    /* so it may have entered a fork unseen */
    bool runs_python;
    struct gil_sample gil;
    bool has_lost_child; /* one has been killed */
};

/* For one process. A zeroed one is new. */
struct stalls {
    struct map threads; /* by tid */
    uint64_t signature;
    /* The same for threads that may be waiting for another process: see family_watch.h. */
    uint64_t family_signature;
    struct gil_sample gil;  /* the latest */
    uint64_t gil_held;      /* for how long its holder has been seen to keep it */
    bool may_gil_stay_held; /* no sample has shown yet that it changes hands */
    uint64_t sampled_at;
    bool has_had_sample;
    bool is_suspect; /* its latest snapshot could be a hang, and nothing has ruled that out since */
    uint64_t suspect_since;
};

enum snapshot_need {
    SNAPSHOT_NOT_NEEDED,
    SNAPSHOT_TO_LEARN, /* only to see what the threads are doing. Nothing is reported. */
    SNAPSHOT_TO_REPORT,
};

/* How often to take samples, for a timeout. */
uint64_t stalls_interval(uint64_t timeout, uint64_t longest);

/* Takes a sample, and returns what kind of snapshot is due. Threads that are not in it are forgotten. */
enum snapshot_need stalls_update(struct stalls *stalls, const struct stall_rules *rules,
                                 const struct process_sample *sample);
/* For each thread of a snapshot: fills in how long it has stalled, and marks it if it spins. From its stack,
 * we learn whether it is inside a fork. `is_asleep` and `switches` are as at the snapshot. */
void stalls_describe_thread(struct stalls *stalls, struct thread_view *view, bool is_asleep,
                            uint64_t switches, uint64_t now);
/* Says what the snapshot that was due has shown. */
void stalls_note_snapshot(struct stalls *stalls, bool may_be_hang, uint64_t now);
/* Whether it is a suspect, and has not been one for longer than any detector waits. */
bool stalls_may_become_hang(const struct stalls *stalls, const struct stall_rules *rules, uint64_t now);

/* Whether a thread keeps the GIL from another, and has not done so for longer than any detector waits. */
bool stalls_may_starve_of_gil(const struct stalls *stalls, const struct stall_rules *rules);

/* What probes see of a fork. */
void stalls_enter_fork(struct stalls *stalls, uint32_t tid, uint64_t now);
void stalls_leave_fork(struct stalls *stalls, uint32_t tid);

void stalls_free(struct stalls *stalls);
