#include "examine/memory/sampled_pages.h"
#include "fleet/workloads.h"
#include "support.h"
#include "target/script_name.h"

#define MIB (1ULL << 20)
#define assert_script(words, expected)                                                                       \
    do {                                                                                                     \
        char *name = script_name(words, sizeof(words));                                                      \
        assert_string_equal(name, expected);                                                                 \
        free(name);                                                                                          \
    } while (0)

TEST(an_interpreter_is_known_by_what_it_runs)
{
    assert_script("python3\0-u\0-X\0utf8\0train.py\0--fast", "train.py");
    assert_script("python3\0-I\0-m\0torch.distributed.run\0job.py", "torch.distributed.run");
    assert_script("python3\0-mvenv", "venv");
    assert_script("java\0-Xmx2g\0-cp\0a.jar:b.jar\0org.example.Main", "org.example.Main");
    assert_script("python3\0\0", "");
    assert_true(is_interpreter_name("/usr/bin/python3.13t") && !is_interpreter_name("/usr/bin/shasum"));
}

/* The metrics after a minute in which the process has had so much in each second. */
static char *metrics_after(uint64_t (*bytes_at)(uint64_t second))
{
    struct workloads workloads = {0};
    char *text;
    size_t size;
    for (uint64_t second = 1; second <= 60; second++) {
        struct hw_process_figures process = {.anonymous = bytes_at(second) / HW_PAGE,
                                             .limit = 1000 * MIB / HW_PAGE,
                                             .limit_usage = UINT32_MAX,
                                             .name = "a\"b\n"};
        workloads_count(&workloads, &process, &(string_vec){0});
        workloads_end_round(&workloads, second * SECOND, 40 * SECOND);
    }
    FILE *out = open_memstream(&text, &size);
    workloads_put(&workloads, out);
    assert_int_equal(fclose(out), 0);
    workloads_free(&workloads);
    return text;
}

static uint64_t sawtooth(uint64_t second)
{
    return (100 + second % 5 * 50) * MIB;
}

static uint64_t one_step(uint64_t second)
{
    return (second < 35 ? 100 : 600) * MIB;
}

static uint64_t rising_sawtooth(uint64_t second)
{
    return sawtooth(second) + 2 * MIB * second;
}

TEST(only_growth_that_lasts_gives_a_time_to_the_limit)
{
    char *level[] = {metrics_after(sawtooth), metrics_after(one_step)},
         *rising = metrics_after(rising_sawtooth);
    for (size_t i = 0; i < COUNT_OF(level); i++) {
        assert_null(strstr(level[i], "time_to_limit_seconds{"));
        free(level[i]);
    }
    assert_non_null(strstr(rising, "growth_bytes_per_second{process=\"a\\\"b\\\\x0a\"} 2097152\n"));
    assert_non_null(strstr(rising, "} 390\n"));
    free(rising);
}

TEST(sampled_pages_keep_their_total_through_moves_and_thinning)
{
    struct sampled_pages pages = {0};
    const uint64_t start = 1ULL << 40, size = 8192 * MIB;
    for (uint64_t at = 0; at < size; at += HW_GROWTH_STRIDE)
        sampled_pages_note_fault(&pages, start + at, at < size / 4 ? 1 : 2);
    sampled_pages_note_move(&pages, start, 2 * start + 3 * HW_PAGE, size / 2);
    growth_vec growth = sampled_pages_growth(&pages, UINT64_MAX);
    assert_true(growth.count == 2 && pages.stack_at.count <= 4096);
    vec_each(part, &growth)
        assert_int_equal(part->bytes, part->stack == 1 ? size / 4 : size / 4 * 3);
    vec_free(&growth);
    map_free(&pages.stack_at);
}
