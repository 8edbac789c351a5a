#include "fleet/budget.h"

#include <assert.h>

/* What a window costs apart from its events: setting and clearing the breakpoints, and the events that come
 * while the worker detaches. */
#define WINDOW_FIXED_COST (2 * MILLISECOND)
/* With less credit a window would be mostly that. */
#define LEAST_CREDIT_FOR_WINDOW (20 * MILLISECOND)
/* Credit must not add up to a stall that the process's users would notice. */
#define MAX_CREDIT (200 * MILLISECOND)

struct account {
    uint64_t start_time, cpu_time; /* as at the last update */
    int64_t credit;                /* negative for a debt */
    uint64_t last_turn;            /* its number; 0 before the first */
    uint64_t waiting_since;        /* its last turn, or the opening of the account */
    bool is_exempt;
};

void budget_free(struct budget *budget)
{
    map_free_with_values(&budget->accounts);
}

/* Takes the process's account out of the map, or opens one. */
static struct account *take_account(struct map *accounts, const struct cpu_use *use, uint64_t now)
{
    struct account *account = map_get_pointer(accounts, use->pid);
    map_remove(accounts, use->pid);
    if (account && account->start_time == use->start_time)
        return account;
    free(account);
    account = must_alloc(sizeof(*account));
    *account =
        (struct account){.start_time = use->start_time, .cpu_time = use->cpu_time, .waiting_since = now};
    return account;
}

static void add_credit(struct account *account, double share, uint64_t cpu_time)
{
    /* It is signed, since the sum over a process's threads can be off while one of them exits. */
    int64_t used = (int64_t)(cpu_time - account->cpu_time);
    int64_t earned = (int64_t)(share * (double)used);
    account->credit = MIN(account->credit + earned, (int64_t)MAX_CREDIT);
    account->cpu_time = cpu_time;
}

void budget_update(struct budget *budget, uint64_t now, const struct cpu_use *uses, size_t count)
{
    struct map present = {0};
    for (size_t i = 0; i < count; i++) {
        struct account *account = take_account(&budget->accounts, &uses[i], now);
        add_credit(account, budget->share, uses[i].cpu_time);
        struct map_entry *entry = map_put(&present, uses[i].pid);
        /* There is one only if the PID was listed twice. */
        free(entry->pointer);
        entry->pointer = account;
    }
    map_free_with_values(&budget->accounts);
    budget->accounts = present;
}

static bool can_afford_window(const struct account *account)
{
    return !account->is_exempt && account->credit >= (int64_t)LEAST_CREDIT_FOR_WINDOW;
}

uint32_t budget_choose(struct budget *budget, uint64_t now, struct turn *turn)
{
    struct account *chosen = NULL;
    uint32_t pid = 0;
    map_each(entry, &budget->accounts) {
        struct account *account = entry->pointer;
        bool has_waited_longer = !chosen || account->last_turn < chosen->last_turn;
        if (can_afford_window(account) && has_waited_longer) {
            chosen = account;
            pid = (uint32_t)entry->key;
        }
    }
    if (!chosen)
        return 0;
    uint64_t credit_for_events = (uint64_t)chosen->credit - WINDOW_FIXED_COST;
    *turn = (struct turn){.events = credit_for_events / EVENT_COST, .period = now - chosen->waiting_since};
    chosen->last_turn = ++budget->turns;
    chosen->waiting_since = now;
    return pid;
}

void budget_exempt(struct budget *budget, uint32_t pid)
{
    struct account *account = map_get_pointer(&budget->accounts, pid);
    assert(account);
    account->is_exempt = true;
    account->last_turn = 0;
}

uint64_t budget_charge(struct budget *budget, uint32_t pid, uint64_t events)
{
    struct account *account = map_get_pointer(&budget->accounts, pid);
    uint64_t cost = WINDOW_FIXED_COST + events * EVENT_COST;
    /* The cost will show up as CPU time of the process, so the credit which that earns is charged too. */
    if (account)
        account->credit -= (int64_t)((double)cost * (1 + budget->share));
    return cost;
}

size_t budget_sampled_count(const struct budget *budget)
{
    size_t count = 0;
    map_each(entry, &budget->accounts) {
        const struct account *account = entry->pointer;
        if (account->last_turn)
            count++;
    }
    return count;
}
