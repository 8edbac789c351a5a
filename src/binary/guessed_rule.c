#include "binary/guessed_rule.h"

#include <assert.h>

#include "arch/code.h"
#include "binary/callees.h"

#define MAX_VISITED_INSTRUCTIONS 2000
#define MAX_GUESSED_FRAME (1 << 20)
#define MAX_STUB_INSTRUCTIONS 6

/* One way to the function's return, as far as it has been followed. */
struct path {
    uint64_t address; /* of its next instruction */
    /* The stack pointer is now `height` above the value that register `base` had when the search began. */
    uint8_t base;
    int32_t height;
    /* For each register, the height from which the path restores it, plus one. 0 if it does not. */
    int32_t popped_at[HW_REGISTERS];
};

struct search {
    const struct binary *binary;
    VEC(struct path) pending;
    struct map visited;
};

static void note_pop(struct path *path, uint8_t number, int32_t height)
{
    /* Below the stack pointer that the path began with lies only what it has pushed itself. */
    if (height < 0 && path->base != processor->fp)
        return;
    /* On x86-64 the first pop counts. arm64 has no pop instruction, so there the last load counts: an earlier
     * one may have been of a variable. */
    if (!path->popped_at[number] || processor_has_link_register())
        path->popped_at[number] = height + 1;
}

/* Takes the path past an instruction; past a branch, as if that were not taken. Returns false if
 * it cannot. */
static bool take_step(struct path *path, const struct instruction *instruction)
{
    if (instruction->is_sp_lost || instruction->flow == FLOW_TRAP)
        return false;
    if (abs(instruction->sp_change) > MAX_GUESSED_FRAME)
        return false;
    if (instruction->is_sp_from_fp)
        *path = (struct path){.base = processor->fp};
    for (size_t i = 0; i < COUNT_OF(instruction->popped); i++) {
        int32_t height = path->height + instruction->popped_at + (int32_t)(i * sizeof(uint64_t));
        if (instruction->popped[i] != HW_NO_REGISTER)
            note_pop(path, instruction->popped[i], height);
    }
    path->height += instruction->sp_change;
    path->address = instruction->flow == FLOW_JUMP ? instruction->target : instruction->next;
    return path->address && abs(path->height) <= MAX_GUESSED_FRAME;
}

/* Where a register is saved, from the frame's top. 0 if the path does not restore it. */
static int32_t saved_at(const struct path *path, uint8_t number, int32_t top)
{
    assert(number < HW_REGISTERS);
    return path->popped_at[number] ? path->popped_at[number] - 1 - top : 0;
}

/* For a path that has come to a `ret`. */
static struct unwind_rule rule_of(const struct path *path)
{
    struct unwind_rule rule = frameless_rule();
    rule.base = path->base;
    rule.offset += path->height;
    rule.is_guessed = true;
    if (processor_has_link_register())
        rule.return_at = saved_at(path, processor->link, rule.offset);
    for (uint8_t i = 0; i < processor->saved_count; i++)
        rule.saved[i] = saved_at(path, processor->first_saved + i, rule.offset);
    return rule;
}

/* A frame that makes calls is aligned, and has saved its return address. If the path says otherwise, it has
 * run past a call that never returns, and into another function. */
static bool is_plausible(const struct path *path, bool is_after_call)
{
    if (path->height < 0)
        return false;
    if (!is_after_call)
        return true;
    return path->height % STACK_ALIGNMENT == processor->call_pushes && rule_of(path).return_at;
}

static bool is_first_visit(struct search *search, uint64_t address)
{
    if (search->visited.count >= MAX_VISITED_INSTRUCTIONS)
        return false;
    return map_put(&search->visited, address)->value++ == 0;
}

/* Returns whether the path comes to a `ret`. The taken side of each branch is left for later. */
static bool follow_to_return(struct search *search, struct path *path)
{
    struct instruction instruction;
    while (is_first_visit(search, path->address) &&
           binary_decode(search->binary, path->address, &instruction)) {
        if (instruction.flow == FLOW_RETURN)
            return true;
        if (!take_step(path, &instruction))
            return false;
        if (instruction.flow == FLOW_BRANCH) {
            struct path taken = *path;
            taken.address = instruction.target;
            vec_push(&search->pending, taken);
        }
    }
    return false;
}

struct unwind_rule binary_guess_rule(const struct binary *binary, uint64_t resume, bool is_after_call)
{
    struct unwind_rule rule = {.kind = UNWIND_UNKNOWN};
    struct search search = {.binary = binary};
    vec_push(&search.pending, (struct path){.address = resume, .base = processor->sp});
    while (search.pending.count && rule.kind == UNWIND_UNKNOWN) {
        struct path path = search.pending.items[--search.pending.count];
        if (follow_to_return(&search, &path) && is_plausible(&path, is_after_call))
            rule = rule_of(&path);
    }
    vec_free(&search.pending);
    map_free(&search.visited);
    return rule;
}

/* Where the straight code at `address` jumps to, or 0 if it does not soon. Adds to `released` how much stack
 * it gives up on the way. */
static uint64_t follow_stub(const struct binary *binary, uint64_t address, int32_t *released)
{
    struct instruction instruction;
    for (int i = 0; i < MAX_STUB_INSTRUCTIONS && binary_decode(binary, address, &instruction); i++) {
        if (abs(instruction.sp_change) <= MAX_GUESSED_FRAME)
            *released += instruction.sp_change;
        if (instruction.flow != FLOW_NEXT)
            return instruction.flow == FLOW_JUMP ? instruction.target : 0;
        address = instruction.next;
    }
    return 0;
}

bool binary_stub_rule(struct binary *binary, uint64_t return_address, struct unwind_rule *rule,
                      uint64_t *home)
{
    if (processor_has_link_register() || !binary_follows_call(binary, return_address))
        return false;
    int32_t released = 0;
    uint64_t destination = follow_stub(binary, return_address, &released);
    if (!destination)
        return false;
    struct unwind_rule outer = binary_table_rule(binary, destination);
    if (outer.kind != UNWIND_FRAME || outer.offset > MAX_GUESSED_FRAME)
        return false;
    if (outer.base == processor->sp)
        outer.offset += released;
    *rule = outer;
    *home = destination;
    return true;
}

bool binary_is_signal_return(const struct binary *binary, uint64_t return_address)
{
    uint8_t bytes[MAX_INSTRUCTION_SIZE];
    size_t size = elf_file_read(binary->file, return_address, bytes, sizeof(bytes));
    return code_is_signal_return(bytes, size);
}
