#include "trace/stacks/resumed_walk.h"

#include "last_walk.h"

struct resumed_walk {
    struct hw_walk walk;
    struct hw_last_walk last;
    __u64 frames[HW_MAX_FRAMES];
};

/* The walk is written for BPF, which needs no handle to read with. So this is set while a walk goes on. */
static struct target *walked_memory;

/* Returns 0 for success, as BPF's helper does. */
static long hw_read_memory(void *to, __u32 size, __u64 from)
{
    assert(walked_memory);
    return target_read(walked_memory, from, to, size) ? 0 : 1;
}

struct resumed_walk *resumed_walk_new(void)
{
    return must_alloc(sizeof(struct resumed_walk));
}

/* Puts the walk into the state that BPF's had when it stopped. */
static void restore_walk(struct resumed_walk *resumed, const struct hw_record *record, uint32_t depth,
                         size_t copied_chunks)
{
    struct hw_walk *walk = &resumed->walk;
    const __u64 *sent = record_frames(record);
    const struct hw_walk_rest *rest = record_walk_rest(record);
    hw_walk_start(walk, record->epoch, depth, rest->sp, rest->fp, rest->link);
    /* A sent word has the low bits of its slot in their own places, so it can stand for the slot. */
    for (size_t i = 0; i < record_frame_count(record); i++)
        hw_walk_push(walk, resumed->frames, hw_walked_ip(sent[i]), sent[i], sent[i] & HW_FLAG_BITS);
    walk->is_irregular = rest->is_irregular;
    walk->window_size = 0;
    uint64_t first_chunk = rest->sp - rest->sp % HW_CHUNK;
    walk->top = first_chunk + copied_chunks * HW_CHUNK;
}

const __u64 *resumed_walk_finish(struct resumed_walk *resumed, const struct hw_rules *rules,
                                 const struct hw_record *record, struct target *memory, uint32_t depth,
                                 size_t *count)
{
    struct hw_walk *walk = &resumed->walk;
    const struct hw_return_slot *slots = record_walk_rest(record)->slots;
    restore_walk(resumed, record, depth, memory->copy_count);
    walked_memory = memory;
    hw_last_walk_start(&resumed->last, walk);
    do
        walk->status = hw_walk_on(walk, &resumed->last, rules, resumed->frames, slots);
    while (walk->status == HW_WALK_GOING);
    hw_last_walk_keep(&resumed->last, walk, resumed->frames);
    walked_memory = NULL;
    *count = walk->count;
    return walk->status == HW_WALK_DONE ? resumed->frames : NULL;
}
