/* What a forked child inherits from its parent's heap, and what stays each process's own. */
#include "model/block_choice.h"
#include "support.h"

static struct space *space_of(struct bench *bench, uint32_t pid)
{
    return model_process(bench->analysis->model, pid)->space;
}

static void fork_child(struct bench *bench, uint32_t parent, uint32_t child)
{
    bench_send(bench, (struct event){.type = EVENT_FORK, .pid = parent, .fork.child = child});
}

static void call_allocator(struct bench *bench, enum event_type type, uint32_t pid, uint64_t address)
{
    bench_send(bench, (struct event){.type = type,
                                     .pid = pid,
                                     .heap.address = address,
                                     .heap.size = 64,
                                     .heap.allocator = bench->glibc,
                                     .stack = bench_stack(bench, 1 + type, 0)});
}

static void allocate_and_free(struct bench *bench, uint32_t pid, uint64_t address)
{
    call_allocator(bench, EVENT_ALLOC, pid, address);
    call_allocator(bench, EVENT_FREE, pid, address);
}

/* `expected` has the addresses, newest first, and ends with 0. */
static void assert_frees_are(struct bench *bench, uint32_t pid, const uint64_t *expected)
{
    const struct heap_history *history = &bench->analysis->model->history;
    const struct heap *heap = &space_of(bench, pid)->heap;
    const struct lifetime *past = heap_older_lifetime(heap, history, NULL);
    for (; *expected; expected++) {
        assert_int_equal(past ? past->address : 0, *expected);
        past = heap_older_lifetime(heap, history, past);
    }
    assert_null(past);
}

TEST(a_process_sees_its_own_frees_and_those_from_before_its_fork)
{
    struct bench bench = bench_open(true);
    allocate_and_free(&bench, PID, HEAP);
    fork_child(&bench, PID, CHILD);
    fork_child(&bench, PID, CHILD + 1);
    allocate_and_free(&bench, CHILD, HEAP + 0x100);
    allocate_and_free(&bench, PID, HEAP + 0x200);
    allocate_and_free(&bench, CHILD + 1, HEAP + 0x300);
    allocate_and_free(&bench, CHILD, HEAP + 0x400);

    assert_frees_are(&bench, PID, (uint64_t[]){HEAP + 0x200, HEAP, 0});
    assert_frees_are(&bench, CHILD, (uint64_t[]){HEAP + 0x400, HEAP + 0x100, HEAP, 0});
    assert_frees_are(&bench, CHILD + 1, (uint64_t[]){HEAP + 0x300, HEAP, 0});
    bench_send(&bench, (struct event){.type = EVENT_EXEC, .pid = CHILD});
    assert_frees_are(&bench, CHILD, (uint64_t[]){0});
    bench_close(&bench);
}

TEST(a_second_run_is_not_sent_to_a_siblings_block_at_the_same_address)
{
    struct bench bench = bench_open(true);
    for (uint32_t worker = 0; worker < 4; worker++) {
        fork_child(&bench, PID, CHILD + worker);
        call_allocator(&bench, EVENT_ALLOC, CHILD + worker, HEAP);
    }
    for (uint32_t worker = 0; worker < 4; worker++) {
        struct located_block block = {HEAP,
                                      ledger_find(&space_of(&bench, CHILD + worker)->heap.ledger, HEAP)};
        struct block_choice choice =
            block_choice_of(bench.catalog, &bench.analysis->model->history, block, false, true);
        assert_int_equal(choice.ordinal, worker + 1);
    }
    bench_close(&bench);
}

TEST(an_inherited_block_never_counts_as_a_descendants_own)
{
    struct bench bench = bench_open(true);
    const struct profile *profile = &bench.analysis->model->history.profile;
    for (uint32_t depth = 0; depth < 40; depth++) {
        uint32_t pid = PID + depth;
        for (uint64_t ancestor = 0; ancestor < depth; ancestor++) {
            /* A short-lived child frees it, so that the block is still there for the next generation. */
            fork_child(&bench, pid - 1, CHILD);
            call_allocator(&bench, EVENT_FREE, CHILD, HEAP + 0x100 * ancestor);
            assert_int_equal(space_of(&bench, CHILD)->heap.live_bytes, 0);
            bench_send(&bench, (struct event){.type = EVENT_EXIT, .pid = CHILD});
        }
        call_allocator(&bench, EVENT_ALLOC, pid, HEAP + 0x100ULL * depth);
        assert_int_equal(profile->live.bytes, 64 * (depth + 1));
        fork_child(&bench, pid, pid + 1);
    }
    assert_int_equal(bench_count(&bench), 0);
    bench_close(&bench);
}

static void find_silent_damage(struct bench *bench, uint32_t pid, uint64_t block)
{
    bench_send(
        bench,
        (struct event){.type = EVENT_DAMAGE,
                       .pid = pid,
                       .flags = DAMAGE_WITHOUT_CRASH | EVIDENCE_CHANGED_BY_REUSE << DAMAGE_EVIDENCE_SHIFT,
                       .damage = {.address = block + 32, .block = block, .cause = CAUSE_WRITE_AFTER_FREE}});
}

TEST(a_child_is_still_checked_after_its_parent_wrote_to_a_freed_block)
{
    struct bench bench = bench_open(true);
    allocate_and_free(&bench, PID, HEAP);
    allocate_and_free(&bench, PID, HEAP + 0x100);
    find_silent_damage(&bench, PID, HEAP);
    fork_child(&bench, PID, CHILD);
    find_silent_damage(&bench, CHILD, HEAP + 0x100);
    assert_int_equal(bench_only(&bench, FINDING_USE_AFTER_FREE)->count, 2);
    bench_close(&bench);
}

TEST(calls_that_cannot_be_followed_stay_known_in_a_child_whose_ledger_starts_empty)
{
    struct bench bench = bench_open(true);
    bench_send(&bench, (struct event){.type = EVENT_UNSEEN_CALL, .unseen.allocator = bench.glibc});
    bench_send(&bench, (struct event){.type = EVENT_FORK, .fork.child = CHILD, .flags = FORK_THREADED});
    allocate_and_free(&bench, CHILD, HEAP);
    /* A call that we do not see has handed the address out again. */
    call_allocator(&bench, EVENT_FREE, CHILD, HEAP);
    assert_int_equal(bench_count(&bench), 0);
    bench_close(&bench);
}
