/* Walks that follow the thread's last, on a made-up thread that leaves its dead frames on the stack. */
#include "last_walk.h"
#include "support.h"

enum {
    STACK = 0x70000000,
    STACK_WORDS = 1 << 18,
    CODE = 0x401001,
    EPOCH = 3,
    FUNCTIONS = 6,
    MOST_CALLS = 150,
    GROWING = 0, /* has a frame pointer, and allocates on the stack */
    CHAINED = 1, /* only has one */
    WIDE = 5
};

/* In words, with the return address, and for the frame pointer from the top. */
static const struct {
    __u64 size, saved_fp;
} functions[FUNCTIONS] = {{2, 2}, {4, 2}, {4, 0}, {6, 4}, {2, 0}, {300, 3}};

static struct {
    __u64 words[STACK_WORDS];
    struct {
        __u64 ip, sp, fp;
    } calls[MOST_CALLS]; /* the outermost first */
    size_t count, bytes_read;
    struct hw_walk walk;
    struct hw_last_walk last;
    __u64 frames[HW_MAX_FRAMES];
} thread;

static struct hw_rules rules;

static long hw_read_memory(void *to, __u32 size, __u64 from)
{
    if (from < STACK || from - STACK + size > sizeof(thread.words))
        return -1;
    memcpy(to, (char *)thread.words + (from - STACK), size);
    thread.bytes_read += size;
    return 0;
}

static void cache_rule(size_t function, enum hw_rule_kind kind, __u64 size, __u64 saved_fp)
{
    __u64 key = hw_rule_key(hw_rule_seed(EPOCH), CODE + 16 * function);
    rules.buckets[hw_rule_index(key)].ways[0] =
        hw_rule_pack(key, kind, (struct hw_frame){8 * (__u32)size, 8 * (__u32)saved_fp, 8});
}

static void start_thread(void)
{
    memset(&thread, 0, sizeof(thread));
    for (size_t i = 0; i < FUNCTIONS; i++)
        cache_rule(i, i <= CHAINED ? HW_RULE_FROM_FP : HW_RULE_FROM_SP, i <= CHAINED ? 2 : functions[i].size,
                   functions[i].saved_fp);
    cache_rule(FUNCTIONS, HW_RULE_END, 0, 0);
    thread.calls[thread.count].ip = CODE + 16 * FUNCTIONS;
    thread.calls[thread.count++].sp = STACK + sizeof(thread.words) - 64;
}

static void call(size_t function, __u64 extra_words)
{
    __u64 top = thread.calls[thread.count - 1].sp, fp = thread.calls[thread.count - 1].fp;
    __u64 *at_top = &thread.words[(top - STACK) / 8];
    at_top[-1] = thread.calls[thread.count - 1].ip;
    if (functions[function].saved_fp) {
        *(at_top - functions[function].saved_fp) = fp;
        fp = function <= CHAINED ? top - 16 : thread.count;
    }
    thread.calls[thread.count].ip = CODE + 16 * function;
    thread.calls[thread.count].fp = fp;
    thread.calls[thread.count++].sp = top - 8 * (functions[function].size + extra_words);
}

static enum hw_walk_status walk(__u32 depth)
{
    const struct hw_return_slot slots[HW_MAX_PENDING] = {0};
    struct hw_walk *walk = &thread.walk;
    __u64 sp = thread.calls[thread.count - 1].sp;
    walk->top = STACK + sizeof(thread.words);
    thread.bytes_read = 0;
    assert_true(hw_walk_fill(walk, sp));
    hw_walk_start(walk, EPOCH, depth, sp, thread.calls[thread.count - 1].fp, 0);
    hw_walk_push(walk, thread.frames, thread.calls[thread.count - 1].ip, sp, 0);
    hw_last_walk_start(&thread.last, walk);
    do
        walk->status = hw_walk_on(walk, &thread.last, &rules, thread.frames, slots);
    while (walk->status == HW_WALK_GOING);
    hw_last_walk_keep(&thread.last, walk, thread.frames);
    return walk->status;
}

static void check_walk(__u32 depth)
{
    __u64 hash = hw_rule_seed(EPOCH);
    assert_int_equal(walk(depth), HW_WALK_DONE);
    assert_int_equal(thread.walk.count, MIN(thread.count, depth));
    for (size_t i = 0; i < thread.walk.count; i++) {
        assert_int_equal(hw_walked_ip(thread.frames[i]), thread.calls[thread.count - 1 - i].ip);
        hash = hw_mix_frame(hash, hw_walked_ip(thread.frames[i]));
    }
    assert_int_equal(thread.walk.hash, hash);
}

/* Few and small functions, so that different stacks often have the same address in the same place. */
static void return_and_call(uint64_t *seed, size_t kept, size_t kinds)
{
    size_t returns = random_below(seed, random_below(seed, 8) ? 5 : 30);
    thread.count -= MIN(returns, thread.count - kept);
    for (size_t calls = random_below(seed, 2 * returns + 2); calls-- && thread.count < MOST_CALLS;) {
        size_t function = random_below(seed, kinds);
        bool is_huge = kinds > WIDE && !random_below(seed, 400);
        call(function, function != GROWING ? 0 : is_huge ? 8192 : 2 * random_below(seed, 4));
    }
}

TEST(a_walk_is_the_same_whatever_the_last_one_was)
{
    static const __u32 depths[] = {12, 64, HW_LAST_WALK_AT, HW_MAX_FRAMES};
    for (uint64_t seed = 1, round = 0; round < 40; round++) {
        start_thread();
        for (int step = 0; step < 2000; step++) {
            return_and_call(&seed, 1, 2 + round / 4 % (FUNCTIONS - 1));
            check_walk(depths[round % 4]);
        }
    }
}

TEST(frames_of_the_last_walk_need_no_rule)
{
    for (size_t outer = CHAINED; outer < FUNCTIONS; outer++) {
        start_thread();
        call(GROWING, 0);
        call(GROWING, 0);
        for (int i = 0; i < 40; i++)
            call(outer, 0);
        for (int i = 0; i < HW_FAST_STEPS + 2; i++)
            call(GROWING, 0);
        check_walk(32);
        cache_rule(outer, HW_RULE_END, 0, 0);
        check_walk(32);
    }
}

TEST(a_walk_from_beyond_an_open_call_closes_it)
{
    start_thread();
    for (int i = 0; i < 4; i++)
        call(WIDE, 0);
    hw_last_walk_open_call(&thread.last, thread.calls[2].sp - 8, thread.calls[2].ip);
    check_walk(32);
    assert_true(thread.last.open_call_slot);
    thread.count = 2;
    check_walk(32);
    assert_false(thread.last.open_call_slot);
}

TEST(nothing_is_read_beyond_an_open_call)
{
    for (uint64_t seed = 2, round = 0; round < 20; round++) {
        __u32 depth = round % 2 ? 100 : 30;
        start_thread();
        for (int i = 0; i < 20; i++)
            call(WIDE, 0);
        size_t outer_calls = thread.count;
        __u64 slot = thread.calls[outer_calls - 1].sp - 8;
        assert_true(hw_last_walk_open_call(&thread.last, slot, thread.calls[outer_calls - 1].ip));
        for (int i = 0; i < HW_FAST_STEPS + 2; i++)
            call(CHAINED, 0);
        check_walk(depth);
        /* An inner call comes and goes. */
        assert_false(hw_last_walk_open_call(&thread.last, slot - 64, CODE));
        hw_last_walk_close_call(&thread.last, slot - 64);
        check_walk(depth);
        assert_int_equal(thread.bytes_read, HW_WINDOW);
        for (int step = 0; step < 200; step++) {
            return_and_call(&seed, outer_calls + 1, WIDE);
            check_walk(depth);
        }

        /* The same call in the same place, from another caller of the same size. */
        hw_last_walk_close_call(&thread.last, slot);
        thread.count = outer_calls - 2;
        call(GROWING, functions[WIDE].size - functions[GROWING].size);
        call(WIDE, 0);
        for (int i = 0; i < HW_FAST_STEPS + 2; i++)
            call(CHAINED, 0);
        check_walk(depth);
    }
}
