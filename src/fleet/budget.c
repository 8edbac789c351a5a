#include "fleet/budget.h"

/* Setting and clearing the breakpoints, and the events that come while we detach. */
#define WINDOW_COST (2 * MILLISECOND)
#define LEAST_WINDOW (20 * MILLISECOND)
/* Savings must not add up to a stall that the process's users would notice. */
#define MOST_SAVED (200 * MILLISECOND)

struct account {
    uint64_t start_time, cpu_time;
    int64_t credit;
    uint64_t last_turn, waiting_since;
    bool is_exempt;
};

void budget_free(struct budget *budget)
{
    map_free_with_values(&budget->accounts);
}

void budget_update(struct budget *budget, uint64_t now, const struct cpu_use *uses, size_t count)
{
    struct map accounts = {0};
    for (const struct cpu_use *use = uses; use && use < uses + count; use++) {
        struct account *account = map_get_pointer(&budget->accounts, use->pid);
        map_remove(&budget->accounts, use->pid);
        if (!account || account->start_time != use->start_time) {
            free(account);
            account = must_alloc(sizeof(*account));
            *account = (struct account){
                .start_time = use->start_time, .cpu_time = use->cpu_time, .waiting_since = now};
        }
        int64_t earned = (int64_t)(budget->share * (double)(int64_t)(use->cpu_time - account->cpu_time));
        account->credit = MIN(account->credit + earned, (int64_t)MOST_SAVED);
        account->cpu_time = use->cpu_time;
        free(map_get_pointer(&accounts, use->pid));
        map_put(&accounts, use->pid)->pointer = account;
    }
    budget_free(budget);
    budget->accounts = accounts;
}

uint32_t budget_choose(struct budget *budget, uint64_t now, struct turn *turn)
{
    struct account *chosen = NULL;
    uint32_t pid = 0;
    map_each(entry, &budget->accounts) {
        struct account *account = entry->pointer;
        if (!account->is_exempt && account->credit >= (int64_t)LEAST_WINDOW &&
            (!chosen || account->last_turn < chosen->last_turn)) {
            chosen = account;
            pid = (uint32_t)entry->key;
        }
    }
    if (chosen) {
        chosen->last_turn = ++budget->turns;
        *turn =
            (struct turn){((uint64_t)chosen->credit - WINDOW_COST) / EVENT_COST, now - chosen->waiting_since};
        chosen->waiting_since = now;
    }
    return pid;
}

void budget_exempt(struct budget *budget, uint32_t pid)
{
    struct account *account = map_get_pointer(&budget->accounts, pid);
    account->is_exempt = true;
    account->last_turn = 0;
}

uint64_t budget_charge(struct budget *budget, uint32_t pid, uint64_t events)
{
    struct account *account = map_get_pointer(&budget->accounts, pid);
    uint64_t cost = WINDOW_COST + events * EVENT_COST;
    /* The cost shows up as CPU time too, which must earn nothing. */
    if (account)
        account->credit -= (int64_t)((double)cost * (1 + budget->share));
    return cost;
}

size_t budget_sampled_count(const struct budget *budget)
{
    size_t count = 0;
    map_each(entry, &budget->accounts)
        count += ((const struct account *)entry->pointer)->last_turn != 0;
    return count;
}
