#include "fleet/escalation_policy.h"

#include <assert.h>

#include "fleet/budget.h"

/* Beyond this all are forgotten, which at worst lets a program be escalated again early. */
#define MAX_ENDED 1000

struct ended_escalation {
    uint64_t ended_at;
    string_vec guard;
};

static void forget_ended(struct escalation_policy *policy)
{
    map_each(entry, &policy->ended) {
        struct ended_escalation *ended = entry->pointer;
        string_vec_free(&ended->guard);
    }
    map_free_with_values(&policy->ended);
}

void escalation_policy_free(struct escalation_policy *policy)
{
    for (size_t i = 0; i < MAX_ESCALATIONS; i++)
        string_vec_free(&policy->slots[i].guard);
    forget_ended(policy);
}

static struct escalation_slot *slot_with_key(struct escalation_policy *policy, uint64_t key)
{
    for (size_t i = 0; i < MAX_ESCALATIONS; i++)
        if (policy->slots[i].key == key)
            return &policy->slots[i];
    return NULL;
}

struct escalation_slot *escalation_policy_find(struct escalation_policy *policy, uint64_t key)
{
    assert(key != 0);
    return slot_with_key(policy, key);
}

struct escalation_slot *escalation_policy_begin(struct escalation_policy *policy,
                                                const struct escalation_limits *limits, uint64_t key,
                                                uint64_t now)
{
    assert(!escalation_policy_find(policy, key));
    struct ended_escalation *previous = map_get_pointer(&policy->ended, key);
    bool is_in_cooldown = previous && now - previous->ended_at < limits->cooldown;
    struct escalation_slot *slot = slot_with_key(policy, 0);
    if (!limits->instances || is_in_cooldown || !slot)
        return NULL;

    *slot = (struct escalation_slot){.key = key, .deadline = now + limits->time};
    if (previous) {
        slot->guard = previous->guard;
        previous->guard = (string_vec){0};
    }
    return slot;
}

void escalation_policy_end(struct escalation_policy *policy, struct escalation_slot *slot, uint64_t now)
{
    assert(slot->key != 0);
    if (policy->ended.count >= MAX_ENDED)
        forget_ended(policy);
    struct map_entry *entry = map_put(&policy->ended, slot->key);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct ended_escalation));
    struct ended_escalation *ended = entry->pointer;
    /* The slot took the earlier guard when it began. */
    assert(ended->guard.count == 0);
    *ended = (struct ended_escalation){.ended_at = now, .guard = slot->guard};
    *slot = (struct escalation_slot){0};
}

uint32_t escalation_instance_count(const struct escalation_slot *slot)
{
    assert(slot->progress.missed <= slot->instances_sent);
    return slot->instances_sent - (uint32_t)slot->progress.missed;
}

bool escalation_wants_instance(const struct escalation_slot *slot, const struct escalation_limits *limits)
{
    return escalation_instance_count(slot) < limits->instances;
}

enum escalation_end escalation_check_end(const struct escalation_slot *slot,
                                         const struct escalation_limits *limits, uint64_t now)
{
    if (slot->progress.events * EVENT_COST >= limits->cost)
        return ESCALATION_COST_REACHED;
    if (now >= slot->deadline)
        return ESCALATION_TIME_OVER;
    if (!slot->progress.is_busy && !escalation_wants_instance(slot, limits))
        return ESCALATION_INSTANCES_DONE;
    return ESCALATION_GOES_ON;
}
