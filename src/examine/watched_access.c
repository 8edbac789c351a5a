#include "examine/watched_access.h"

#include "arch/processor.h"
#include "examine/stacks/allocator_frames.h"

/* Every instruction of arm64 has this size. */
#define INSTRUCTION_SIZE 4
/* How many instructions after a load are searched for its store. */
#define FARTHEST_STORE 4

/* A watchpoint traps after the instruction has run on x86-64, and before it runs on arm64. */
static bool traps_after_access(void)
{
    return !processor_has_link_register();
}

static bool has_same_operand(const struct pointer_use *a, const struct pointer_use *b)
{
    return a->base == b->base && a->index == b->index && a->displacement == b->displacement;
}

/* arm64 changes a word by a load and, a few instructions later, a store, and the load may trap first. Returns
 * that store if there is one, and otherwise the load. `address` is the load's, in its file. */
static struct pointer_use find_store_after_load(struct parser *parser, struct module_file *file,
                                                uint64_t address, struct pointer_use load)
{
    if (load.base >= HW_REGISTERS)
        return load;
    register_set written = load.written;
    for (uint64_t ahead = 1; ahead <= FARTHEST_STORE; ahead++) {
        /* With another value in the base register, the same operand would mean another word. */
        if (written & REGISTER_BIT(load.base))
            break;
        struct lead_up lead_up = parser_lead_up(parser, module_file_source(file),
                                                address + ahead * INSTRUCTION_SIZE, /*is_behind=*/false);
        bool follows_load = lead_up.count > ahead;
        if (!follows_load)
            break;
        struct pointer_use next = lead_up.steps[lead_up.count - 1];
        if (next.writes_memory && has_same_operand(&next, &load))
            return next;
        written |= next.written;
    }
    return load;
}

static void decode_access(struct parser *parser, const struct walked_frame *frame,
                          struct watched_access *access)
{
    if (!frame->file || frame->file->has_failed_parser)
        return;
    /* This is the end of the instruction on x86-64, and its start on arm64. */
    uint64_t address = traps_after_access() ? frame->offset : frame->offset - 1;
    struct lead_up lead_up =
        parser_lead_up(parser, module_file_source(frame->file), address, traps_after_access());
    if (!lead_up.count)
        return;
    access->is_decoded = true;
    access->instruction = lead_up.steps[lead_up.count - 1];
    if (!traps_after_access() && !access->instruction.writes_memory)
        access->instruction = find_store_after_load(parser, frame->file, address, access->instruction);
}

struct watched_access watched_access_examine(struct examined_process *process, struct target *memory,
                                             const struct hw_crash *state, python_calls calls)
{
    __u64 registers[HW_REGISTERS];
    memcpy(registers, state->registers, sizeof(registers));
    /* Step back into the instruction that made the access, so that the first frame has its line. */
    if (traps_after_access())
        registers[processor->ip]--;
    frame_vec frames = unwind_thread(process, memory, registers, state->slots);

    struct watched_access access = {.stack = frames_to_stack(process->examiner, &frames, calls),
                                    .runtime_frames = frames_count_runtime(&frames)};
    size_t last_caller = frames_find_last_caller(&frames, &state->last_call);
    access.is_allocators =
        access.runtime_frames == frames.count || frames_are_inside_allocator(process, &frames, last_caller);
    if (!access.is_allocators)
        decode_access(process->examiner->modules->parser, &frames.items[0], &access);
    vec_free(&frames);
    return access;
}
