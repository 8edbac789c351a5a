#include "examine/pointer_trail.h"

#define MAX_DEPTH 8

struct replay {
    struct lead_up lead_up;
    struct target *memory;
    __u64 registers[HW_REGISTERS]; /* before the last step; the instruction pointer is the file's bias */
};

static bool writes(const struct replay *replay, size_t step, uint8_t number)
{
    return number != processor->ip && replay->lead_up.steps[step].written & REGISTER_BIT(number);
}

/* The step before `step` that gives the register a value that can be followed; SIZE_MAX if there is none. */
static size_t find_origin(const struct replay *replay, size_t step, uint8_t number)
{
    while (number < HW_REGISTERS && step--)
        if (writes(replay, step, number))
            return replay->lead_up.steps[step].result == number ? step : SIZE_MAX;
    return SIZE_MAX;
}

static bool find_address(const struct replay *replay, size_t step, int depth, uint64_t *address);

/* A register that has been overwritten since is worked out again. */
static bool find_value(const struct replay *replay, size_t step, uint8_t number, int depth, uint64_t *value)
{
    bool is_intact = true;
    *value = 0;
    if (number >= HW_REGISTERS)
        return true;
    for (size_t later = step; later + 1 < replay->lead_up.count; later++)
        is_intact &= !writes(replay, later, number);
    *value = replay->registers[number];
    size_t origin = is_intact || depth > MAX_DEPTH ? SIZE_MAX : find_origin(replay, step, number);
    if (origin == SIZE_MAX)
        return is_intact;
    return find_address(replay, origin, depth + 1, value) &&
           (!replay->lead_up.steps[origin].width ||
            target_read(replay->memory, *value, value, sizeof(*value)));
}

static bool find_address(const struct replay *replay, size_t step, int depth, uint64_t *address)
{
    const struct pointer_use *use = &replay->lead_up.steps[step];
    uint64_t base, index;
    if (!find_value(replay, step, use->base, depth, &base) ||
        !find_value(replay, step, use->index, depth, &index))
        return false;
    *address = base + index * use->scale + (uint64_t)use->displacement;
    return true;
}

struct pointer_trail pointer_trail_of(struct examined_process *process, struct target *memory,
                                      const frame_vec *frames, const __u64 registers[HW_REGISTERS],
                                      bool is_wild_jump)
{
    struct pointer_trail trail = {0};
    const struct walked_frame *frame = frames->count > is_wild_jump ? &frames->items[is_wild_jump] : NULL;
    if (!frame || !frame->file || frame->file->has_failed_parser || frame->roles & FRAME_GUESSED)
        return trail;
    struct replay replay = {parser_lead_up(process->examiner->modules->parser,
                                           module_file_source(frame->file), frame->offset - !is_wild_jump,
                                           is_wild_jump),
                            memory,
                            {0}};
    if (!replay.lead_up.count)
        return trail;
    memcpy(replay.registers, registers, sizeof(replay.registers));
    replay.registers[processor->ip] = frame->ip - frame->offset;
    replay.registers[processor->sp] += is_wild_jump ? processor->call_pushes : 0;

    size_t step = replay.lead_up.count - 1;
    const struct pointer_use *last = &replay.lead_up.steps[step];
    if (last->base >= HW_REGISTERS || !find_address(&replay, step, 0, &trail.address))
        return trail;
    trail.pointer = replay.registers[last->base];
    trail.is_write = last->writes_memory;
    if (is_wild_jump) {
        /* A call that went on by a jump has left other values in the registers. */
        if (untagged((last->width ? target_word(memory, trail.address) : trail.address) -
                     registers[processor->ip]))
            return (struct pointer_trail){0};
        if (last->width)
            trail.loaded_from[trail.count++] = trail.address;
        trail.pointer = trail.address = registers[processor->ip];
    }
    trail.is_known = true;
    while (trail.count < TRAIL_LENGTH &&
           (step = find_origin(&replay, step, replay.lead_up.steps[step].base)) != SIZE_MAX) {
        if (!replay.lead_up.steps[step].width)
            continue;
        if (!find_address(&replay, step, 0, &trail.loaded_from[trail.count]))
            break;
        trail.count++;
    }
    return trail;
}
