#include "fleet/budget.h"
#include "support.h"

TEST(windows_stay_within_the_budget_even_if_each_overruns)
{
    struct budget budget = {.share = 0.01};
    struct cpu_use uses[] = {{.pid = 1}, {.pid = 2}, {.pid = 3}};
    uint64_t seed = 11, spent[4] = {0};
    struct turn turn;
    for (int second = 0; second < 5000; second++) {
        uses[0].cpu_time += SECOND;
        uses[1].cpu_time += SECOND / 10;
        budget_update(&budget, second * SECOND, uses, COUNT_OF(uses));
        uint32_t pid = budget_choose(&budget, second * SECOND, &turn);
        if (pid)
            spent[pid] += budget_charge(&budget, pid, turn.events * (1 + random_below(&seed, 4)));
    }
    assert_in_range(spent[1], 48 * SECOND, 51 * SECOND);
    assert_in_range(spent[2], 48 * SECOND / 10, 51 * SECOND / 10);
    assert_true(!spent[3] && budget_sampled_count(&budget) == 2);
    budget_free(&budget);
}
