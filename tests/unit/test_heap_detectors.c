#include <signal.h>

#include "support.h"

enum {
    SLOTS = 64,
    SLOT_SIZE = 256
};

/* A correct program, of which we miss the start and, now and then, a stretch that is reported as lost. */
static void run_correct_program(struct bench *bench, uint64_t seed, bool is_live[SLOTS], bool may_lose)
{
    for (int step = 0; step < 2000; step++) {
        uint64_t slot = random_below(&seed, SLOTS), address = HEAP + slot * SLOT_SIZE;
        if (may_lose && !random_below(&seed, 200)) {
            for (int unseen = 0; unseen < 10; unseen++)
                is_live[random_below(&seed, SLOTS)] ^= true;
            bench_send(bench, (struct event){.type = EVENT_LOSS});
        }
        if (is_live[slot])
            bench_free(bench, address);
        else
            bench_alloc(bench, address, 1 + random_below(&seed, SLOT_SIZE));
        is_live[slot] ^= true;
        if (!is_live[slot] && !random_below(&seed, 10)) {
            bench_send(bench, (struct event){.type = EVENT_FREE_UNDONE, .heap.address = address});
            is_live[slot] = true;
        }
    }
}

TEST(a_correct_program_is_never_accused)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        struct bench bench = bench_open(seed % 2);
        bool is_live[SLOTS];
        for (uint64_t slot = 0, state_seed = seed; slot < SLOTS; slot++)
            is_live[slot] = seed % 2 == 0 && random_below(&state_seed, 2);
        run_correct_program(&bench, seed << 20, is_live, true);
        assert_int_equal(bench_count(&bench), 0);
        bench_close(&bench);
    }
}

TEST(a_planted_double_free_is_always_found)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        struct bench bench = bench_open(seed % 2);
        bool is_live[SLOTS] = {0};
        run_correct_program(&bench, seed << 20, is_live, false);
        if (is_live[seed])
            bench_free(&bench, HEAP + seed * SLOT_SIZE);
        bench_free(&bench, HEAP + seed * SLOT_SIZE);
        bench_send(&bench,
                   (struct event){.type = EVENT_CRASH, .flags = CRASH_IN_ALLOCATOR, .crash.signal = SIGABRT});
        assert_int_equal(bench_only(&bench, FINDING_DOUBLE_FREE)->address, HEAP + seed * SLOT_SIZE);
        bench_close(&bench);
    }
}

TEST(an_unknown_pointer_is_invalid_only_with_the_whole_history)
{
    for (int is_from_start = 0; is_from_start < 2; is_from_start++) {
        struct bench bench = bench_open(is_from_start);
        bench_free(&bench, HEAP);
        assert_int_equal(bench_count(&bench), is_from_start);
        bench_close(&bench);
    }
}

TEST(an_unloaded_modules_addresses_are_not_static)
{
    struct bench bench = bench_open(false);
    bench_free(&bench, IMAGE + 16);
    assert_int_equal(bench_only(&bench, FINDING_INVALID_FREE)->facts.invalid_free.place,
                     POINTER_IN_STATIC_DATA);
    bench_send(&bench, (struct event){.type = EVENT_UNMAP, .map.start = IMAGE});
    bench_free(&bench, IMAGE + 32);
    assert_int_equal(bench_only(&bench, FINDING_INVALID_FREE)->count, 1);
    bench_close(&bench);
}

TEST(a_half_seen_call_accuses_only_if_the_allocator_agrees)
{
    struct bench bench = bench_open(false);
    bench_send(&bench, (struct event){.type = EVENT_THREAD_START,
                                      .thread_start.tid = PID + 1,
                                      .flags = THREAD_MAY_BE_IN_CALL});
    bench_free(&bench, HEAP);
    bench_free(&bench, HEAP);
    assert_int_equal(bench_count(&bench), 0);
    bench_send(&bench,
               (struct event){.type = EVENT_CRASH, .flags = CRASH_IN_ALLOCATOR, .crash.pointer = HEAP});
    bench_only(&bench, FINDING_DOUBLE_FREE);
    bench_close(&bench);
}

TEST(a_free_during_a_fork_may_not_be_in_the_child)
{
    struct bench bench = bench_open(true);
    bench_alloc(&bench, HEAP, 10);
    bench_send(&bench, (struct event){.type = EVENT_FORK_BEGIN, .tid = PID + 1});
    bench_free(&bench, HEAP);
    bench_send(&bench, (struct event){
                           .type = EVENT_FORK, .tid = PID + 1, .fork.child = CHILD, .flags = FORK_THREADED});
    bench_send(&bench,
               (struct event){
                   .type = EVENT_FREE, .pid = CHILD, .heap.address = HEAP, .heap.allocator = bench.glibc});
    assert_int_equal(bench_count(&bench), 0);
    bench_close(&bench);
}

TEST(vfork_shares_the_ledger_and_exec_leaves_it)
{
    struct bench bench = bench_open(true);
    bench_send(&bench, (struct event){.type = EVENT_FORK, .fork.child = CHILD, .flags = FORK_SHARES_MEMORY});
    bench_send(&bench, (struct event){.type = EVENT_ALLOC,
                                      .pid = CHILD,
                                      .heap.address = HEAP,
                                      .heap.size = 8,
                                      .heap.allocator = bench.tcmalloc});
    bench_send(&bench, (struct event){.type = EVENT_EXEC, .pid = CHILD});
    bench_free(&bench, HEAP);
    assert_int_equal(bench_only(&bench, FINDING_ALLOCATOR_MISMATCH)->allocator, bench.tcmalloc);
    bench_close(&bench);
}

TEST(the_history_is_capped_and_eviction_accuses_nobody)
{
    struct bench bench = bench_open(true);
    const struct heap *heap = &model_process(bench.analysis->model, PID)->space->heap;
    for (uint64_t i = 0; i < 2 * FREED_BLOCKS_KEPT + 1000; i++) {
        bench_alloc(&bench, HEAP + 16 * i, 16);
        bench_free(&bench, HEAP + 16 * i);
    }
    assert_in_range(heap->freed_blocks, FREED_BLOCKS_KEPT, FREED_BLOCKS_KEPT + 1000);
    bench_free(&bench, HEAP);
    assert_int_equal(bench_count(&bench), 0);
    bench_free(&bench, HEAP + 16ULL * 2 * FREED_BLOCKS_KEPT);
    bench_only(&bench, FINDING_DOUBLE_FREE);
    bench_close(&bench);
}

TEST(a_double_free_names_its_own_block_though_a_library_has_used_the_address_since)
{
    struct bench bench = bench_open(true);
    uint32_t library = catalog_add_module(bench.catalog, "/lib/other.so", "5678", 0);
    uint32_t stack = catalog_add_call(bench.catalog, 0, catalog_add_frame(bench.catalog, library, 1, 0));
    bench_alloc(&bench, HEAP, 100);
    bench_free(&bench, HEAP);
    for (int i = 0; i < 6; i++)
        bench_send(&bench, (struct event){.type = i % 2 ? EVENT_FREE : EVENT_ALLOC,
                                          .heap.address = HEAP,
                                          .heap.size = 50,
                                          .heap.allocator = bench.glibc,
                                          .stack = stack});
    bench_free(&bench, HEAP);
    const struct finding *finding = bench_only(&bench, FINDING_DOUBLE_FREE);
    assert_int_equal(finding->size, 100);
    assert_int_equal(finding->stacks[STACK_FREE].stack, bench_stack(&bench, 2, 0));
    bench_close(&bench);
}
