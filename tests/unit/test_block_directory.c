#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arch/processor.h"
#include "cores.h"
#include "examine/memory/block_directory.h"
#include "target/live.h"

static struct examined_core *core_with_blocks(const char *compiler)
{
    char program[] = "/tmp/heapwarden-blocks-XXXXXX";
    close(mkstemp(program));
    char *command =
        must_format("%s -fno-builtin -pthread tests/programs/listed_blocks.c -o %s", compiler, program);
    assert_int_equal(system(command), 0);
    struct examined_core *examined = core_of(NULL, program);
    unlink(program);
    free(command);
    return examined;
}

static void check_directory(const char *compiler, const char *allocator, bool lists_cached_blocks)
{
    struct examined_core *examined = core_with_blocks(compiler);
    struct page_reader *reader = page_reader_open(&examined->target, /*reads_swap=*/false);
    struct area_list areas = target_measure_areas(&examined->target);
    struct block_directory directory =
        block_directory_read(&examined->process, &examined->target, reader, &areas);
    vec_each(copy, &directory.copies)
        assert_null(copy->problem);

    char *path = must_format("%s/blocks", examined->directory);
    FILE *list = fopen(path, "r");
    char line[64];
    size_t count = 0;
    for (; list && fgets(line, sizeof(line), list); count++) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16), size = strtoull(rest, NULL, 10);
        const struct directory_block *block = block_directory_find(&directory, address);
        if (!size) {
            assert_true(lists_cached_blocks || !block);
            continue;
        }
        assert_non_null(block);
        assert_string_equal(directory.copies.items[block->copy].kind->name, allocator);
        /* mimalloc makes an aligned block out of a larger one. */
        assert_in_range(address - block->address, 0, strcmp(allocator, "mimalloc") ? 0 : 63);
        assert_in_range(block->address + block->size - address, size, 2 * size + 128);
    }
    assert_int_equal(count, 600);
    if (list)
        fclose(list);
    free(path);
    block_directory_free(&directory);
    area_list_free(&areas);
    page_reader_close(reader);
    examined_core_free(examined);
}

TEST(each_allocators_live_blocks_are_listed_and_its_freed_ones_are_not)
{
    check_directory("gcc", "glibc", false);
    check_directory("musl-gcc -static", "musl", false);
    check_directory("gcc -Wl,--no-as-needed -lmimalloc", "mimalloc", false);
    check_directory("gcc -Wl,--no-as-needed -ljemalloc", "jemalloc", true);
    check_directory("gcc -Wl,--no-as-needed -ltcmalloc_minimal", "tcmalloc", true);
}

static bool has_address(const struct present_pages *pages, const char *address)
{
    vec_each(range, &pages->ranges)
        if ((uintptr_t)address >= range->start && (uintptr_t)address < range->end)
            return true;
    return false;
}

/* The area has a page near each end, and perhaps one in the middle. Returns whether the search was complete.
 */
static bool search_sparse_area(uint64_t size, bool has_middle_page, __typeof__(present_pages_find) *find)
{
    char *start =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(start, MAP_FAILED);
    madvise(start, size, MADV_NOHUGEPAGE);
    char *written[] = {start + (100 << 20), start + size - (50 << 20), start + size / 2};
    size_t count = has_middle_page ? 3 : 2;
    for (size_t i = 0; i < count; i++)
        *written[i] = 1;
    struct memory_area area = {
        .start = (uintptr_t)start, .end = (uintptr_t)start + size, .resident = count * page_size()};
    struct target self = live_target((uint32_t)getpid(), (uint32_t)getpid(), NULL);
    assert_true(live_target_open(&self));

    struct present_pages pages = find(&self, &area);
    assert_in_range(pages.ranges.count, 2, 3);
    for (size_t i = 0; pages.is_complete && i < count; i++)
        assert_true(has_address(&pages, written[i]));
    vec_free(&pages.ranges);
    live_target_close(&self);
    munmap(start, size);
    return pages.is_complete;
}

TEST(the_few_pages_of_a_vast_area_are_found_with_or_without_the_kernels_help)
{
    assert_true(search_sparse_area(1ULL << 40, false, present_pages_find));
    assert_true(search_sparse_area(1ULL << 40, false, present_pages_search));
    assert_true(search_sparse_area(1ULL << 30, true, present_pages_search));
}

TEST(a_search_that_gives_up_says_so)
{
    assert_false(search_sparse_area(1ULL << 40, true, present_pages_search));
}
