#include "fleet/budget.h"
#include "fleet/escalation_policy.h"
#include "support.h"

enum {
    PROGRAM = 7
};

static const struct escalation_limits limits = {
    .instances = 3, .time = 100 * SECOND, .cooldown = 50 * SECOND, .cost = 1000 * EVENT_COST};

TEST(an_escalation_ends_once_its_instances_are_done)
{
    struct escalation_policy policy = {0};
    struct escalation_slot *slot = escalation_policy_begin(&policy, &limits, PROGRAM, 0);
    assert_ptr_equal(escalation_policy_find(&policy, PROGRAM), slot);
    slot->instances_sent = 2;
    assert_true(escalation_wants_instance(slot, &limits));
    assert_int_equal(escalation_check_end(slot, &limits, SECOND), ESCALATION_GOES_ON);

    slot->instances_sent = 3;
    slot->progress.is_busy = true;
    assert_false(escalation_wants_instance(slot, &limits));
    assert_int_equal(escalation_check_end(slot, &limits, SECOND), ESCALATION_GOES_ON);
    slot->progress.is_busy = false;
    assert_int_equal(escalation_check_end(slot, &limits, SECOND), ESCALATION_INSTANCES_DONE);
    escalation_policy_free(&policy);
}

TEST(a_missed_instance_does_not_count)
{
    struct escalation_slot slot = {
        .key = PROGRAM, .deadline = SECOND, .instances_sent = 3, .progress.missed = 1};
    assert_int_equal(escalation_instance_count(&slot), 2);
    assert_true(escalation_wants_instance(&slot, &limits));
    assert_int_equal(escalation_check_end(&slot, &limits, 0), ESCALATION_GOES_ON);
}

TEST(cost_and_time_end_an_escalation_that_is_tracing)
{
    struct escalation_policy policy = {0};
    struct escalation_slot *slot = escalation_policy_begin(&policy, &limits, PROGRAM, 5 * SECOND);
    slot->instances_sent = 1;
    slot->progress = (struct escalation_progress){.events = 999, .is_busy = true};
    assert_int_equal(escalation_check_end(slot, &limits, 105 * SECOND - 1), ESCALATION_GOES_ON);
    assert_int_equal(escalation_check_end(slot, &limits, 105 * SECOND), ESCALATION_TIME_OVER);
    slot->progress.events++;
    assert_int_equal(escalation_check_end(slot, &limits, 6 * SECOND), ESCALATION_COST_REACHED);
    escalation_policy_free(&policy);
}

TEST(a_program_is_escalated_again_after_its_cooldown_and_keeps_its_guard)
{
    struct escalation_policy policy = {0};
    struct escalation_slot *slot = escalation_policy_begin(&policy, &limits, PROGRAM, 0);
    slot->instances_sent = 3;
    vec_push(&slot->guard, must_copy("--guard=make"));
    escalation_policy_end(&policy, slot, 10 * SECOND);
    assert_null(escalation_policy_find(&policy, PROGRAM));
    assert_null(escalation_policy_begin(&policy, &limits, PROGRAM, 60 * SECOND - 1));
    assert_int_equal(escalation_policy_begin(&policy, &limits, PROGRAM + 1, 11 * SECOND)->guard.count, 0);

    slot = escalation_policy_begin(&policy, &limits, PROGRAM, 60 * SECOND);
    assert_non_null(slot);
    assert_int_equal(escalation_instance_count(slot), 0);
    assert_string_equal(slot->guard.items[0], "--guard=make");
    escalation_policy_free(&policy);
}

TEST(no_escalation_begins_without_instances_or_a_free_slot)
{
    struct escalation_policy policy = {0};
    assert_null(escalation_policy_begin(&policy, &(struct escalation_limits){.time = SECOND}, PROGRAM, 0));
    for (uint64_t key = 1; key <= MAX_ESCALATIONS; key++)
        assert_non_null(escalation_policy_begin(&policy, &limits, key, 0));
    assert_null(escalation_policy_begin(&policy, &limits, PROGRAM, 0));
    /* Having been refused starts no cooldown. */
    escalation_policy_end(&policy, escalation_policy_find(&policy, 2), 0);
    assert_non_null(escalation_policy_begin(&policy, &limits, PROGRAM, 0));
    escalation_policy_free(&policy);
}

TEST(the_memory_of_ended_escalations_is_bounded)
{
    struct escalation_policy policy = {0};
    for (uint64_t key = 1; key <= 5000; key++) {
        struct escalation_slot *slot = escalation_policy_begin(&policy, &limits, key, 0);
        vec_push(&slot->guard, must_copy("--guard=make"));
        escalation_policy_end(&policy, slot, 0);
        assert_in_range(policy.ended.count, 1, 1000);
    }
    escalation_policy_free(&policy);
}
