#include "allocators/allocator.h"
#include "support.h"

/* A recording defines each allocator by its name, and a replay finds the traits by that. */
TEST(each_name_that_recordings_hold_still_has_its_descriptor)
{
    static const char *const recorded[] = {"glibc",    "musl", "tcmalloc", "jemalloc",
                                           "mimalloc", "tbb",  "cuda"};
    struct catalog *catalog = catalog_new();
    for (size_t i = 0; i < COUNT_OF(recorded); i++) {
        uint32_t id = catalog_add_allocator(catalog, recorded[i], 0);
        assert_string_equal(allocator_kind_of(catalog, id)->name, recorded[i]);
    }
    const struct allocator_kind *pool =
        allocator_kind_of(catalog, catalog_add_allocator(catalog, "my_pool", 0));
    assert_false(allocator_judges_freed_blocks(pool));
    assert_int_equal(allocator_usable_size(pool, 13), 13);
    catalog_free(catalog);
}

TEST(each_descriptor_agrees_with_itself)
{
    for (size_t number = 1; number <= allocator_kind_count(); number++) {
        const struct allocator_kind *kind = allocator_kind_by_number(number);
        const struct allocator_traits *traits = &kind->traits;
        assert_int_equal(allocator_kind_number(kind), number);
        assert_non_null(kind->identity.interfaces[0].signatures[0]);
        assert_non_null(kind->identity.interfaces[0].functions);
        assert_int_equal(traits->link_size % sizeof(uint64_t), 0);
        assert_true(traits->link_size <= traits->largest_link_size);
        assert_int_equal(traits->link_size > 0, kind->judgement.check_link != NULL);
        if (traits->has_boundary_tags)
            assert_true(traits->header_size > 0 && kind->blocks.usable_size);
    }
    assert_null(allocator_kind_by_number(0));
    assert_null(allocator_kind_by_number(allocator_kind_count() + 1));
}
