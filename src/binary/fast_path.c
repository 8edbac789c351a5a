#include "binary/fast_path.h"

#include "binary/dataflow.h"
#include "binary/unwind_rule.h"

enum mark {
    WITHOUT_CALLS = 1 << 0, /* it can be reached so */
    SEES_WHOLE_CALL = 1 << 1,
    LEADS_TO_WHOLE_CALL = 1 << 2,
    /* How far the probes have got when a thread arrives. Paths merge, so a step can have several. */
    UNSEEN = 1 << 3,
    ENTERED = 1 << 4,
    REPORTED = 1 << 5,
    HAS_ENTRY = 1 << 6,
};

struct plan {
    struct binary *binary;
    const struct wanted_probe *probe;
    step_vec steps;
    uint8_t *marks;
    site_vec sites;
    bool has_failed;
};

/* The outcome of a branch on which the result is settled. `other` is the one on which it is not. */
struct settled {
    register_set result_in; /* 0 if there is none */
    uint8_t condition;
    const struct step *other;
};

static uint8_t *marks_of(const struct plan *plan, const struct step *step)
{
    return &plan->marks[step - plan->steps.items];
}

static bool is_new_to(struct plan *plan, const struct step *step, enum mark mark)
{
    if (*marks_of(plan, step) & mark)
        return false;
    *marks_of(plan, step) |= mark;
    return true;
}

static register_set block_in(const struct step *step)
{
    return step && !(step->result_in & RESULT_IS_ZERO) ? step->result_in : 0;
}

static struct settled settled_at(const struct step *step)
{
    register_set if_taken = block_in(step->target), if_not = block_in(step->next);
    if (!step->instruction.is_emulated || !step->target)
        return (struct settled){0};
    if (!step->next || if_taken & if_not)
        return (struct settled){step->next ? if_taken & if_not : if_taken, HW_ALWAYS, NULL};
    return if_not ? (struct settled){if_not, step->instruction.condition ^ 1, step->target}
                  : (struct settled){if_taken, step->instruction.condition, step->next};
}

static uint8_t any_register(register_set set)
{
    return set ? (uint8_t)(63 - __builtin_clzll(set)) : HW_NO_REGISTER;
}

/* The decoder and the unwind tables must agree on the frame. */
static struct hw_site *add_site(struct plan *plan, const struct step *step, enum hw_role role)
{
    uint64_t address = step->instruction.address;
    struct unwind_rule rule = binary_table_rule(plan->binary, address);
    int64_t saved_fp = rule_saved_fp(&rule) ? (int64_t)rule.return_at - rule_saved_fp(&rule) : 0;
    plan->has_failed |=
        !rule_has_frame_size(&rule, step->frame_size) || saved_fp < 0 || saved_fp > UINT8_MAX || saved_fp % 8;
    vec_each(site, &plan->sites)
        plan->has_failed |= site->address == address;

    struct probe_site site = {address, .site = plain_site(role, HW_SITE_MID_FUNCTION)};
    site.site.frame_size = (uint16_t)step->frame_size;
    if (role == HW_ROLE_ALLOC) {
        *marks_of(plan, step) |= HAS_ENTRY;
        plan->has_failed |= !step->argument_in;
        site.allocator = plan->probe->allocator;
        site.site.flags = plan->probe->site_flags;
        site.site.size = any_register(step->argument_in);
        site.site.into_function = (uint16_t)(address - plan->probe->function.address);
        /* Once it is popped, the tables still name its slot. */
        site.site.saved_fp = saved_fp <= step->frame_size ? (uint8_t)saved_fp : 0;
    }
    vec_push(&plan->sites, site);
    return &plan->sites.items[plan->sites.count - 1].site;
}

/* These recurse, but dataflow_of() bounds the steps and each is visited once. */
static void find_whole_calls(struct plan *plan, const struct step *step)
{
    if (!step || !is_new_to(plan, step, WITHOUT_CALLS) || step->instruction.flow == FLOW_CALL ||
        !step->argument_in)
        return;
    struct settled settled = settled_at(step);
    if (settled.result_in) {
        *marks_of(plan, step) |= SEES_WHOLE_CALL | LEADS_TO_WHOLE_CALL;
        find_whole_calls(plan, settled.other);
    } else {
        find_whole_calls(plan, step->next);
        find_whole_calls(plan, step->target);
    }
}

static void visit_reported(struct plan *plan, const struct step *step)
{
    if (!step || !is_new_to(plan, step, REPORTED))
        return;
    visit_reported(plan, step->next);
    visit_reported(plan, step->target);
}

static void report_at(struct plan *plan, const struct step *step, struct hw_site *site)
{
    struct settled settled = settled_at(step);
    site->pointer = any_register(settled.result_in);
    site->condition = settled.condition;
    visit_reported(plan, step->next == settled.other ? NULL : step->next);
    visit_reported(plan, step->target == settled.other ? NULL : step->target);
}

static void visit_entered(struct plan *plan, const struct step *step)
{
    if (!step || !is_new_to(plan, step, ENTERED) || step->result_in == NEVER_RETURNS)
        return;
    const struct instruction *instruction = &step->instruction;
    struct settled settled = settled_at(step);
    if (settled.result_in) {
        report_at(plan, step, add_site(plan, step, HW_ROLE_EXIT));
        visit_entered(plan, settled.other);
    } else if (step->result_in == RESULT_IS_ZERO && instruction->cleared != HW_NO_REGISTER && step->next &&
               step->next->result_in != RESULT_IS_ZERO) {
        /* Single-stepped, which a failure can afford. */
        add_site(plan, step, HW_ROLE_EXIT)->condition = HW_ALWAYS;
    } else {
        plan->has_failed |= instruction->flow == FLOW_RETURN || (step->departs && !plan->probe->may_throw);
        visit_entered(plan, step->next);
        visit_entered(plan, step->target);
    }
}

static void enter_late(struct plan *plan, const struct step *step)
{
    struct hw_site *site = add_site(plan, step, HW_ROLE_ALLOC);
    if (!step->frame_size && !plan->probe->may_throw) {
        site->flags |= HW_SITE_RETURN_PROBE;
    } else {
        plan->has_failed |= step->departs && !plan->probe->may_throw;
        visit_entered(plan, step->next);
        visit_entered(plan, step->target);
    }
}

static void visit_unseen(struct plan *plan, const struct step *step)
{
    /* A call that fails or never returns has nothing to report. */
    if (!step || !is_new_to(plan, step, UNSEEN) || step->result_in & RESULT_IS_ZERO)
        return;
    uint8_t marks = *marks_of(plan, step);
    if (marks & SEES_WHOLE_CALL) {
        struct hw_site *site = add_site(plan, step, HW_ROLE_ALLOC);
        site->flags |= HW_SITE_HAS_RESULT;
        report_at(plan, step, site);
        visit_unseen(plan, settled_at(step).other);
    } else if (!(marks & LEADS_TO_WHOLE_CALL) && step->instruction.is_emulated) {
        enter_late(plan, step);
    } else {
        plan->has_failed |= step->departs || step->instruction.flow == FLOW_RETURN;
        visit_unseen(plan, step->next);
        visit_unseen(plan, step->target);
    }
}

static void mark_approaches(struct plan *plan)
{
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        vec_each(step, &plan->steps)
            if ((step->next && *marks_of(plan, step->next) & LEADS_TO_WHOLE_CALL) ||
                (step->target && *marks_of(plan, step->target) & LEADS_TO_WHOLE_CALL))
                has_changed |= is_new_to(plan, step, LEADS_TO_WHOLE_CALL);
    }
}

site_vec fast_path_sites(struct binary *binary, const struct wanted_probe *probe, const instruction_vec *code)
{
    struct plan plan = {binary, probe,
                        .steps = dataflow_of(binary, code, processor->arguments[probe->first_argument])};
    if (!plan.steps.items)
        return plan.sites;
    plan.marks = must_alloc(plan.steps.count);
    find_whole_calls(&plan, plan.steps.items);
    mark_approaches(&plan);
    plan.has_failed = !(plan.marks[0] & LEADS_TO_WHOLE_CALL);
    visit_unseen(&plan, plan.steps.items);

    vec_each(step, &plan.steps) {
        uint8_t marks = *marks_of(&plan, step);
        plan.has_failed |= marks & REPORTED && marks & HAS_ENTRY;
        if (step->is_reached && step->is_last)
            vec_push(&plan.sites,
                     (struct probe_site){step->instruction.next, .site = plain_site(HW_ROLE_DEAD_END, 0)});
    }
    if (plan.has_failed)
        vec_free(&plan.sites);
    free(plan.marks);
    vec_free(&plan.steps);
    return plan.sites;
}
