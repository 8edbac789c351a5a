#include "binary/lead_up.h"

#define REACH 96

static void add_step(struct lead_up *lead_up, const struct instruction *instruction)
{
    if (lead_up->count == LEAD_UP_STEPS)
        memmove(lead_up->steps, lead_up->steps + 1, --lead_up->count * sizeof(*lead_up->steps));
    lead_up->steps[lead_up->count++] = instruction->pointers;
}

static bool decode_up_to(const struct binary *binary, uint64_t at, uint64_t end, bool is_behind,
                         struct lead_up *lead_up)
{
    struct instruction instruction;
    for (lead_up->count = 0; at < end && binary_decode(binary, at, &instruction); at = instruction.next) {
        add_step(lead_up, &instruction);
        bool is_last = is_behind && instruction.next == end;
        if (!is_last &&
            ((instruction.flow != FLOW_NEXT && instruction.flow != FLOW_BRANCH) || instruction.is_padding))
            lead_up->count = 0;
    }
    return at == end;
}

/* Nothing decodes backwards, but a decoder that starts anywhere soon falls into step. */
struct lead_up binary_lead_up(const struct binary *binary, uint64_t address, bool is_behind)
{
    struct lead_up lead_up = {0};
    struct instruction last;
    uint64_t start = address - MIN(address, REACH);
    while (!decode_up_to(binary, start, address, is_behind, &lead_up))
        start++;
    if (is_behind)
        lead_up.count = address - start > MAX_INSTRUCTION_SIZE ? lead_up.count : 0;
    else if (binary_decode(binary, address, &last))
        add_step(&lead_up, &last);
    else
        lead_up.count = 0;
    return lead_up;
}
