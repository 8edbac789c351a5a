/* The judgement of freed blocks, on given bytes and a given history. Each rule has a change that it explains,
 * and beside that a similar change that it must not. */
#include "allocators/glibc.h"
#include "examine/heap/freed_bytes.h"
#include "examine/heap/heap_exam.h"
#include "examine/heap/link_origin.h"
#include "examine/heap/past_blocks.h"
#include "support.h"
#include "target/copied.h"

#define BLOCK 0x55d0c0de12a0ULL
#define NEXT_FREE_BLOCK 0x55d0c0de1f00ULL
#define BIN 0x7f3a1c9f6ce8ULL /* in libc's data */
#define TCACHE_KEY 0x9d3c51e7a4b2f061ULL
#define OLD_TEXT 0x6f66206563697257ULL
#define STRAY 0x4142434445464748ULL

/* One freed block, with the bytes that it had at its free and has now. */
struct scene {
    struct bench bench;
    uint32_t allocator;
    uint64_t size;
    struct examiner examiner;
    struct examined_process process;
    uint64_t copy[HW_COPIED_WORDS];
    uint64_t header_and_now[1 + HW_COPIED_WORDS];
    uint64_t *now;
    bool is_reused, has_mangled_links;
    uint64_t searched;
};

static struct space *space_of(const struct scene *scene)
{
    return model_find_process(scene->bench.analysis->model, PID)->space;
}

/* An allocation and its free have different stacks, unless they are halves of a realloc. */
static void send_call(struct scene *scene, enum event_type type, uint64_t address, uint64_t size,
                      uint32_t place)
{
    scene->bench.time += TICK;
    bench_send(&scene->bench, (struct event){.type = type,
                                             .heap.address = address,
                                             .heap.size = size,
                                             .heap.allocator = scene->allocator,
                                             .stack = bench_stack(&scene->bench, place, 0)});
}

static void allocate(struct scene *scene, uint64_t address, uint64_t size)
{
    send_call(scene, EVENT_ALLOC, address, size, 1);
}

static void release(struct scene *scene, uint64_t address)
{
    send_call(scene, EVENT_FREE, address, 0, 2);
}

/* The block is full of text, and still live. */
static struct scene *scene_with_live_block(const char *allocator, uint64_t size)
{
    struct scene *scene = must_alloc(sizeof(*scene));
    scene->bench = bench_open(true);
    scene->allocator = catalog_add_allocator(scene->bench.catalog, allocator, 0);
    scene->process.examiner = &scene->examiner;
    /* There is no process to ask. */
    vec_push(&scene->process.answers, (struct allocator_answer){.allocator = scene->allocator});
    scene->size = size;
    scene->now = scene->header_and_now + 1;
    for (size_t word = 0; word < HW_COPIED_WORDS; word++)
        scene->copy[word] = scene->now[word] = OLD_TEXT + word;
    allocate(scene, BLOCK, size);
    return scene;
}

/* The block has been freed, and a live one keeps its page in use. */
static struct scene *scene_with_freed_block(const char *allocator, uint64_t size)
{
    struct scene *scene = scene_with_live_block(allocator, size);
    allocate(scene, BLOCK / HW_PAGE * HW_PAGE + 16, 16);
    release(scene, BLOCK);
    return scene;
}

/* As malloc leaves the first words when it takes the block from a tcache. */
static void take_from_tcache(struct scene *scene)
{
    scene->is_reused = true;
    scene->has_mangled_links = true;
    scene->now[-1] = chunk_size_for(scene->size) | CHUNK_PREVIOUS_IN_USE;
    scene->now[0] = chunk_mangle_link(NEXT_FREE_BLOCK, BLOCK);
    scene->now[1] = 0;
}

static void put_in_bin(struct scene *scene)
{
    scene->now[0] = BIN;
    scene->now[1] = BIN;
}

static void scene_free(struct scene *scene)
{
    examined_process_clear(&scene->process);
    bench_close(&scene->bench);
    free(scene);
}

static struct change_verdict judge(struct scene *scene)
{
    struct heap_knowledge known = {.model = scene->bench.analysis->model, .space = space_of(scene)};
    struct target no_memory = {.pid = PID, .tid = PID};
    struct heap_exam exam = heap_exam_begin(&scene->process, &known, &no_memory, 0);
    const struct block *block = ledger_find(exam.ledger, BLOCK);
    struct freed_change change = {
        .address = BLOCK,
        .block = block,
        .kind = heap_exam_kind_of(&exam, block),
        .copy = scene->copy,
        .now = scene->now,
        .size = MIN(scene->size, HW_COPIED_BYTES),
        .has_mangled_links = scene->has_mangled_links,
        .is_reused = scene->is_reused,
    };
    return freed_bytes_judge(&exam, &change, &scene->searched);
}

/* These are macros so that a failure names the test's own line. */
#define assert_explained_by(scene, name)                                                                     \
    do {                                                                                                     \
        struct change_verdict verdict = judge(scene);                                                        \
        assert_int_equal(verdict.address, 0);                                                                \
        assert_string_equal(verdict.rule, name);                                                             \
    } while (0)

#define assert_stray_write_at(scene, offset)                                                                 \
    do {                                                                                                     \
        struct change_verdict verdict = judge(scene);                                                        \
        assert_string_equal(verdict.rule ? verdict.rule : "no rule", "no rule");                             \
        assert_int_equal(verdict.address, BLOCK + (offset));                                                 \
        assert_false(verdict.is_unconfirmed);                                                                \
    } while (0)

#define assert_unconfirmed_link(scene)                                                                       \
    do {                                                                                                     \
        struct change_verdict verdict = judge(scene);                                                        \
        assert_int_equal(verdict.address, BLOCK);                                                            \
        assert_true(verdict.is_unconfirmed);                                                                 \
        assert_string_equal(verdict.rule, "odd-link");                                                       \
    } while (0)

TEST(a_stray_write_is_reported_at_its_first_byte_under_each_allocator)
{
    static const char *const allocators[] = {"glibc", "musl", "tcmalloc", "jemalloc", "mimalloc"};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        struct scene *scene = scene_with_freed_block(allocators[i], 100);
        assert_explained_by(scene, "links-only");
        ((uint8_t *)scene->now)[51] ^= 0x40;
        assert_stray_write_at(scene, 51);
        scene_free(scene);
    }
}

TEST(bytes_behind_the_end_of_a_freed_block_are_not_compared)
{
    struct scene *scene = scene_with_freed_block("glibc", 43);
    ((uint8_t *)scene->now)[43] ^= 0x40;
    assert_explained_by(scene, "links-only");
    ((uint8_t *)scene->now)[42] ^= 0x40;
    assert_stray_write_at(scene, 42);
    scene_free(scene);
}

TEST(rule_unknown_layout_spares_allocators_without_a_judgement)
{
    static const char *const allocators[] = {"tbb", "google-tcmalloc", "cuda", "one of a later release"};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        struct scene *scene = scene_with_freed_block(allocators[i], 100);
        scene->now[6] = STRAY;
        assert_explained_by(scene, "unknown-layout");
        scene_free(scene);
    }
}

static void count_event(void *count, const struct event *event)
{
    *(int *)count += event->type == EVENT_BLIND_SPOT;
}

TEST(a_change_is_only_kept_where_the_module_does_not_vouch)
{
    int blind_spots = 0;
    struct scene *scene = scene_with_freed_block("jemalloc", 100);
    struct emitter emitter = {.catalog = scene->bench.catalog,
                              .sink = {.take = count_event, .context = &blind_spots}};
    scene->process.examiner = &(struct examiner){.emitter = &emitter};
    scene->process.answers.items[0].doubt = "its profiler is on";
    scene->now[6] = STRAY;
    assert_explained_by(scene, "not-vouched-for");
    assert_int_equal(judge(scene).unproven_address, 0);
    scene->is_reused = true;
    assert_explained_by(scene, "not-vouched-for");
    assert_int_equal(judge(scene).unproven_address, BLOCK + 48);
    assert_int_equal(blind_spots, 1);
    emitter_free(&emitter);
    scene_free(scene);
}

TEST(rule_control_call_needs_such_a_call_after_the_free)
{
    struct scene *scene = scene_with_live_block("mimalloc", 100);
    allocate(scene, BLOCK - 112, 100);
    allocate(scene, BLOCK + 112, 100);
    release(scene, BLOCK + 112);
    scene->process.unseen.taken_after = space_of(scene)->heap.last_lifetime;
    release(scene, BLOCK);
    scene->now[6] = STRAY;
    assert_stray_write_at(scene, 48);
    scene->process.unseen.taken_after = space_of(scene)->heap.last_lifetime;
    assert_explained_by(scene, "control-call");
    scene_free(scene);
}

TEST(a_block_from_before_a_heap_was_released_keeps_no_page_in_use)
{
    struct scene *scene = scene_with_live_block("mimalloc", 100);
    allocate(scene, BLOCK - 112, 100);
    uint32_t tick = ledger_find(&space_of(scene)->heap.ledger, BLOCK - 112)->tick;
    release(scene, BLOCK);
    scene->now[6] = STRAY;
    scene->process.unseen = (struct unseen_uses){.has_released = true, .released_at = tick - 1};
    assert_stray_write_at(scene, 48);
    scene->process.unseen.released_at = tick;
    assert_explained_by(scene, "reused-page");
    scene_free(scene);
}

TEST(rule_unknown_history_spares_a_block_that_an_unseen_call_may_have_taken)
{
    struct scene *scene = scene_with_freed_block("glibc", 100);
    scene->now[6] = STRAY;
    assert_stray_write_at(scene, 48);
    bench_send(&scene->bench, (struct event){.type = EVENT_UNSEEN_CALL,
                                             .unseen.allocator = scene->allocator,
                                             .unseen.effect = UNSEEN_ANYTHING});
    assert_explained_by(scene, "unknown-history");
    scene_free(scene);
}

TEST(rule_links_only_covers_as_many_words_as_the_allocator_uses)
{
    struct scene *scene = scene_with_freed_block("glibc", 100);
    scene->now[0] = chunk_mangle_link(NEXT_FREE_BLOCK, BLOCK);
    scene->now[1] = TCACHE_KEY;
    assert_explained_by(scene, "links-only");
    put_in_bin(scene);
    assert_explained_by(scene, "links-only");
    scene_free(scene);

    scene = scene_with_freed_block("tcmalloc", 100);
    scene->now[0] = NEXT_FREE_BLOCK;
    assert_explained_by(scene, "links-only");
    scene->now[1] = STRAY;
    assert_stray_write_at(scene, 8);
    scene_free(scene);

    scene = scene_with_freed_block("jemalloc", 100);
    scene->now[0] = NEXT_FREE_BLOCK;
    assert_stray_write_at(scene, 0);
    scene_free(scene);
}

TEST(rule_zeroed_page_needs_all_of_the_blocks_part_of_the_page)
{
    struct scene *scene = scene_with_freed_block("jemalloc", 96);
    memset(scene->now, 0, 96);
    assert_explained_by(scene, "zeroed-page");
    scene->now[11] = scene->copy[11];
    assert_stray_write_at(scene, 0);
    scene_free(scene);
}

TEST(rule_fill_pattern_needs_the_whole_block_but_for_what_glibc_writes_later)
{
    struct scene *scene = scene_with_freed_block("glibc", 104);
    memset(scene->now, 0xa5, 104);
    put_in_bin(scene);
    assert_explained_by(scene, "fill-pattern");
    scene->now[2] = scene->now[3] = 0;
    scene->now[12] = chunk_size_for(104);
    assert_explained_by(scene, "fill-pattern");
    scene->now[8] = scene->copy[8];
    assert_stray_write_at(scene, 32);
    scene_free(scene);
}

TEST(rule_later_block_needs_a_block_that_has_had_some_of_the_memory)
{
    struct scene *scene = scene_with_freed_block("glibc", 200);
    scene->now[10] = STRAY;
    allocate(scene, BLOCK + chunk_size_for(200), 40);
    assert_stray_write_at(scene, 80);
    allocate(scene, BLOCK + 64, 40);
    assert_explained_by(scene, "later-block");
    release(scene, BLOCK + 64);
    assert_explained_by(scene, "later-block");
    scene_free(scene);
}

TEST(rule_later_block_remembers_one_whose_address_a_smaller_block_has_taken)
{
    struct scene *scene = scene_with_freed_block("glibc", 200);
    scene->now[10] = STRAY;
    allocate(scene, BLOCK - 128, 300);
    release(scene, BLOCK - 128);
    allocate(scene, BLOCK - 128, 16);
    assert_explained_by(scene, "later-block");
    scene_free(scene);
}

TEST(rule_later_block_holds_once_the_budget_for_searching_is_spent)
{
    struct scene *scene = scene_with_freed_block("glibc", 200);
    scene->now[10] = STRAY;
    scene->searched = UINT32_MAX;
    assert_explained_by(scene, "later-block");
    scene_free(scene);
}

TEST(rule_odd_link_leaves_a_plain_link_unconfirmed_until_a_crash)
{
    struct scene *scene = scene_with_freed_block("mimalloc", 64);
    scene->now[0] = STRAY;
    assert_explained_by(scene, "odd-link");
    scene->is_reused = true;
    assert_unconfirmed_link(scene);
    scene_free(scene);
}

TEST(a_corrupt_link_of_glibcs_is_proof_but_a_zero_is_only_odd)
{
    struct scene *scene = scene_with_freed_block("glibc", 64);
    take_from_tcache(scene);
    assert_explained_by(scene, "links-only");
    scene->now[0] = STRAY;
    assert_stray_write_at(scene, 0);
    scene->now[0] = 0;
    assert_unconfirmed_link(scene);
    /* Before glibc 2.32 a zero is the end of the list. */
    scene->has_mangled_links = false;
    assert_explained_by(scene, "links-only");
    scene_free(scene);
}

TEST(a_plain_pointer_is_a_corrupt_link_in_every_size_that_the_tcache_takes)
{
    struct scene *scene = scene_with_freed_block("glibc", 1032);
    take_from_tcache(scene);
    scene->now[0] = NEXT_FREE_BLOCK;
    assert_stray_write_at(scene, 0);
    scene_free(scene);

    scene = scene_with_freed_block("glibc", 1033);
    take_from_tcache(scene);
    scene->now[0] = NEXT_FREE_BLOCK;
    assert_explained_by(scene, "links-only");
    scene_free(scene);
}

TEST(rule_footer_needs_a_possible_size_in_the_last_word)
{
    struct scene *scene = scene_with_freed_block("glibc", 136);
    put_in_bin(scene);
    scene->now[16] = chunk_size_for(136);
    assert_explained_by(scene, "footer");
    scene->now[16] = chunk_size_for(136) + 0x200;
    assert_explained_by(scene, "footer");
    scene->now[16] = chunk_size_for(136) - CHUNK_ALIGNMENT;
    assert_stray_write_at(scene, 128);
    scene_free(scene);
}

TEST(rule_footer_allows_no_merged_size_in_a_block_that_went_straight_through_the_tcache)
{
    struct scene *scene = scene_with_freed_block("glibc", 136);
    take_from_tcache(scene);
    scene->now[16] = chunk_size_for(136) + 0x200;
    assert_stray_write_at(scene, 128);
    /* A later free may have merged it, since no live block lies in the way. */
    allocate(scene, BLOCK + HW_PAGE, 16);
    release(scene, BLOCK + HW_PAGE);
    assert_explained_by(scene, "footer");
    /* This merge would have had to take in the live block at the start of the page. */
    scene->now[16] = chunk_size_for(136) + 0x400;
    assert_stray_write_at(scene, 128);
    scene_free(scene);
}

TEST(rule_size_links_needs_two_pointers_or_two_nulls)
{
    struct scene *scene = scene_with_freed_block("glibc", 2000);
    put_in_bin(scene);
    scene->now[2] = scene->now[3] = BLOCK - CHUNK_TO_BLOCK;
    assert_explained_by(scene, "size-links");
    scene->now[2] = scene->now[3] = 0;
    assert_explained_by(scene, "size-links");
    scene->now[3] = NEXT_FREE_BLOCK;
    assert_stray_write_at(scene, 16);
    scene_free(scene);
}

TEST(rule_new_tcache_needs_a_thread_or_a_late_first_call)
{
    struct scene *scene = scene_with_freed_block("glibc", 900);
    put_in_bin(scene);
    memset(scene->now + 2, 0, 640 - 16);
    scene->now[4] = 0x0000000700000002; /* counts */
    scene->now[20] = NEXT_FREE_BLOCK;
    assert_stray_write_at(scene, 32);
    scene->process.first_small_call_after = space_of(scene)->heap.last_lifetime;
    assert_explained_by(scene, "new-tcache");
    scene->process.first_small_call_after = 0;
    space_of(scene)->has_had_threads = true;
    assert_explained_by(scene, "new-tcache");
    scene->now[10] = STRAY;
    assert_stray_write_at(scene, 32);
    scene_free(scene);
}

TEST(rule_new_tcache_allows_any_counts_and_a_fill_once_a_thread_may_have_made_one)
{
    struct scene *scene = scene_with_freed_block("glibc", 900);
    space_of(scene)->has_had_threads = true;
    put_in_bin(scene);
    memset(scene->now + 2, 0, 768 - 16);
    scene->now[2] = 0x03e803e7012c0041; /* counts of up to 1,000 */
    assert_stray_write_at(scene, 16);
    scene->process.first_small_call_after = space_of(scene)->heap.last_lifetime;
    assert_explained_by(scene, "new-tcache");
    memset(scene->now + 2, 0x5a, 768 - 16);
    assert_explained_by(scene, "new-tcache");
    /* A tcache would have cleared this word. */
    scene->now[10] = scene->copy[10];
    assert_stray_write_at(scene, 16);
    scene_free(scene);
}

TEST(rule_split_remainder_needs_an_aligned_call_nearby_or_another_threads_realloc)
{
    struct scene *scene = scene_with_freed_block("glibc", 400);
    put_in_bin(scene);
    scene->now[9] = 0x150 | CHUNK_PREVIOUS_IN_USE;
    scene->now[10] = scene->now[11] = BIN;
    assert_stray_write_at(scene, 72);
    map_put(&scene->process.splitting_threads, PID)->value = true;
    assert_stray_write_at(scene, 72);
    map_put(&scene->process.splitting_threads, PID + 1)->value = true;
    assert_explained_by(scene, "split-remainder");
    map_free(&scene->process.splitting_threads);
    scene->process.aligned_after = space_of(scene)->heap.last_lifetime;
    scene->process.largest_alignment = 256;
    allocate(scene, BLOCK / HW_PAGE * HW_PAGE + 0x800, 40);
    assert_stray_write_at(scene, 72);
    allocate(scene, BLOCK / HW_PAGE * HW_PAGE + 0x500, 40);
    assert_explained_by(scene, "split-remainder");
    release(scene, BLOCK / HW_PAGE * HW_PAGE + 0x500);
    assert_explained_by(scene, "split-remainder");
    scene->now[9] = STRAY;
    assert_stray_write_at(scene, 72);
    scene_free(scene);
}

TEST(an_aligned_link_is_corrupt_if_it_leads_out_of_every_heap)
{
    const uint64_t other_heap = 0x7f3a18000b70ULL;
    struct scene *scene = scene_with_freed_block("glibc", 400);
    take_from_tcache(scene);
    scene->now[0] = chunk_mangle_link(other_heap, BLOCK);
    space_of(scene)->heap.is_complete = false;
    assert_explained_by(scene, "links-only");
    space_of(scene)->heap.is_complete = true;
    assert_stray_write_at(scene, 0);
    allocate(scene, other_heap + 416, 40);
    assert_explained_by(scene, "links-only");
    scene_free(scene);
}

TEST(rule_joined_by_realloc_needs_a_block_that_grew_in_place_within_reach)
{
    const uint64_t grown = BLOCK - 0x180;
    const uint32_t place_of_realloc = 3;
    for (uint64_t new_size = 120; new_size <= 280; new_size += 160) {
        struct scene *scene = scene_with_live_block("glibc", 100);
        allocate(scene, grown, 100);
        release(scene, BLOCK);
        scene->now[6] = STRAY;
        send_call(scene, EVENT_FREE, grown, 0, place_of_realloc);
        send_call(scene, EVENT_ALLOC, grown, new_size, place_of_realloc);
        if (new_size == 120)
            assert_stray_write_at(scene, 48);
        else
            assert_explained_by(scene, "joined-by-realloc");
        scene_free(scene);
    }
}

TEST(rule_inner_header_covers_nine_bytes_before_each_of_musls_slots)
{
    struct scene *scene = scene_with_freed_block("musl", 200);
    scene->now[5] = 0x0002810000000000;
    ((uint8_t *)scene->now)[39] = 0;
    assert_explained_by(scene, "inner-header");
    ((uint8_t *)scene->now)[38] = 0;
    assert_stray_write_at(scene, 38);
    scene_free(scene);
}

TEST(rule_group_pointer_needs_a_pointer)
{
    struct scene *scene = scene_with_freed_block("musl", 200);
    scene->now[0] = 0x55d0c0dd0068;
    assert_explained_by(scene, "group-pointer");
    scene->now[0] = STRAY;
    assert_stray_write_at(scene, 0);
    scene_free(scene);
}

TEST(rule_cleared_group_pointer_needs_a_changed_header_behind_it)
{
    struct scene *scene = scene_with_freed_block("musl", 200);
    scene->now[4] = 0;
    assert_stray_write_at(scene, 32);
    scene->now[5] = 0x0000ff0000000000;
    /* The verdict names the last rule that was needed, which is the one for that header. */
    assert_explained_by(scene, "inner-header");
    scene_free(scene);

    scene = scene_with_freed_block("musl", 40);
    scene->now[4] = 0;
    assert_explained_by(scene, "cleared-group-pointer");
    scene_free(scene);
}

TEST(rule_aligned_slot_needs_an_aligned_call_after_the_free)
{
    struct scene *scene = scene_with_live_block("musl", 200);
    allocate(scene, BLOCK - 256, 16);
    allocate(scene, BLOCK + HW_PAGE, 16);
    release(scene, BLOCK + HW_PAGE);
    scene->process.aligned_after = space_of(scene)->heap.last_lifetime;
    release(scene, BLOCK);
    scene->now[6] = STRAY;
    assert_stray_write_at(scene, 48);
    scene->process.aligned_after = space_of(scene)->heap.last_lifetime;
    assert_explained_by(scene, "aligned-slot");
    scene_free(scene);
}

TEST(rule_reused_page_needs_a_page_in_which_nothing_has_stayed_live)
{
    struct scene *scene = scene_with_live_block("tcmalloc", 64);
    release(scene, BLOCK);
    scene->now[4] = STRAY;
    assert_explained_by(scene, "reused-page");
    /* The only thread gets the block back, with bytes that are unlike any record. */
    scene->is_reused = true;
    scene->now[0] = NEXT_FREE_BLOCK;
    assert_stray_write_at(scene, 32);
    scene->now[4] = NEXT_FREE_BLOCK;
    assert_explained_by(scene, "reused-page");
    scene->now[4] = STRAY;
    space_of(scene)->has_had_threads = true;
    assert_explained_by(scene, "reused-page");
    scene_free(scene);
}

/* Whether the block is named, after it has been seen with a bad link that the allocator has then crashed on.
 */
static bool is_named_for_link(struct scene *scene, bool has_time)
{
    struct heap_knowledge known = {.model = scene->bench.analysis->model, .space = space_of(scene)};
    struct hw_chunk zeros = {.address = BLOCK / HW_CHUNK * HW_CHUNK};
    struct target memory = copied_target(&zeros, 1, NULL);
    struct heap_exam exam = heap_exam_begin(&scene->process, &known, &memory, 0);
    struct odd_links odd = {.count = 1};
    odd.latest[0] = (struct odd_link){.block = BLOCK,
                                      .stored = STRAY,
                                      .lifetime = ledger_find(exam.ledger, BLOCK)->lifetime,
                                      .moment = moment_now(&exam)};
    exam.odd_links = &odd;
    if (!has_time)
        exam.deadline = 0;
    bool is_named = link_origin_blame_odd_link(&exam, STRAY);
    target_close(&memory);
    return is_named;
}

TEST(no_block_is_named_for_a_link_if_time_or_events_are_missing)
{
    struct scene *scene = scene_with_live_block("tcmalloc", 64);
    allocate(scene, NEXT_FREE_BLOCK, 64);
    release(scene, BLOCK);
    assert_true(is_named_for_link(scene, true));
    assert_false(is_named_for_link(scene, false));
    space_of(scene)->heap.is_complete = false;
    assert_false(is_named_for_link(scene, true));
    scene_free(scene);
}

/* The sanitizer has replaced malloc and free, but not these names of glibc's own. */
void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void glibc_free(void *block) __asm__("__libc_free");

/* A chunk of this size that goes to a bin is marked as free in the next header. One in the tcache is not. */
static bool does_tcache_take(size_t size)
{
    uint64_t *block = glibc_malloc(size);
    /* This keeps the chunk apart from the top. */
    void *next = glibc_malloc(size);
    assert_int_equal(chunk_size_in(block[-1]), chunk_size_for(size));
    const volatile uint64_t *next_header = &block[chunk_usable_size(size) / HW_WORD];
    glibc_free(block);
    bool is_cached = *next_header & CHUNK_PREVIOUS_IN_USE;
    glibc_free(next);
    return is_cached;
}

TEST(the_largest_cached_block_is_that_of_the_real_glibc)
{
    assert_false(does_tcache_take(TCACHE_LARGEST_BLOCK + 1));
    assert_true(does_tcache_take(TCACHE_LARGEST_BLOCK));
}
