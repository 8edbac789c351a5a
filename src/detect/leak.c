/* leak: blocks that were still allocated at the end, by stack, and threads that were never joined. */
#include <inttypes.h>

#include "base/text.h"
#include "detect/detector.h"
#include "detect/dispatch.h"

#define LOST_LEAK_FRAMES 12
/* Smaller ones are added up as one. */
#define REACHABLE_LEAKS_LISTED 1000

/* The loader's tables, stdio's buffers and the C++ runtime's emergency pool are nobody's leak. */
static bool is_runtimes_own(const struct catalog *catalog, uint32_t stack)
{
    uint32_t own = stack_skip_runtime(catalog, stack);
    for (; stack != own; stack = stack_caller(catalog, stack))
        if (stack_module_flags(catalog, stack) & MODULE_LOADER ||
            stack_frame(catalog, stack)->roles & (FRAME_KEEPS_FOR_EVER | FRAME_SPAWN))
            return true;
    return !own;
}

struct leak {
    uint64_t identity;
    uint32_t stack;
    struct amount left, lost, hanging; /* `left` has the lost ones too */
    bool is_unscanned, is_thread;
};

struct leak_list {
    struct catalog *catalog;
    bool only_lost;
    VEC(struct leak) leaks;
    struct map index_of_identity;
};

/* Stacks that differ only inside the runtime are one leak. For the gate, so are those that differ only far
 * out, or in the interpreter's path. */
static struct leak *leak_of(struct leak_list *list, uint32_t stack, bool is_thread)
{
    uint64_t identity = list->only_lost || is_thread
                            ? stack_fingerprint(list->catalog, stack, LOST_LEAK_FRAMES) + is_thread
                            : stack_identity(list->catalog, stack);
    struct map_entry *entry = map_put(&list->index_of_identity, hash_word(identity) | 1);
    if (!entry->value) {
        vec_push(&list->leaks, (struct leak){identity, stack, .is_thread = is_thread});
        entry->value = list->leaks.count;
    }
    return &list->leaks.items[entry->value - 1];
}

static void add(struct amount *sum, struct amount amount)
{
    sum->blocks += amount.blocks;
    sum->bytes += amount.bytes;
}

static void add_sites(struct leak_list *list, const struct profile *profile)
{
    vec_each(site, &profile->sites) {
        struct site_remains remains = profile_remains(profile, site);
        if (!remains.leaked.blocks || is_runtimes_own(list->catalog, site->stack))
            continue;
        struct leak *leak = leak_of(list, site->stack, false);
        add(&leak->left, remains.leaked);
        leak->is_unscanned |= remains.is_unscanned;
    }
}

static void add_lost(struct leak_list *list, const struct event *event)
{
    bool is_thread = event->leak.kind == LEAK_THREAD_STACK;
    if ((!is_thread && is_runtimes_own(list->catalog, event->stack)) ||
        (list->only_lost && event->leak.kind == LEAK_INDIRECT))
        return;
    struct leak *leak = leak_of(list, event->stack, is_thread);
    add(event->leak.kind == LEAK_HANGING ? &leak->hanging : &leak->lost,
        (struct amount){event->leak.blocks, event->leak.bytes});
}

static int worst_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    uint64_t lost_a = a->lost.blocks ? a->lost.bytes + a->hanging.bytes + 1 : 0,
             lost_b = b->lost.blocks ? b->lost.bytes + b->hanging.bytes + 1 : 0;
    return lost_a != lost_b                 ? COMPARE(lost_b, lost_a)
           : a->left.bytes != b->left.bytes ? COMPARE(b->left.bytes, a->left.bytes)
                                            : COMPARE(a->identity, b->identity);
}

static void describe_threads(struct catalog *catalog, struct finding *finding, const struct leak *leak)
{
    finding->region = "thread-stack";
    finding->message =
        must_format("%" PRIu64 " thread%s from %s ended and %s never joined, which keeps %s of stacks mapped",
                    finding->blocks, text_plural(finding->blocks), stack_culprit(catalog, leak->stack),
                    finding->blocks == 1 ? "was" : "were", text_bytes(finding->size).text);
    finding->hint = must_copy("Join each thread, or detach it.");
}

static void describe_blocks(struct catalog *catalog, struct finding *finding, const struct leak *leak)
{
    finding->message = must_format("%s in %" PRIu64 " block%s from %s ", text_bytes(finding->size).text,
                                   finding->blocks, text_plural(finding->blocks),
                                   leak->stack ? stack_culprit(catalog, leak->stack) : "all other places");
    if (finding->reachability != UNREACHABLE) {
        text_append(&finding->message, "still allocated at the end");
        finding->hint =
            must_format("This memory %s reachable. It is a leak if it grows with the length of the run.",
                        finding->reachability == REACHABLE ? "is still" : "may still be");
        return;
    }
    text_append(&finding->message, "%s lost: no pointer leads there", finding->blocks == 1 ? "is" : "are");
    if (leak->hanging.blocks)
        text_append(&finding->message, ", nor to %s in %" PRIu64 " block%s that they point at",
                    text_bytes(leak->hanging.bytes).text, leak->hanging.blocks,
                    text_plural(leak->hanging.blocks));
    if (leak->left.blocks > leak->lost.blocks)
        text_append(&finding->message, "; %" PRIu64 " more from there are reachable",
                    leak->left.blocks - leak->lost.blocks);
    finding->hint = must_copy(
        "Free the block on every path, before its last pointer is overwritten or goes out of scope.");
}

static void report(struct analysis *analysis, const struct leak *leak, bool only_lost)
{
    struct finding *finding = finding_begin(analysis, NULL, FINDING_LEAK, leak->identity);
    if (!finding)
        return;
    struct amount amount = leak->lost.blocks ? leak->lost : leak->left;
    finding->is_error = only_lost;
    finding->size = amount.bytes;
    finding->has_size = true;
    finding->blocks = amount.blocks;
    finding->hanging = leak->hanging;
    finding->reachability = leak->lost.blocks    ? UNREACHABLE
                            : leak->is_unscanned ? REACHABILITY_UNKNOWN
                                                 : REACHABLE;
    (leak->is_thread ? describe_threads : describe_blocks)(analysis->catalog, finding, leak);
    finding_set_stack(finding, STACK_MAIN, leak->stack, leak->is_thread ? "Started" : "Allocated");
    finding_set_stack(finding, STACK_ALLOC, leak->stack, "Allocated");
    finding_publish(analysis, finding);
}

void analysis_report_leaks(struct analysis *analysis, bool only_lost)
{
    const struct model *model = analysis->model;
    struct leak_list list = {.catalog = analysis->catalog, .only_lost = only_lost};
    struct leak rest = {0};
    size_t reported = 0;
    vec_reserve(&list.leaks, 1);
    if (!only_lost) {
        add_sites(&list, &model->history.profile);
        add_sites(&list, &model->pool_history.profile);
    }
    vec_each(event, &model->leaks)
        add_lost(&list, event);
    vec_sort(&list.leaks, worst_first);
    vec_each(leak, &list.leaks) {
        if (leak->lost.blocks || (leak->left.blocks && reported++ < REACHABLE_LEAKS_LISTED)) {
            report(analysis, leak, only_lost);
        } else {
            add(&rest.left, leak->left);
            rest.is_unscanned |= leak->is_unscanned;
        }
    }
    if (rest.left.blocks)
        report(analysis, &rest, only_lost);
    vec_each(name, &model->unscanned)
        if (only_lost)
            analysis_add_blind_spot(analysis,
                                    must_format("%s was not searched for lost blocks: that needs --leaks "
                                                "while tracing, and a process that exits or runs on",
                                                catalog_text(analysis->catalog, *name)));
    vec_free(&list.leaks);
    map_free(&list.index_of_identity);
}
