#include <signal.h>

#include "support.h"

#define MIB (1ULL << 20)
#define CAPACITY (1024 * MIB)
#define LAYERS 40

/* The lines of the made-up program. */
enum {
    WEIGHTS = 1,
    BATCH,
    LAYER,
    LEAK,
    OTHER
};

struct job {
    struct bench bench;
    uint32_t device, allocator;
    uint64_t next_address;
    uint32_t latest_line;
};

static struct job job_open(void)
{
    struct job job = {.bench = bench_open(true), .next_address = HEAP};
    job.device = catalog_add_text(job.bench.catalog, "gpu:0");
    job.allocator = catalog_add_allocator(job.bench.catalog, "pool", 0);
    return job;
}

static uint32_t stack_of(struct job *job, uint32_t line)
{
    struct catalog *catalog = job->bench.catalog;
    uint32_t script =
        catalog_add_call(catalog, 0, catalog_add_python_frame(catalog, "<module>", "job.py", 100));
    return catalog_add_call(catalog, script, catalog_add_python_frame(catalog, "main", "job.py", line));
}

static uint64_t take_with(struct job *job, uint32_t line, uint64_t size, uint16_t flags)
{
    job->next_address += CAPACITY;
    bench_send(&job->bench, (struct event){.type = EVENT_DEVICE_ALLOC,
                                           .flags = flags | (line == job->latest_line ? 0 : DEVICE_NEW_CALL),
                                           .stack = stack_of(job, line),
                                           .device = {job->next_address, size, job->device, job->allocator}});
    job->latest_line = line;
    return job->next_address;
}

static uint64_t take(struct job *job, uint32_t line, uint64_t size)
{
    return take_with(job, line, size, 0);
}

static void give(struct job *job, uint64_t address)
{
    bench_send(&job->bench, (struct event){.type = EVENT_DEVICE_FREE,
                                           .device = {address, 0, job->device, job->allocator}});
}

static void set_totals(struct job *job, uint64_t allocated, uint64_t reserved)
{
    bench_send(&job->bench,
               (struct event){.type = EVENT_DEVICE_TOTALS,
                              .device_totals = {allocated, reserved, job->device, job->allocator}});
}

static void refuse(struct job *job, uint32_t line, uint64_t size)
{
    bench_send(&job->bench, (struct event){.type = EVENT_DEVICE_REFUSAL,
                                           .stack = stack_of(job, line),
                                           .device_refusal = {size, CAPACITY, job->device, job->allocator}});
}

static void end_with(struct job *job, uint32_t wait_status)
{
    bench_send(&job->bench, (struct event){.type = EVENT_EXIT, .exit.status = wait_status});
}

static const struct finding *fail_of_refusal(struct job *job, uint32_t line, uint64_t size)
{
    refuse(job, line, size);
    end_with(job, 1 << 8);
    return bench_only(&job->bench, FINDING_DEVICE_OUT_OF_MEMORY);
}

static enum refusal_cause cause_of_failure(struct job *job, uint32_t line, uint64_t size)
{
    enum refusal_cause cause = fail_of_refusal(job, line, size)->facts.device_refusal.cause;
    bench_close(&job->bench);
    return cause;
}

TEST(growth_is_put_down_to_the_line_that_grows_and_not_to_the_one_that_holds_most)
{
    struct job job = job_open();
    take(&job, WEIGHTS, 600 * MIB);
    for (int step = 0; step < 40; step++) {
        give(&job, take(&job, BATCH, 24 * MIB));
        take(&job, LEAK, 10 * MIB);
    }
    const struct finding *finding = fail_of_refusal(&job, BATCH, 25 * MIB);
    assert_true(finding->is_error);
    assert_int_equal(finding->facts.device_refusal.cause, REFUSAL_GROWTH);
    assert_int_equal(finding->facts.device_refusal.fastest_growing.stack, stack_of(&job, LEAK));
    assert_int_equal(finding->stacks[STACK_ALLOC].stack, stack_of(&job, WEIGHTS));
    bench_close(&job.bench);
}

/* The model's one line, called from a line of `main`. */
static uint32_t stack_of_forward(struct job *job, uint32_t line)
{
    struct catalog *catalog = job->bench.catalog;
    return catalog_add_call(catalog, stack_of(job, line),
                            catalog_add_python_frame(catalog, "forward", "job.py", 50));
}

static uint64_t call_forward(struct job *job, uint32_t line, uint64_t size)
{
    job->next_address += CAPACITY;
    bench_send(&job->bench, (struct event){.type = EVENT_DEVICE_ALLOC,
                                           .flags = DEVICE_NEW_CALL | DEVICE_INSIDE_STEP,
                                           .stack = stack_of_forward(job, line),
                                           .device = {job->next_address, size, job->device, job->allocator}});
    return job->next_address;
}

TEST(a_line_that_grows_is_shown_with_the_caller_that_keeps_its_blocks)
{
    struct job job = job_open();
    for (int step = 0; step < 20; step++) {
        give(&job, call_forward(&job, BATCH, 700 * MIB));
        call_forward(&job, LEAK, 10 * MIB);
    }
    call_forward(&job, BATCH, 700 * MIB);
    const struct device_refusal *refusal = &fail_of_refusal(&job, OTHER, 130 * MIB)->facts.device_refusal;
    assert_int_equal(refusal->cause, REFUSAL_GROWTH);
    assert_int_equal(refusal->fastest_growing.stack, stack_of_forward(&job, LEAK));
    bench_close(&job.bench);
}

TEST(after_an_attach_a_step_is_blamed_only_if_an_earlier_one_has_fitted)
{
    for (int earlier_steps = 0; earlier_steps <= 3; earlier_steps += 3) {
        struct job job = job_open();
        set_totals(&job, 400 * MIB, 400 * MIB);
        for (int step = 0; step < earlier_steps; step++) {
            give(&job, take(&job, BATCH, 100 * MIB));
            give(&job, take(&job, LAYER, MIB));
        }
        assert_int_equal(cause_of_failure(&job, BATCH, 700 * MIB),
                         earlier_steps ? REFUSAL_LARGE_STEP : REFUSAL_UNKNOWN);
    }
}

TEST(weights_that_were_loaded_in_a_loop_are_no_growth)
{
    struct job job = job_open();
    for (int layer = 0; layer < LAYERS; layer++) {
        take(&job, WEIGHTS, 20 * MIB);
        give(&job, take(&job, OTHER, MIB));
    }
    for (int step = 0; step < 10; step++) {
        give(&job, take(&job, BATCH, 100 * MIB));
        give(&job, take(&job, LAYER, MIB));
    }
    assert_int_equal(cause_of_failure(&job, BATCH, 300 * MIB), REFUSAL_LARGE_STEP);
}

TEST(the_layers_of_a_first_step_are_no_growth)
{
    struct job job = job_open();
    for (int layer = 0; layer < LAYERS; layer++) {
        give(&job, take_with(&job, LAYER, MIB, DEVICE_INSIDE_STEP));
        take_with(&job, LAYER, 25 * MIB, DEVICE_INSIDE_STEP);
    }
    assert_int_equal(cause_of_failure(&job, LAYER, 25 * MIB), REFUSAL_LARGE_STEP);
}

TEST(blocks_that_an_earlier_step_has_freed_in_the_same_number_are_no_growth)
{
    struct job job = job_open();
    uint64_t activations[LAYERS];
    for (uint64_t size = 5 * MIB; size <= 25 * MIB; size += 20 * MIB) {
        for (int layer = 0; layer < LAYERS; layer++) {
            give(&job, take(&job, OTHER, MIB));
            activations[layer] = take(&job, LAYER, size);
        }
        for (int layer = 0; layer < LAYERS && size == 5 * MIB; layer++)
            give(&job, activations[layer]);
    }
    assert_int_equal(cause_of_failure(&job, LAYER, 25 * MIB), REFUSAL_LARGE_STEP);
}

TEST(growth_does_not_explain_a_request_that_could_never_fit)
{
    struct job job = job_open();
    for (int step = 0; step < 40; step++) {
        give(&job, take(&job, BATCH, 24 * MIB));
        take(&job, LEAK, 10 * MIB);
    }
    assert_int_equal(cause_of_failure(&job, BATCH, 2 * CAPACITY), REFUSAL_LARGE_STEP);
}

TEST(only_much_unused_memory_is_fragmentation)
{
    for (uint64_t unused = 20 * MIB; unused <= 400 * MIB; unused += 380 * MIB) {
        struct job job = job_open();
        take(&job, WEIGHTS, CAPACITY - unused);
        set_totals(&job, CAPACITY - unused, CAPACITY);
        assert_int_equal(cause_of_failure(&job, BATCH, 16 * MIB),
                         unused == 20 * MIB ? REFUSAL_LARGE_STEP : REFUSAL_FRAGMENTATION);
    }
}

TEST(no_line_is_blamed_for_memory_that_it_does_not_hold)
{
    struct job job = job_open();
    set_totals(&job, 900 * MIB, CAPACITY);
    take(&job, BATCH, 100 * MIB);
    assert_int_equal(cause_of_failure(&job, LAYER, 50 * MIB), REFUSAL_UNKNOWN);

    job = job_open();
    take(&job, BATCH, 100 * MIB);
    assert_int_equal(cause_of_failure(&job, LAYER, 50 * MIB), REFUSAL_HELD_BY_OTHERS);

    job = job_open();
    take_with(&job, OTHER, 900 * MIB, DEVICE_OF_DRIVER);
    take(&job, BATCH, 100 * MIB);
    assert_int_equal(cause_of_failure(&job, LAYER, 50 * MIB), REFUSAL_HELD_OUTSIDE);
}

TEST(caught_refusals_merge_into_a_warning_and_a_later_failure_is_an_error_of_its_own)
{
    struct job job = job_open();
    take(&job, WEIGHTS, 900 * MIB);
    refuse(&job, BATCH, 800 * MIB);
    refuse(&job, LAYER, 400 * MIB);
    give(&job, take(&job, LAYER, 100 * MIB));
    const struct finding *warning = bench_only(&job.bench, FINDING_DEVICE_OUT_OF_MEMORY);
    assert_false(warning->is_error);
    assert_int_equal(warning->count, 2);

    refuse(&job, LAYER, 200 * MIB);
    end_with(&job, SIGABRT);
    const struct finding *error = job.bench.analysis->findings.in_order.items[1];
    assert_true(error->is_error);
    assert_int_equal(error->size, 200 * MIB);
    bench_close(&job.bench);
}

TEST(a_refusal_is_no_error_if_the_process_ends_well_or_is_asked_to_end)
{
    static const uint32_t statuses[] = {0, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        struct job job = job_open();
        take(&job, WEIGHTS, 900 * MIB);
        refuse(&job, BATCH, 800 * MIB);
        end_with(&job, statuses[i]);
        assert_false(bench_only(&job.bench, FINDING_DEVICE_OUT_OF_MEMORY)->is_error);
        bench_close(&job.bench);
    }
}

TEST(a_process_that_fails_long_after_it_has_gone_on_has_only_the_warning)
{
    struct job job = job_open();
    take(&job, WEIGHTS, 900 * MIB);
    refuse(&job, BATCH, 800 * MIB);
    job.bench.time += DEVICE_REFUSAL_PATIENCE;
    take(&job, OTHER, MIB);
    end_with(&job, 1 << 8);
    assert_false(bench_only(&job.bench, FINDING_DEVICE_OUT_OF_MEMORY)->is_error);
    bench_close(&job.bench);
}

static uint64_t unfollowed_bytes(const struct job *job)
{
    return device_unfollowed_bytes(job->bench.analysis->model->devices.items[0]);
}

TEST(after_a_loss_the_blocks_stay_only_if_the_pools_totals_confirm_them)
{
    const struct {
        uint64_t reported, unfollowed;
    } cases[] = {{900 * MIB, 0}, {910 * MIB, 910 * MIB}, {0, 900 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct job job = job_open();
        take(&job, WEIGHTS, 900 * MIB);
        bench_send(&job.bench, (struct event){.type = EVENT_LOSS});
        if (cases[i].reported)
            set_totals(&job, cases[i].reported, CAPACITY);
        take(&job, BATCH, MIB);
        assert_int_equal(unfollowed_bytes(&job), cases[i].unfollowed);
        bench_close(&job.bench);
    }
}

TEST(a_lost_free_is_noticed_though_a_lost_allocation_has_made_up_for_it)
{
    struct job job = job_open();
    take(&job, WEIGHTS, 100 * MIB);
    take(&job, BATCH, 10 * MIB);
    bench_send(&job.bench, (struct event){.type = EVENT_LOSS});
    set_totals(&job, 110 * MIB, CAPACITY);
    bench_send(&job.bench, (struct event){.type = EVENT_DEVICE_FREE,
                                          .device = {HEAP, 10 * MIB, job.device, job.allocator}});
    assert_int_equal(unfollowed_bytes(&job), 100 * MIB);
    bench_close(&job.bench);
}
