#include "examine/memory/page_owners.h"
#include "support.h"

#define START (1ULL << 30)
#define SIZE (64ULL * HW_PAGE)

enum {
    NEIGHBOUR = 1,
    POPULATOR
};

/* One area, all of which is resident. The target's source is its size. */
static struct area_list measure_areas(struct target *target)
{
    uint64_t size = *(const uint64_t *)target->source;
    struct area_list list = {0};
    vec_push(&list.areas,
             (struct memory_area){.start = START, .end = START + size, .resident = size, .path = ""});
    return list;
}

static struct area_list list_areas(const struct target *target)
{
    return measure_areas((struct target *)target);
}

static bool read_page_states(struct target *target, uint64_t start, size_t count, uint8_t *states)
{
    (void)target, (void)start;
    memset(states, PAGE_RESIDENT | PAGE_UNSHARED, count);
    return true;
}

TEST(a_populated_mapping_keeps_its_owner_if_a_sweep_comes_before_the_kernel_has_made_it)
{
    static const struct target_backend backend = {
        .areas = list_areas, .measure_areas = measure_areas, .page_states = read_page_states};
    uint64_t size = SIZE;
    struct target memory = {.backend = &backend, .source = &size};
    struct page_owners *owners = page_owners_new();
    page_owners_note_fault(owners, 1, START, 0, NEIGHBOUR);
    page_owners_note_mapping(owners, START + SIZE, SIZE, POPULATOR);
    page_owners_sweep(owners, &memory);
    /* The kernel merges the new mapping with its neighbour. */
    size += SIZE;
    page_owners_sweep(owners, &memory);

    growth_vec totals = page_owners_totals(owners);
    assert_int_equal(totals.count, 2);
    vec_each(total, &totals) {
        assert_true(total->stack == NEIGHBOUR || total->stack == POPULATOR);
        assert_int_equal(total->bytes, SIZE);
    }
    vec_free(&totals);
    page_owners_free(owners);
}
