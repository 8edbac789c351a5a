#include "binary/lead_up.h"

#include <assert.h>

/* How many bytes before the address the decoding starts. */
#define LOOK_BACK 96

/* When there is no more room, the oldest step goes. */
static void add_step(struct lead_up *lead_up, const struct instruction *instruction)
{
    assert(lead_up->count <= LEAD_UP_STEPS);
    if (lead_up->count == LEAD_UP_STEPS) {
        lead_up->count--;
        memmove(lead_up->steps, lead_up->steps + 1, lead_up->count * sizeof(*lead_up->steps));
    }
    lead_up->steps[lead_up->count++] = instruction->pointers;
}

/* Behind such an instruction, nothing earlier says what the registers hold. */
static bool ends_straight_run(const struct instruction *instruction)
{
    bool runs_on = instruction->flow == FLOW_NEXT || instruction->flow == FLOW_BRANCH;
    return !runs_on || instruction->is_padding;
}

/* Fills `lead_up` with the last straight run before `end`. Returns whether an instruction ends just there. */
static bool decode_up_to(const struct binary *binary, uint64_t start, uint64_t end, bool is_behind,
                         struct lead_up *lead_up)
{
    uint64_t address = start;
    struct instruction instruction;
    lead_up->count = 0;
    while (address < end && binary_decode(binary, address, &instruction)) {
        add_step(lead_up, &instruction);
        bool is_last_step = is_behind && instruction.next == end;
        if (!is_last_step && ends_straight_run(&instruction))
            lead_up->count = 0;
        address = instruction.next;
    }
    return address == end;
}

/* Code cannot be decoded backwards. But a decoder that starts anywhere soon finds the true boundaries of
 * instructions, so this takes the earliest start from which it comes to the address. */
struct lead_up binary_lead_up(const struct binary *binary, uint64_t address, bool is_behind)
{
    struct lead_up lead_up = {0};
    uint64_t start = address - MIN(address, LOOK_BACK);
    while (!decode_up_to(binary, start, address, is_behind, &lead_up))
        start++;

    if (is_behind) {
        /* From so near a start, even the last instruction may be a misreading. */
        if (address - start <= MAX_INSTRUCTION_SIZE)
            lead_up.count = 0;
        return lead_up;
    }
    struct instruction last;
    if (binary_decode(binary, address, &last))
        add_step(&lead_up, &last);
    else
        lead_up.count = 0;
    return lead_up;
}
