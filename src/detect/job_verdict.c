#include "detect/job_verdict.h"

/* Ranks that were seen further apart may have stood in different steps of a healthy job. This allows for
 * clocks that differ, and for a loop over some hosts. */
#define LONGEST_TIME_BETWEEN_LOOKS (120 * SECOND)

typedef VEC(const struct job_rank *) rank_list;

static bool has_died(const struct job_rank *rank)
{
    return rank->seen.flags & RANK_HAS_DIED;
}

static bool is_waiting(const struct job_rank *rank)
{
    return rank->seen.rank.collective != 0;
}

/* Of several for one rank, the one that counts comes first: a live one, and then the latest. */
static int by_job_and_number(const void *left, const void *right)
{
    const struct job_rank *a = *(const struct job_rank *const *)left,
                          *b = *(const struct job_rank *const *)right;
    if (a->seen.rank.job != b->seen.rank.job)
        return COMPARE(a->seen.rank.job, b->seen.rank.job);
    if (a->seen.rank.id.size != b->seen.rank.id.size)
        return COMPARE(a->seen.rank.id.size, b->seen.rank.id.size);
    if (a->seen.rank.id.number != b->seen.rank.id.number)
        return COMPARE(a->seen.rank.id.number, b->seen.rank.id.number);
    if (has_died(a) != has_died(b))
        return COMPARE(has_died(a), has_died(b));
    return COMPARE(b->seen_at, a->seen_at);
}

static bool is_of_same_job(const struct job_rank *a, const struct job_rank *b)
{
    return a->seen.rank.job == b->seen.rank.job && a->seen.rank.id.size == b->seen.rank.id.size;
}

/* Appends one rank for each number. Returns false if two live processes have the same. */
static bool choose_ranks(const struct job_rank *const *sorted, size_t count, rank_list *chosen)
{
    bool is_unambiguous = true;
    for (size_t i = 0; i < count; i++) {
        const struct job_rank *rank = sorted[i];
        const struct job_rank *last = chosen->count ? chosen->items[chosen->count - 1] : NULL;
        if (!last || last->seen.rank.id.number != rank->seen.rank.id.number)
            vec_push(chosen, rank);
        else if (!has_died(rank) &&
                 (rank->process.host != last->process.host || rank->process.pid != last->process.pid))
            is_unambiguous = false;
    }
    return is_unambiguous;
}

static int likeliest_cause_first(const void *left, const void *right)
{
    const struct rank_group *a = left, *b = right;
    if (has_died(&a->first) != has_died(&b->first))
        return COMPARE(has_died(&b->first), has_died(&a->first));
    if (is_waiting(&a->first) != is_waiting(&b->first))
        return COMPARE(is_waiting(&a->first), is_waiting(&b->first));
    if (a->numbers.count != b->numbers.count)
        return COMPARE(a->numbers.count, b->numbers.count);
    return COMPARE(a->numbers.items[0], b->numbers.items[0]);
}

static void group_ranks(struct job_verdict *verdict, const rank_list *ranks)
{
    struct map group_numbers = {0}; /* an index in the groups, plus one */
    vec_each(entry, ranks) {
        const struct job_rank *rank = *entry;
        uint64_t key = has_died(rank) ? 0 : hash_combine(rank->seen.rank.place, rank->seen.rank.collective);
        struct map_entry *number = map_put(&group_numbers, key | 1);
        if (!number->value) {
            vec_push(&verdict->groups, (struct rank_group){.first = *rank, .is_on_one_host = true});
            number->value = verdict->groups.count;
        }
        assert(number->value <= verdict->groups.count && verdict->groups.items);
        struct rank_group *group = &verdict->groups.items[number->value - 1];
        vec_push(&group->numbers, rank->seen.rank.id.number);
        if (rank->process.host != group->first.process.host)
            group->is_on_one_host = false;
    }
    map_free(&group_numbers);
    vec_sort(&verdict->groups, likeliest_cause_first);
}

static void list_missing(struct job_verdict *verdict, const rank_list *ranks)
{
    size_t next = 0;
    for (uint32_t number = 0; number < verdict->size; number++) {
        if (next < ranks->count && ranks->items[next]->seen.rank.id.number == number)
            next++;
        else
            vec_push(&verdict->missing, number);
    }
}

/* An address is known if some connection to it has had its other end seen. */
static void list_unknown_peers(struct job_verdict *verdict, const struct cluster *cluster,
                               const struct job_rank *member)
{
    struct map known = {0};
    vec_each(end, &cluster->ends)
        if (end->peer && cluster_find_end(cluster, end->other_end))
            map_put(&known, end->peer)->value = true;
    vec_each(end, &cluster->ends) {
        bool is_of_job =
            end->rank_index && is_of_same_job(&cluster->ranks.items[end->rank_index - 1], member);
        if (!is_of_job || !end->peer || map_get(&known, end->peer))
            continue;
        map_put(&known, end->peer)->value = true;
        vec_push(&verdict->unknown_peers, end->peer);
    }
    map_free(&known);
}

/* What the ranks of a job have done while they were watched. */
struct activity_summary {
    size_t waiters, waiters_that_moved, waiters_that_slept;
    bool has_working_outsider, has_working_waiter;
    uint64_t shortest_watch, earliest_look, latest_look;
};

static struct activity_summary sum_up(const rank_list *ranks)
{
    struct activity_summary sum = {.shortest_watch = UINT64_MAX, .earliest_look = UINT64_MAX};
    vec_each(entry, ranks) {
        const struct job_rank *rank = *entry;
        uint16_t flags = rank->seen.flags;
        sum.shortest_watch = MIN(sum.shortest_watch, rank->seen.rank.watched);
        sum.earliest_look = MIN(sum.earliest_look, rank->seen_at);
        sum.latest_look = MAX(sum.latest_look, rank->seen_at);
        if (is_waiting(rank)) {
            sum.waiters++;
            sum.waiters_that_moved += (flags & RANK_HAS_MOVED) != 0;
            sum.waiters_that_slept += (flags & RANK_HAS_SLEPT) != 0;
            /* A waiter that has not slept may only have spun. */
            if (flags & RANK_HAS_SLEPT && flags & (RANK_IS_WORKING | RANK_IS_SENDING))
                sum.has_working_waiter = true;
        } else if (!has_died(rank) && flags & (RANK_IS_WORKING | RANK_HAS_MOVED)) {
            sum.has_working_outsider = true;
        }
    }
    return sum;
}

static enum job_state state_of(const struct job_verdict *verdict, const struct activity_summary *sum)
{
    const struct job_rank *first = &verdict->groups.items[0].first;
    if (!sum->waiters)
        return JOB_HAS_NO_WAITER;
    if (sum->waiters_that_moved == sum->waiters)
        return JOB_GOES_ON;
    if (has_died(first))
        return JOB_HAS_DEAD_RANK;
    if (!is_waiting(first))
        return JOB_HAS_OUTSIDER;
    if (verdict->missing.count)
        return JOB_LACKS_RANKS;
    return verdict->groups.count > 1 ? JOB_HAS_DIFFERENT_COLLECTIVES : JOB_ALL_WAIT;
}

static void judge(struct job_verdict *verdict, const rank_list *ranks, uint64_t hang_timeout)
{
    struct activity_summary sum = sum_up(ranks);
    verdict->state = state_of(verdict, &sum);
    verdict->watched = sum.shortest_watch;
    verdict->is_working = sum.has_working_outsider;
    if (verdict->state == JOB_HAS_DIFFERENT_COLLECTIVES || verdict->state == JOB_ALL_WAIT)
        verdict->is_working = sum.has_working_waiter;

    bool has_cause = verdict->state == JOB_HAS_DEAD_RANK || verdict->state == JOB_HAS_OUTSIDER ||
                     verdict->state == JOB_HAS_DIFFERENT_COLLECTIVES;
    bool has_stood_still = !verdict->is_working && sum.waiters_that_slept == sum.waiters &&
                           sum.shortest_watch / JOB_HANG_TIMEOUTS >= hang_timeout;
    bool is_one_moment = sum.latest_look - sum.earliest_look <= LONGEST_TIME_BETWEEN_LOOKS;
    verdict->is_stuck = has_cause && has_stood_still && is_one_moment;
}

static struct job_verdict verdict_of(const struct model *model, const struct job_rank *const *sorted,
                                     size_t count)
{
    rank_list ranks = {0};
    bool is_unambiguous = choose_ranks(sorted, count, &ranks);
    struct job_verdict verdict = {.size = sorted[0]->seen.rank.id.size, .seen = (uint32_t)ranks.count};
    if (is_unambiguous) {
        group_ranks(&verdict, &ranks);
        list_missing(&verdict, &ranks);
        judge(&verdict, &ranks, model->hang_timeout);
    }
    if (verdict.state == JOB_LACKS_RANKS)
        list_unknown_peers(&verdict, &model->cluster, sorted[0]);
    vec_free(&ranks);
    return verdict;
}

job_verdict_vec job_verdicts_of(const struct model *model)
{
    rank_list sorted = {0};
    vec_each(rank, &model->cluster.ranks)
        vec_push(&sorted, rank);
    vec_sort(&sorted, by_job_and_number);
    job_verdict_vec verdicts = {0};
    for (size_t start = 0, end = 0; start < sorted.count && verdicts.count < MAX_JUDGED_JOBS; start = end) {
        while (end < sorted.count && is_of_same_job(sorted.items[start], sorted.items[end]))
            end++;
        vec_push(&verdicts, verdict_of(model, &sorted.items[start], end - start));
    }
    vec_free(&sorted);
    return verdicts;
}

void job_verdict_free(struct job_verdict *verdict)
{
    vec_each(group, &verdict->groups)
        vec_free(&group->numbers);
    vec_free(&verdict->groups);
    vec_free(&verdict->missing);
    vec_free(&verdict->unknown_peers);
}

void job_verdicts_free(job_verdict_vec *verdicts)
{
    vec_each(verdict, verdicts)
        job_verdict_free(verdict);
    vec_free(verdicts);
}
