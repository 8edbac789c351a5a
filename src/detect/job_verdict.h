/* One verdict for a distributed job, from what `inspect` has seen of its ranks on one host or on many.
 *
 * A rank *waits* if it is in a collective, and is *outside* otherwise. A verdict always says who is where. It
 * calls the job *stuck* only if nothing has moved for JOB_HANG_TIMEOUTS, and the ranks that were not seen
 * could not be the reason. */
#pragma once

#include "model/model.h"

/* The first that applies. */
enum job_state {
    JOB_IS_AMBIGUOUS, /* two processes have one rank, so there are several jobs that cannot be told apart */
    JOB_HAS_NO_WAITER,
    JOB_GOES_ON, /* every rank that waits has moved meanwhile */
    JOB_HAS_DEAD_RANK,
    JOB_HAS_OUTSIDER,
    JOB_LACKS_RANKS,
    JOB_HAS_DIFFERENT_COLLECTIVES, /* or the same one at different lines */
    JOB_ALL_WAIT,
    JOB_STATES,
};

/* Ranks that stand at the same line, in the same collective or in none. */
struct rank_group {
    struct job_rank first;
    u32_vec numbers; /* in order */
    bool is_on_one_host;
};

struct job_verdict {
    enum job_state state;
    uint32_t size, seen; /* how many ranks it has, and how many of those were found */
    /* Those most likely to be the cause come first: the dead, then those outside, and smaller before larger.
     */
    VEC(struct rank_group) groups;
    u32_vec missing;       /* the numbers of the ranks that were not found, in order */
    u32_vec unknown_peers; /* texts: addresses that ranks are connected to, and that no session was at */
    uint64_t watched;      /* the shortest time for which a rank was */
    bool is_working;       /* something is still being done, so the job may only be slow */
    bool is_stuck;
};

typedef VEC(struct job_verdict) job_verdict_vec;

/* Each job costs memory by its size, which a process can choose. */
#define MAX_JUDGED_JOBS 64

/* One for each job that the model has a rank of. */
job_verdict_vec job_verdicts_of(const struct model *model);
void job_verdict_free(struct job_verdict *verdict);
void job_verdicts_free(job_verdict_vec *verdicts);
