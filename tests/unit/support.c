#include "support.h"

#include "output/line_lookup.h"
#include "output/words/finding_words.h"

static VEC(struct CMUnitTest) tests;

void test_register(const char *name, CMUnitTestFunction function)
{
    vec_push(&tests, (struct CMUnitTest){.name = name, .test_func = function});
}

int main(void)
{
    return _cmocka_run_group_tests("unit", tests.items, tests.count, NULL, NULL) != 0;
}

uint64_t random_below(uint64_t *seed, uint64_t limit)
{
    return hash_combine(++*seed, 1) % limit;
}

static void ignore(void *context, struct finding *finding)
{
    (void)context;
    (void)finding;
}

struct analysis_listener silent_listener(void)
{
    return (struct analysis_listener){.found = ignore};
}

struct bench bench_open(bool is_from_start)
{
    struct bench bench = {.catalog = catalog_new()};
    bench.analysis = analysis_new(bench.catalog, silent_listener());
    bench.program = catalog_add_module(bench.catalog, "/bin/program", "1234", MODULE_PROGRAM);
    bench.glibc = catalog_add_allocator(bench.catalog, "glibc", 0);
    bench.tcmalloc = catalog_add_allocator(bench.catalog, "tcmalloc", 0);
    bench_send(&bench, (struct event){.type = is_from_start ? EVENT_EXEC : EVENT_PROCESS});
    bench_send(&bench,
               (struct event){
                   .type = EVENT_MAP, .map.start = IMAGE, .map.size = 0x1000, .map.module = bench.program});
    return bench;
}

void bench_close(struct bench *bench)
{
    /* Wording a finding asserts that it has a message, a hint, and a title for each stack. */
    vec_each(finding, &bench->analysis->findings.in_order) {
        struct finding_words words = finding_words_of(bench->catalog, *finding);
        finding_words_free(&words);
    }
    analysis_free(bench->analysis);
    catalog_free(bench->catalog);
}

void bench_send(struct bench *bench, struct event event)
{
    event.pid = event.pid ? event.pid : PID;
    event.tid = event.tid ? event.tid : event.pid;
    event.time = bench->time;
    look_up_lines_for(bench->analysis, &event);
    analysis_take(bench->analysis, &event);
    if (bench->tap.take)
        bench->tap.take(bench->tap.context, &event);
}

uint32_t bench_stack(struct bench *bench, uint32_t place, uint32_t roles)
{
    return catalog_add_call(bench->catalog, 0,
                            catalog_add_frame(bench->catalog, bench->program, place, roles));
}

void bench_alloc(struct bench *bench, uint64_t address, uint64_t size)
{
    bench_send(bench, (struct event){.type = EVENT_ALLOC,
                                     .heap.address = address,
                                     .heap.size = size,
                                     .heap.allocator = bench->glibc,
                                     .stack = bench_stack(bench, 1, 0)});
}

void bench_free(struct bench *bench, uint64_t address)
{
    bench_send(bench, (struct event){.type = EVENT_FREE,
                                     .heap.address = address,
                                     .heap.allocator = bench->glibc,
                                     .stack = bench_stack(bench, 2, 0)});
}

size_t bench_count(const struct bench *bench)
{
    return bench->analysis->findings.in_order.count;
}

const struct finding *bench_only(const struct bench *bench, enum finding_kind kind)
{
    assert_int_equal(bench_count(bench), 1);
    assert_int_equal(bench->analysis->findings.in_order.items[0]->kind, kind);
    return bench->analysis->findings.in_order.items[0];
}
