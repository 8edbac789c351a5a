#include "trace/heap/leak_search.h"

#include "examine/memory/survey_tally.h"
#include "examine/threads/seen_threads.h"
#include "target/processes.h"

/* In a process that runs, a block is lost only if so many scans in a row agree. */
#define AGREEING_SCANS 3
#define MAX_SCANS 12
#define TIME_BETWEEN_SCANS (20 * MILLISECOND)
#define LEAST_AGE (200 * MILLISECOND)

static void keep_waiting(void *kernel)
{
    kernel_stay_paused(kernel);
}

/* Changes if any thread but the paused one has run; 0 if one is running. */
static uint64_t stillness(const hw_thread_vec *threads, uint32_t paused)
{
    uint64_t signature = 1;
    vec_each(thread, threads) {
        if (thread->tid != paused && !thread_is_asleep(thread) && !thread_is_stopped(thread))
            return 0;
        signature =
            hash_combine(signature, hash_combine(thread->tid, thread->tid == paused ? 0 : thread->switches)) |
            1;
    }
    return signature;
}

static uint64_t read_stillness(const struct tracer *tracer, uint32_t pid, uint32_t paused)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, pid);
    uint64_t signature = stillness(&threads, paused);
    vec_free(&threads);
    return signature;
}

static struct leak_scan scan_once(struct tracer *tracer, struct tracee *tracee,
                                  struct leak_scan_options options)
{
    const struct space *space = tracer_heap(tracer, tracee->pid).space;
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    struct target memory = tracee_target(tracer, tracee, threads.count ? threads.items[0].tid : tracee->pid);
    u64_vec kept = process_read_epoll_data(memory.tid);
    struct leak_scan scan = {0};
    options.kept = &kept;
    options.keep_waiting = keep_waiting;
    options.context = tracer->kernel;
    kernel_stay_paused(tracer->kernel);
    if (live_target_open(&memory) && space)
        scan = leak_scan(&tracee->examined, space, &memory, &threads, &options);
    live_target_close(&memory);
    vec_free(&kept);
    vec_free(&threads);
    return scan;
}

/* With `may_drain`, the ledger catches up between scans, and the process may be gone afterwards. */
static struct leak_scan scan_until_settled(struct tracer *tracer, uint32_t pid, bool may_drain)
{
    struct leak_scan latest = {0};
    for (int scans = 0, agreeing = 0; agreeing < AGREEING_SCANS; scans++) {
        struct tracee *tracee = tracee_find(tracer, pid);
        struct leak_scan_options options = {.earlier = scans ? &latest.lost : NULL,
                                            .oldest_tick =
                                                (uint32_t)((tracer->leaks_asked_at - LEAST_AGE) / TICK)};
        struct leak_scan scan =
            tracee && scans < MAX_SCANS ? scan_once(tracer, tracee, options) : (struct leak_scan){0};
        agreeing = scans && scan.lost.count == latest.lost.count ? agreeing + 1 : 1;
        leak_scan_free(&latest);
        latest = scan;
        if (!latest.is_whole || (!latest.lost.count && !latest.unjoined.count))
            break;
        clock_sleep(TIME_BETWEEN_SCANS);
        if (may_drain)
            kernel_drain(tracer->kernel);
    }
    return latest;
}

static void add_sum(struct ranked_sums *sums, enum leak_kind kind, uint32_t stack, uint64_t bytes)
{
    ranked_sums_add(sums, (uint64_t)(kind + 1) << 32 | stack, (struct amount){1, bytes});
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

/* A block that has been freed since was not lost. Frees the scan. */
static void report(struct tracer *tracer, const struct tracee *tracee, struct leak_scan *scan, bool has_ended)
{
    const struct space *space = tracer_heap(tracer, tracee->pid).space;
    struct ranked_sums sums = {0};
    vec_each(lost, &scan->lost) {
        const struct block *block = space ? ledger_find(&space->heap.ledger, lost->address) : NULL;
        if (!lost->is_reportable || !block || block->is_freed || block->tick != lost->tick)
            continue;
        add_sum(&sums, lost->is_root ? LEAK_ROOT : LEAK_INDIRECT, lost->stack, lost->size);
        if (!lost->is_root)
            add_sum(&sums, LEAK_HANGING, lost->root_stack, lost->size);
    }
    vec_each(thread, &scan->unjoined)
        if (has_ended || !thread->has_handle)
            add_sum(&sums, LEAK_THREAD_STACK, thread->spawn_stack, thread->stack_size);
    if (scan->is_whole && space) {
        vec_each(sum, &sums.sums)
            emit(&tracer->emitter, (struct event){.type = EVENT_LEAK,
                                                  .pid = tracee->pid,
                                                  .tid = tracee->pid,
                                                  .stack = (uint32_t)sum->key,
                                                  .leak = {sum->amount.bytes, sum->amount.blocks,
                                                           (uint8_t)((sum->key >> 32) - 1)}});
        note_limits(tracer, tracee, space);
        emit(&tracer->emitter,
             (struct event){.type = EVENT_LEAK_SCAN, .pid = tracee->pid, .tid = tracee->pid});
    }
    ranked_sums_free(&sums);
    leak_scan_free(scan);
}

/* Other threads may have made calls that are still in the ring. Then a scan that took the ledger at its word
 * does not count. */
void leak_check_at_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    if (!record->ticket || tracee->shares_memory || tracee->is_ending)
        return;
    struct exit_scans *scans = &tracee->leaks;
    uint64_t before = read_stillness(tracer, tracee->pid, record->tid);
    tracer->leaks_asked_at = tracer->emitter.time;
    if (before)
        scans->exact = scan_once(tracer, tracee, (struct leak_scan_options){.is_still = true});
    scans->exact.is_whole &= before == read_stillness(tracer, tracee->pid, record->tid);
    bool is_alone =
        tracer_heap(tracer, tracee->pid).space && !tracer_heap(tracer, tracee->pid).space->has_had_threads;
    if (!scans->exact.is_whole || (scans->exact.lost.count && !is_alone))
        scans->careful = scan_until_settled(tracer, tracee->pid, false);
    else if (!scans->exact.lost.count)
        scans->is_beyond_doubt = true;
}

void leak_check_report(struct tracer *tracer, struct tracee *tracee)
{
    struct exit_scans *scans = &tracee->leaks;
    bool is_exact = scans->exact.is_whole && (scans->is_beyond_doubt || !scans->has_later_calls);
    report(tracer, tracee, is_exact ? &scans->exact : &scans->careful, true);
}

static void check_running(struct tracer *tracer, uint32_t pid)
{
    uint64_t before = read_stillness(tracer, pid, 0);
    kernel_drain(tracer->kernel);
    struct tracee *tracee = tracee_find(tracer, pid);
    struct leak_scan scan = {0};
    if (!tracee || !tracee->is_traced || tracee->is_ending || tracee->shares_memory)
        return;
    if (before && tracer->kernel->records_left)
        scan = scan_once(tracer, tracee, (struct leak_scan_options){.is_still = true});
    if (!scan.is_whole || before != read_stillness(tracer, pid, 0)) {
        leak_scan_free(&scan);
        scan = scan_until_settled(tracer, pid, true);
    }
    if ((tracee = tracee_find(tracer, pid)) && !tracee->is_ending)
        report(tracer, tracee, &scan, false);
    leak_scan_free(&scan);
}

void leak_check_all_running(struct tracer *tracer)
{
    u32_vec pids = {0};
    map_each(entry, &tracer->tracees)
        vec_push(&pids, (uint32_t)entry->key);
    tracer_advance(tracer, clock_now());
    tracer->leaks_asked_at = tracer->emitter.time;
    vec_each(pid, &pids)
        check_running(tracer, *pid);
    vec_free(&pids);
}
