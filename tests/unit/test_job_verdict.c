/* When a distributed job is called stuck, and which rank is named first. */
#include "detect/job_verdict.h"
#include "support.h"

#define HANG_TIMEOUT (10 * SECOND)
#define SIZE 4

/* Stand-ins for texts, which the verdict only compares. */
enum collective {
    OUTSIDE,
    ALL_REDUCE,
    BARRIER,
};

static struct job_rank sleeping_rank(uint32_t number, enum collective collective)
{
    return (struct job_rank){
        .process = {.host = 1 + number / 2, .pid = 100 + number},
        .seen = {.flags = RANK_HAS_SLEPT,
                 .rank = {.job = 7,
                          .watched = JOB_HANG_TIMEOUTS * HANG_TIMEOUT,
                          .place = 1000 + collective,
                          .id = {number, SIZE},
                          .collective = collective}},
    };
}

/* All wait in all_reduce but rank 2. */
static struct model job_with_odd_rank(enum collective collective)
{
    struct model model = {.hang_timeout = HANG_TIMEOUT};
    for (uint32_t number = 0; number < SIZE; number++)
        vec_push(&model.cluster.ranks, sleeping_rank(number, number == 2 ? collective : ALL_REDUCE));
    return model;
}

/* Frees the model's ranks. */
static void check_verdict(struct model *model, enum job_state state, bool is_stuck)
{
    job_verdict_vec verdicts = job_verdicts_of(model);
    assert_int_equal(verdicts.count, 1);
    vec_each(verdict, &verdicts) {
        assert_int_equal(verdict->state, state);
        assert_int_equal(verdict->is_stuck, is_stuck);
        if (is_stuck)
            assert_int_equal(verdict->groups.items[0].first.seen.rank.id.number, 2);
    }
    job_verdicts_free(&verdicts);
    cluster_free(&model->cluster);
}

TEST(the_rank_that_differs_from_the_rest_is_named)
{
    struct model model = job_with_odd_rank(OUTSIDE);
    check_verdict(&model, JOB_HAS_OUTSIDER, true);

    model = job_with_odd_rank(BARRIER);
    check_verdict(&model, JOB_HAS_DIFFERENT_COLLECTIVES, true);

    model = job_with_odd_rank(OUTSIDE);
    model.cluster.ranks.items[2].seen.flags = RANK_HAS_DIED;
    check_verdict(&model, JOB_HAS_DEAD_RANK, true);
}

TEST(a_rank_that_works_or_moves_is_only_slow)
{
    static const uint16_t signs_of_life[] = {RANK_IS_WORKING, RANK_HAS_MOVED};
    for (size_t i = 0; i < COUNT_OF(signs_of_life); i++) {
        struct model model = job_with_odd_rank(OUTSIDE);
        model.cluster.ranks.items[2].seen.flags = signs_of_life[i];
        check_verdict(&model, JOB_HAS_OUTSIDER, false);
    }
}

TEST(a_job_is_not_stuck_on_a_short_look_or_on_looks_far_apart)
{
    struct model model = job_with_odd_rank(OUTSIDE);
    model.cluster.ranks.items[0].seen.rank.watched = HANG_TIMEOUT;
    check_verdict(&model, JOB_HAS_OUTSIDER, false);

    model = job_with_odd_rank(OUTSIDE);
    model.cluster.ranks.items[2].seen_at = 3600 * SECOND;
    check_verdict(&model, JOB_HAS_OUTSIDER, false);
}

TEST(no_rank_is_accused_while_an_unseen_one_could_be_the_reason)
{
    struct model model = job_with_odd_rank(BARRIER);
    model.cluster.ranks.count--;
    check_verdict(&model, JOB_LACKS_RANKS, false);

    model = job_with_odd_rank(ALL_REDUCE);
    check_verdict(&model, JOB_ALL_WAIT, false);
}

TEST(two_jobs_that_look_like_one_get_no_verdict)
{
    struct model model = job_with_odd_rank(OUTSIDE);
    struct job_rank twin = sleeping_rank(2, ALL_REDUCE);
    twin.process.pid++;
    vec_push(&model.cluster.ranks, twin);
    check_verdict(&model, JOB_IS_AMBIGUOUS, false);
}
