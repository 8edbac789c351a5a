/* From ring buffer records to events. */
#include <limits.h>
#include <stdio.h>

#include "capture/death.h"
#include "capture/debugger.h"
#include "capture/guard.h"
#include "capture/heap_exam.h"
#include "capture/unwind.h"
#include "capture/watcher.h"

#define PREFETCH_DISTANCE 512

static struct event event_of(const struct hw_record *record, enum event_type type)
{
    return (struct event){.type = type, .pid = record->pid, .tid = record->tid, .address = record->address};
}

/* An operator delete has the alignment behind the size, if it takes one. */
static uint16_t alignment_flags(const struct hw_record *record, struct record_stack stack)
{
    unsigned log = record->flags >> HW_ALIGNMENT_SHIFT;
    if (record->type == HW_FREE && !stack.is_sized)
        log = record->flags & HW_HAS_SIZE && __builtin_popcountll(record->size) == 1
                  ? (unsigned)__builtin_ctzll(record->size)
                  : 0;
    return log < 32 && (record->type == HW_ALLOC || stack.has_own_arguments)
               ? (uint16_t)(log << HEAP_ALIGNMENT_SHIFT)
               : 0;
}

static bool is_live_block(const struct capture *capture, const struct hw_record *record)
{
    const struct process *process = model_find_process(capture->model, record->pid);
    const struct block *block = process ? ledger_find(&process->space->heap.ledger, record->address) : NULL;
    return block && !block->is_freed;
}

static bool is_allocators_own_free(const struct capture *capture, const struct hw_record *record,
                                   struct record_stack stack)
{
    return stack.caller == CALLED_TO_EMPTY_CACHE ||
           ((stack.caller == CALLED_BY_ALLOCATOR || record->flags & HW_HANDED_OVER) &&
            !is_live_block(capture, record));
}

static void handle_heap_call(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    const struct site_info *site = probes_site(capture->probes, record->site);
    struct record_stack stack = record_stack(capture, tracee, record, size);
    struct event event = event_of(record, record->type == HW_ALLOC ? EVENT_ALLOC : EVENT_FREE);
    bool is_glibc = site->flags & HW_SITE_GLIBC_CHUNKS;
    event.allocator = is_glibc && tracee->hooked_allocator ? tracee->hooked_allocator : site->allocator;
    event.stack = stack.stack;
    event.detail = stack.api;
    event.flags = site->role == HW_ROLE_REALLOC ? HEAP_REALLOC : 0;
    if (stack.api >= API_NEW_ALIGNED)
        event.flags |= alignment_flags(record, stack);
    if (record->type == HW_ALLOC) {
        event.size = site->flags & HW_SITE_WHOLE_PAGES ? (record->size + HW_PAGE - 1) / HW_PAGE * HW_PAGE
                                                       : record->size;
        if (record->ticket)
            guard_arm(capture, tracee, &event);
        capture_emit_in_place(capture, &event);
        return;
    }
    if (tracee->watchpoints.count)
        guard_disarm(tracee, record->address);
    /* Without its stack, a free cannot be told from the allocator's own. */
    if (!stack.is_known)
        capture_distrust(capture, tracee);
    if (!stack.is_known || is_allocators_own_free(capture, record, stack))
        return;
    if (stack.is_sized && stack.has_own_arguments && record->flags & HW_HAS_SIZE) {
        event.flags |= FREE_SIZED;
        event.size = record->size;
    }
    event.flags |= (record->flags & HW_UNMAPPED ? FREE_UNMAPPED : 0) |
                   (record->flags & HW_ON_STACK ? FREE_ON_STACK : 0) |
                   (site->flags & HW_SITE_FOREIGN_OK ? FREE_FOREIGN_OK : 0);
    if (record->flags & HW_BAD_HEADER)
        examine_at_free(capture, tracee, record, stack.stack);
    else
        tracee->has_shown_chunk_layout |= is_glibc;
    if (record->ticket)
        capture_answer(capture, record, 0);
    capture_emit_in_place(capture, &event);
}

static void handle_new_code(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    bool was_synced = tracee->is_synced, is_load = record->type == HW_LOADER;
    uint32_t stack = was_synced && is_load ? record_stack(capture, tracee, record, size).stack : 0;
    struct sync_result sync = tracee_sync(capture, tracee, record->tid, stack);
    if (!was_synced) {
        tracee_verify_probes(capture, tracee, record->tid);
        /* BPF now takes this stack as known. */
        if (is_load)
            record_stack(capture, tracee, record, size);
    }
    if (sync.has_new_probes && !(is_load && kernel_is_holding(capture->kernel, record)))
        capture_distrust(capture, tracee);
    /* Cached rules stay good while code is only added, and only to a layout that no relative shares. */
    bool needs_layout = sync.has_removed || (sync.has_added && tracee->shares_layout);
    tracee->shares_layout &= !needs_layout;
    capture_answer(capture, record, needs_layout ? kernel_new_layout(capture->kernel) : 0);
}

/* A static program and the loader have no earlier moment at which to probe them. */
static void handle_execve(struct capture *capture, const struct hw_record *record)
{
    char path[PATH_MAX];
    struct target_memory memory = {.tid = record->tid};
    target_string(&memory, record->address, path, sizeof(path));
    target_memory_free(&memory);
    capture_check_rewrites(capture);
    if (record->ticket && *path && modules_of_program(&capture->modules, record->tid, path))
        probes_add_new_files(capture->probes, capture->kernel, &capture->modules);
}

static void handle_exec(struct capture *capture, struct tracee *tracee, const struct hw_record *record)
{
    tracee_check_coverage(capture, tracee);
    tracee_drop_image(tracee);
    snprintf(tracee->name, sizeof(tracee->name), "%.*s", (int)sizeof(tracee->name) - 1,
             (const char *)(record + 1));
    tracee->program_inode = record->address;
    tracee->started = capture->time;
    tracee->was_looked_at = true;
    capture_emit(capture, (struct event){.type = EVENT_EXEC,
                                         .pid = record->pid,
                                         .tid = record->tid,
                                         .text = catalog_add_text(capture->catalog, tracee->name)});
}

static void handle_new_process(struct capture *capture, struct tracee *parent, const struct hw_record *record)
{
    struct tracee *child = tracee_add(capture, (uint32_t)record->address, true);
    struct event event = {.type = EVENT_FORK,
                          .pid = record->pid,
                          .tid = record->tid,
                          .other = child->pid,
                          .flags = record->flags & HW_THREADED ? FORK_THREADED : 0};
    probes_pin(capture->probes, child->pid);
    tracee_inherit(child, parent, record->layout);
    child->lost = record->lost;
    if (record->flags & HW_SHARES_MEMORY) {
        event.flags |= FORK_SHARES_MEMORY;
    } else {
        child->is_forked = child->shares_layout = parent->shares_layout = true;
        vec_append(&child->absent, record->flags & HW_THREADED ? &parent->at_own_fork : &parent->absent);
        const struct process *process = model_find_process(capture->model, parent->pid);
        const struct thread *forker = process ? map_get_pointer(&process->threads, record->tid) : NULL;
        if (forker && forker->fork)
            watcher_enter_fork(capture, child, child->pid);
    }
    capture_emit(capture, event);
}

static void handle_fork_begin(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                              struct event event)
{
    capture_emit(capture, event);
    watcher_enter_fork(capture, tracee, record->tid);
    vec_free(&tracee->at_own_fork);
    if (record->flags & HW_THREADED && record->ticket)
        watcher_look_at_fork(capture, tracee, record);
}

static void handle_cold_call(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    uint8_t role = probes_site(capture->probes, record->site)->role;
    struct event event = {
        .pid = record->pid, .tid = record->tid, .stack = record_stack(capture, tracee, record, size).stack};
    if (record->type == HW_FORK_BEGIN) {
        event.type = EVENT_FORK_BEGIN;
        handle_fork_begin(capture, tracee, record, event);
        return;
    }
    if (record->type == HW_SPAWN) {
        const struct loaded_module *start = tracee_module_at(tracee, record->address);
        event.type = EVENT_SPAWN;
        event.module = start ? start->file->id : 0;
    } else if (record->type == HW_CUDA_CALL) {
        event.type = EVENT_CUDA_CALL;
        event.flags = role == HW_ROLE_CUDA_QUERY ? CUDA_ONLY_QUERY : 0;
    } else {
        event.type = EVENT_INIT_BEGIN;
        event.address = record->address;
        event.detail = role == HW_ROLE_ONCE_BEGIN ? INIT_ONCE
                       : role == HW_ROLE_DLOPEN   ? INIT_CONSTRUCTOR
                                                  : INIT_GUARD;
        if (role == HW_ROLE_DLOPEN)
            capture_check_rewrites(capture);
    }
    capture_emit(capture, event);
}

static void handle_notice(struct capture *capture, struct tracee *tracee, const struct hw_record *record)
{
    const struct site_info *site = probes_site(capture->probes, record->site);
    if (site->role == HW_ROLE_SIZE_QUERY) {
        guard_disarm(tracee, record->address);
    } else {
        capture_emit(capture, (struct event){.type = EVENT_UNSEEN_CALL,
                                             .detail = site->effect,
                                             .pid = record->pid,
                                             .tid = record->tid,
                                             .allocator = site->allocator});
        const char *name = catalog_text(capture->catalog, site->name),
                   *allocator = catalog_allocator_name(capture->catalog, site->allocator);
        if (site->effect == UNSEEN_ANYTHING)
            capture_blind_spot(
                capture,
                "%s calls %s, which heapwarden cannot follow, so a free to %s is judged only if it is fatal",
                tracee->name, name, allocator);
        else if (site->effect == UNSEEN_FREES)
            capture_blind_spot(capture, "%s frees blocks unseen, so %s's are not reported as leaks", name,
                               allocator);
    }
}

static void dispatch(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                     size_t size)
{
    switch (record->type) {
    case HW_STACK:
        record_stack(capture, tracee, record, size);
        break;
    case HW_PYTHON_STACK:
        interpreter_keep_calls(capture, tracee, record, size);
        break;
    case HW_WRITE:
        handle_write(capture, tracee, record, size);
        break;
    case HW_FREE_UNDONE:
    case HW_ALLOC_UNDONE:
        capture_emit(capture, event_of(record, record->type == HW_FREE_UNDONE ? EVENT_FREE_UNDONE
                                                                              : EVENT_ALLOC_UNDONE));
        break;
    case HW_LOADER:
    case HW_SYNC:
        handle_new_code(capture, tracee, record, size);
        break;
    case HW_NOTICE:
        handle_notice(capture, tracee, record);
        break;
    case HW_EXECVE:
        if (record->size && record->ticket)
            debugger_note_exec(capture, tracee);
        if (tracee->is_traced)
            handle_execve(capture, record);
        break;
    case HW_DEATH:
        handle_death(capture, tracee, record, size);
        break;
    case HW_FORK_END:
        watcher_leave_fork(tracee, record->tid);
        capture_emit(capture, (struct event){.type = EVENT_FORK_END, .pid = record->pid, .tid = record->tid});
        break;
    case HW_INIT_END:
        capture_emit(capture, event_of(record, EVENT_INIT_END));
        break;
    case HW_NEW_PROCESS:
        handle_new_process(capture, tracee, record);
        break;
    case HW_NEW_THREAD:
        capture_emit(capture, (struct event){.type = EVENT_THREAD_START,
                                             .pid = record->pid,
                                             .tid = record->tid,
                                             .other = (uint32_t)record->address});
        break;
    case HW_EXEC:
        handle_exec(capture, tracee, record);
        break;
    case HW_THREAD_EXIT:
        capture_emit(capture, event_of(record, EVENT_THREAD_EXIT));
        break;
    case HW_PROCESS_EXIT:
        tracee_check_coverage(capture, tracee);
        capture_emit(
            capture,
            (struct event){.type = EVENT_EXIT, .pid = record->pid, .tid = record->tid, .size = record->size});
        tracee_remove(capture, tracee);
        break;
    default:
        handle_cold_call(capture, tracee, record, size);
    }
}

static struct tracee *find_sender(struct capture *capture, const struct hw_record *record)
{
    struct tracee *tracee = tracee_find(capture, record->pid);
    if (tracee || record->type == HW_THREAD_EXIT || record->type == HW_PROCESS_EXIT)
        return tracee;
    /* The record of its birth was lost. So that its parent's stacks are not taken as known, it needs a
     * layout of its own. */
    tracee = tracee_add(capture, record->pid, true);
    tracee_introduce(capture, tracee);
    tracee_sync(capture, tracee, record->tid, 0);
    kernel_renew_layout(capture->kernel, record->pid);
    return tracee;
}

void capture_handle_record(void *context, const struct hw_record *record, size_t size)
{
    struct capture *capture = context;
    struct tracee *tracee = capture->latest;
    /* Each record is a cache line that another CPU wrote, and libbpf's barriers hide the pattern. */
    __builtin_prefetch((const char *)record + PREFETCH_DISTANCE);
    if (!tracee || tracee->pid != record->pid)
        tracee = capture->latest = find_sender(capture, record);
    if (!tracee || tracee->is_left_to_debugger) {
        kernel_answer(capture->kernel, record, 0, 0);
        return;
    }
    capture_advance(capture, record->time);
    if ((int32_t)(record->lost - tracee->lost) > 0) {
        tracee->lost = record->lost;
        tracee->is_stale = true;
        capture_distrust(capture, tracee);
    }
    if (record->type <= HW_FREE)
        handle_heap_call(capture, tracee, record, size);
    else
        dispatch(capture, tracee, record, size);
    if (record->ticket)
        capture_answer(capture, record, 0);
    if (record->type == HW_LOADER)
        capture_release_files(capture);
}
