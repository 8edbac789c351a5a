#include <string.h>

#include "support.h"

enum {
    SLOTS = 4000,
    SLOT_SIZE = 48
};

static void change_at_random(struct ledger *ledger, uint32_t *expected, uint64_t *seed)
{
    uint64_t slot = random_below(seed, SLOTS), address = HEAP + slot * SLOT_SIZE;
    const struct block *block = ledger_find(ledger, address);
    bool is_new;
    assert_int_equal(block ? block->stack : 0, expected[slot]);
    expected[slot] = (uint32_t)random_below(seed, 3);
    if (expected[slot])
        ledger_put(ledger, address, &is_new)->stack = expected[slot];
    else
        ledger_remove(ledger, address);
}

TEST(a_forked_ledger_and_its_parent_change_apart)
{
    static uint32_t expected[2][SLOTS];
    struct ledger ledgers[2] = {0};
    uint64_t seed = 2;
    for (int step = 0; step < 100000; step++) {
        uint64_t side = random_below(&seed, 2);
        if (step % 10000 == 0) {
            ledger_clear(&ledgers[!side]);
            ledger_fork(&ledgers[!side], &ledgers[side]);
            memcpy(expected[!side], expected[side], sizeof(expected[0]));
        }
        change_at_random(&ledgers[side], expected[side], &seed);
    }
    ledger_clear(&ledgers[0]);
    ledger_clear(&ledgers[1]);
}

TEST(the_container_is_found_at_any_distance)
{
    for (uint64_t size = 17; size < 1ULL << 34; size = size * 3 / 2) {
        struct bench bench = bench_open(true);
        const struct ledger *ledger = &model_process(bench.analysis->model, PID)->space->heap.ledger;
        bench_alloc(&bench, HEAP - 16, size);
        assert_int_equal(ledger_find_container(ledger, HEAP - 16 + size - 1).address, HEAP - 16);
        assert_null(ledger_find_container(ledger, HEAP - 16 + size).block);
        bench_free(&bench, HEAP - 16);
        assert_null(ledger_find_container(ledger, HEAP - 16 + size - 1).block);
        bench_close(&bench);
    }
}

TEST(the_stacks_shares_add_up_to_the_peak)
{
    struct profile profile = {0};
    uint64_t seed = 3, sizes[200] = {0}, live = 0, peak = 0, shares = 0;
    for (int step = 0; step < 20000; step++) {
        uint32_t slot = (uint32_t)random_below(&seed, COUNT_OF(sizes));
        if (sizes[slot])
            profile_remove(&profile, slot % 17, sizes[slot], BLOCK_FREED);
        live -= sizes[slot];
        sizes[slot] = sizes[slot] ? 0 : 1 + random_below(&seed, 1000);
        if (sizes[slot])
            profile_add(&profile, slot % 17, sizes[slot], 0);
        live += sizes[slot];
        peak = MAX(peak, live);
    }
    vec_each(site, &profile.sites)
        shares += profile_bytes_at_peak(&profile, site);
    assert_true(profile.peak_bytes == peak && shares == peak && profile.live.bytes == live);
    profile_free(&profile);
}

TEST(a_million_distinct_stacks_keep_their_numbers)
{
    struct catalog *catalog = catalog_new();
    for (int pass = 0; pass < 2; pass++)
        for (uint32_t i = 0; i < 1000000; i++)
            assert_int_equal(catalog_add_call(catalog, i / 2, 1 + i % 2), i + 1);
    catalog_free(catalog);
}
