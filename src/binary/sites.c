#include "binary/sites.h"

#include <string.h>

#include "arch/code.h"
#include "binary/fast_path.h"
#include "binary/unwind_rule.h"
#include "model/catalog.h"

#define MAX_SITES_A_FILE 2048
#define MAX_ENTRY_INSTRUCTIONS 16
#define MAX_FRAME_SIZE 4096
#define MAX_LOADER_SIZE (64 << 20)
/* r_debug.r_state */
#define LOADER_STATE_OFFSET 0x18
#define LOADER_ADDING 1
#define LOADER_DELETING 2

static bool has_site(const struct binary *binary, uint64_t address)
{
    vec_each(site, &binary->sites)
        if (site->address == address)
            return true;
    return false;
}

static void add_site(struct binary *binary, uint64_t address, struct hw_site site,
                     const struct allocator_kind *allocator)
{
    const struct elf_segment *segment = elf_file_segment_at(binary->file, address);
    uint64_t offset = segment ? address - segment->address + segment->offset : UINT64_MAX;
    struct instruction instruction;
    /* One that the kernel refuses would fail the probes of the whole file. */
    if (binary_decode(binary, address, &instruction) && instruction.is_refused)
        return;
    if (offset > UINT32_MAX || binary->sites.count >= MAX_SITES_A_FILE || has_site(binary, address))
        return;
    site.offset = (uint32_t)offset;
    vec_push(&binary->sites, (struct probe_site){address, site, .allocator = allocator});
}

/* For each register, which register's value at the entry it now holds. */
struct origins {
    uint8_t of[HW_REGISTERS];
};

static struct origins origins_at_start(void)
{
    struct origins origins;
    for (uint8_t i = 0; i < HW_REGISTERS; i++)
        origins.of[i] = i;
    return origins;
}

static void origins_step(struct origins *origins, const struct instruction *instruction)
{
    uint8_t copied =
        instruction->copy_from == HW_NO_REGISTER ? HW_NO_REGISTER : origins->of[instruction->copy_from];
    for (uint8_t i = 0; i < HW_REGISTERS; i++)
        if (instruction->written & REGISTER_BIT(i))
            origins->of[i] = i == instruction->copy_to ? copied : HW_NO_REGISTER;
}

static uint8_t origins_find(const struct origins *origins, uint8_t origin)
{
    if (origins->of[origin] == origin)
        return origin;
    const uint8_t *holder = memchr(origins->of, origin, processor->general_registers);
    return holder ? (uint8_t)(holder - origins->of) : HW_NO_REGISTER;
}

/* Returns false if an argument is gone. An alignment can be done without, and so can a free's size. */
static bool locate_arguments(const struct wanted_probe *probe, const struct origins *origins,
                             struct hw_site *site)
{
    for (size_t i = 0; probe->arguments[i]; i++) {
        char letter = probe->arguments[i];
        uint8_t holder = origins_find(origins, processor->arguments[probe->first_argument + i]);
        if (letter == '_')
            continue;
        if (holder == HW_NO_REGISTER && letter != 'a' && !(letter == 's' && probe->role == HW_ROLE_FREE))
            return false;
        *(letter == 's'   ? &site->size
          : letter == 'c' ? &site->count
          : letter == 'a' ? &site->alignment
                          : &site->pointer) = holder;
        site->flags |= letter == 'o' ? HW_SITE_RESULT_IN_MEMORY : 0;
    }
    return true;
}

static bool is_jump_target(const instruction_vec *code, uint64_t address)
{
    vec_each(instruction, code)
        if (instruction->target == address && instruction->flow != FLOW_CALL)
            return true;
    return false;
}

static bool tables_agree(struct binary *binary, uint64_t address, uint32_t frame_size)
{
    struct unwind_rule rule = binary_table_rule(binary, address);
    return rule.kind == UNWIND_UNKNOWN || rule_has_frame_size(&rule, (int32_t)frame_size);
}

/* The first emulated instruction that every call passes once, with its arguments and its caller's frame
 * pointer and link register intact. A return probe also needs the stack pointer as it was. Failing that, the
 * entry.
 */
static void place_at_entry(struct binary *binary, const struct wanted_probe *probe,
                           const instruction_vec *code, uint16_t flags)
{
    struct origins origins = origins_at_start();
    struct hw_site at_entry = plain_site(probe->role, flags);
    locate_arguments(probe, &origins, &at_entry);
    int32_t frame_size = 0;
    for (size_t i = 0; i < MIN(code->count, MAX_ENTRY_INSTRUCTIONS); i++) {
        const struct instruction *instruction = &code->items[i];
        struct hw_site site = plain_site(probe->role, flags);
        if ((i && is_jump_target(code, instruction->address)) || !locate_arguments(probe, &origins, &site) ||
            origins.of[processor->fp] != processor->fp ||
            (processor_has_link() && origins.of[processor->link] != processor->link) || frame_size < 0 ||
            frame_size > (flags & HW_SITE_RETURN_PROBE ? 0 : MAX_FRAME_SIZE))
            break;
        if (instruction->is_emulated && tables_agree(binary, instruction->address, (uint32_t)frame_size)) {
            site.frame_size = (uint16_t)frame_size;
            add_site(binary, instruction->address, site, probe->allocator);
            return;
        }
        if (instruction->flow != FLOW_NEXT || instruction->is_syscall || instruction->is_sp_lost ||
            instruction->is_sp_from_fp)
            break;
        origins_step(&origins, instruction);
        frame_size -= instruction->sp_change;
    }
    if (tables_agree(binary, probe->function.address, 0))
        add_site(binary, probe->function.address, at_entry, probe->allocator);
}

/* The exit for a branch that, under `condition`, leads to `from`. From there the code runs straight to `ret`.
 */
static bool exit_through(struct binary *binary, const struct instruction *branch, uint8_t condition,
                         const struct instruction *from, const struct instruction *ret, site_vec *exits)
{
    struct origins origins = origins_at_start();
    int32_t frame_size = 0;
    for (; from < ret; from++) {
        origins_step(&origins, from);
        frame_size += from->sp_change;
    }
    struct hw_site site = plain_site(HW_ROLE_EXIT, HW_SITE_MID_FUNCTION);
    site.pointer = origins.of[processor->result];
    site.condition = condition;
    site.frame_size = (uint16_t)frame_size;
    vec_each(earlier, exits)
        if (earlier->address == branch->address)
            return false;
    vec_push(exits, (struct probe_site){branch->address, .site = site});
    return branch->is_emulated && condition <= HW_ALWAYS && site.pointer < processor->general_registers &&
           frame_size >= 0 && frame_size <= MAX_FRAME_SIZE && !has_site(binary, branch->address) &&
           tables_agree(binary, branch->address, (uint32_t)frame_size);
}

/* A `ret` is single-stepped. If every way to it passes a last branch with the result already in a register,
 * probes on those branches do for a tenth of the cost. */
static bool place_before_return(struct binary *binary, const instruction_vec *code,
                                const struct instruction *ret)
{
    const struct instruction *first = ret;
    while (first > code->items && first[-1].next == first->address && first[-1].flow == FLOW_NEXT &&
           !first[-1].is_sp_lost && !first[-1].is_sp_from_fp)
        first--;
    site_vec exits = {0};
    bool ok = first > code->items && first[-1].next == first->address && first[-1].flow == FLOW_BRANCH &&
              exit_through(binary, first - 1, first[-1].condition ^ 1, first, ret, &exits);
    vec_each(jump, code) {
        bool is_jump = jump->flow == FLOW_JUMP || jump->flow == FLOW_BRANCH;
        ok &= !is_jump || jump->target || jump->slot;
        for (const struct instruction *to = first; ok && is_jump && to <= ret; to++)
            if (jump->target == to->address)
                ok = exit_through(binary, jump, jump->flow == FLOW_JUMP ? HW_ALWAYS : jump->condition, to,
                                  ret, &exits);
    }
    vec_each(exit, &exits)
        if (ok)
            add_site(binary, exit->address, exit->site, NULL);
    vec_free(&exits);
    return ok;
}

/* arm64's `retaa` always follows the end of the epilogue. */
static void place_before_refused_return(struct binary *binary, const struct instruction *last,
                                        struct hw_site site)
{
    site.frame_size = (uint16_t)last->sp_change;
    if (last->flow == FLOW_NEXT && !(last->written & REGISTER_BIT(processor->result)) &&
        last->sp_change >= 0 && tables_agree(binary, last->address, site.frame_size))
        add_site(binary, last->address, site, NULL);
}

static bool is_pool_role(enum hw_role role)
{
    return role >= HW_ROLE_POOL_ALLOC && role <= HW_ROLE_POOL_FREE;
}

static void place_at_exits(struct binary *binary, const struct wanted_probe *probe, enum hw_role role,
                           bool has_own_exits)
{
    instruction_vec reached = function_reach(binary, probe->function);
    struct hw_site site = plain_site(role, HW_SITE_MID_FUNCTION);
    site.pointer = processor->result;
    site.condition = HW_ALWAYS;
    vec_each(instruction, &reached) {
        bool is_own = instruction->address - probe->function.address < probe->function.size;
        if (instruction->flow != FLOW_RETURN || (is_own && has_own_exits) ||
            !tables_agree(binary, instruction->address, 0))
            continue;
        /* Only an allocator's own fast path is worth it, and there the block is the caller's by then. */
        bool is_hot = (probe->allocator || is_pool_role(probe->role)) &&
                      !(probe->site_flags & HW_SITE_CUDA) && !strchr(probe->arguments, 'o') && is_own;
        if (instruction->is_refused && instruction > reached.items)
            place_before_refused_return(binary, instruction - 1, site);
        else if (!is_hot || instruction->is_emulated || !place_before_return(binary, &reached, instruction))
            add_site(binary, instruction->address, site, NULL);
    }
    vec_free(&reached);
}

/* Whether the function only passes its work on. A probe there would cost a trap, and would name the wrong
 * allocator if the loader binds the callee to another. */
static bool is_forwarder(struct binary *binary, const struct wanted_probe *probe, const instruction_vec *code)
{
    bool forwards = false;
    vec_each(instruction, code) {
        if (instruction->writes_memory || instruction->flow == FLOW_CALL)
            return false;
        if ((instruction->flow != FLOW_JUMP && instruction->flow != FLOW_BRANCH) ||
            instruction->target - probe->function.address < probe->function.size)
            continue;
        const struct callee *callee = binary_callee_of(binary, instruction->target, instruction->slot);
        const struct callee *own =
            callee && callee->definition ? binary_callee_of(binary, callee->definition, 0) : NULL;
        if (!callee || !(callee->is_named || (own && own->role <= HW_ROLE_FREE)))
            return false;
        forwards = true;
    }
    return forwards;
}

static void mark_once_register(struct binary *binary, const struct instruction *call, uint32_t roles,
                               uint8_t number)
{
    vec_push(&binary->marks, (struct marked_range){call->address, call->next, roles, number});
}

/* pthread_once jumps to a slow path with no name, where waiters come too. Only the thread that wins the
 * compare-and-swap reaches the one indirect call. libc++'s has a mutex in place of that, and keeps its
 * argument. */
static void place_around_once_routine(struct binary *binary, const struct wanted_probe *probe,
                                      const instruction_vec *code)
{
    bool keeps_argument = *probe->arguments;
    instruction_vec reached = {0};
    const struct instruction *call = NULL;
    uint64_t swap = 0;
    struct hw_site site = plain_site(HW_ROLE_ONCE_BEGIN, HW_SITE_MID_FUNCTION);
    if (keeps_argument)
        vec_append(&reached, code);
    else
        reached = function_reach(binary, probe->function);
    vec_each(instruction, &reached) {
        binary_mark(binary, instruction->address, instruction->next, FRAME_ONCE);
        /* arm64 swaps in a helper function. */
        uint8_t holder = !keeps_argument && !processor_has_link()            ? instruction->swapped_at
                         : instruction->copy_from == processor->arguments[0] ? instruction->copy_to
                                                                             : HW_NO_REGISTER;
        if (register_is_saved(holder) && !swap) {
            site.pointer = holder;
            swap = instruction->address;
        }
        /* Its waiters all sleep on one condition, whatever their word. */
        if (keeps_argument && swap && instruction->flow == FLOW_CALL)
            mark_once_register(binary, instruction, FRAME_ONCE, site.pointer);
    }
    /* The nearest: a cleanup handler in a cold part is called indirectly too. */
    vec_each(instruction, &reached)
        if (instruction->flow == FLOW_CALL && !instruction->target && !instruction->slot &&
            (!call || instruction->address - swap < call->address - swap))
            call = instruction;
    const struct instruction *before = call;
    while (before && before->flow == FLOW_CALL)
        before = before > reached.items && before[-1].next == before->address ? before - 1 : NULL;
    if (before && before->flow == FLOW_NEXT && site.pointer != HW_NO_REGISTER) {
        mark_once_register(binary, call, FRAME_ONCE_CALL, site.pointer);
        add_site(binary, before->address, site, NULL);
        site.role = HW_ROLE_INIT_END;
        add_site(binary, call->next, site, NULL);
    }
    vec_free(&reached);
}

/* Debuggers break on _dl_debug_state's only byte, so the probes go behind the calls to it, and only where
 * the loader may have finished a change. */
static void place_in_loader(struct binary *binary, const struct wanted_probe *probe)
{
    enum {
        LOOK_BACK = 24
    };
    const struct elf_segment *segment = elf_file_segment_at(binary->file, probe->function.address);
    uint8_t *bytes = must_alloc(MIN(segment->size, MAX_LOADER_SIZE));
    size_t size = elf_file_read(binary->file, segment->address, bytes, MIN(segment->size, MAX_LOADER_SIZE));
    size_t sites_before = binary->sites.count;
    u64_vec calls = {0};
    code_find_transfers(bytes, size, segment->address, probe->function.address, false, &calls);
    vec_each(after, &calls) {
        size_t end = *after - processor->direct_call_size - segment->address, length = MIN(end, LOOK_BACK);
        int64_t state = code_last_store(bytes + end - length, length, LOADER_STATE_OFFSET);
        if (state != LOADER_ADDING && state != LOADER_DELETING)
            add_site(binary, *after, plain_site(HW_ROLE_LOADER, HW_SITE_MID_FUNCTION), NULL);
    }
    /* Some loaders reach it by a jump as well. */
    if (binary->sites.count - sites_before < 2)
        add_site(binary, probe->function.address, plain_site(HW_ROLE_LOADER, 0), NULL);
    vec_free(&calls);
    free(bytes);
}

static bool place_on_fast_path(struct binary *binary, const struct wanted_probe *probe,
                               const instruction_vec *code)
{
    if (probe->role != HW_ROLE_ALLOC || strcmp(probe->arguments, "s") != 0 || processor_has_link())
        return false;
    site_vec sites = fast_path_sites(binary, probe, code);
    bool ok = sites.count && binary->sites.count + sites.count <= MAX_SITES_A_FILE;
    vec_each(site, &sites)
        ok &= !has_site(binary, site->address);
    vec_each(site, &sites)
        if (ok)
            add_site(binary, site->address, site->site, site->allocator);
    vec_free(&sites);
    return ok;
}

/* A jump back to free's entry looks like a second call from the same place. Only a probe on the jump can
 * tell. */
static void place_on_handovers(struct binary *binary, const struct wanted_probe *probe)
{
    bool is_free = probe->role == HW_ROLE_FREE;
    instruction_vec reached = {0};
    if (is_free)
        reached = function_reach(binary, probe->function);
    else
        function_decode(binary, probe->function, &reached);
    vec_each(jump, &reached) {
        if (jump->flow != FLOW_JUMP && jump->condition == NO_CONDITION)
            continue;
        bool is_inside = jump->target - probe->function.address < probe->function.size;
        const struct callee *callee =
            is_free || is_inside ? NULL : binary_callee_of(binary, jump->target, jump->slot);
        callee = callee && callee->definition ? binary_callee_of(binary, callee->definition, 0) : NULL;
        bool is_hook = is_free && probe->site_flags & HW_SITE_GLIBC_CHUNKS && !jump->target && !jump->slot;
        struct hw_site site = plain_site(HW_ROLE_HANDOVER, HW_SITE_MID_FUNCTION);
        site.pointer = processor->arguments[0];
        site.condition = jump->flow == FLOW_JUMP ? HW_ALWAYS : jump->condition;
        if (is_hook ||
            (is_free ? jump->target == probe->function.address : callee && callee->role == HW_ROLE_FREE))
            add_site(binary, jump->address, site, NULL);
    }
    vec_free(&reached);
}

static void place_on_unseen_call(struct binary *binary, const struct wanted_probe *probe,
                                 const instruction_vec *code)
{
    size_t index = binary->sites.count;
    place_at_entry(binary, probe, code, 0);
    if (binary->sites.count == index)
        return;
    vec_push(&binary->site_names, must_format("%.200s", probe->name));
    binary->sites.items[index].name = binary->site_names.items[binary->site_names.count - 1];
    binary->sites.items[index].effect = probe->effect;
}

static void place_heap_probe(struct binary *binary, const struct wanted_probe *probe,
                             const instruction_vec *code, struct probe_policy policy)
{
    bool has_result = probe->role != HW_ROLE_FREE;
    if (is_forwarder(binary, probe, code))
        return;
    bool is_on_fast_path = !policy.avoid_fast_paths && place_on_fast_path(binary, probe, code);
    if (!is_on_fast_path)
        place_at_entry(binary, probe, code,
                       probe->site_flags | (has_result && !probe->may_throw ? HW_SITE_RETURN_PROBE : 0));
    if (has_result && probe->may_throw)
        place_at_exits(binary, probe, HW_ROLE_EXIT, is_on_fast_path);
    if (!has_result && !(probe->site_flags & HW_SITE_CUDA))
        place_on_handovers(binary, probe);
}

/* A stub serves other callers too, so the jump to it counts, and not its own. */
static bool may_leave_file(const struct binary *binary, const instruction_vec *reached,
                           const struct instruction *jump)
{
    enum {
        LANDING_PAD = 4
    };
    struct instruction first;
    if (!jump->target)
        return !jump->slot || !(is_jump_target(reached, jump->address) ||
                                is_jump_target(reached, jump->address - LANDING_PAD));
    return binary_decode(binary, jump->target, &first) &&
           (first.flow != FLOW_NEXT || first.next - first.address != LANDING_PAD ||
            binary_decode(binary, first.next, &first)) &&
           first.flow == FLOW_JUMP && first.slot;
}

/* A jump to another file's function returns from there, where no probe of this pool's stands. */
static void place_on_pool_call(struct binary *binary, const struct wanted_probe *probe,
                               const instruction_vec *code)
{
    size_t before = binary->sites.count;
    if (probe->role == HW_ROLE_POOL_FREE) {
        place_at_entry(binary, probe, code, probe->site_flags);
        return;
    }
    instruction_vec reached = function_reach(binary, probe->function);
    vec_each(jump, &reached) {
        bool is_jump = jump->flow == FLOW_JUMP || jump->condition != NO_CONDITION;
        struct hw_site site = plain_site(HW_ROLE_POOL_JUMP, HW_SITE_MID_FUNCTION);
        site.condition = jump->flow == FLOW_JUMP ? HW_ALWAYS : jump->condition;
        site.role = jump->address == probe->function.address ? HW_ROLE_UNSEEN : site.role;
        if (is_jump && may_leave_file(binary, &reached, jump) && tables_agree(binary, jump->address, 0))
            add_site(binary, jump->address, site, NULL);
    }
    vec_free(&reached);
    /* The cheapest place for the entry may be such a jump. */
    place_at_entry(binary, probe, binary->sites.count == before ? code : &(instruction_vec){0},
                   probe->site_flags);
    place_at_exits(binary, probe, HW_ROLE_EXIT, false);
}

static void place(struct binary *binary, const struct wanted_probe *probe, struct probe_policy policy)
{
    instruction_vec code = {0};
    /* If some of it cannot be decoded, there is no knowing what jumps where. */
    if (!function_decode(binary, probe->function, &code))
        code.count = 0;
    if (probe->role <= HW_ROLE_FREE) {
        place_heap_probe(binary, probe, &code, policy);
    } else if (is_pool_role(probe->role)) {
        place_on_pool_call(binary, probe, &code);
    } else if (probe->role == HW_ROLE_HANDOVER) {
        place_on_handovers(binary, probe);
    } else if (probe->role == HW_ROLE_UNSEEN) {
        place_on_unseen_call(binary, probe, &code);
    } else if (probe->role == HW_ROLE_ONCE_BEGIN) {
        place_around_once_routine(binary, probe, &code);
    } else if (probe->role == HW_ROLE_LOADER) {
        place_in_loader(binary, probe);
    } else {
        place_at_entry(binary, probe, &code, 0);
        if (probe->role == HW_ROLE_FORK || probe->role == HW_ROLE_DLOPEN ||
            probe->role == HW_ROLE_GUARD_ACQUIRE)
            place_at_exits(binary, probe, probe->role == HW_ROLE_FORK ? HW_ROLE_FORK_EXIT : HW_ROLE_EXIT,
                           false);
    }
    vec_free(&code);
}

void binary_place_probes(struct binary *binary, const wanted_vec *wanted, struct probe_policy policy)
{
    /* An exception that unwinds through a return probe kills the process, whatever name it came in by. */
    struct map merged = {0};
    wanted_vec distinct = {0};
    vec_reserve(&distinct, wanted->count + 1);
    vec_each(probe, wanted) {
        struct map_entry *entry = map_put(&merged, probe->function.address);
        if (!entry->value) {
            vec_push(&distinct, *probe);
            entry->value = distinct.count;
            binary_add_callee(binary, probe->function.address)->role = probe->role;
        }
        distinct.items[entry->value - 1].may_throw |= probe->may_throw || policy.avoid_return_probes;
    }
    vec_each(probe, &distinct)
        if (binary->sites.count < MAX_SITES_A_FILE &&
            (probe->role != HW_ROLE_SIZE_QUERY || policy.wants_size_queries) &&
            (!is_pool_role(probe->role) || policy.wants_mappings))
            place(binary, probe, policy);
    map_free(&merged);
    vec_free(&distinct);
}

void binary_place_pool_probe(struct binary *binary, const struct wanted_probe *probe)
{
    size_t first = binary->sites.count;
    if (binary_callee_of(binary, probe->function.address, 0) &&
        binary_callee_of(binary, probe->function.address, 0)->role != NO_PROBE)
        return;
    binary_add_callee(binary, probe->function.address)->role = probe->role;
    binary_mark(binary, probe->function.address, probe->function.address + probe->function.size, FRAME_POOL);
    place(binary, probe, (struct probe_policy){0});
    for (size_t i = first; i < binary->sites.count; i++)
        binary->sites.items[i].pool_row = probe->pool_row;
}
