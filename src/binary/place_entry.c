/* Choosing the site that stands for a function's entry. */
#include "binary/placement.h"
#include "binary/register_origins.h"

#define MAX_ENTRY_INSTRUCTIONS 16

/* The letters are those of struct heap_function. */
static void set_argument_register(struct hw_site *site, char letter, uint8_t holder)
{
    if (letter == 's')
        site->size = holder;
    else if (letter == 'c')
        site->count = holder;
    else if (letter == 'a')
        site->alignment = holder;
    else
        site->pointer = holder;
    if (letter == 'o')
        site->flags |= HW_SITE_RESULT_IN_MEMORY;
}

/* An alignment and the size of a free only serve extra checks. */
static bool is_optional_argument(const struct wanted_probe *probe, char letter)
{
    return letter == 'a' || (letter == 's' && probe->role == HW_ROLE_FREE);
}

/* Notes in `site` which registers hold the arguments. Returns false if one that is needed is gone. */
static bool locate_arguments(const struct wanted_probe *probe, const struct register_origins *origins,
                             struct hw_site *site)
{
    for (size_t i = 0; probe->arguments[i]; i++) {
        char letter = probe->arguments[i];
        if (letter == '_')
            continue;
        if (letter == 'k') {
            if (!origins_is_unchanged(origins, processor->arguments[probe->first_argument + i]))
                return false;
            continue;
        }
        uint8_t holder = origins_find_holder(origins, processor->arguments[probe->first_argument + i]);
        if (holder == HW_NO_REGISTER && !is_optional_argument(probe, letter))
            return false;
        set_argument_register(site, letter, holder);
    }
    return true;
}

/* The stack walk starts from the caller's frame pointer and link register. */
static bool can_find_caller(const struct register_origins *origins)
{
    if (processor_has_link_register() && !origins_is_unchanged(origins, processor->link))
        return false;
    return origins_is_unchanged(origins, processor->fp);
}

/* The kernel sets up a return probe by replacing the word at the stack pointer. */
static bool is_usable_frame_size(int32_t frame_size, uint16_t flags)
{
    if (flags & HW_SITE_RETURN_PROBE)
        return frame_size == 0;
    return frame_size >= 0 && frame_size <= MAX_SITE_FRAME_SIZE;
}

static bool can_look_past(const struct instruction *instruction)
{
    return instruction->flow == FLOW_NEXT && !instruction->is_syscall && has_known_sp_change(instruction);
}

/* Looks for an emulated instruction in the function's first basic block. `jumps` is all the code that may
 * jump into that block. */
static bool find_emulated_entry(struct binary *binary, const struct wanted_probe *probe,
                                const instruction_vec *code, const instruction_vec *jumps, uint16_t flags,
                                struct probe_site *found)
{
    struct register_origins origins = origins_at_start();
    int32_t frame_size = 0;
    for (size_t i = 0; i < MIN(code->count, MAX_ENTRY_INSTRUCTIONS); i++) {
        const struct instruction *instruction = &code->items[i];
        uint64_t address = instruction->address;
        bool may_run_again =
            i > 0 && (is_jump_target(jumps, address) || rseq_is_abort_handler(&binary->rseq, address));
        if (may_run_again || rseq_is_in_section(&binary->rseq, address))
            return false;
        if (!can_find_caller(&origins) || !is_usable_frame_size(frame_size, flags))
            return false;
        struct hw_site site = plain_site(probe->role, flags);
        if (!locate_arguments(probe, &origins, &site))
            return false;

        if (instruction->is_emulated && unwind_tables_agree(binary, address, (uint32_t)frame_size)) {
            site.frame_size = (uint16_t)frame_size;
            *found = (struct probe_site){address, .site = site};
            return true;
        }
        if (!can_look_past(instruction))
            return false;
        origins_step(&origins, instruction);
        frame_size -= instruction->sp_change;
    }
    return false;
}

static void place_on_first_instruction(struct placement *placement, const struct wanted_probe *probe,
                                       uint16_t flags)
{
    struct register_origins origins = origins_at_start();
    struct hw_site site = plain_site(probe->role, flags);
    locate_arguments(probe, &origins, &site);
    if (unwind_tables_agree(placement->binary, probe->function.address, 0))
        place_site(placement, probe->function.address, site, probe->allocator);
    else
        note_obstacle(placement, OBSTACLE_UNWIND_TABLES);
}

void place_at_entry(struct placement *placement, const struct wanted_probe *probe,
                    const instruction_vec *code, uint16_t flags)
{
    struct binary *binary = placement->binary;
    /* If the kernel restarts the function from its entry, a restart cannot be told from a second call. */
    if (rseq_is_abort_handler(&binary->rseq, probe->function.address)) {
        note_obstacle(placement, OBSTACLE_RSEQ);
        return;
    }
    /* An abort handler mostly lies outside its function, and jumps back in. */
    instruction_vec reached = {0};
    const instruction_vec *jumps = code;
    if (function_has_rseq(binary, probe->function)) {
        reached = function_reach(binary, probe->function);
        jumps = &reached;
    }
    struct probe_site found;
    if (find_emulated_entry(binary, probe, code, jumps, flags, &found))
        place_site(placement, found.address, found.site, probe->allocator);
    else
        place_on_first_instruction(placement, probe, flags);
    vec_free(&reached);
}
