/* leak: blocks that were still allocated at the end, and threads that were never joined, added up by stack.
 *
 * Two sources meet here. The profile has the blocks that were *left* when their process ended. EVENT_LEAKs,
 * from a search of the process's memory, have those among them that are *lost*: no pointer leads there. A
 * lost block that another lost block points at is *indirect*, and is also counted with the block that it
 * depends on. A small Python object has no stack, and is known by its type instead. */
#include "detect/detector.h"

/* So many frames tell one lost block's stack from another's. */
#define LOST_LEAK_FRAMES 12
/* Smaller leaks of reachable blocks are added up as one. */
#define REACHABLE_LEAKS_LISTED 1000

struct leak {
    uint64_t identity;
    uint32_t stack;
    struct amount left; /* the lost blocks are among these */
    struct amount lost;
    struct amount indirect;
    bool is_unscanned; /* some of its blocks were left by a process that was not searched */
    bool is_of_threads;
    bool is_in_cycle;
    uint32_t type;        /* a text: that of most of the lost Python objects, or 0 */
    uint64_t type_blocks; /* how many of that type the largest event had */
};

struct leak_list {
    struct catalog *catalog;
    bool only_lost;
    VEC(struct leak) leaks;
    struct map number_of_identity; /* to an index + 1 */
};

/* The loader's tables, stdio's buffers and the C++ runtime's emergency pool are nobody's leak. */
static bool is_runtimes_own(const struct catalog *catalog, uint32_t stack)
{
    uint32_t outside_runtime = stack_skip_runtime(catalog, stack);
    if (!outside_runtime)
        return true;
    for (uint32_t at = stack; at != outside_runtime; at = stack_caller(catalog, at)) {
        if (stack_module_flags(catalog, at) & MODULE_LOADER)
            return true;
        if (stack_frame(catalog, at)->roles & (FRAME_KEEPS_FOR_EVER | FRAME_SPAWN))
            return true;
    }
    return false;
}

/* Stacks that differ only inside the runtime are one leak. Where leaks are errors, and for threads, the
 * identity must hold from run to run. So it also ignores the outer frames and the interpreter's own. */
static uint64_t identify_leak(const struct leak_list *list, uint32_t stack, bool is_of_threads)
{
    if (is_of_threads)
        return stack_fingerprint(list->catalog, stack, LOST_LEAK_FRAMES) + 1;
    if (list->only_lost)
        return stack_fingerprint(list->catalog, stack, LOST_LEAK_FRAMES);
    return stack_identity(list->catalog, stack);
}

/* Adds the leak if it is new. The pointer is good until the next call. */
static struct leak *find_leak(struct leak_list *list, uint32_t stack, uint32_t type, bool is_of_threads)
{
    uint64_t identity = stack || !type ? identify_leak(list, stack, is_of_threads)
                                       : hash_string(catalog_text(list->catalog, type));
    struct map_entry *number = map_put(&list->number_of_identity, hash_word(identity) | 1);
    if (!number->value) {
        vec_push(&list->leaks, (struct leak){identity, stack, .is_of_threads = is_of_threads});
        number->value = list->leaks.count;
    }
    return &list->leaks.items[number->value - 1];
}

static void add_amount(struct amount *sum, struct amount amount)
{
    sum->blocks += amount.blocks;
    sum->bytes += amount.bytes;
}

static void add_left_blocks(struct leak_list *list, const struct profile *profile)
{
    vec_each(site, &profile->sites) {
        struct site_remains remains = profile_remains(profile, site);
        if (!remains.leaked.blocks || is_runtimes_own(list->catalog, site->stack))
            continue;
        struct leak *leak = find_leak(list, site->stack, /*type=*/0, /*is_of_threads=*/false);
        add_amount(&leak->left, remains.leaked);
        leak->is_unscanned |= remains.is_unscanned;
    }
}

/* An indirect block comes in two events: as LEAK_INDIRECT_BY_ROOT with the stack of the block that it depends
 * on, and as LEAK_INDIRECT with its own. */
static void add_lost_blocks(struct leak_list *list, const struct event *event)
{
    bool is_of_threads = event->leak.kind == LEAK_THREAD_STACK;
    bool is_of_pooled_objects = event->leak.type && !event->stack;
    if (!is_of_threads && !is_of_pooled_objects && is_runtimes_own(list->catalog, event->stack))
        return;
    /* The error is the loss of the first block, so the others are not errors of their own. */
    if (list->only_lost && event->leak.kind == LEAK_INDIRECT)
        return;
    struct leak *leak = find_leak(list, event->stack, event->leak.type, is_of_threads);
    leak->is_in_cycle |= event->flags & LEAK_IN_CYCLE;
    if (event->leak.kind == LEAK_ROOT && event->leak.blocks > leak->type_blocks) {
        leak->type = event->leak.type;
        leak->type_blocks = event->leak.blocks;
    }
    struct amount *sum = event->leak.kind == LEAK_INDIRECT_BY_ROOT ? &leak->indirect : &leak->lost;
    add_amount(sum, (struct amount){event->leak.blocks, event->leak.bytes});
}

/* Any lost block, even an empty one, ranks above all reachable ones. */
static uint64_t rank_by_loss(const struct leak *leak)
{
    return leak->lost.blocks ? leak->lost.bytes + leak->indirect.bytes + 1 : 0;
}

static int compare_worst_first(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    if (rank_by_loss(a) != rank_by_loss(b))
        return COMPARE(rank_by_loss(b), rank_by_loss(a));
    if (a->left.bytes != b->left.bytes)
        return COMPARE(b->left.bytes, a->left.bytes);
    return COMPARE(a->identity, b->identity);
}

static enum reachability reachability_of(const struct leak *leak)
{
    if (leak->lost.blocks)
        return UNREACHABLE;
    return leak->is_unscanned ? REACHABILITY_UNKNOWN : REACHABLE;
}

static void report_leak(struct analysis *analysis, const struct leak *leak, bool is_error)
{
    struct finding *finding = finding_begin(analysis, NULL, FINDING_LEAK, leak->identity);
    if (!finding)
        return;
    struct amount amount = leak->lost.blocks ? leak->lost : leak->left;
    finding->is_error = is_error;
    finding->size = amount.bytes;
    finding->has_size = true;
    finding->object_type = leak->type;
    finding->stacks[STACK_MAIN].stack = leak->stack;
    finding->stacks[STACK_ALLOC].stack = leak->stack;

    struct leak_facts *facts = &finding->facts.leak;
    facts->is_of_threads = leak->is_of_threads;
    facts->is_in_cycle = leak->is_in_cycle;
    facts->blocks = amount.blocks;
    facts->reachability = reachability_of(leak);
    facts->indirect = leak->indirect;
    if (leak->left.blocks > amount.blocks)
        facts->reachable_blocks = leak->left.blocks - amount.blocks;
    finding_publish(analysis, finding, FACTS_LEAK);
}

/* Reports every lost leak, the largest reachable ones, and the sum of the rest, which has no stack. */
static void report_worst_first(struct analysis *analysis, struct leak_list *list)
{
    struct leak rest = {0};
    size_t reachable_listed = 0;
    vec_sort(&list->leaks, compare_worst_first);
    vec_each(leak, &list->leaks) {
        if (leak->lost.blocks) {
            report_leak(analysis, leak, list->only_lost);
        } else if (leak->left.blocks && reachable_listed < REACHABLE_LEAKS_LISTED) {
            report_leak(analysis, leak, list->only_lost);
            reachable_listed++;
        } else {
            add_amount(&rest.left, leak->left);
            rest.is_unscanned |= leak->is_unscanned;
        }
    }
    if (rest.left.blocks)
        report_leak(analysis, &rest, list->only_lost);
}

void detect_leaks(struct analysis *analysis, bool only_lost)
{
    struct model *model = analysis->model;
    struct leak_list list = {.catalog = analysis->catalog, .only_lost = only_lost};
    vec_reserve(&list.leaks, 1);
    if (!only_lost) {
        add_left_blocks(&list, &model->history.profile);
        add_left_blocks(&list, &model->pool_history.profile);
    }
    vec_each(event, &model->leaks)
        add_lost_blocks(&list, event);
    report_worst_first(analysis, &list);
    vec_free(&list.leaks);
    map_free(&list.number_of_identity);

    /* Where only lost blocks count, a program that was not searched must not pass for clean. */
    if (only_lost)
        vec_each(name, &model->unscanned)
            blind_spots_add(&model->blind_spots,
                            (struct blind_spot){.code = BLIND_SPOT_NOT_SEARCHED_FOR_LEAKS, .text = *name});
}
