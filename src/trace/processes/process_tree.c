#include "trace/processes/process_tree.h"

#include <limits.h>
#include <stdio.h>

#include "examine/source_files.h"
#include "probe/program_files.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/heap/guard.h"
#include "trace/heap/heap_checks.h"
#include "trace/heap/leak_search.h"
#include "trace/heap/pools.h"
#include "trace/memory/growth.h"
#include "trace/memory/resident.h"
#include "trace/probing/debugger.h"
#include "trace/probing/mapping_calls.h"
#include "trace/probing/unpaused.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/announce.h"
#include "trace/processes/crashes.h"
#include "trace/processes/file_release.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"
#include "trace/stacks/sent_stacks.h"

#define PREFETCH_DISTANCE 512

static struct event block_event(const struct hw_record *record, enum event_type type)
{
    return (struct event){
        .type = type, .pid = record->pid, .tid = record->tid, .heap.address = record->block.address};
}

/* An operator delete has the alignment behind the size, if it takes one. */
static uint16_t alignment_flags(const struct hw_record *record, struct record_stack stack)
{
    unsigned log = record->flags >> HW_ALIGNMENT_SHIFT;
    if (record->type == HW_FREE && !stack.is_sized)
        log = record->flags & HW_HAS_SIZE && __builtin_popcountll(record->block.size) == 1
                  ? (unsigned)__builtin_ctzll(record->block.size)
                  : 0;
    return log < 32 && (record->type == HW_ALLOC || stack.has_own_arguments)
               ? (uint16_t)(log << HEAP_ALIGNMENT_SHIFT)
               : 0;
}

static const struct block *find_live_block(const struct tracer *tracer, const struct hw_record *record)
{
    const struct process *process = model_find_process(tracer->model, record->pid);
    const struct block *block =
        process ? ledger_find(&process->space->heap.ledger, record->block.address) : NULL;
    return block && !block->is_freed ? block : NULL;
}

/* Some allocators make the main thread's cache only at its first allocation or free of a block that fits in
 * there. This keeps the time of the latest call that may have been that one. */
static void note_first_small_call(const struct tracer *tracer, struct examined_process *process,
                                  const struct hw_record *record, const struct site_info *site)
{
    bool is_free = record->type == HW_FREE;
    bool *is_past = is_free ? &process->has_freed_small_block : &process->has_made_small_block;
    if (*is_past)
        return;
    uint64_t size = record->block.size;
    bool is_size_known = true;
    if (is_free) {
        const struct block *block = find_live_block(tracer, record);
        is_size_known = block != NULL;
        size = block ? block->size : 0;
    }
    if (size > site->traits.largest_cached_size)
        return;
    process->first_small_call_after = tracer->model->history.last_lifetime;
    /* A realloc need not make the cache, and a block of unknown size need not have been small. */
    *is_past = site->role != HW_ROLE_REALLOC && is_size_known;
}

static void note_splitting(struct examined_process *process, const struct hw_record *record,
                           bool is_splitting)
{
    if (is_splitting)
        map_put(&process->splitting_threads, record->tid)->value = 1;
    else if (process->splitting_threads.count)
        map_remove(&process->splitting_threads, record->tid);
}

static bool is_allocators_own_free(const struct tracer *tracer, const struct hw_record *record,
                                   struct record_stack stack)
{
    return stack.caller == CALLED_TO_EMPTY_CACHE ||
           ((stack.caller == CALLED_BY_ALLOCATOR || record->flags & HW_HANDED_OVER) &&
            !find_live_block(tracer, record));
}

static void handle_heap_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    struct record_stack stack = record_stack(tracer, tracee, record, size);
    struct event event = block_event(record, record->type == HW_ALLOC ? EVENT_ALLOC : EVENT_FREE);
    if (site->traits.largest_cached_size)
        note_first_small_call(tracer, &tracee->examined, record, site);
    if (site->traits.has_boundary_tags) {
        bool begins_realloc = record->type == HW_FREE && site->role == HW_ROLE_REALLOC && record->block.size;
        note_splitting(&tracee->examined, record, begins_realloc);
    }
    tracee->leaks.has_later_calls = tracee->is_ending;
    bool is_hooked = site->traits.has_malloc_hooks && tracee->heap.hooked_allocator;
    event.heap.allocator = is_hooked ? tracee->heap.hooked_allocator : site->allocator;
    event.stack = stack.stack;
    event.heap.api = stack.api;
    event.flags = site->role == HW_ROLE_REALLOC ? HEAP_REALLOC : 0;
    if (stack.api >= API_NEW_ALIGNED)
        event.flags |= alignment_flags(record, stack);
    if (record->type == HW_ALLOC) {
        event.heap.size = site->flags & HW_SITE_WHOLE_PAGES
                              ? (record->block.size + page_size() - 1) / page_size() * page_size()
                              : record->block.size;
        if (record->flags >> HW_ALIGNMENT_SHIFT || record->block.address % HW_PAGE == 0)
            tracee->examined.aligned_after = tracer->model->history.last_lifetime;
        if (tracer->options.guard)
            guard_note_allocation(tracer, tracee, record, &event);
        emit_in_place(&tracer->emitter, &event);
        return;
    }
    /* Without its stack, a free cannot be told from the allocator's own. */
    if (!stack.is_known)
        tracer_distrust(tracer, tracee);
    if (!stack.is_known || is_allocators_own_free(tracer, record, stack))
        return;
    if (tracer->options.guard)
        guard_note_free(tracer, tracee, record);
    if (stack.is_sized && stack.has_own_arguments && record->flags & HW_HAS_SIZE) {
        event.flags |= FREE_SIZED;
        event.heap.size = record->block.size;
    }
    event.flags |= (record->flags & HW_UNMAPPED ? FREE_UNMAPPED : 0) |
                   (record->flags & HW_ON_STACK ? FREE_ON_STACK : 0) |
                   (site->flags & HW_SITE_FOREIGN_OK ? FREE_FOREIGN_OK : 0);
    if (record->flags & HW_BAD_HEADER)
        check_heap_at_free(tracer, tracee, record, stack.stack);
    else if (site->flags & HW_SITE_CHUNKS)
        tracee->heap.has_shown_chunk_layout = true;
    if (record->ticket)
        tracer_resume(tracer, record, 0);
    emit_in_place(&tracer->emitter, &event);
}

static void handle_new_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    bool was_synced = tracee->examined.image.is_listed, is_load = record->type == HW_LOADER;
    uint32_t stack = was_synced && is_load ? record_stack(tracer, tracee, record, size).stack : 0;
    struct code_change sync = tracee_sync(tracer, tracee, record->tid, stack);
    if (sync.has_added)
        tracee_verify_probes(tracer, tracee, record->tid);
    /* BPF now takes this stack as known. */
    if (!was_synced && is_load)
        record_stack(tracer, tracee, record, size);
    if (sync.has_new_probes && !(is_load && kernel_is_paused(tracer->kernel, record)))
        tracer_distrust(tracer, tracee);
    /* Cached rules stay good while code is only added, and only to a code epoch that no relative shares. */
    bool needs_epoch = sync.has_removed || (sync.has_added && tracee->stacks.shares_epoch);
    tracee->stacks.shares_epoch &= !needs_epoch;
    tracer_resume(tracer, record, needs_epoch ? kernel_new_epoch(tracer->kernel) : 0);
}

/* A static program and the loader have no earlier moment at which to probe them. */
static void handle_execve(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    char path[PATH_MAX];
    struct target memory = live_target(record->pid, record->tid, NULL);
    target_string(&memory, record->execve.path, path, sizeof(path));
    target_close(&memory);
    tracer_check_rewrites(tracer);
    if (!record->ticket)
        return;
    struct module_file *program =
        program_files_add_at(&tracer->modules, record->tid, record->execve.directory, path);
    struct hazard hazard = withdrawal_check_exec(tracee, program);
    if (hazard.kind == HAZARD_NONE) {
        tracer_probe_new_files(tracer);
    } else {
        tracer->modules.unprobed.count = 0;
        tracee_withdraw_before_call(tracer, tracee, record, hazard);
    }
}

static void handle_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    tracee_check_coverage(tracer, tracee);
    tracee_forget_program(tracee);
    snprintf(tracee->name, sizeof(tracee->name), "%.*s", (int)sizeof(tracee->name) - 1, record_name(record));
    tracee->program_inode = record->exec.inode;
    /* If another thread than the first has called it, the pin is gone. */
    if (tracer->probes) {
        probes_unpin(tracer->probes, tracee->pid);
        probes_pin(tracer->probes, tracee->pid);
    }
    tracee->started = tracer->emitter.time;
    tracee->hang.has_had_snapshot = true;
    emit(&tracer->emitter, (struct event){.type = EVENT_EXEC,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .process.name = catalog_add_text(tracer->catalog, tracee->name)});
    if (tracer->probes)
        withdrawal_after_exec(tracer, tracee);
    /* No probe will tell of its code, and it may crash at once. */
    if (tracee->breakpoints.is_withdrawn)
        tracee_sync(tracer, tracee, record->tid, 0);
}

static void handle_new_process(struct tracer *tracer, struct tracee *parent, const struct hw_record *record)
{
    struct tracee *child = tracee_add(tracer, record->child.id, true);
    struct event event = {.type = EVENT_FORK,
                          .pid = record->pid,
                          .tid = record->tid,
                          .fork.child = child->pid,
                          .flags = record->flags & HW_THREADED ? FORK_THREADED : 0};
    if (tracer->probes)
        probes_pin(tracer->probes, child->pid);
    tracee_inherit(child, parent, record->epoch);
    child->lost = record->lost;
    if (record->flags & HW_SHARES_MEMORY) {
        event.flags |= FORK_SHARES_MEMORY;
        child->shares_memory = true;
    } else {
        child->examined.fork.is_seen = !parent->examined.fork.is_forked || parent->examined.fork.is_seen;
        child->examined.fork.is_forked = child->stacks.shares_epoch = parent->stacks.shares_epoch = true;
        vec_append(&child->examined.fork.absent,
                   record->flags & HW_THREADED ? &parent->hang.at_own_fork : &parent->examined.fork.absent);
        const struct process *process = model_find_process(tracer->model, parent->pid);
        const struct thread *forker = process ? map_get_pointer(&process->threads, record->tid) : NULL;
        if (forker && forker->fork)
            hang_monitor_enter_fork(tracer, child, child->pid);
    }
    emit(&tracer->emitter, event);
    withdrawal_after_fork(tracer, parent, child, record->flags & HW_WITHDRAWN);
    if (tracer->options.mode == KERNEL_GROWTH && !child->shares_memory)
        growth_note_fork(tracer, parent, child);
    if (tracer_lacks_pauses(tracer))
        unpaused_handle_fork(tracer, child, record);
}

static void handle_fork_begin(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              struct event event)
{
    emit(&tracer->emitter, event);
    hang_monitor_enter_fork(tracer, tracee, record->tid);
    vec_free(&tracee->hang.at_own_fork);
    if (record->flags & HW_THREADED && (record->ticket || tracer_lacks_pauses(tracer)))
        hang_monitor_snapshot_at_fork(tracer, tracee, record);
}

static void handle_cold_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    uint8_t role = probes_site(tracer->probes, record->site)->role;
    struct event event = {
        .pid = record->pid, .tid = record->tid, .stack = record_stack(tracer, tracee, record, size).stack};
    if (record->type == HW_FORK_BEGIN) {
        event.type = EVENT_FORK_BEGIN;
        handle_fork_begin(tracer, tracee, record, event);
        return;
    }
    if (record->type == HW_SPAWN) {
        const struct loaded_module *start =
            image_module_at(&tracee->examined.image, record->spawn.start_routine);
        event.type = EVENT_SPAWN;
        event.spawn.module = start ? start->file->id : 0;
    } else if (record->type == HW_CUDA_CALL) {
        event.type = EVENT_CUDA_CALL;
        event.flags = role == HW_ROLE_CUDA_QUERY ? CUDA_ONLY_QUERY : 0;
    } else {
        event.type = EVENT_INIT_BEGIN;
        event.init.word = record->init.word;
        event.init.kind = role == HW_ROLE_ONCE_BEGIN ? INIT_ONCE
                          : role == HW_ROLE_DLOPEN   ? INIT_CONSTRUCTOR
                                                     : INIT_GUARD;
        if (role == HW_ROLE_DLOPEN)
            tracer_check_rewrites(tracer);
    }
    emit(&tracer->emitter, event);
}

static void handle_notice(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    if (site->pool_row) {
        pools_handle_record(tracer, tracee, record, sizeof(*record));
    } else if (site->role == HW_ROLE_SIZE_QUERY) {
        watchpoints_remove(&tracee->watchpoints, record->block.address);
    } else {
        emit(&tracer->emitter, (struct event){.type = EVENT_UNSEEN_CALL,
                                              .unseen.effect = site->effect,
                                              .pid = record->pid,
                                              .tid = record->tid,
                                              .unseen.allocator = site->allocator});
        const char *name = catalog_text(tracer->catalog, site->name),
                   *allocator = catalog_allocator_name(tracer->catalog, site->allocator);
        if (site->effect == UNSEEN_ANYTHING)
            emit_blind_spot(
                &tracer->emitter,
                "%s calls %s, which heapwarden cannot follow, so a free to %s is judged only if it is fatal",
                tracee->name, name, allocator);
        else if (site->effect == UNSEEN_FREES)
            emit_blind_spot(&tracer->emitter, "%s frees blocks unseen, so %s's are not reported as leaks",
                            name, allocator);
    }
}

static void dispatch(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                     size_t size)
{
    switch (record->type) {
    case HW_STACK:
        record_stack(tracer, tracee, record, size);
        if (hw_is_aligned_chunk_call(probes_site(tracer->probes, record->site)->flags, record->flags))
            note_splitting(&tracee->examined, record, true);
        break;
    case HW_COPY:
        python_keep_copy(tracee, record);
        break;
    case HW_PYTHON_CODE:
        python_keep_code(tracer, tracee, record);
        break;
    case HW_PYTHON_STACK:
        python_keep_calls(tracer, tracee, record, size);
        break;
    case HW_WRITE:
        guard_handle_access(tracer, tracee, record, size);
        break;
    case HW_FREE_UNDONE:
    case HW_ALLOC_UNDONE:
        emit(&tracer->emitter,
             block_event(record, record->type == HW_FREE_UNDONE ? EVENT_FREE_UNDONE : EVENT_ALLOC_UNDONE));
        break;
    case HW_CODE_AREA:
        sent_areas_add(&tracee->sent_areas, record);
        break;
    case HW_LOADER:
    case HW_SYNC:
        (tracer_lacks_pauses(tracer) ? unpaused_handle_new_code : handle_new_code)(tracer, tracee, record,
                                                                                   size);
        break;
    case HW_NOTICE:
        handle_notice(tracer, tracee, record);
        break;
    case HW_EXECVE:
        if (record->flags & HW_UNDER_PTRACE && (record->ticket || tracer_lacks_pauses(tracer)))
            debugger_note_exec(tracer, tracee);
        if (tracee->is_traced)
            handle_execve(tracer, tracee, record);
        break;
    case HW_COPIED_AREA:
    case HW_COPIED_PAGE:
        crash_copy_add(tracee, record);
        break;
    case HW_MAPPING_CALL:
        handle_mapping_call(tracer, tracee, record);
        break;
    case HW_CRASH:
        if (tracer_lacks_pauses(tracer))
            unpaused_note_crash(tracer, tracee);
        handle_crash(tracer, tracee, record, size);
        break;
    case HW_EXIT_CALL:
        handle_crash(tracer, tracee, record, size);
        check_heap_at_exit(tracer, tracee, record);
        if (tracer->options.follows_memory)
            resident_note_exit(tracer, tracee, record);
        if (tracer->options.scans_for_leaks)
            leak_check_at_exit(tracer, tracee, record);
        tracee->is_ending = true;
        break;
    case HW_CHANGED:
        check_heap_at_reuse(tracer, tracee, record, size);
        break;
    case HW_POOL_ALLOC:
    case HW_POOL_FREE:
    case HW_POOL_UNDONE:
    case HW_POOL_UNSEEN:
        pools_handle_record(tracer, tracee, record, size);
        break;
    case HW_PAGE_FAULT:
    case HW_NEW_AREA:
    case HW_MOVED_AREA:
        growth_handle_record(tracer, tracee, record, size);
        break;
    case HW_OUT_OF_MEMORY:
        growth_settle_unswept(tracer, tracee);
        resident_report_kill(tracer, record);
        break;
    case HW_FORK_END:
        hang_monitor_leave_fork(tracee, record->tid);
        emit(&tracer->emitter,
             (struct event){.type = EVENT_FORK_END, .pid = record->pid, .tid = record->tid});
        break;
    case HW_INIT_END:
        emit(&tracer->emitter, (struct event){.type = EVENT_INIT_END,
                                              .pid = record->pid,
                                              .tid = record->tid,
                                              .init.word = record->init.word});
        break;
    case HW_NEW_PROCESS:
        handle_new_process(tracer, tracee, record);
        break;
    case HW_NEW_THREAD:
        emit(&tracer->emitter, (struct event){.type = EVENT_THREAD_START,
                                              .pid = record->pid,
                                              .tid = record->tid,
                                              .thread_start.tid = record->child.id});
        break;
    case HW_EXEC:
        handle_exec(tracer, tracee, record);
        break;
    case HW_THREAD_EXIT:
        note_splitting(&tracee->examined, record, false);
        stack_cache_forget_thread(&tracee->stacks, record->tid);
        tracee_emit_thread_name(tracer, tracee, record->tid, record_name(record));
        emit(&tracer->emitter,
             (struct event){.type = EVENT_THREAD_EXIT,
                            .pid = record->pid,
                            .tid = record->tid,
                            .thread_exit.thread_pointer = record->thread_exit.thread_pointer});
        break;
    case HW_PROCESS_EXIT:
        source_files_note_last_user(tracer->catalog, record->pid, record->process_exit.user);
        tracee_emit_thread_name(tracer, tracee, record->tid, record_name(record));
        report_damage_at_exit(tracer, tracee);
        leak_check_report(tracer, tracee);
        tracee_check_coverage(tracer, tracee);
        emit(&tracer->emitter, (struct event){.type = EVENT_EXIT,
                                              .pid = record->pid,
                                              .tid = record->tid,
                                              .exit.status = record->process_exit.wait_status});
        tracee_remove(tracer, tracee);
        break;
    default:
        handle_cold_call(tracer, tracee, record, size);
    }
}

static struct tracee *find_sender(struct tracer *tracer, const struct hw_record *record)
{
    struct tracee *tracee = tracee_find(tracer, record->pid);
    if (tracee || record->type == HW_THREAD_EXIT || record->type == HW_PROCESS_EXIT)
        return tracee;
    /* The record of its birth was lost. So that its parent's stacks are not taken as known, it needs a
     * code epoch of its own. */
    tracee = tracee_add(tracer, record->pid, true);
    tracee->breakpoints.is_withdrawn = kernel_is_withdrawn(tracer->kernel, record->pid);
    tracee_introduce(tracer, tracee);
    tracee_sync(tracer, tracee, record->tid, 0);
    kernel_renew_epoch(tracer->kernel, record->pid);
    return tracee;
}

void tracer_handle_record(void *context, const struct hw_record *record, size_t size)
{
    struct tracer *tracer = context;
    struct tracee *tracee = tracer->latest;
    /* Each record is a cache line that another CPU wrote, and libbpf's barriers hide the pattern. */
    __builtin_prefetch((const char *)record + PREFETCH_DISTANCE);
    if (!tracee || tracee->pid != record->pid)
        tracee = tracer->latest = find_sender(tracer, record);
    /* Calls that were in the ring when a process was withdrawn would start a history that nothing continues.
     */
    if (!tracee || tracee->is_left_to_debugger || (tracee->breakpoints.is_withdrawn && record->site)) {
        kernel_resume(tracer->kernel, record, 0, 0);
        return;
    }
    tracer_advance(tracer, record->time);
    if ((int32_t)(record->lost - tracee->lost) > 0) {
        tracee->lost = record->lost;
        tracee->is_stale = true;
        tracer_distrust(tracer, tracee);
    }
    if (tracee->crash_copy)
        crash_copy_note_record(tracee, record);
    if (record->type <= HW_FREE && record->flags & HW_UNFINISHED && tracer_lacks_pauses(tracer))
        unpaused_look_for_python(tracer, tracee);
    if (tracer_lacks_pauses(tracer) && unpaused_is_from_half_probed_code(tracer, tracee, record))
        record_stack(tracer, tracee, record, size);
    else if (record->type <= HW_FREE)
        handle_heap_call(tracer, tracee, record, size);
    else
        dispatch(tracer, tracee, record, size);
    if (record->ticket)
        tracer_resume(tracer, record, 0);
    if (record->type == HW_LOADER)
        tracer_release_files(tracer);
}
