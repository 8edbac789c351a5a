#include "examine/memory/recent_growth.h"
#include "model/footprint.h"
#include "model/kept_lines.h"
#include "model/stack.h"
#include "support.h"

#define MIB (1ULL << 20)

enum {
    LOAD = 1,
    MERGE,
    OTHER
};

/* Frees the totals. */
static uint64_t bytes_of(growth_vec totals, uint32_t stack)
{
    uint64_t bytes = 0;
    vec_each(growth, &totals)
        if (growth->stack == stack)
            bytes += growth->bytes;
    vec_free(&totals);
    return bytes;
}

static growth_vec only(struct growth *growth)
{
    return (growth_vec){.items = growth, .count = 1};
}

TEST(a_spike_between_two_sweeps_is_remembered_and_does_not_stay)
{
    struct recent_growth recent = {0};
    recent_growth_note_fault(&recent, 1, 10 * MIB, LOAD);
    recent_growth_note_fault(&recent, 2, 30 * MIB, MERGE);
    recent_growth_note_fault(&recent, 3, 930 * MIB, MERGE);
    recent_growth_note_fault(&recent, 4, 30 * MIB, OTHER);
    assert_int_equal(recent.peak_size, 930 * MIB);
    assert_int_equal(bytes_of(recent_growth_at_peak(&recent), MERGE), 900 * MIB);
    assert_int_equal(bytes_of(recent_growth_totals(&recent), MERGE), 0);
    assert_int_equal(bytes_of(recent_growth_totals(&recent), LOAD), 20 * MIB);
    recent_growth_free(&recent);
}

TEST(a_sweep_of_a_dying_process_does_not_change_what_its_kill_is_put_down_to)
{
    struct recent_growth recent = {0};
    recent_growth_note_fault(&recent, 1, 10 * MIB, LOAD);
    recent_growth_note_fault(&recent, 2, 20 * MIB, MERGE);
    recent_growth_note_fault(&recent, 3, 290 * MIB, MERGE);
    growth_vec swept = only(&(struct growth){.bytes = 10 * MIB, .stack = LOAD});
    recent_growth_note_sweep(&recent, 4, 20 * MIB, &swept);
    recent_growth_note_kill(&recent, 300 * MIB);
    assert_int_equal(bytes_of(recent_growth_totals(&recent), MERGE), 280 * MIB);
    recent_growth_free(&recent);
}

TEST(a_sweep_corrects_a_fall_that_was_taken_from_the_wrong_stack)
{
    struct recent_growth recent = {0};
    recent_growth_note_fault(&recent, 1, 0, LOAD);
    recent_growth_note_fault(&recent, 2, 50 * MIB, MERGE);
    recent_growth_note_fault(&recent, 3, 100 * MIB, OTHER);
    recent_growth_note_fault(&recent, 4, 50 * MIB, OTHER);
    growth_vec swept = only(&(struct growth){.bytes = 50 * MIB, .stack = MERGE});
    recent_growth_note_sweep(&recent, 5, 50 * MIB, &swept);
    recent_growth_note_fault(&recent, 6, 50 * MIB, OTHER);
    assert_int_equal(bytes_of(recent_growth_totals(&recent), LOAD), 0);
    assert_int_equal(bytes_of(recent_growth_totals(&recent), MERGE), 50 * MIB);
    recent_growth_free(&recent);
}

/* A heap whose pages one line writes first. */
struct growing_heap {
    struct catalog *catalog;
    struct kept_lines kept;
    struct growth first_writer;
    uint64_t temporaries;
};

static uint32_t line(struct growing_heap *heap, uint32_t number)
{
    return catalog_add_call(heap->catalog, 0,
                            catalog_add_python_frame(heap->catalog, "step", "job.py", number));
}

static struct growing_heap heap_open(void)
{
    struct growing_heap heap = {.catalog = catalog_new()};
    heap.first_writer.stack = catalog_add_remark(heap.catalog, line(&heap, OTHER), FRAME_FIRST_WRITE);
    return heap;
}

static void heap_close_all(struct growing_heap *heap)
{
    kept_lines_free(&heap->kept);
    catalog_free(heap->catalog);
}

static bool trace_window(struct growing_heap *heap, uint64_t growth, uint32_t keeper, uint64_t survived)
{
    growth_vec totals = only(&heap->first_writer);
    growth_vec survivors = only(&(struct growth){.bytes = survived, .stack = line(heap, keeper)});
    kept_lines_begin_window(&heap->kept, heap->catalog, &totals);
    heap->first_writer.bytes += growth;
    return kept_lines_set_result(&heap->kept, heap->catalog,
                                 &(struct window_result){&totals, &survivors, heap->temporaries});
}

static uint64_t reported(struct growing_heap *heap, uint32_t number, enum frame_role remark)
{
    growth_vec totals = only(&heap->first_writer);
    uint32_t stack = catalog_add_remark(heap->catalog, line(heap, number), remark);
    return bytes_of(kept_lines_apply(&heap->kept, heap->catalog, &totals), stack);
}

TEST(each_window_answers_for_the_growth_up_to_the_next)
{
    struct growing_heap heap = heap_open();
    assert_true(trace_window(&heap, 4 * MIB, LOAD, 3 * MIB));
    heap.first_writer.bytes = 16 * MIB;
    assert_true(trace_window(&heap, 4 * MIB, MERGE, 4 * MIB));
    heap.first_writer.bytes = 80 * MIB;
    assert_int_equal(reported(&heap, LOAD, FRAME_KEPT), 16 * MIB);
    assert_int_equal(reported(&heap, MERGE, FRAME_KEPT), 64 * MIB);
    assert_int_equal(reported(&heap, OTHER, FRAME_FIRST_WRITE), 0);
    heap_close_all(&heap);
}

TEST(survivors_that_are_out_of_proportion_to_the_growth_are_not_blamed)
{
    struct growing_heap heap = heap_open();
    assert_false(trace_window(&heap, 16 * MIB, LOAD, MIB));
    assert_false(trace_window(&heap, 16 * MIB, LOAD, 100 * MIB));
    assert_int_equal(reported(&heap, LOAD, FRAME_KEPT), 0);
    assert_int_equal(reported(&heap, OTHER, FRAME_FIRST_WRITE), 32 * MIB);
    heap_close_all(&heap);
}

TEST(a_window_is_not_blamed_for_far_more_than_it_has_seen)
{
    struct growing_heap heap = heap_open();
    assert_true(trace_window(&heap, 4 * MIB, LOAD, 4 * MIB));
    heap.first_writer.bytes = 1000 * MIB;
    assert_int_equal(reported(&heap, LOAD, FRAME_KEPT), 128 * MIB);
    assert_in_range(reported(&heap, OTHER, FRAME_FIRST_WRITE), 871 * MIB, 872 * MIB);
    heap_close_all(&heap);
}

TEST(survivors_are_not_blamed_for_much_more_than_their_share_of_the_growth)
{
    struct growing_heap heap = heap_open();
    assert_true(trace_window(&heap, 16 * MIB, LOAD, 4 * MIB));
    assert_int_equal(reported(&heap, LOAD, FRAME_KEPT), 6 * MIB);
    heap_close_all(&heap);
}

TEST(the_room_that_temporaries_take_once_does_not_lessen_the_survivors_share_later)
{
    struct growing_heap heap = heap_open();
    heap.temporaries = 12 * MIB;
    assert_true(trace_window(&heap, 16 * MIB, LOAD, 4 * MIB));
    heap.first_writer.bytes = 100 * MIB;
    assert_int_equal(reported(&heap, LOAD, FRAME_KEPT), 90 * MIB);
    heap_close_all(&heap);
}

TEST(temporaries_can_hide_growth_in_a_window_but_not_more_than_the_heap_has_gained_in_all)
{
    struct growing_heap heap = heap_open();
    heap.temporaries = 600 * MIB;
    heap.first_writer.bytes = 10 * MIB;
    assert_false(trace_window(&heap, 4096, LOAD, 500 * MIB));
    assert_true(trace_window(&heap, 4096, MERGE, MIB));
    assert_int_equal(reported(&heap, MERGE, FRAME_KEPT), heap.first_writer.bytes);
    heap_close_all(&heap);
}

static void survey_at(struct footprint *footprint, uint64_t time, uint64_t live_bytes, uint64_t pinned_bytes)
{
    footprint_add_figure(footprint, &(struct event){.figure = {.kind = FIGURE_PART, .bytes = 100 * MIB}});
    footprint_add_figure(footprint,
                         &(struct event){.figure = {.kind = FIGURE_PINNED, .bytes = pinned_bytes}});
    footprint_close_survey(footprint, &(struct event){.time = time}, live_bytes);
}

TEST(the_survey_that_shows_what_pins_a_heap_gives_way_only_to_a_much_wider_gap)
{
    struct footprint *footprint = must_alloc(sizeof(*footprint));
    survey_at(footprint, 1, 50 * MIB, 40 * MIB);
    survey_at(footprint, 2, 49 * MIB, 40 * MIB);
    survey_at(footprint, 3, 48 * MIB, 0);
    assert_int_equal(footprint->least_explained.time, 2);
    survey_at(footprint, 4, 0, 0);
    assert_int_equal(footprint->least_explained.time, 4);
    footprint_free(footprint);
}
