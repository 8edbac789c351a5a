/* Detectors deliver facts, and only the output looks up names and makes sentences. */
#include <signal.h>

#include "output/json/json_report.h"
#include "output/rerun.h"
#include "output/words/blind_spot_words.h"
#include "output/words/finding_words.h"
#include "support.h"

/* Puts every frame on one line, of a function called `work`, and counts how often it is asked. */
static void resolve_and_count(void *lookups, struct catalog *catalog, uint32_t frame)
{
    assert_false(catalog->forbids_lookups);
    ++*(size_t *)lookups;
    struct symbol symbol = {catalog_add_text(catalog, "work"), catalog_add_text(catalog, "/src/work.c"), 7};
    catalog_set_symbols(catalog, frame, &symbol, 1);
}

static struct bench open_with_resolver(size_t *lookups)
{
    struct bench bench = bench_open(true);
    bench.catalog->resolve = resolve_and_count;
    bench.catalog->resolver_context = lookups;
    return bench;
}

TEST(no_name_is_looked_up_until_a_finding_is_worded)
{
    size_t lookups = 0;
    struct bench bench = open_with_resolver(&lookups);
    bench_free(&bench, IMAGE + 16);
    const struct finding *finding = bench_only(&bench, FINDING_INVALID_FREE);
    assert_int_equal(lookups, 0);

    struct finding_words words = finding_words_of(bench.catalog, finding);
    assert_string_equal(words.message, "work frees static data of program (`work`)");
    assert_int_equal(lookups, 2);
    finding_words_free(&words);
    bench_close(&bench);
}

TEST(an_out_of_memory_kill_is_grouped_by_lines_that_were_looked_up_ahead)
{
    size_t lookups = 0;
    struct bench bench = open_with_resolver(&lookups);
    for (uint32_t place = 1; place <= 3; place++)
        bench_send(&bench, (struct event){.type = EVENT_ALLOC,
                                          .heap = {HEAP + 0x1000 * place, 100, bench.glibc},
                                          .stack = bench_stack(&bench, place, 0)});
    bench_send(&bench, (struct event){.type = EVENT_FIGURE, .figure = {.kind = FIGURE_LIMIT, .bytes = 1000}});
    bench_send(&bench, (struct event){.type = EVENT_OUT_OF_MEMORY});
    const growth_vec *grown = &bench_only(&bench, FINDING_OUT_OF_MEMORY)->facts.out_of_memory.grown;
    assert_int_equal(grown->count, 1);
    assert_int_equal(grown->items[0].bytes, 300);
    bench_close(&bench);
}

/* A parent waits after its child was killed, and has a second thread that sleeps in `module`. */
static size_t count_findings_with_sleeper_in(const char *module)
{
    size_t lookups = 0;
    struct bench bench = open_with_resolver(&lookups);
    uint32_t frame =
        catalog_add_frame(bench.catalog, catalog_add_module(bench.catalog, module, "56", 0), 1, 0);
    bench_send(&bench, (struct event){.type = EVENT_FORK, .fork.child = CHILD});
    bench_send(&bench, (struct event){.type = EVENT_EXIT, .pid = CHILD, .exit.status = SIGKILL});
    bench.time = SECOND;
    struct thread_view threads[] = {
        {.tid = PID, .wait = WAIT_CONDITION, .stalled = SECOND, .stack = bench_stack(&bench, 1, 0)},
        {.tid = PID + 1, .wait = WAIT_SLEEP, .stack = catalog_add_call(bench.catalog, 0, frame)},
    };
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        bench_send(&bench, thread_view_to_event(&threads[i]));
    bench_send(&bench, (struct event){.type = EVENT_SNAPSHOT, .snapshot.kind = SNAPSHOT_OF_FAMILY});
    bench_send(&bench, (struct event){.type = EVENT_FAMILY, .snapshot.hang_timeout = SECOND});
    size_t count = bench_count(&bench);
    bench_close(&bench);
    return count;
}

TEST(only_a_periodic_thread_of_the_users_own_counts_as_progress)
{
    assert_int_equal(count_findings_with_sleeper_in("/usr/lib/libtimer.so"), 1);
    assert_int_equal(count_findings_with_sleeper_in("/home/user/libtimer.so"), 0);
}

static bool suggests_pythonmalloc_after(enum blind_spot_code code, const char *text)
{
    struct bench bench = bench_open(true);
    uint32_t python = catalog_add_module(bench.catalog, "/usr/bin/python3", "78", MODULE_INTERPRETER);
    bench_send(&bench, (struct event){.type = EVENT_MAP,
                                      .map = {.start = 2ULL * IMAGE, .size = 1, .module = python}});
    bench_send(&bench, blind_spot_to_event(&(struct blind_spot){
                           .code = code, .text = catalog_add_text(bench.catalog, text)}));
    uint32_t frame = catalog_add_frame(bench.catalog, python, 1, 0);
    bench_send(&bench, (struct event){.type = EVENT_CRASH,
                                      .flags = CRASH_IN_ALLOCATOR,
                                      .stack = catalog_add_stack(bench.catalog, &frame, 1),
                                      .crash.signal = SIGABRT});
    bool suggests = bench_only(&bench, FINDING_ALLOCATOR_ABORT)->facts.allocator_abort.may_be_in_python_pool;
    bench_close(&bench);
    return suggests;
}

TEST(a_blind_spot_counts_by_its_code_and_not_by_its_words)
{
    assert_true(suggests_pythonmalloc_after(BLIND_SPOT_PYTHON_POOLS, "in any words"));
    assert_false(
        suggests_pythonmalloc_after(BLIND_SPOT_OTHER, "PYTHONMALLOC ran for a moment without probes"));
}

TEST(blind_spots_are_listed_once_and_their_number_is_bounded)
{
    struct catalog *catalog = catalog_new();
    blind_spot_vec spots = {0};
    for (uint32_t i = 0; i < 1000; i++)
        blind_spots_add(&spots, (struct blind_spot){.module = i / 2});
    assert_int_equal(spots.count, 101);
    assert_int_equal(spots.items[99].module, 99);
    assert_string_equal(blind_spot_words(catalog, &spots.items[100]), "and more");
    vec_free(&spots);
    catalog_free(catalog);
}

TEST(a_second_run_reaches_the_agent_as_it_left_the_detector)
{
    size_t lookups = 0;
    struct bench bench = open_with_resolver(&lookups);
    bench_alloc(&bench, HEAP, 24);
    bench_send(&bench,
               (struct event){.type = EVENT_DAMAGE,
                              .flags = DAMAGE_WITHOUT_CRASH,
                              .damage = {.address = HEAP + 24, .block = HEAP, .cause = CAUSE_OVERFLOW}});
    const struct finding *finding = bench_only(&bench, FINDING_HEAP_CORRUPTION);
    json_object *record = json_finding(bench.catalog, finding);
    struct rerun rerun = rerun_of_json(record);
    assert_string_equal(rerun.guard, "work");
    assert_memory_equal(&rerun.block, &finding->block_to_watch, sizeof(rerun.block));
    assert_int_equal(rerun.block.offset, 24);
    rerun_free(&rerun);

    json_add_text(record, "rerun", "no array");
    assert_null(rerun_of_json(record).guard);
    json_object_put(record);
    bench_close(&bench);
}
