#include "binary/sites.h"

#include <assert.h>
#include <string.h>

#include "allocators/spare.h"
#include "binary/fast_path.h"
#include "binary/placement.h"

static bool is_heap_function(struct binary *binary, const struct callee *callee)
{
    if (!callee)
        return false;
    const struct callee *definition = binary_definition_of(binary, callee);
    return callee->is_named || (definition && is_heap_role(definition->role));
}

/* Whether the function only jumps on to other heap functions. A probe there would cost a trap, and would name
 * the wrong allocator if the loader binds the callee to another. */
static bool is_forwarder(struct binary *binary, struct function function, const instruction_vec *code)
{
    bool forwards = false;
    vec_each(instruction, code) {
        if (instruction->writes_memory || instruction->flow == FLOW_CALL)
            return false;
        if (!is_jump_or_branch(instruction) || function_contains(function, instruction->target))
            continue;
        if (!is_heap_function(binary, binary_callee_of(binary, instruction->target, instruction->slot)))
            return false;
        forwards = true;
    }
    return forwards;
}

static bool may_have_fast_path(struct binary *binary, const struct wanted_probe *probe)
{
    bool is_like_malloc = probe->role == HW_ROLE_ALLOC && !strcmp(probe->arguments, "s") && !probe->zeroes;
    /* The analysis does not know the ways from a critical section to its abort handler. */
    return is_like_malloc && !processor_has_link_register() && !function_has_rseq(binary, probe->function);
}

static bool has_room_for(const struct binary *binary, const site_vec *sites)
{
    vec_each(site, sites)
        if (binary_has_site(binary, site->address))
            return false;
    return binary->sites.count + sites->count <= MAX_SITES_PER_FILE;
}

/* Places all the sites of fast_path.h, or none. */
static bool place_on_fast_path(struct placement *placement, const struct wanted_probe *probe,
                               const instruction_vec *code)
{
    if (!may_have_fast_path(placement->binary, probe))
        return false;
    site_vec sites = fast_path_sites(placement->binary, probe, code);
    bool is_usable = sites.count && has_room_for(placement->binary, &sites);
    if (is_usable)
        vec_each(site, &sites)
            place_site(placement, site->address, site->site, site->allocator);
    vec_free(&sites);
    return is_usable;
}

static void place_on_free(struct placement *placement, const struct wanted_probe *probe,
                          const instruction_vec *code)
{
    place_at_entry(placement, probe, code, probe->site_flags);
    if (!(probe->site_flags & HW_SITE_CUDA))
        place_on_handovers(placement, probe);
}

static void place_on_allocation(struct placement *placement, const struct wanted_probe *probe,
                                const instruction_vec *code, struct probe_policy policy)
{
    bool is_on_fast_path = !policy.avoid_fast_paths && place_on_fast_path(placement, probe, code);
    if (!is_on_fast_path) {
        uint16_t return_probe = probe->may_throw ? 0 : HW_SITE_RETURN_PROBE;
        place_at_entry(placement, probe, code, probe->site_flags | return_probe);
    }
    if (probe->may_throw)
        place_at_exits(placement, probe, HW_ROLE_EXIT, is_on_fast_path);
}

static void place_on_pool_allocation(struct placement *placement, const struct wanted_probe *probe,
                                     const instruction_vec *code)
{
    static const instruction_vec first_instruction_only;
    size_t sites_before = placement->binary->sites.count;
    place_on_jumps_out_of_file(placement, probe);
    /* The first emulated instruction may be one of those jumps, and an instruction has only one site. */
    bool has_jump_sites = placement->binary->sites.count != sites_before;
    place_at_entry(placement, probe, has_jump_sites ? &first_instruction_only : code, probe->site_flags);
    place_at_exits(placement, probe, HW_ROLE_EXIT, false);
}

/* The site keeps the function's name, for the blind spot that a call of it causes. */
static void place_on_unseen_call(struct placement *placement, const struct wanted_probe *probe,
                                 const instruction_vec *code)
{
    struct binary *binary = placement->binary;
    size_t index = binary->sites.count;
    place_at_entry(placement, probe, code, probe->site_flags);
    if (binary->sites.count == index)
        return;
    char *name = must_format("%.200s", probe->name);
    vec_push(&binary->site_names, name);
    binary->sites.items[index].name = name;
    binary->sites.items[index].effect = probe->effect;
}

static void place_by_role(struct placement *placement, const struct wanted_probe *probe,
                          const instruction_vec *code, struct probe_policy policy)
{
    switch (probe->role) {
    case HW_ROLE_ALLOC:
    case HW_ROLE_REALLOC:
        place_on_allocation(placement, probe, code, policy);
        break;
    case HW_ROLE_FREE:
        place_on_free(placement, probe, code);
        break;
    case HW_ROLE_POOL_ALLOC:
    case HW_ROLE_POOL_REALLOC:
        place_on_pool_allocation(placement, probe, code);
        break;
    case HW_ROLE_DEVICE_REQUEST:
        place_at_entry(placement, probe, code, probe->site_flags);
        place_at_exits(placement, probe, HW_ROLE_EXIT, false);
        break;
    case HW_ROLE_DEVICE_CALL:
    case HW_ROLE_DEVICE_NOTE:
    case HW_ROLE_DEVICE_REFUSAL:
    case HW_ROLE_POOL_FREE:
    case HW_ROLE_MAPPING:
    case HW_ROLE_LOOKUP:
        place_at_entry(placement, probe, code, probe->site_flags);
        break;
    case HW_ROLE_HANDOVER:
        place_on_handovers(placement, probe);
        break;
    case HW_ROLE_UNSEEN:
        place_on_unseen_call(placement, probe, code);
        break;
    case HW_ROLE_ONCE_BEGIN:
        place_around_once_routine(placement, probe, code);
        break;
    case HW_ROLE_LOADER:
        place_in_loader(placement, probe);
        break;
    case HW_ROLE_FORK:
        place_at_entry(placement, probe, code, 0);
        place_at_exits(placement, probe, HW_ROLE_FORK_EXIT, false);
        break;
    case HW_ROLE_CUDA_QUERY:
    case HW_ROLE_DLOPEN:
    case HW_ROLE_GUARD_ACQUIRE:
        place_at_entry(placement, probe, code, 0);
        place_at_exits(placement, probe, HW_ROLE_EXIT, false);
        break;
    default:
        place_at_entry(placement, probe, code, 0);
    }
}

/* Returns what rules out the function's group, if anything does. Some sites may have been added even so. */
static enum site_obstacle place_on_function(struct binary *binary, const struct wanted_probe *probe,
                                            struct probe_policy policy)
{
    struct placement placement = {.binary = binary, .needs_all_sites = probe->allocator || probe->pool_row};
    instruction_vec code = {0};
    /* If some of it cannot be decoded, there is no knowing what jumps where. */
    if (!function_decode(binary, probe->function, &code))
        code.count = 0;
    /* BPF reads all the arguments of these from their registers, so the probe must be at the very start. */
    if (probe->site_flags & HW_SITE_CHECKS_MAPPING)
        code.count = 0;
    if (!is_heap_role(probe->role) || !is_forwarder(binary, probe->function, &code))
        place_by_role(&placement, probe, &code, policy);
    vec_free(&code);
    return placement.obstacle;
}

/* A probe on an exit may come before the function's last stores. So the spare bytes of one that fills its
 * block can be noted only by a return probe. */
static uint8_t spare_rule_of(const struct wanted_probe *probe, struct probe_policy policy)
{
    if (!policy.wants_size_queries || probe->spare_rule == HW_SPARE_NONE)
        return HW_SPARE_NONE;
    bool fills_block = probe->zeroes || probe->role == HW_ROLE_REALLOC || strchr(probe->arguments, 'c');
    return fills_block && probe->may_throw ? HW_SPARE_NONE : probe->spare_rule;
}

struct blocked_group {
    enum site_obstacle obstacle;
    const struct allocator_kind *allocator; /* NULL for the group that is no allocator's */
};

/* Stops at the first obstacle, and has then added no site. */
static struct blocked_group place_all_or_none(struct binary *binary, const wanted_vec *wanted,
                                              struct probe_policy policy)
{
    size_t sites_before = binary->sites.count;
    vec_each(probe, wanted) {
        size_t first = binary->sites.count;
        enum site_obstacle obstacle = place_on_function(binary, probe, policy);
        if (obstacle != OBSTACLE_NONE) {
            binary->sites.count = sites_before;
            return (struct blocked_group){obstacle, probe->allocator};
        }
        for (size_t i = first; i < binary->sites.count; i++) {
            binary->sites.items[i].site.spare_rule = spare_rule_of(probe, policy);
            binary->sites.items[i].pool_row = probe->pool_row;
            binary->sites.items[i].device_action = probe->device_action;
            binary->sites.items[i].site.is_of_heap = probe->allocator && !probe->allocator->traits.is_device;
            binary->sites.items[i].site.logs_links =
                probe->allocator && allocator_has_link_stacks(probe->allocator);
        }
    }
    return (struct blocked_group){.obstacle = OBSTACLE_NONE};
}

/* Takes out the probes of one allocator or, for NULL, all that belong to none. */
static void remove_group(wanted_vec *wanted, const struct allocator_kind *allocator)
{
    size_t kept = 0;
    vec_each(probe, wanted)
        if (probe->allocator != allocator)
            wanted->items[kept++] = *probe;
    assert(kept < wanted->count);
    wanted->count = kept;
}

static void hide_allocator(struct binary *binary, const struct allocator_kind *allocator,
                           const wanted_vec *remaining)
{
    binary->hidden_allocator = allocator;
    if (binary->allocator != allocator)
        return;
    binary->allocator = NULL;
    vec_each(probe, remaining)
        if (!binary->allocator && probe->allocator && !probe->allocator->device_pool)
            binary->allocator = probe->allocator;
}

/* Functions can share sites, so after a group is taken out, the others are placed afresh. */
static void place_groups(struct binary *binary, wanted_vec *wanted, struct probe_policy policy)
{
    if (wanted->count)
        binary_read_rseq(binary);
    for (;;) {
        struct blocked_group blocked = place_all_or_none(binary, wanted, policy);
        if (blocked.obstacle == OBSTACLE_NONE)
            return;
        remove_group(wanted, blocked.allocator);
        if (blocked.allocator)
            hide_allocator(binary, blocked.allocator, wanted);
        /* The blind spot names one group and one obstacle, and an allocator matters most. */
        if (blocked.allocator || binary->obstacle == OBSTACLE_NONE)
            binary->obstacle = blocked.obstacle;
    }
}

/* Keeps the first probe for each address. */
static wanted_vec merge_aliases(const wanted_vec *wanted)
{
    wanted_vec distinct = {0};
    struct map number_by_address = {0}; /* index + 1 */
    vec_reserve(&distinct, wanted->count + 1);
    vec_each(probe, wanted) {
        struct map_entry *number = map_put(&number_by_address, probe->function.address);
        if (!number->value) {
            vec_push(&distinct, *probe);
            number->value = distinct.count;
        }
        /* An exception that unwinds through a return probe kills the process, whatever name was called. */
        distinct.items[number->value - 1].may_throw |= probe->may_throw;
    }
    map_free(&number_by_address);
    return distinct;
}

static bool policy_wants(struct probe_policy policy, enum hw_role role)
{
    if (role == HW_ROLE_SIZE_QUERY || role == HW_ROLE_LOOKUP)
        return policy.wants_size_queries;
    /* Apart from declared pools, only mmap, mremap and munmap have these roles. */
    if (is_pool_role(role))
        return policy.wants_mappings;
    return true;
}

void binary_place_probes(struct binary *binary, const wanted_vec *wanted, struct probe_policy policy)
{
    wanted_vec distinct = merge_aliases(wanted);
    wanted_vec chosen = {0};
    vec_each(probe, &distinct) {
        binary_add_callee(binary, probe->function.address)->role = probe->role;
        probe->may_throw |= policy.avoid_return_probes;
        if (probe->site_flags & HW_SITE_CHECKS_MAPPING && !policy.wants_mappings)
            probe->role = HW_ROLE_MAPPING;
        if (policy_wants(policy, probe->role))
            vec_push(&chosen, *probe);
    }
    place_groups(binary, &chosen, policy);
    vec_free(&chosen);
    vec_free(&distinct);
}

void binary_place_pool_probes(struct binary *binary, const wanted_vec *wanted)
{
    wanted_vec chosen = {0};
    vec_each(probe, wanted) {
        struct function function = probe->function;
        const struct callee *known = binary_callee_of(binary, function.address, 0);
        if (known && known->role != NO_PROBE)
            continue;
        binary_add_callee(binary, function.address)->role = probe->role;
        binary_mark_function(binary, function, FRAME_POOL);
        vec_push(&chosen, *probe);
    }
    place_groups(binary, &chosen, (struct probe_policy){0});
    vec_free(&chosen);
}
