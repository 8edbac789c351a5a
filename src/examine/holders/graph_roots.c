#include "examine/holders/graph_roots.h"

#include "arch/processor.h"
#include "base/rounding.h"
#include "examine/holders/graph_edges.h"
#include "examine/python/python_interpreter.h"
#include "examine/stacks/unwind.h"
#include "target/thread_layout.h"

#define WORD_SIZE sizeof(uint64_t)
/* A function that calls no other may use so many bytes below the stack pointer. */
#define RED_ZONE 128
#define LONGEST_STACK (256ULL << 20)
/* The first thread's variables are searched this far on either side of its thread pointer. */
#define THREAD_LOCAL_REACH 8192

static uint32_t add_empty_root(struct graph *graph, struct root root)
{
    if (graph->nodes.count >= graph->most_nodes) {
        graph->lacks_edges = true;
        return NO_NODE;
    }
    root.node = graph_add_node(graph, 0, 0, NODE_ROOT);
    vec_push(&graph->roots, root);
    return root.node;
}

/* Python. */

static void add_module(struct graph *graph, uint64_t module, uint64_t name)
{
    const struct python_type *type = python_object_type(&graph->python, module);
    if (!type || type->family != PYTHON_MODULE)
        return;
    uint32_t dict = graph_node_for_object(graph, python_word(&graph->python, module + type->dict_at));
    if (dict == NO_NODE)
        return;
    /* Among paths of one length the earlier root wins, and the user's own names are the most telling. */
    size_t place = python_string_equals(&graph->python, name, "__main__") ? 0 : graph->roots.count;
    vec_insert(&graph->roots, place, (struct root){.kind = ROOT_MODULE, .node = dict, .address = name});
}

static void add_if_module(void *context, struct python_reference reference)
{
    if (reference.link == PYTHON_VALUE)
        add_module(context, reference.target, reference.detail);
}

static void add_modules(struct graph *graph, const hw_thread_vec *threads)
{
    struct python_reader *python = &graph->python;
    for (size_t i = 0; i < threads->count && !graph->modules; i++)
        graph->modules = python_modules(
            python, python_thread_state(graph->process, graph->memory, threads->items[i].thread_pointer));
    const struct python_type *type = python_object_type(python, graph->modules);
    if (type)
        python_visit_references(python, graph->modules, type, (struct python_visitor){add_if_module, graph});
}

/* The outermost come first, since a caller is more likely to own what it has passed on. */
static void add_python_frames(struct graph *graph, const struct hw_thread *thread)
{
    struct python_reader *python = &graph->python;
    uint64_t state = python_thread_state(graph->process, graph->memory, thread->thread_pointer);
    python_frame_vec frames = python_read_frames(graph->memory, python->version, state);
    for (size_t i = frames.count; i-- > 0;) {
        const struct python_frame *frame = &frames.items[i];
        if (!frame->decoded.code)
            continue;
        uint32_t function =
            python_read_string(graph->process->examiner->catalog, graph->memory, python->version,
                               python_code_name(python, frame->decoded.code));
        add_empty_root(graph, (struct root){.kind = ROOT_PYTHON_FRAME,
                                            .tid = thread->tid,
                                            .name = function,
                                            .address = frame->address});
    }
    vec_free(&frames);
}

/* Native code. */

/* The interpreter keeps freed tables of dicts and the like for reuse, which still have their old pointers. */
static bool is_spare_of_interpreter(struct graph *graph, struct root root, uint32_t target)
{
    if (root.kind != ROOT_GLOBAL || graph_type(graph, target) || !(graph->flags.items[target] & NODE_POOLED))
        return false;
    const struct loaded_module *module = image_module_at(&graph->process->image, root.address);
    return module && module->file->binary->flags & MODULE_INTERPRETER;
}

/* An allocator's lists point at the header of a free block, which may overlap the end of the block before. */
static bool is_in_last_word(const struct graph *graph, uint32_t node, uint64_t pointer)
{
    const struct node *block = &graph->nodes.items[node];
    return block->size > WORD_SIZE && pointer - block->start == block->size - WORD_SIZE;
}

static void add_if_pointer(struct graph *graph, struct root root, uint64_t word)
{
    uint32_t target = graph_find(graph, word);
    if (target == NO_NODE || !graph_may_be_reference(graph, target, word) ||
        is_in_last_word(graph, target, word) || is_spare_of_interpreter(graph, root, target))
        return;
    uint32_t node = add_empty_root(graph, root);
    if (node != NO_NODE)
        graph_add_edge(graph, node, target, graph_kind_of_pointer(graph, target, word));
}

static void add_words(struct graph *graph, struct root root, uint64_t start, uint64_t end)
{
    end = MIN(end, processor->user_addresses);
    for (uint64_t at = round_up(MIN(start, end), WORD_SIZE); at < end;) {
        uint64_t stop = MIN(end, round_down(at, HW_PAGE) + HW_PAGE);
        const uint64_t *page = page_reader_page(graph->reader, at);
        for (; page && at < stop; at += WORD_SIZE) {
            root.address = at;
            add_if_pointer(graph, root, page[at % HW_PAGE / WORD_SIZE]);
        }
        at = stop;
    }
}

/* A segment may have terabytes of zeros that were never touched. */
static void add_segment(struct graph *graph, uint64_t start, uint64_t end)
{
    size_t starting_below = vec_count_up_to(&graph->areas.areas, start, start);
    for (size_t i = starting_below ? starting_below - 1 : 0; i < graph->areas.areas.count; i++) {
        const struct memory_area *area = &graph->areas.areas.items[i];
        if (area->start >= end)
            return;
        if (area->end <= start || area->is_device)
            continue;
        struct present_pages pages = present_pages_find(graph->target, area);
        vec_each(range, &pages.ranges)
            add_words(graph, (struct root){.kind = ROOT_GLOBAL}, MAX(start, range->start),
                      MIN(end, range->end));
        vec_free(&pages.ranges);
    }
}

static void add_globals(struct graph *graph)
{
    vec_each(module, &graph->process->image.parts) {
        /* An allocator's own variables point at the blocks in its caches. */
        if (module->is_later_part || module->file->binary->flags & MODULE_ALLOCATOR)
            continue;
        vec_each(segment, &module->file->binary->file->segments) {
            uint64_t start = module->bias + segment->address;
            if (segment->is_writable)
                add_segment(graph, start, start + segment->memory_size);
        }
    }
}

/* Returns the mapping of a thread's stack, or zeros. */
static struct address_range stack_of(struct graph *graph, const struct hw_thread *thread)
{
    uint64_t control_block = thread_control_block(graph->memory, thread->thread_pointer);
    struct address_range stack =
        control_block ? thread_stack_of(graph->reader, control_block) : (struct address_range){0};
    uint64_t sp = thread->registers[processor->sp];
    bool is_first_thread = thread->tid == graph->target->pid;
    if (sp ? sp >= stack.start && sp < stack.end : !is_first_thread)
        return stack;
    vec_each(area, &graph->areas.areas) {
        bool is_its_stack = sp ? sp >= area->start && sp < area->end : !strcmp(area->path, "[stack]");
        /* A coroutine's stack may be a heap block, which is searched as such. */
        if (is_its_stack && !area->is_device && !graph_overlaps_heap(graph, area->start, area->end))
            return (struct address_range){area->start, area->end};
    }
    return (struct address_range){0};
}

/* A frame of the C library has only the registers that it has saved for its callers. So its words count for
 * the next frame that is the program's own. Returns where the outermost of those ends. */
static uint64_t add_native_frames(struct graph *graph, const struct hw_thread *thread,
                                  struct address_range stack)
{
    frame_vec frames = unwind_thread(graph->process, graph->memory, thread->registers, thread->slots);
    uint64_t start = MAX(stack.start, thread->registers[processor->sp] - RED_ZONE);
    bool has_registers_left = true;
    for (size_t i = 0; i + 1 < frames.count; i++) {
        uint64_t end = frames.items[i + 1].sp;
        if (frame_is_runtime(&frames.items[i]) || end <= start || end > stack.end)
            continue;
        struct root root = {.kind = ROOT_STACK,
                            .tid = thread->tid,
                            .name = frame_id(graph->process->examiner, &frames.items[i])};
        add_words(graph, root, start, end);
        for (size_t r = 0; has_registers_left && r < HW_REGISTERS; r++)
            add_if_pointer(graph, root, thread->registers[r]);
        has_registers_left = false;
        start = end;
    }
    vec_free(&frames);
    return start;
}

static void add_thread_locals(struct graph *graph, const struct hw_thread *thread, struct address_range stack)
{
    uint64_t pointer = thread->thread_pointer;
    const struct memory_area *area = area_list_find(&graph->areas, pointer);
    if (!area || area->is_device)
        return;
    struct root root = {.kind = ROOT_THREAD_LOCAL, .tid = thread->tid};
    /* Any thread but the first has them at the top of its stack. */
    if (pointer >= stack.start && pointer < stack.end) {
        uint64_t start = MAX(stack.start, round_down(pointer, HW_PAGE) - HW_PAGE);
        add_words(graph, root, start, stack.end);
        return;
    }
    uint64_t start = MAX(area->start, pointer - THREAD_LOCAL_REACH);
    uint64_t end = MIN(area->end, pointer + THREAD_LOCAL_REACH);
    for (uint64_t page = round_down(start, HW_PAGE); page < end; page += HW_PAGE)
        if (!graph_overlaps_heap(graph, page, page + HW_PAGE))
            add_words(graph, root, MAX(page, start), MIN(page + HW_PAGE, end));
}

static void add_thread(struct graph *graph, const struct hw_thread *thread)
{
    struct address_range stack = stack_of(graph, thread);
    stack.start = MAX(stack.start, stack.end - MIN(stack.end, LONGEST_STACK));
    /* Without BPF, a thread that is running shows no registers. */
    if (stack.end && thread->registers[processor->sp])
        stack.start = add_native_frames(graph, thread, stack);
    add_thread_locals(graph, thread, stack);
    add_words(graph, (struct root){.kind = ROOT_STACK, .tid = thread->tid}, stack.start, stack.end);
}

void graph_add_roots(struct graph *graph, const hw_thread_vec *threads)
{
    if (graph->has_python)
        add_modules(graph, threads);
    add_globals(graph);
    vec_each(thread, threads)
        add_thread(graph, thread);
    if (graph->has_python)
        vec_each(thread, threads)
            add_python_frames(graph, thread);
}
