#include "examine/memory/leak_roots.h"

#include "arch/processor.h"
#include "base/rounding.h"
#include "examine/stacks/unwind.h"
#include "examine/threads/seen_threads.h"
#include "target/thread_layout.h"

void dead_list_add(struct dead_list *dead, uint64_t start, uint64_t end)
{
    size_t count = dead->ranges.count;
    if (count && dead->ranges.items[count - 1].end == start)
        dead->ranges.items[count - 1].end = end;
    else if (start < end)
        vec_push(&dead->ranges, (struct address_range){start, end});
}

/* A visitor of the ledger. A freed block is dead only if nothing else can lie there now. So its allocator
 * must neither have reused the memory nor be one that returns addresses to the kernel. */
static bool add_freed_block(void *context, uint64_t address, const struct block *block)
{
    struct dead_list *dead = context;
    const struct root_search *search = dead->search;
    if (!block->is_freed || block->is_unsure || heap_may_have_reused(&search->space->heap, block))
        return true;
    if (allocator_kind_of(search->catalog, block->allocator)->traits.keeps_address_space)
        dead_list_add(dead, address, address + round_down(block->size, sizeof(uint64_t)));
    return true;
}

/* Returns the stack that the kernel or libc made for the thread, or an empty range. */
static struct address_range own_stack_of(const struct root_search *search, const struct hw_thread *thread)
{
    const struct memory_area *area = area_list_find(search->areas, thread->registers[processor->sp]);
    if (area && strcmp(area->path, "[stack]") == 0)
        return (struct address_range){area->start, area->end};
    return thread_stack_of(search->reader, thread_control_block(search->memory, thread->thread_pointer));
}

/* musl has no unwind tables, so its frames are always guessed, and none is marked as the outermost. */
static bool is_in_musl(const struct walked_frame *frame)
{
    return frame->file && frame->file->binary->is_musl;
}

/* A coroutine's first frame may be marked as the outermost too, but that calls the program's
 * code directly. */
static bool reaches_thread_start(const frame_vec *frames)
{
    const struct walked_frame *last = &frames->items[frames->count - 1];
    if (is_in_musl(last))
        return true;
    bool is_outermost = last->point && last->point->rule.kind == UNWIND_END;
    return is_outermost && frames->count > 1 && frame_is_runtime(last - 1);
}

/* A signal stack or a coroutine's stack may be an array in one of the thread's own frames. The frames that it
 * has interrupted then lie below the stack pointer:
 *
 *     | unused | interrupted frames | unused <- handler's frames | rest of the array's frame | its callers |
 *
 * So the stack pointer is the lowest address in use only if the frames lead up to the thread's start without
 * a gap. Returns whether they do. */
static bool has_unbroken_frames(const struct root_search *search, const struct hw_thread *thread)
{
    frame_vec frames = unwind_thread(search->process, search->memory, thread->registers, thread->slots);
    bool is_unbroken = reaches_thread_start(&frames);
    for (size_t i = 1; i < frames.count; i++) {
        const struct walked_frame *frame = &frames.items[i];
        bool is_doubtful = frame->roles & FRAME_GUESSED && !is_in_musl(frame) && !is_in_musl(frame - 1);
        if (is_doubtful || frame->sp < frame[-1].sp)
            is_unbroken = false;
    }
    vec_free(&frames);
    return is_unbroken;
}

/* Adds the part of a thread's stack that lies below its frames. */
static void add_unused_stack(struct dead_list *dead, const struct hw_thread *thread)
{
    uint64_t sp = thread->registers[processor->sp];
    struct address_range stack = own_stack_of(dead->search, thread);
    /* A running thread may have made deeper calls since its registers were read. */
    if (!dead->search->is_still && !thread_is_asleep(thread))
        return;
    /* A thread in a coroutine or on a signal stack still has frames on its own stack, at an unknown depth. */
    bool is_on_own_stack = sp > stack.start + processor->red_zone && sp < stack.end;
    if (is_on_own_stack && has_unbroken_frames(dead->search, thread))
        dead_list_add(dead, stack.start, round_down(sp - processor->red_zone, sizeof(uint64_t)));
}

/* glibc keeps the stack of a thread that has ended, and may have given it to a new thread since. */
static void add_stack_of_ended_thread(struct dead_list *dead, uint64_t thread_pointer)
{
    const struct root_search *search = dead->search;
    uint64_t control_block = thread_control_block(search->memory, thread_pointer);
    struct address_range stack = thread_stack_of(search->reader, control_block);
    if (stack.end && glibc_thread_fate(search->reader, control_block) != THREAD_RUNNING)
        dead_list_add(dead, stack.start, control_block);
}

range_vec find_dead_memory(const struct root_search *search)
{
    struct dead_list dead = {.search = search};
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if ((*kind)->blocks.add_dead_memory)
            (*kind)->blocks.add_dead_memory(&dead);
    vec_each(thread, search->threads)
        add_unused_stack(&dead, thread);
    map_each(ended, &search->space->ended_threads)
        add_stack_of_ended_thread(&dead, ended->key);
    /* While threads run, a block that the ledger has as freed may have been handed out again. */
    if (search->is_still)
        ledger_visit_in_order(&search->space->heap.ledger, add_freed_block, &dead);
    vec_sort(&dead.ranges, compare_u64);
    return dead.ranges;
}
