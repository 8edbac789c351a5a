/* possible-hang for a distributed job. It is never a proved deadlock: a collective has a timeout, and the
 * rank outside may still come. */
#include "detect/detector.h"

#define GROUPS_WITH_STACKS 4

static void add_blocked(struct finding *finding, uint32_t pid, uint32_t tid, uint32_t stack,
                        enum wait_kind wait)
{
    struct thread_view thread = {.pid = pid, .tid = tid, .stack = stack, .wait = wait};
    finding_add_blocked(finding, &thread, &(event_vec){0}, 0);
}

/* The verdict stays the analysis's. */
void detect_stuck_job(struct analysis *analysis, const struct job_verdict *verdict)
{
    if (!verdict->is_stuck)
        return;
    /* A dead rank stands nowhere, so its finding is about the line where the others wait. */
    size_t first_alive = verdict->state == JOB_HAS_DEAD_RANK ? 1 : 0;
    const struct job_rank *cause = &verdict->groups.items[first_alive].first;
    struct finding *finding = finding_begin(analysis, NULL, FINDING_POSSIBLE_HANG,
                                            hash_combine(cause->seen.rank.place, verdict->state));
    if (!finding)
        return;
    finding->pid = cause->process.pid;
    finding->tid = cause->seen.tid;
    finding->process_name = cause->process.name;
    finding->hosts.items[0] = cause->process.host;
    finding->stacks[STACK_MAIN].stack = cause->seen.stack;
    for (size_t i = first_alive; i < MIN(verdict->groups.count, GROUPS_WITH_STACKS); i++) {
        const struct job_rank *rank = &verdict->groups.items[i].first;
        add_blocked(finding, rank->process.pid, rank->seen.tid, rank->seen.stack, rank->seen.rank.wait);
        if (rank->worker_pid)
            add_blocked(finding, rank->worker_pid, rank->worker_pid, rank->worker_stack, WAIT_NOTHING);
    }
    finding->facts.stuck_job = verdict;
    finding_publish(analysis, finding, FACTS_STUCK_JOB);
}
