#include "trace/heap/allocator_state.h"

#include "trace/processes/image_update.h"

const struct block *tracee_live_block(const struct tracer *tracer, const struct tracee *tracee,
                                      uint64_t address)
{
    const struct space *space = tracee_space(tracer, tracee);
    const struct block *block = space ? ledger_find(&space->heap.ledger, address) : NULL;
    return block && !block->is_freed ? block : NULL;
}

/* The calls that a thread has behind it. Depending on the version, an allocator makes the thread's cache at
 * its first call, at its first free of a block that fits in there, or at any such allocation before that. */
enum cache_progress {
    HAS_CALLED = 1 << 0,
    HAS_MADE_SMALL_BLOCK = 1 << 1,
    HAS_FREED_SMALL_BLOCK = 1 << 2,
    HAS_CACHE = 1 << 3, /* it has done both, and those calls have returned */
};

static bool has_made_both_calls(uint64_t progress)
{
    return progress & HAS_MADE_SMALL_BLOCK && progress & HAS_FREED_SMALL_BLOCK;
}

/* Keeps the time of the latest call in which a thread may have made its cache. */
static void note_first_small_call(const struct tracer *tracer, struct tracee *tracee,
                                  const struct hw_record *record, const struct site_info *site)
{
    struct examined_process *process = &tracee->examined;
    uint64_t progress = map_get(&process->cache_progress, record->tid);
    if (progress & HAS_CACHE)
        return;
    bool may_make_cache;
    if (has_made_both_calls(progress)) {
        /* A free is sent at its entry, so the last call may have taken what other threads have
         * freed since. */
        const struct space *space = tracee_space(tracer, tracee);
        may_make_cache = space && space->has_had_threads;
        progress |= HAS_CACHE;
    } else {
        bool is_free = record->type == HW_FREE;
        const struct block *freed = is_free ? tracee_live_block(tracer, tracee, record->block.address) : NULL;
        bool is_size_known = !is_free || freed;
        uint64_t size = freed ? freed->size : record->block.size;
        bool may_be_small = !is_size_known || size <= site->traits.largest_cached_size;
        uint64_t step = is_free ? HAS_FREED_SMALL_BLOCK : HAS_MADE_SMALL_BLOCK;
        bool is_repeated_free = is_free && progress & HAS_FREED_SMALL_BLOCK;
        may_make_cache = !progress || (may_be_small && !is_repeated_free);
        progress |= HAS_CALLED;
        /* A realloc need not make the cache. */
        if (may_be_small && is_size_known && site->role != HW_ROLE_REALLOC)
            progress |= step;
    }
    if (may_make_cache)
        process->first_small_call_after = tracer->model->history.last_lifetime;
    map_put(&process->cache_progress, record->tid)->value = progress;
}

/* A realloc or an aligned allocation may split a chunk, and free a part before its result is known. */
static void begin_splitting(struct tracee *tracee, uint32_t tid)
{
    map_put(&tracee->examined.splitting_threads, tid)->value = true;
}

static void end_splitting(struct tracee *tracee, uint32_t tid)
{
    if (tracee->examined.splitting_threads.count)
        map_remove(&tracee->examined.splitting_threads, tid);
}

/* The alignment that an allocation has asked for, or 0. */
static uint64_t requested_alignment(const struct hw_record *record, const struct site_info *site)
{
    if (record->type != HW_ALLOC)
        return 0;
    if (site->flags & HW_SITE_PAGE_ALIGNED)
        return page_size();
    unsigned log = record->flags >> HW_ALIGNMENT_SHIFT;
    return log ? 1ULL << log : 0;
}

void allocator_state_note_call(const struct tracer *tracer, struct tracee *tracee,
                               const struct hw_record *record, const struct site_info *site)
{
    if (site->traits.largest_cached_size)
        note_first_small_call(tracer, tracee, record, site);
    if (site->traits.has_boundary_tags) {
        /* A realloc sends a free at its entry, and an allocation at its return. */
        bool begins_realloc = record->type == HW_FREE && site->role == HW_ROLE_REALLOC && record->block.size;
        if (begins_realloc)
            begin_splitting(tracee, record->tid);
        else
            end_splitting(tracee, record->tid);
    }
    uint64_t alignment = requested_alignment(record, site);
    if (alignment) {
        tracee->examined.aligned_after = tracer->model->history.last_lifetime;
        tracee->examined.largest_alignment = MAX(tracee->examined.largest_alignment, alignment);
    }
}

void allocator_state_note_control(const struct tracer *tracer, struct tracee *tracee,
                                  enum control_effect effect)
{
    struct unseen_uses *unseen = &tracee->examined.unseen;
    if (effect >= CONTROL_TAKES_MEMORY)
        unseen->taken_after = tracer->model->history.last_lifetime;
    if (effect >= CONTROL_FREES) {
        unseen->released_at = (uint32_t)(tracer->emitter.time / TICK);
        unseen->has_released = true;
    }
}

static void handle_call_entry(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    (void)size;
    if (hw_is_aligned_chunk_call(probes_site(tracer->probes, record->site)->flags, record->flags))
        begin_splitting(tracee, record->tid);
}

static void handle_thread_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)size;
    end_splitting(tracee, record->tid);
    struct examined_process *process = &tracee->examined;
    uint64_t progress = map_get(&process->cache_progress, record->tid);
    if (!progress)
        return;
    /* Its last call may have been the free that made its cache. */
    if (!(progress & HAS_CACHE))
        process->first_small_call_after = tracer->model->history.last_lifetime;
    map_remove(&process->cache_progress, record->tid);
}

/* Returns the allocator outside `libc` whose function is at `address`, or 0. */
static uint32_t find_allocator_at(struct image *image, uint64_t address, const struct module_file *libc)
{
    const struct loaded_module *module = image_module_at(image, address);
    if (!module || module->file == libc || !module->file->allocator)
        return 0;
    bool is_allocator_code = binary_roles_at(module->file->binary, address - module->bias) & FRAME_ALLOCATOR;
    return is_allocator_code ? module->file->allocator : 0;
}

void allocator_state_read_hooks(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    struct allocator_state *state = allocator_state_of(tracee);
    struct image *image = &tracee->examined.image;
    /* The slot is where libc keeps the address of __free_hook, since the program may define that itself. */
    uint64_t slot = image_variable(image, VARIABLE_FREE_HOOK_SLOT);
    if (!slot)
        return;
    struct target memory = tracee_target(tracer, tracee, tid);
    uint64_t variable = target_word(&memory, slot);
    uint64_t hook = target_word(&memory, variable);
    target_close(&memory);

    const struct loaded_module *slot_owner = image_module_at(image, slot);
    const struct module_file *libc = slot_owner ? slot_owner->file : NULL;
    state->hooked_allocator = find_allocator_at(image, hook, libc);
    bool is_unknown = hook && !state->hooked_allocator;
    if (!is_unknown || !libc || state->has_unknown_hooks)
        return;
    state->has_unknown_hooks = true;
    emit(&tracer->emitter,
         (struct event){
             .type = EVENT_UNSEEN_CALL, .pid = tracee->pid, .tid = tid, .unseen.allocator = libc->allocator});
    emit_blind_spot(&tracer->emitter,
                    "%s has set glibc's malloc hooks, so a free there is judged only if it is fatal",
                    tracee->name);
}

static void image_updated(struct tracer *tracer, struct tracee *tracee, struct image_update *update)
{
    if (update->may_probe)
        allocator_state_read_hooks(tracer, tracee, update->tid);
}

static void inherit(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                    const struct hw_record *record)
{
    (void)tracer, (void)record;
    *allocator_state_of(child) = *allocator_state_of(parent);
    vec_append(&child->examined.answers, &parent->examined.answers);
    /* The child's heap holds whatever the allocator had written into the parent's freed blocks. */
    child->examined.unseen = parent->examined.unseen;
    child->examined.aligned_after = parent->examined.aligned_after;
    child->examined.largest_alignment = parent->examined.largest_alignment;
    child->examined.first_small_call_after = parent->examined.first_small_call_after;
}

static const struct activity allocator_state_activity = {
    .id = ACTIVITY_ALLOCATOR_STATE,
    .process_state_size = sizeof(struct allocator_state),
    .on_record = {[HW_STACK] = handle_call_entry, [HW_THREAD_EXIT] = handle_thread_exit},
    .inherit = inherit,
    .image_updated = image_updated,
};

void allocator_state_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &allocator_state_activity);
}
