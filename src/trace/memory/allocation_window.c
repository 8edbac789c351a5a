#include "trace/memory/allocation_window.h"

#include <sys/resource.h>

#include "model/apply.h"
#include "model/stack.h"
#include "target/processes.h"
#include "trace/memory/growth.h"

#define STACK_DEPTH 128
#define RING_SIZE (64 << 20)
#define POLL_TIMEOUT (10 * MILLISECOND)
#define NO_HANG_TIMEOUT (3600 * SECOND)

/* A process gets a window at this growth of its heap, and another each time that has multiplied. */
#define FIRST_GROWTH (2 << 20)
#define GROWTH_FACTOR_AFTER_RESULT 4
#define GROWTH_FACTOR_WITHOUT_RESULT 2
#define TIME_BETWEEN_WINDOWS (5 * SECOND)

/* A window lasts for the usual time. It goes on up to the longest while it has no result, since the blocks
 * that stay may come only now and then. */
#define USUAL_LENGTH (3 * SECOND)
#define LONGEST_LENGTH (10 * SECOND)
/* Blocks count only if they are older than a *checkpoint* in this first share of the window. The younger ones
 * are mostly temporaries that are about to go. */
#define OLD_SHARE 0.7
/* A window may end at any time, so the checkpoints start early. Each is at this multiple of the time of the
 * last, or after so many times as long as that took. Each also gives a provisional result. */
#define FIRST_CHECKPOINT (100 * MILLISECOND)
#define CHECKPOINT_SPACING 1.45
#define CHECKPOINT_DELAY_FACTOR 10
#define MOST_SURVIVOR_STACKS 256

/* What windows may cost a process: this share of the time so far. Up to a minute of that is lent ahead. */
#define BUDGET_SHARE 0.02
#define TIME_LENT (60 * SECOND)
#define COST_OF_EVENT (4 * MICROSECOND)
#define LEAST_EVENTS 50000

/* The watcher's view of the process at one moment of a window. */
struct checkpoint {
    uint64_t time;
    growth_vec totals;
};

/* Times here are those of its own session. */
struct window {
    struct tracer *tracer; /* NULL while there is no window */
    struct model *model;
    uint32_t pid;
    uint64_t start, next_checkpoint;
    VEC(struct checkpoint) checkpoints;
    uint64_t most_events;
    struct map replaced; /* the addresses of blocks from before the window that have been freed in it */
    bool has_result;
    int priority_before; /* a tracer with probes raises ours */
};

/* Times here are by the clock. */
struct allocation_windows {
    struct tracer *watcher;
    bool (*is_spared)(uint32_t pid);
    uint64_t began_at, time_lent;
    uint64_t events_spent;
    uint64_t next_window;
    bool has_failed;        /* this host cannot probe */
    struct map next_growth; /* by pid: the heap's growth at which it gets its next window */
    struct window window;
};

struct allocation_windows *allocation_windows_new(struct tracer *watcher, uint64_t duration,
                                                  bool (*is_spared)(uint32_t pid))
{
    struct allocation_windows *windows = must_alloc(sizeof(*windows));
    *windows = (struct allocation_windows){.watcher = watcher,
                                           .is_spared = is_spared,
                                           .began_at = clock_now(),
                                           .time_lent = MIN(duration, TIME_LENT)};
    return windows;
}

/* Survivors. */

static void take_event(void *context, const struct event *event)
{
    struct window *window = context;
    if (event->type == EVENT_FREE && event->pid == window->pid && event->heap.address) {
        const struct process *process = model_find_process(window->model, event->pid);
        if (process && !ledger_find(&process->space->heap.ledger, event->heap.address))
            map_put(&window->replaced, event->heap.address)->value = true;
    }
    model_take(window->model, event);
}

struct survivor_search {
    const struct window *window;
    struct area_list areas;
    uint64_t born_by; /* in the time of the window's session */
    struct map bytes_of_stack;
};

/* The same areas as for is_in_heap() in bpf/growth.bpf.h. */
static bool is_in_heap(const struct area_list *areas, uint64_t address)
{
    const struct memory_area *area = area_list_find(areas, address);
    return area && !area->inode && (area->is_unreserved || !strcmp(area->path, "[heap]"));
}

/* A block that has taken the place of an older one is no growth, as in a queue or a full cache. */
static bool add_if_survivor(void *context, uint64_t address, const struct block *block)
{
    struct survivor_search *search = context;
    const struct window *window = search->window;
    if (block->is_freed || !block->stack || heap_time_of(block->tick, window->model->time) > search->born_by)
        return true;
    if (!map_get(&window->replaced, address) && is_in_heap(&search->areas, address))
        map_put(&search->bytes_of_stack, block->stack)->value += block->size;
    return true;
}

static int largest_first(const void *left, const void *right)
{
    const struct growth *a = left, *b = right;
    return a->bytes != b->bytes ? COMPARE(b->bytes, a->bytes) : COMPARE(a->stack, b->stack);
}

/* The stacks are the watcher's. Returns false if the process has gone. */
static bool find_survivors(const struct allocation_windows *windows, uint64_t born_by, growth_vec *survivors)
{
    const struct window *window = &windows->window;
    const struct process *process = model_find_process(window->model, window->pid);
    if (!process)
        return false;
    struct target memory = live_target(window->pid, process_any_thread(window->pid), NULL);
    struct survivor_search search = {window, .born_by = born_by};
    if (live_target_open(&memory))
        search.areas = target_measure_areas(&memory);
    live_target_close(&memory);
    ledger_visit_in_order(&process->space->heap.ledger, add_if_survivor, &search);
    map_each(entry, &search.bytes_of_stack)
        vec_push(survivors, (struct growth){.bytes = entry->value, .stack = (uint32_t)entry->key});
    vec_sort(survivors, largest_first);
    survivors->count = MIN(survivors->count, MOST_SURVIVOR_STACKS);
    vec_each(survivor, survivors)
        survivor->stack = stack_copy(windows->watcher->catalog, window->model->catalog, survivor->stack);
    bool is_there = search.areas.areas.count > 0;
    area_list_free(&search.areas);
    map_free(&search.bytes_of_stack);
    return is_there;
}

static uint64_t length_of(const struct window *window)
{
    return excess_over(tracer_now(window->tracer), window->start);
}

static void update_result(struct allocation_windows *windows)
{
    struct window *window = &windows->window;
    uint64_t latest_old = window->start + (uint64_t)((double)length_of(window) * OLD_SHARE);
    size_t old_checkpoints = vec_count_up_to(&window->checkpoints, time, latest_old);
    if (!old_checkpoints)
        return;
    const struct checkpoint *checkpoint = &window->checkpoints.items[old_checkpoints - 1];
    growth_vec survivors = {0};
    if (find_survivors(windows, checkpoint->time, &survivors)) {
        struct window_result result = {&checkpoint->totals, &survivors,
                                       window->model->history.profile.peak_bytes};
        vec_each(survivor, &survivors)
            result.temporaries = excess_over(result.temporaries, survivor->bytes);
        window->has_result = growth_set_window_result(windows->watcher, window->pid, &result);
    }
    vec_free(&survivors);
}

static void add_checkpoint(struct allocation_windows *windows)
{
    struct window *window = &windows->window;
    uint64_t cpu_before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    update_result(windows);
    struct checkpoint checkpoint = {.totals = growth_sweep_now(windows->watcher, window->pid)};
    /* The session's own time may lag, while its ring has a backlog. */
    checkpoint.time = clock_now() - window->tracer->origin;
    vec_push(&window->checkpoints, checkpoint);
    uint64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    uint64_t spaced =
        window->start + (uint64_t)((double)(checkpoint.time - window->start) * CHECKPOINT_SPACING);
    window->next_checkpoint = MAX(spaced, checkpoint.time + CHECKPOINT_DELAY_FACTOR * cost);
}

/* Opening and closing. */

static void free_window(struct window *window)
{
    struct catalog *catalog = window->model->catalog;
    tracer_close(window->tracer);
    setpriority(PRIO_PROCESS, 0, window->priority_before);
    model_free(window->model);
    catalog_free(catalog);
    map_free(&window->replaced);
    vec_each(checkpoint, &window->checkpoints)
        vec_free(&checkpoint->totals);
    vec_free(&window->checkpoints);
    *window = (struct window){0};
}

/* Returns whether the process is being traced. */
static bool start_tracing(struct allocation_windows *windows)
{
    struct window *window = &windows->window;
    struct tracer_options options = {.plan = PLAN_TRACE,
                                     .depth = STACK_DEPTH,
                                     .ring_size = RING_SIZE,
                                     .hang_timeout = NO_HANG_TIMEOUT,
                                     .is_for_agent = true,
                                     .only_counts_blocks = true};
    window->model = model_new(catalog_new());
    window->tracer = tracer_open(&options, window->model, (struct event_sink){take_event, window});
    windows->has_failed = !window->tracer;
    if (!window->tracer)
        return false;
    tracer_begin(window->tracer, 0);
    tracer_attach(window->tracer, &(u32_vec){.items = &window->pid, .count = 1}, /*must_succeed=*/false);
    const struct tracee *tracee = tracee_find(window->tracer, window->pid);
    return tracee && tracee_has_probes(window->tracer, tracee);
}

static void open_window(struct allocation_windows *windows, uint32_t pid, uint64_t most_events)
{
    struct window *window = &windows->window;
    *window = (struct window){
        .pid = pid, .most_events = most_events, .priority_before = getpriority(PRIO_PROCESS, 0)};
    if (!start_tracing(windows)) {
        free_window(window);
        map_put(&windows->next_growth, pid)->value = UINT64_MAX;
        const struct tracee *tracee = tracee_find(windows->watcher, pid);
        struct resident_size size;
        if (tracee && process_read_resident(pid, &size))
            emit_blind_spot(&windows->watcher->emitter,
                            "the allocations of %s could not be traced, so it is not known which line's "
                            "blocks stay in its heap; `heapwarden attach` says why",
                            tracee->name);
        return;
    }
    growth_begin_window(windows->watcher, pid);
    window->start = (clock_now() - window->tracer->origin) / TICK * TICK;
    window->next_checkpoint = window->start + FIRST_CHECKPOINT;
}

/* The model forgets a process's blocks when its tracing stops, so the result comes first. */
static void close_window(struct allocation_windows *windows)
{
    struct window *window = &windows->window;
    update_result(windows);
    tracer_stop(window->tracer);
    uint64_t factor = window->has_result ? GROWTH_FACTOR_AFTER_RESULT : GROWTH_FACTOR_WITHOUT_RESULT;
    map_put(&windows->next_growth, window->pid)->value =
        factor * growth_of_heap(windows->watcher, window->pid);
    windows->events_spent += window->model->events;
    windows->next_window = clock_now() + TIME_BETWEEN_WINDOWS;
    free_window(window);
}

/* Returns the process whose heap has grown most among those that are due, or 0. */
static uint32_t choose_process(struct allocation_windows *windows)
{
    uint32_t chosen = 0;
    uint64_t most = 0;
    map_each(entry, &windows->watcher->tracees) {
        uint32_t pid = (uint32_t)entry->key;
        uint64_t growth = growth_of_heap(windows->watcher, pid);
        if (growth <= most || growth < MAX(FIRST_GROWTH, map_get(&windows->next_growth, pid)))
            continue;
        if (windows->is_spared(pid)) {
            map_put(&windows->next_growth, pid)->value = UINT64_MAX;
            continue;
        }
        chosen = pid;
        most = growth;
    }
    return chosen;
}

/* One window takes at most two thirds of what is left, so that another can follow. */
static uint64_t affordable_events(const struct allocation_windows *windows)
{
    uint64_t time = MAX(clock_now() - windows->began_at, windows->time_lent);
    uint64_t earned = MAX((uint64_t)((double)time * BUDGET_SHARE) / COST_OF_EVENT, 2 * LEAST_EVENTS);
    return excess_over(earned, windows->events_spent) / 3 * 2;
}

static void open_window_if_due(struct allocation_windows *windows)
{
    uint64_t events = affordable_events(windows);
    if (windows->has_failed || clock_now() < windows->next_window || events < LEAST_EVENTS)
        return;
    uint32_t pid = choose_process(windows);
    if (pid)
        open_window(windows, pid, events);
}

static bool is_over(const struct window *window)
{
    uint64_t length = window->has_result ? USUAL_LENGTH : LONGEST_LENGTH;
    if (length_of(window) >= length)
        return true;
    return window->model->events >= window->most_events || !tracer_traces(window->tracer, window->pid);
}

bool allocation_windows_step(struct allocation_windows *windows)
{
    struct window *window = &windows->window;
    if (!window->tracer)
        open_window_if_due(windows);
    if (!window->tracer)
        return false;
    tracer_poll(window->tracer, -1, POLL_TIMEOUT);
    if (is_over(window))
        close_window(windows);
    else if (tracer_now(window->tracer) >= window->next_checkpoint)
        add_checkpoint(windows);
    return window->tracer != NULL;
}

void allocation_windows_free(struct allocation_windows *windows)
{
    if (!windows)
        return;
    if (windows->window.tracer)
        close_window(windows);
    map_free(&windows->next_growth);
    free(windows);
}
