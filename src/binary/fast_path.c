/* The plan is made in three passes over the graph:
 *
 * 1. find_whole_calls() marks the branches that can be whole-call sites.
 * 2. mark_ways_to_whole_calls() marks the nodes from which one of those can be reached.
 * 3. The visit_*() functions follow every path as a thread would, and add sites on the way. Each stands for
 *    what the probes have seen of the call so far: nothing, its entry, or its result.
 *
 * They recurse, but dataflow_of() bounds the graph, and each visits a node once. */
#include "binary/fast_path.h"

#include <assert.h>

#include "binary/dataflow.h"
#include "binary/unwind_rule.h"

enum mark {
    SEARCHED = 1 << 0, /* by find_whole_calls() */
    SEES_WHOLE_CALL = 1 << 1,
    LEADS_TO_WHOLE_CALL = 1 << 2,
    /* What the probes have seen when a thread arrives. Paths merge, so a node can have several. */
    UNSEEN = 1 << 3,
    ENTERED = 1 << 4,
    REPORTED = 1 << 5,
    HAS_ENTRY_SITE = 1 << 6, /* a whole-call site or a late entry */
};

struct plan {
    struct binary *binary;
    const struct wanted_probe *probe;
    flow_graph graph;
    uint8_t *marks; /* enum mark, for each node */
    site_vec sites;
    bool has_failed;
};

/* What a probe on a jump or a branch could tell of the block that the function will return. */
struct known_result {
    register_set holders;                  /* 0 if it could tell nothing */
    uint8_t condition;                     /* under which they hold the block */
    const struct flow_node *other_outcome; /* where the thread goes otherwise, or NULL */
};

static bool has_mark(const struct plan *plan, const struct flow_node *node, enum mark mark)
{
    return node && plan->marks[node - plan->graph.items] & mark;
}

/* Returns whether the mark is new. */
static bool add_mark(struct plan *plan, const struct flow_node *node, enum mark mark)
{
    assert(node >= plan->graph.items && node < plan->graph.items + plan->graph.count);
    bool is_new = !has_mark(plan, node, mark);
    plan->marks[node - plan->graph.items] |= mark;
    return is_new;
}

/* Whether a call that comes here can only return NULL, or not return at all. */
static bool returns_no_block(const struct flow_node *node)
{
    return node->result_in & RESULT_IS_ZERO;
}

static register_set block_holders(const struct flow_node *node)
{
    return node && !returns_no_block(node) ? node->result_in : 0;
}

static struct known_result known_result_at(const struct flow_node *node)
{
    if (!node->instruction.is_emulated || !node->target)
        return (struct known_result){0};
    register_set if_taken = block_holders(node->target);
    register_set if_not_taken = block_holders(node->next);
    uint8_t condition = node->instruction.condition;
    if (!node->next)
        return (struct known_result){if_taken, HW_ALWAYS, NULL};
    if (if_taken & if_not_taken)
        return (struct known_result){if_taken & if_not_taken, HW_ALWAYS, NULL};
    if (if_not_taken)
        return (struct known_result){if_not_taken, opposite_condition(condition), node->target};
    return (struct known_result){if_taken, condition, node->next};
}

static uint8_t highest_register(register_set set)
{
    return set ? (uint8_t)(63 - __builtin_clzll(set)) : HW_NO_REGISTER;
}

/* How far below the return address the caller's frame pointer is saved, or 0 if it is not. */
static int64_t saved_fp_distance(const struct unwind_rule *rule)
{
    return rule_saved_fp(rule) ? (int64_t)rule->return_at - rule_saved_fp(rule) : 0;
}

/* The decoder and the unwind tables must agree on the frame, and a site must be able to describe it. */
static bool is_usable_frame(const struct flow_node *node, const struct unwind_rule *rule)
{
    int64_t saved_fp = saved_fp_distance(rule);
    bool fits_in_site = saved_fp >= 0 && saved_fp <= UINT8_MAX && saved_fp % 8 == 0;
    return fits_in_site && rule_has_frame_size(rule, node->frame_size);
}

static void describe_entry(struct plan *plan, const struct flow_node *node, const struct unwind_rule *rule,
                           struct probe_site *entry)
{
    add_mark(plan, node, HAS_ENTRY_SITE);
    if (!node->argument_in)
        plan->has_failed = true;
    entry->allocator = plan->probe->allocator;
    entry->site.flags = plan->probe->site_flags;
    entry->site.size = highest_register(node->argument_in);
    entry->site.into_function = (uint16_t)(entry->address - plan->probe->function.address);
    /* Once the frame pointer is popped, the tables still name the place where it was saved. */
    int64_t saved_fp = saved_fp_distance(rule);
    entry->site.saved_fp = saved_fp <= node->frame_size ? (uint8_t)saved_fp : 0;
}

/* The result is valid until the next site is added. */
static struct hw_site *add_site(struct plan *plan, const struct flow_node *node, enum hw_role role)
{
    uint64_t address = node->instruction.address;
    struct unwind_rule rule = binary_table_rule(plan->binary, address);
    if (!is_usable_frame(node, &rule))
        plan->has_failed = true;
    vec_each(earlier, &plan->sites)
        if (earlier->address == address)
            plan->has_failed = true;

    struct probe_site site = {address, .site = plain_site(role, HW_SITE_MID_FUNCTION)};
    site.site.frame_size = (uint16_t)node->frame_size;
    if (role == HW_ROLE_ALLOC)
        describe_entry(plan, node, &rule, &site);
    vec_push(&plan->sites, site);
    return &plan->sites.items[plan->sites.count - 1].site;
}

/* A fast path makes no call, and must still have the size. */
static void find_whole_calls(struct plan *plan, const struct flow_node *node)
{
    if (!node || !add_mark(plan, node, SEARCHED))
        return;
    if (node->instruction.flow == FLOW_CALL || !node->argument_in)
        return;
    struct known_result result = known_result_at(node);
    if (result.holders) {
        add_mark(plan, node, SEES_WHOLE_CALL);
        add_mark(plan, node, LEADS_TO_WHOLE_CALL);
        find_whole_calls(plan, result.other_outcome);
    } else {
        find_whole_calls(plan, node->next);
        find_whole_calls(plan, node->target);
    }
}

static void mark_ways_to_whole_calls(struct plan *plan)
{
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        vec_each(node, &plan->graph)
            if (has_mark(plan, node->next, LEADS_TO_WHOLE_CALL) ||
                has_mark(plan, node->target, LEADS_TO_WHOLE_CALL))
                has_changed |= add_mark(plan, node, LEADS_TO_WHOLE_CALL);
    }
}

/* The block has been reported, so no more sites are needed. */
static void visit_reported(struct plan *plan, const struct flow_node *node)
{
    if (!node || !add_mark(plan, node, REPORTED))
        return;
    visit_reported(plan, node->next);
    visit_reported(plan, node->target);
}

/* Makes the site on a branch report the block, and follows the outcomes for which it does. */
static void report_at(struct plan *plan, const struct flow_node *node, struct hw_site *site)
{
    struct known_result result = known_result_at(node);
    assert(result.holders);
    site->pointer = highest_register(result.holders);
    site->condition = result.condition;
    if (node->next != result.other_outcome)
        visit_reported(plan, node->next);
    if (node->target != result.other_outcome)
        visit_reported(plan, node->target);
}

/* Whether the instruction makes the NULL that the function will return. */
static bool clears_result(const struct flow_node *node)
{
    if (node->result_in != RESULT_IS_ZERO || node->instruction.cleared == HW_NO_REGISTER)
        return false;
    return node->next && node->next->result_in != RESULT_IS_ZERO;
}

/* For a function that may throw, the caller of fast_path_sites() probes the exits beyond a tail call. */
static bool leaves_without_exit(const struct plan *plan, const struct flow_node *node)
{
    return node->leaves_function && !plan->probe->may_throw;
}

/* A late entry has seen the call, so each path needs an exit site. */
static void visit_entered(struct plan *plan, const struct flow_node *node)
{
    if (!node || !add_mark(plan, node, ENTERED) || node->result_in == NEVER_RETURNS)
        return;
    struct known_result result = known_result_at(node);
    if (result.holders) {
        report_at(plan, node, add_site(plan, node, HW_ROLE_EXIT));
        visit_entered(plan, result.other_outcome);
    } else if (clears_result(node)) {
        /* This one is single-stepped, which a failing allocation can afford. */
        add_site(plan, node, HW_ROLE_EXIT)->condition = HW_ALWAYS;
    } else {
        if (node->instruction.flow == FLOW_RETURN || leaves_without_exit(plan, node))
            plan->has_failed = true;
        visit_entered(plan, node->next);
        visit_entered(plan, node->target);
    }
}

static void add_late_entry(struct plan *plan, const struct flow_node *node)
{
    struct hw_site *site = add_site(plan, node, HW_ROLE_ALLOC);
    bool can_have_return_probe = node->frame_size == 0 && !plan->probe->may_throw;
    if (can_have_return_probe) {
        site->flags |= HW_SITE_RETURN_PROBE;
        return;
    }
    if (leaves_without_exit(plan, node))
        plan->has_failed = true;
    visit_entered(plan, node->next);
    visit_entered(plan, node->target);
}

/* No probe has seen the call yet, so each path that returns a block needs a whole-call site or a
 * late entry. */
static void visit_unseen(struct plan *plan, const struct flow_node *node)
{
    if (!node || !add_mark(plan, node, UNSEEN) || returns_no_block(node))
        return;
    if (has_mark(plan, node, SEES_WHOLE_CALL)) {
        struct hw_site *site = add_site(plan, node, HW_ROLE_ALLOC);
        site->flags |= HW_SITE_HAS_RESULT;
        report_at(plan, node, site);
        visit_unseen(plan, known_result_at(node).other_outcome);
    } else if (!has_mark(plan, node, LEADS_TO_WHOLE_CALL) && node->instruction.is_emulated) {
        add_late_entry(plan, node);
    } else {
        if (node->leaves_function || node->instruction.flow == FLOW_RETURN)
            plan->has_failed = true;
        visit_unseen(plan, node->next);
        visit_unseen(plan, node->target);
    }
}

/* Where paths merge, one that has reported its block may come to another path's entry site. */
static bool may_report_twice(const struct plan *plan)
{
    vec_each(node, &plan->graph)
        if (has_mark(plan, node, REPORTED) && has_mark(plan, node, HAS_ENTRY_SITE))
            return true;
    return false;
}

static void add_sites_behind_fatal_calls(struct plan *plan)
{
    vec_each(node, &plan->graph)
        if (node->is_reached && node->is_assumed_fatal)
            vec_push(&plan->sites,
                     (struct probe_site){node->instruction.next, .site = plain_site(HW_ROLE_DEAD_END, 0)});
}

site_vec fast_path_sites(struct binary *binary, const struct wanted_probe *probe, const instruction_vec *code)
{
    uint8_t size_register = processor->arguments[probe->first_argument];
    struct plan plan = {binary, probe, .graph = dataflow_of(binary, code, size_register)};
    const struct flow_node *entry = plan.graph.items;
    if (!entry)
        return (site_vec){0};
    plan.marks = must_alloc(plan.graph.count);
    find_whole_calls(&plan, entry);
    mark_ways_to_whole_calls(&plan);
    visit_unseen(&plan, entry);
    add_sites_behind_fatal_calls(&plan);

    bool has_fast_path = has_mark(&plan, entry, LEADS_TO_WHOLE_CALL);
    if (!has_fast_path || plan.has_failed || may_report_twice(&plan))
        vec_free(&plan.sites);
    free(plan.marks);
    vec_free(&plan.graph);
    return plan.sites;
}
