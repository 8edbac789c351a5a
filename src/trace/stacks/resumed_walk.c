#include "trace/stacks/resumed_walk.h"

#include "probe/record_tails.h"

#include "last_walk.h"

struct resumed_walk {
    struct hw_walk walk;
    struct hw_last_walk last;
    __u64 frames[HW_MAX_FRAMES];
};

/* The walk is written for BPF, which needs no handle to read with. */
static struct target *walked_memory;

static long hw_read_memory(void *to, __u32 size, __u64 from)
{
    return !target_read(walked_memory, from, to, size);
}

struct resumed_walk *resumed_walk_new(void)
{
    return must_alloc(sizeof(struct resumed_walk));
}

const __u64 *resumed_walk_finish(struct resumed_walk *resumed, const struct hw_rules *rules,
                                 const struct hw_record *record, struct target *memory, uint32_t depth,
                                 size_t *count)
{
    struct hw_walk *walk = &resumed->walk;
    const __u64 *sent = record_frames(record);
    const struct hw_walk_rest *rest = (const struct hw_walk_rest *)(sent + record->frames_less_one + 1);
    hw_walk_start(walk, record->epoch, depth, rest->sp, rest->fp, rest->link);
    for (size_t i = 0; i <= record->frames_less_one; i++)
        hw_walk_push(walk, resumed->frames, hw_walked_ip(sent[i]), sent[i], sent[i] & HW_FLAG_BITS);
    walk->is_irregular = rest->is_irregular;
    walk->window_size = 0;
    walk->top = rest->sp - rest->sp % HW_CHUNK + memory->copy_count * HW_CHUNK;
    walked_memory = memory;
    hw_last_walk_start(&resumed->last, walk);
    do
        walk->status = hw_walk_on(walk, &resumed->last, rules, resumed->frames, rest->slots);
    while (walk->status == HW_WALK_GOING);
    hw_last_walk_keep(&resumed->last, walk, resumed->frames);
    walked_memory = NULL;
    *count = walk->count;
    return walk->status == HW_WALK_DONE ? resumed->frames : NULL;
}
