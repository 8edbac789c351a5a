/* The stack that comes with a record: as a hash, as addresses, or as addresses and a copy of the rest. */
#include <string.h>

#include "capture/guard.h"
#include "capture/unwind.h"

#define UNFINISHED_KEPT 65536

union packed_stack {
    struct record_stack stack;
    uint64_t word;
};

_Static_assert(sizeof(union packed_stack) == sizeof(uint64_t), "it is a map's value");

static const struct code_point *with_callee(const struct walked_frame *frame)
{
    struct code_point *point = frame->point;
    if (point->has_callee)
        return point;
    struct binary *binary = frame->file->binary;
    bool is_direct;
    const struct callee *callee = binary_callee_before(binary, frame->offset, &is_direct);
    point->has_callee = true;
    /* This call to malloc may be the inside of an operator new that has lost its name. */
    if (callee && !(callee->use.api == API_MALLOC && binary->may_hide_new))
        point->callee = callee->use;
    /* Everywhere else the shared glibc goes through its PLT, so that free can be replaced. */
    bool is_shared_glibc = binary->flags & MODULE_LIBC && !binary->is_musl;
    point->calls_own_free = callee && is_direct && callee->role == HW_ROLE_FREE &&
                            (is_shared_glibc || point->roles & FRAME_THREAD_CLEANUP);
    return point;
}

static enum free_caller classify_caller(const frame_vec *frames, const struct site_info *site)
{
    if (frames->count < 2 || !frames->items[1].point)
        return CALLED_BY_PROGRAM;
    const struct walked_frame *caller = &frames->items[1];
    if (with_callee(caller)->calls_own_free)
        return CALLED_TO_EMPTY_CACHE;
    bool is_own =
        caller->file == frames->items[0].file && frame_is_allocator(caller) && !(caller->roles & FRAME_NEW);
    for (size_t i = 1; i < frames->count && site->flags & HW_SITE_CUDA; i++)
        is_own |= frames->items[i].roles & FRAME_CUDA && frames->items[0].file &&
                  frames->items[0].file->binary->flags & MODULE_CUDA_DRIVER;
    return is_own ? CALLED_BY_ALLOCATOR : CALLED_BY_PROGRAM;
}

static void note_generated_code(struct capture *capture, const struct tracee *tracee, const frame_vec *frames)
{
    for (size_t i = 1; i < frames->count && !capture->has_seen_generated_code && tracee->is_synced; i++) {
        if (!frames->items[i].file && frames->items[i - 1].file) {
            capture->has_seen_generated_code = true;
            capture_blind_spot(capture, "some frames in %s are in generated code, and have no names",
                               tracee->name);
        }
    }
}

/* The API is whatever the first caller outside the allocator and operator new called. */
static void read_api(const frame_vec *frames, bool is_release, struct record_stack *stack)
{
    for (size_t i = 1; i < frames->count && frames->items[i].point; i++) {
        const struct walked_frame *frame = &frames->items[i];
        if (frame->roles & FRAME_NEW || frame_is_allocator(frame))
            continue;
        /* A new-handler frees, and a thrown bad_alloc allocates, with the caller of new below them. */
        struct api_use use = with_callee(frame)->callee;
        if (is_release ? !use.releases : !use.allocates)
            return;
        stack->api = use.api;
        stack->is_sized = use.is_sized;
        stack->has_own_arguments = i == 1;
        return;
    }
}

static void finish_walk(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                        const struct hw_walk_rest *rest, size_t size, frame_vec *frames)
{
    struct target_memory memory = {
        .tid = record->ticket ? record->tid : 0,
        .copies = (const struct hw_chunk *)(rest + 1),
        .copy_count = (size - sizeof(*rest)) / sizeof(struct hw_chunk),
    };
    struct unwinder unwinder = {capture,
                                tracee,
                                &memory,
                                rest->slots,
                                .limit = capture->options.depth,
                                .layout_to_teach = tracee->is_synced ? record->layout : 0,
                                .registers = {[HW_RSP] = rest->sp, [HW_RBP] = rest->bp},
                                .known = 1U << HW_RSP | 1U << HW_RBP};
    unwind_on(&unwinder, frames);
    target_memory_free(&memory);
}

static struct record_stack read_frames(struct capture *capture, struct tracee *tracee,
                                       const struct hw_record *record, size_t size)
{
    const __u64 *ips = (const __u64 *)(record + 1);
    size_t count = record->frames_less_one + 1U;
    const struct site_info *site = probes_site(capture->probes, record->site);
    bool is_at_entry = !(site->flags & HW_SITE_MID_FUNCTION);
    frame_vec frames = {0};
    vec_reserve(&frames, capture->options.depth);
    for (size_t i = 0; i < count; i++)
        unwind_push(capture, tracee, &frames, ips[i], i == 1 && is_at_entry);
    if (record->flags & HW_UNFINISHED)
        finish_walk(capture, tracee, record, (const struct hw_walk_rest *)(ips + count),
                    size - sizeof(*record) - count * sizeof(*ips), &frames);

    /* Without the code of the allocator, its own frees look like anybody's. */
    struct record_stack stack = {
        .stack = frames_to_stack(capture, &frames, interpreter_take_calls(tracee, record->tid)),
        .is_known = frames.items[0].file || site->role != HW_ROLE_FREE};
    read_api(&frames, site->role == HW_ROLE_FREE, &stack);
    stack.caller = classify_caller(&frames, site);
    note_generated_code(capture, tracee, &frames);
    vec_free(&frames);
    return stack;
}

/* Only the call that is under way will ask for an unfinished walk's stack, so the oldest can go. */
static void expire_unfinished(struct layout *layout, uint64_t hash)
{
    u64_vec *hashes = &layout->unfinished;
    if (hashes->count < UNFINISHED_KEPT) {
        vec_push(hashes, hash);
        return;
    }
    uint64_t *oldest = &hashes->items[layout->unfinished_expired++ % UNFINISHED_KEPT];
    map_remove(&layout->stacks, *oldest);
    *oldest = hash;
}

struct record_stack record_stack(struct capture *capture, struct tracee *tracee,
                                 const struct hw_record *record, size_t size)
{
    struct layout *layout = tracee_layout(tracee, record->layout);
    union packed_stack packed = {.word = map_get(&layout->stacks, record->stack_hash)};
    if (!(record->flags & HW_FRAMES))
        return packed.stack;
    packed.stack = read_frames(capture, tracee, record, size);
    const struct site_info *site = probes_site(capture->probes, record->site);
    if (capture->options.guard && site->role <= HW_ROLE_REALLOC && site->has_size &&
        !(site->flags & HW_SITE_CUDA))
        guard_consider_stack(capture, record, packed.stack.stack);
    map_put(&layout->stacks, record->stack_hash)->value = packed.word;
    if (record->flags & HW_UNFINISHED)
        expire_unfinished(layout, record->stack_hash);
    return packed.stack;
}
