#include "examine/heap/pointer_trail.h"

#include <assert.h>

#define NO_STEP SIZE_MAX
/* How many instructions deep the value of an overwritten register is worked out. */
#define MAX_DEPTH 8

/* The instructions that led to the fault. Each is a "step", and the last step is the one that faulted. */
struct code_path {
    struct lead_up lead_up;
    struct target *memory;
    /* As they were before the last step. The instruction pointer holds the file's load bias instead, because
     * the steps give addresses that are relative to it as addresses in the file. */
    __u64 registers[HW_REGISTERS];
};

static bool is_register(uint8_t number)
{
    return number < HW_REGISTERS;
}

static size_t last_step(const struct code_path *path)
{
    assert(path->lead_up.count > 0);
    return path->lead_up.count - 1;
}

static bool touches_memory(const struct pointer_use *step)
{
    return step->width != 0;
}

static bool writes_register(const struct code_path *path, size_t step, uint8_t number)
{
    return number != processor->ip && path->lead_up.steps[step].written & REGISTER_BIT(number);
}

/* Whether the register still had the same value at the fault as just before this step. */
static bool survives_until_fault(const struct code_path *path, size_t step, uint8_t number)
{
    for (size_t later = step; later < last_step(path); later++)
        if (writes_register(path, later, number))
            return false;
    return true;
}

/* The latest step before `step` that writes the register. NO_STEP if there is none, or if it is anything but
 * a load, a copy or the addition of a constant. */
static size_t find_origin(const struct code_path *path, size_t step, uint8_t number)
{
    if (!is_register(number))
        return NO_STEP;
    for (size_t earlier = step; earlier-- > 0;)
        if (writes_register(path, earlier, number))
            return path->lead_up.steps[earlier].result == number ? earlier : NO_STEP;
    return NO_STEP;
}

static bool find_address(const struct code_path *path, size_t step, int depth, uint64_t *address);

/* Finds the value that a register had just before a step, and returns whether that was possible. An operand
 * that the instruction does not have counts as 0. */
static bool find_value(const struct code_path *path, size_t step, uint8_t number, int depth, uint64_t *value)
{
    if (!is_register(number)) {
        *value = 0;
        return true;
    }
    if (survives_until_fault(path, step, number)) {
        *value = path->registers[number];
        return true;
    }
    /* It has been overwritten since, so repeat the step that produced it. */
    size_t origin = find_origin(path, step, number);
    if (depth > MAX_DEPTH || origin == NO_STEP || !find_address(path, origin, depth + 1, value))
        return false;
    if (!touches_memory(&path->lead_up.steps[origin]))
        return true;
    uint64_t loaded_from = *value;
    return target_read(path->memory, loaded_from, value, sizeof(*value));
}

/* Computes the step's operand, base + index * scale + displacement, and returns whether that was possible. */
static bool find_address(const struct code_path *path, size_t step, int depth, uint64_t *address)
{
    const struct pointer_use *use = &path->lead_up.steps[step];
    uint64_t base, index;
    if (!find_value(path, step, use->base, depth, &base) ||
        !find_value(path, step, use->index, depth, &index))
        return false;
    *address = base + index * use->scale + (uint64_t)use->displacement;
    return true;
}

/* Decodes the instructions up to the faulting one. Returns false if they cannot be had. */
static bool read_path(struct examined_process *process, const frame_vec *frames,
                      const __u64 registers[HW_REGISTERS], bool is_wild_jump, struct code_path *path)
{
    /* After a wild jump the first frame is the bad address, and the second has made the call. */
    size_t frame_number = is_wild_jump ? 1 : 0;
    if (frame_number >= frames->count)
        return false;
    const struct walked_frame *frame = &frames->items[frame_number];
    if (!frame->file || frame->file->has_failed_parser || frame->roles & FRAME_GUESSED)
        return false;
    /* A caller's offset is the end of its call. The first frame's is one past the start of
     * its instruction. */
    uint64_t offset = is_wild_jump ? frame->offset : frame->offset - 1;
    path->lead_up = parser_lead_up(process->examiner->modules->parser, module_file_source(frame->file),
                                   offset, is_wild_jump);

    memcpy(path->registers, registers, sizeof(path->registers));
    path->registers[processor->ip] = frame->ip - frame->offset;
    if (is_wild_jump)
        path->registers[processor->sp] += processor->call_pushes;
    return path->lead_up.count > 0;
}

/* Makes the trail that of a call's target, and returns whether the call really leads to `fault_ip`. One that
 * went on by a further jump does not, and has left other values in the registers. */
static bool follow_call(const struct code_path *path, uint64_t fault_ip, struct pointer_trail *trail)
{
    bool is_through_memory = touches_memory(&path->lead_up.steps[last_step(path)]);
    uint64_t callee = is_through_memory ? target_word(path->memory, trail->address) : trail->address;
    if (untagged(callee - fault_ip))
        return false;
    if (is_through_memory)
        trail->loaded_from[trail->count++] = trail->address;
    trail->pointer = fault_ip;
    trail->address = fault_ip;
    return true;
}

/* Goes back from base register to base register, and notes the address of each load on the way. */
static void follow_loads(const struct code_path *path, struct pointer_trail *trail)
{
    size_t step = last_step(path);
    while (trail->count < TRAIL_LENGTH) {
        step = find_origin(path, step, path->lead_up.steps[step].base);
        if (step == NO_STEP)
            return;
        if (!touches_memory(&path->lead_up.steps[step]))
            continue;
        if (!find_address(path, step, 0, &trail->loaded_from[trail->count]))
            return;
        trail->count++;
    }
}

struct pointer_trail pointer_trail_of(struct examined_process *process, struct target *memory,
                                      const frame_vec *frames, const __u64 registers[HW_REGISTERS],
                                      bool is_wild_jump)
{
    const struct pointer_trail unknown = {0};
    struct code_path path = {.memory = memory};
    if (!read_path(process, frames, registers, is_wild_jump, &path))
        return unknown;

    const struct pointer_use *faulting = &path.lead_up.steps[last_step(&path)];
    struct pointer_trail trail = {.is_known = true, .is_write = faulting->writes_memory};
    if (!is_register(faulting->base) || !find_address(&path, last_step(&path), 0, &trail.address))
        return unknown;
    trail.pointer = path.registers[faulting->base];
    if (is_wild_jump && !follow_call(&path, registers[processor->ip], &trail))
        return unknown;
    follow_loads(&path, &trail);
    return trail;
}
