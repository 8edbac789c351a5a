/* The walk that BPF runs, on made-up stacks. */
#include <string.h>

#include "last_walk.h"
#include "memo.h"
#include "support.h"

enum {
    STACK = 0x70000000,
    STACK_WORDS = 32768,
    CODE = 0x401001,
    EPOCH = 3
};

static __u64 stack[STACK_WORDS];
static struct hw_rules rules;

static long hw_read_memory(void *to, __u32 size, __u64 from)
{
    if (from < STACK || from - STACK + size > sizeof(stack))
        return -1;
    memcpy(to, (char *)stack + (from - STACK), size);
    return 0;
}

static void cache_rule(__u64 ip, enum hw_rule_kind kind, __u64 cfa_offset, __u64 fp_offset)
{
    __u64 key = hw_rule_key(hw_rule_seed(EPOCH), ip);
    rules.buckets[hw_rule_index(key)].ways[ip / 16 % HW_RULE_WAYS] =
        hw_rule_pack(key, kind, (struct hw_frame){(__u32)cfa_offset, (__u32)fp_offset, 8});
}

/* Frame i stands at CODE + 16 i. Returns the innermost frame pointer. */
static __u64 build_stack(uint64_t *seed, size_t depth, struct hw_return_slot *slots)
{
    __u64 first_fp = 0, *saved_fp = &first_fp;
    for (size_t i = 0, top = 0; i < depth; i++) {
        size_t words = 22 + random_below(seed, i % 8 ? 8 : 700), bottom = top;
        __u64 ip = CODE + 16 * i;
        top += words;
        stack[top - 1] = ip + 16;
        if (i == 5) {
            cache_rule(ip, HW_RULE_SIGNAL, 0, 0);
            stack[bottom + HW_SIGNAL_SP / 8] = STACK + 8 * top;
            stack[bottom + HW_SIGNAL_IP / 8] = ip + 15;
            saved_fp = &stack[bottom + HW_SIGNAL_FP / 8];
        } else if (random_below(seed, 2)) {
            cache_rule(ip, HW_RULE_FROM_FP, 16, 16);
            *saved_fp = STACK + 8 * (top - 2);
            saved_fp = &stack[top - 2];
        } else {
            cache_rule(ip, HW_RULE_FROM_SP, 8 * words, 0);
        }
        if (i == 2) {
            slots[1] = (struct hw_return_slot){STACK + 8 * (top - 1), ip + 16};
            stack[top - 1] = 0x7fffffffe000;
        }
    }
    return first_fp;
}

TEST(the_walk_finds_every_frame_with_or_without_fast_steps)
{
    for (uint64_t seed = 10, round = 0; round < 300; round++) {
        struct hw_return_slot slots[HW_MAX_PENDING] = {0};
        struct hw_walk walk = {.top = round % 3 ? STACK + sizeof(stack) + round % 2 * HW_PAGE : 0};
        __u64 frames[HW_MAX_FRAMES] = {0};
        size_t depth = 1 + random_below(&seed, 100), limit = 2 + random_below(&seed, 120);
        hw_walk_start(&walk, EPOCH, (__u32)limit, STACK, build_stack(&seed, depth, slots), 0);
        cache_rule(CODE + 16 * depth, HW_RULE_END, 0, 0);
        hw_walk_push(&walk, frames, CODE, STACK, 0);
        do {
            if (round % 4)
                hw_walk_fast_steps(&walk, &rules, frames);
            walk.status = hw_walk_step(&walk, &rules, frames, slots);
        } while (walk.status == HW_WALK_GOING);
        assert_int_equal(walk.status, HW_WALK_DONE);
        assert_int_equal(walk.count, MIN(depth + 1, limit));
        for (size_t i = 0; i < walk.count; i++)
            assert_int_equal(hw_walked_ip(frames[i]), CODE + 16 * i);
    }
}

TEST(a_memo_matches_until_any_return_address_changes)
{
    enum {
        DEPTH = 20,
        FRAME = 32,
        KEY = 7
    };
    struct hw_walk walk = {0};
    struct hw_memo memo = {0};
    __u64 frames[HW_MAX_FRAMES];
    for (size_t i = 0; i < DEPTH; i++) {
        cache_rule(CODE + 16 * i, HW_RULE_FROM_SP, FRAME, 0);
        stack[(i + 1) * FRAME / 8 - 1] = CODE + 16 * (i + 1);
    }
    assert_true(hw_walk_fill(&walk, STACK));
    hw_walk_start(&walk, EPOCH, DEPTH + 1, STACK, 0, 0);
    hw_walk_push(&walk, frames, CODE, STACK, 0);
    while ((walk.status = hw_walk_step(&walk, &rules, frames,
                                       (struct hw_return_slot[HW_MAX_PENDING]){{0}})) == HW_WALK_GOING)
        continue;
    hw_memo_keep(&walk, frames, STACK, &memo, KEY);
    assert_false(hw_memo_matches(&walk, &memo, KEY));
    hw_memo_keep(&walk, frames, STACK, &memo, KEY);
    for (size_t word = 0; word < DEPTH * FRAME / 8; word++) {
        stack[word] += 16;
        assert_true(hw_walk_fill(&walk, STACK));
        assert_int_equal(hw_memo_matches(&walk, &memo, KEY), (word + 1) % (FRAME / 8) != 0);
        stack[word] -= 16;
    }
    /* Nor do nearby call sites in two frames make up for each other. */
    stack[FRAME / 8 - 1] += 5;
    for (int step = 0; step < 4096; step++) {
        stack[2 * FRAME / 8 - 1]--;
        assert_true(hw_walk_fill(&walk, STACK) && !hw_memo_matches(&walk, &memo, KEY));
    }
}

TEST(another_epochs_rules_do_not_apply)
{
    struct hw_walk walk = {0};
    __u64 frames[HW_MAX_FRAMES];
    cache_rule(CODE, HW_RULE_END, 0, 0);
    hw_walk_start(&walk, EPOCH + 2, 64, STACK, 0, 0);
    hw_walk_push(&walk, frames, CODE, STACK, 0);
    assert_int_equal(hw_walk_step(&walk, &rules, frames, (struct hw_return_slot[HW_MAX_PENDING]){{0}}),
                     HW_WALK_NO_RULE);
}

TEST(a_rule_for_a_stretch_serves_its_addresses_and_no_others)
{
    enum {
        START = CODE - 1 + 64 * HW_RULE_STRETCH
    };
    cache_rule(hw_stretch_of(START + 1), HW_RULE_END, 0, 0);
    /* An address is one past the instruction's. */
    for (__u64 ip = START - 2; ip < START + HW_RULE_STRETCH + 3; ip++) {
        struct hw_walk walk = {0};
        __u64 frames[HW_MAX_FRAMES];
        hw_walk_start(&walk, EPOCH, 64, STACK, 0, 0);
        hw_walk_push(&walk, frames, ip, STACK, 0);
        assert_int_equal(hw_walk_step(&walk, &rules, frames, (struct hw_return_slot[HW_MAX_PENDING]){{0}}),
                         ip > START && ip <= START + HW_RULE_STRETCH ? HW_WALK_DONE : HW_WALK_NO_RULE);
    }
}
