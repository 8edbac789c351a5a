#include "trace/heap/leak_search.h"

#include "examine/memory/leak_scan.h"
#include "examine/python/python_runtime.h"
#include "examine/threads/seen_threads.h"
#include "target/processes.h"

/* For a repeated scan. */
#define AGREEING_SCANS 3
#define MAX_SCANS 12
#define TIME_BETWEEN_SCANS (20 * MILLISECOND)
#define LEAST_AGE (200 * MILLISECOND) /* a younger block may not have been stored anywhere yet */

/* Not a thread's id. */
#define NO_PAUSED_THREAD 0

/* The state for the session. */
struct leak_search {
    bool is_finished;
};

/* The state for each process: the scans at its exit, until it is known which of them holds. */
struct exit_scans {
    struct leak_scan exact, repeated;
    bool is_beyond_doubt; /* the exact one has found nothing, so later calls cannot matter */
    bool has_later_calls; /* other threads' calls were still in the ring, so its ledger was behind */
};

static struct exit_scans *exit_scans_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_LEAK_SEARCH];
}

/* Returns a number that stays the same for as long as no thread runs, leaving out the paused one. It is 0 if
 * one is running now. */
static uint64_t read_stillness(const struct tracer *tracer, uint32_t pid, uint32_t paused_tid)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, pid);
    uint64_t signature = 1;
    bool is_any_running = false;
    vec_each(thread, &threads) {
        bool is_paused = thread->tid == paused_tid;
        if (!is_paused && !thread_is_asleep(thread) && !thread_is_stopped(thread))
            is_any_running = true;
        uint64_t switches = is_paused ? 0 : thread->switches;
        signature = hash_combine(signature, hash_combine(thread->tid, switches)) | 1;
    }
    vec_free(&threads);
    return is_any_running ? 0 : signature;
}

static void keep_waiting(void *kernel)
{
    kernel_stay_paused(kernel);
}

static struct leak_scan scan_once(struct tracer *tracer, struct tracee *tracee,
                                  struct leak_scan_options options)
{
    const struct space *space = tracee_space(tracer, tracee);
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    struct target memory = tracee_target(tracer, tracee, threads.count ? threads.items[0].tid : tracee->pid);
    u64_vec kept_by_kernel = process_read_epoll_data(memory.tid);
    struct leak_scan scan = {0};
    options.kept = &kept_by_kernel;
    options.keep_waiting = keep_waiting;
    options.context = tracer->kernel;
    kernel_stay_paused(tracer->kernel);
    if (live_target_open(&memory) && space)
        scan = leak_scan(&tracee->examined, space, &memory, &threads, &options);
    live_target_close(&memory);
    vec_free(&kept_by_kernel);
    vec_free(&threads);
    return scan;
}

static struct leak_scan scan_exactly(struct tracer *tracer, struct tracee *tracee)
{
    return scan_once(tracer, tracee, (struct leak_scan_options){.is_still = true});
}

/* Each scan keeps only those blocks of the one before that are still lost, so equal counts mean agreement.
 * The result is not whole if they never agree. `asked_at` is the session's time when the search began. With
 * `may_drain`, the ledger catches up between scans, and the process may be gone afterwards. */
static struct leak_scan scan_repeatedly(struct tracer *tracer, uint32_t pid, uint64_t asked_at,
                                        bool may_drain)
{
    struct leak_scan latest = {0};
    struct leak_scan_options options = {.oldest_tick = (uint32_t)((asked_at - LEAST_AGE) / TICK)};
    int agreeing = 0;
    for (int scans = 0; agreeing < AGREEING_SCANS; scans++) {
        struct tracee *tracee = tracee_find(tracer, pid);
        struct leak_scan scan = {0};
        if (tracee && scans < MAX_SCANS)
            scan = scan_once(tracer, tracee, options);
        bool agrees = scans > 0 && scan.lost.count == latest.lost.count;
        agreeing = agrees ? agreeing + 1 : 1;
        leak_scan_free(&latest);
        latest = scan;
        options.earlier = &latest.lost;

        bool has_found_nothing = !latest.lost.count && !latest.unjoined.count;
        if (!latest.is_whole || has_found_nothing)
            break;
        clock_sleep(TIME_BETWEEN_SCANS);
        if (may_drain)
            kernel_drain(tracer->kernel);
    }
    return latest;
}

/* One EVENT_LEAK for each kind, stack, type and set of flags. */
struct leak_sums {
    event_vec events;
    struct map index_of_key; /* plus one */
};

static void add_sum(struct leak_sums *sums, struct event one, uint64_t bytes)
{
    uint64_t key =
        hash_combine(hash_combine(one.stack, one.leak.type), (uint64_t)one.flags << 8 | one.leak.kind);
    struct map_entry *number = map_put(&sums->index_of_key, key | 1);
    if (!number->value) {
        one.type = EVENT_LEAK;
        vec_push(&sums->events, one);
        number->value = sums->events.count;
    }
    struct event *sum = &sums->events.items[number->value - 1];
    sum->leak.blocks++;
    sum->leak.bytes += bytes;
}

static void add_lost_block(struct leak_sums *sums, const struct lost_block *lost)
{
    struct event by_root = {
        .flags = lost->is_in_cycle ? LEAK_IN_CYCLE : 0,
        .stack = lost->root_stack,
        .leak = {.type = lost->type, .kind = lost->is_root ? LEAK_ROOT : LEAK_INDIRECT_BY_ROOT}};
    add_sum(sums, by_root, lost->size);
    if (!lost->is_root && !lost->is_pooled)
        add_sum(sums, (struct event){.stack = lost->stack, .leak.kind = LEAK_INDIRECT}, lost->size);
}

/* One that has been freed since the scan was not lost. */
static bool is_still_allocated(const struct space *space, const struct lost_block *lost)
{
    const struct block *block = ledger_find(&space->heap.ledger, lost->address);
    return block && !block->is_freed && block->tick == lost->tick;
}

static void emit_leaks(struct tracer *tracer, const struct tracee *tracee, const struct space *space,
                       const struct leak_scan *scan, bool has_ended)
{
    struct leak_sums sums = {0};
    vec_each(lost, &scan->lost)
        if (lost->is_reportable && (lost->is_pooled || is_still_allocated(space, lost)))
            add_lost_block(&sums, lost);
    vec_each(thread, &scan->unjoined) {
        bool may_yet_be_joined = !has_ended && thread->has_handle;
        if (!may_yet_be_joined)
            add_sum(&sums, (struct event){.stack = thread->spawn_stack, .leak.kind = LEAK_THREAD_STACK},
                    thread->stack_size);
    }
    vec_each(event, &sums.events)
        tracee_emit(tracer, tracee, *event);
    vec_free(&sums.events);
    map_free(&sums.index_of_key);
}

static void note_pythons_limits(struct tracer *tracer, const struct tracee *tracee,
                                const struct leak_scan *scan)
{
    if (!python_has_interpreter(&tracee->examined.python))
        return;
    if (!scan->has_python_objects)
        emit_blind_spot(&tracer->emitter,
                        "the Python objects of %s were not searched, so a missing Py_DECREF would not show; "
                        "use an interpreter with the GIL, and PYTHONMALLOC=malloc",
                        tracee->name);
    else if (scan->doubtful_objects)
        emit_blind_spot(
            &tracer->emitter,
            "a few Python objects or buffers of %s are lost, but too few of one sort to "
            "be told from what modules and the interpreter leave; repeat the call that you suspect",
            tracee->name);
}

static void note_limits(struct tracer *tracer, const struct tracee *tracee, const struct space *space)
{
    vec_each(part, &tracee->examined.image.parts)
        if (part->file->binary->is_musl && space->ended_threads.count)
            emit_blind_spot(&tracer->emitter, "with musl, threads that were never joined are not found");
    for (uint32_t id = 1; id < tracer->catalog->allocators.count; id++) {
        const char *name = catalog_allocator_name(tracer->catalog, id);
        const struct allocator_kind *kind = allocator_kind_of(tracer->catalog, id);
        /* Declared pools and devices' allocators are in no module. */
        bool has_heap_here =
            tracer->model->allocator_used[id] && tracer->catalog->allocators.items[id].module;
        if (has_heap_here && !kind->blocks.add_dead_memory)
            emit_blind_spot(
                &tracer->emitter,
                "%s's own records and free memory may point at a lost block, which then counts as reachable",
                name);
    }
}

/* Sends nothing for a scan that is not whole. The model then knows that the process was not searched. */
static void report(struct tracer *tracer, const struct tracee *tracee, const struct leak_scan *scan,
                   bool has_ended)
{
    const struct space *space = tracee_space(tracer, tracee);
    if (scan->unsearched_file)
        emit_blind_spot(
            &tracer->emitter,
            "no block of %s is called lost, because its only pointer may lie in %s, which cannot be searched",
            tracee->name, catalog_text(tracer->catalog, scan->unsearched_file));
    if (!scan->is_whole || !space)
        return;
    if (scan->device_allocator)
        emit_blind_spot(&tracer->emitter,
                        "whether %s's blocks are lost was not judged, and a device's memory was not searched "
                        "for pointers",
                        catalog_allocator_name(tracer->catalog, scan->device_allocator));
    emit_leaks(tracer, tracee, space, scan, has_ended);
    note_limits(tracer, tracee, space);
    note_pythons_limits(tracer, tracee, scan);
    tracee_emit(tracer, tracee, (struct event){.type = EVENT_LEAK_SCAN});
}

/* Other threads may have made calls that are still in the ring, and then the exact scan does not count. That
 * shows only when the process has ended, and it is too late for another. So both kinds are made now. */
static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)size;
    if (!record->ticket || tracee->shares_memory || tracee->is_ending)
        return;
    struct exit_scans *scans = exit_scans_of(tracee);
    uint64_t stillness = read_stillness(tracer, tracee->pid, record->tid);
    if (stillness)
        scans->exact = scan_exactly(tracer, tracee);
    if (read_stillness(tracer, tracee->pid, record->tid) != stillness)
        scans->exact.is_whole = false;

    const struct space *space = tracee_space(tracer, tracee);
    bool is_single_threaded = space && !space->has_had_threads;
    scans->is_beyond_doubt = scans->exact.is_whole && !scans->exact.lost.count;
    bool is_exact_enough = scans->is_beyond_doubt || (scans->exact.is_whole && is_single_threaded);
    if (!is_exact_enough)
        scans->repeated = scan_repeatedly(tracer, tracee->pid, tracer_now(tracer), /*may_drain=*/false);
}

static void handle_heap_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)tracer, (void)record, (void)size;
    if (tracee->is_ending)
        exit_scans_of(tracee)->has_later_calls = true;
}

static void report_exit_scans(struct tracer *tracer, struct tracee *tracee)
{
    const struct exit_scans *scans = exit_scans_of(tracee);
    bool does_exact_hold = scans->exact.is_whole && (scans->is_beyond_doubt || !scans->has_later_calls);
    report(tracer, tracee, does_exact_hold ? &scans->exact : &scans->repeated, /*has_ended=*/true);
}

static void search_running_process(struct tracer *tracer, uint32_t pid, uint64_t asked_at)
{
    uint64_t stillness = read_stillness(tracer, pid, NO_PAUSED_THREAD);
    kernel_drain(tracer->kernel);
    struct tracee *tracee = tracee_find(tracer, pid);
    if (!tracee || !tracee->is_traced || tracee->is_ending || tracee->shares_memory)
        return;
    struct leak_scan scan = {0};
    bool is_ring_empty = tracer->kernel->drain_budget > 0;
    if (stillness && is_ring_empty)
        scan = scan_exactly(tracer, tracee);
    if (!scan.is_whole || read_stillness(tracer, pid, NO_PAUSED_THREAD) != stillness) {
        leak_scan_free(&scan);
        scan = scan_repeatedly(tracer, pid, asked_at, /*may_drain=*/true);
    }
    /* If it has called _exit meanwhile, the scans of that moment are reported instead. */
    tracee = tracee_find(tracer, pid);
    if (tracee && !tracee->is_ending)
        report(tracer, tracee, &scan, /*has_ended=*/false);
    leak_scan_free(&scan);
}

static void search_running_processes(struct tracer *tracer)
{
    u32_vec pids = tracer_list_pids(tracer);
    tracer_advance(tracer, clock_now());
    uint64_t asked_at = tracer_now(tracer);
    vec_each(pid, &pids)
        search_running_process(tracer, *pid, asked_at);
    vec_free(&pids);
}

static bool is_needed(const struct tracer *tracer)
{
    const struct leak_search *search = tracer->states[ACTIVITY_LEAK_SEARCH];
    return !search->is_finished;
}

static void begin(struct tracer *tracer)
{
    if (tracer_lacks_pauses(tracer))
        emit_blind_spot(&tracer->emitter, "on this kernel lost blocks are not told from reachable ones at an "
                                          "exit, only at the end of an `attach`");
}

static void forget_program(struct tracee *tracee)
{
    leak_scan_free(&exit_scans_of(tracee)->exact);
    leak_scan_free(&exit_scans_of(tracee)->repeated);
}

static const struct activity leak_search_activity = {
    .id = ACTIVITY_LEAK_SEARCH,
    .state_size = sizeof(struct leak_search),
    .process_state_size = sizeof(struct exit_scans),
    .is_needed = is_needed,
    .begin = begin,
    .before_stop = search_running_processes,
    .on_record =
        {[HW_ALLOC] = handle_heap_call, [HW_FREE] = handle_heap_call, [HW_EXIT_CALL] = handle_exit_call},
    .process_ends = report_exit_scans,
    .detach = report_exit_scans,
    .forget_program = forget_program,
};

void leak_search_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &leak_search_activity);
}

void leak_search_finish(struct tracer *tracer)
{
    struct leak_search *search = tracer->states[ACTIVITY_LEAK_SEARCH];
    if (!search)
        return;
    /* A repeated scan leaves out the youngest blocks, and there will be no later one. */
    uint64_t old_enough_at = clock_now() + LEAST_AGE;
    while (clock_now() < old_enough_at) {
        kernel_wait(tracer->kernel, -1, TIME_BETWEEN_SCANS);
        kernel_drain(tracer->kernel);
    }
    search_running_processes(tracer);
    search->is_finished = true;
    tracer_index_activities(tracer);
}
