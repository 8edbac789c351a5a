#include "maps.h"
#include "probe/known_stacks.h"
#include "support.h"

#define ENOUGH_FOR_ANY_SIZE (2 * HW_KNOWN_STACK_BUCKETS * HW_KNOWN_STACK_WAYS)

static uint32_t buckets_after(uint32_t stacks, uint64_t repeated_percent)
{
    struct known_stacks table = {.buckets = HW_FIRST_KNOWN_STACK_BUCKETS};
    uint64_t seed = 5;
    for (uint32_t i = 0; i < stacks; i++) {
        uint32_t before = table.buckets;
        bool has_grown = known_stacks_count(&table, random_below(&seed, 100) < repeated_percent);
        assert_int_equal(has_grown, table.buckets != before);
        /* BPF picks a bucket with a mask. */
        assert_int_equal(table.buckets & (table.buckets - 1), 0);
    }
    return table.buckets;
}

TEST(the_table_of_known_stacks_stays_small_while_few_come_twice)
{
    assert_int_equal(buckets_after(ENOUGH_FOR_ANY_SIZE, 20), HW_FIRST_KNOWN_STACK_BUCKETS);
    assert_int_equal(buckets_after(HW_FIRST_KNOWN_STACK_BUCKETS, 100), HW_FIRST_KNOWN_STACK_BUCKETS);
}

TEST(the_table_of_known_stacks_grows_to_its_map_and_no_further)
{
    assert_int_equal(buckets_after(ENOUGH_FOR_ANY_SIZE, 30), HW_KNOWN_STACK_BUCKETS);
}
