/* leak: blocks that were still allocated at the end, by stack. */
#include <inttypes.h>

#include "base/text.h"
#include "detect/detector.h"
#include "detect/dispatch.h"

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

static int largest_first(const void *left, const void *right)
{
    const struct profile_site *a = left, *b = right;
    return a->left.bytes != b->left.bytes ? COMPARE(b->left.bytes, a->left.bytes)
                                          : COMPARE(a->allocated.blocks, b->allocated.blocks);
}

void analysis_report_leaks(struct analysis *analysis)
{
    struct catalog *catalog = analysis->catalog;
    VEC(struct profile_site) leaks = {0};
    struct map index_of_identity = {0};
    vec_reserve(&leaks, 1);

    /* Stacks that differ only inside the runtime are one leak. */
    vec_each(site, &analysis->model->history.profile.sites) {
        if (!site->left.blocks || is_runtimes_own(catalog, site->stack))
            continue;
        struct map_entry *entry = map_put(&index_of_identity, stack_identity(catalog, site->stack) | 1);
        if (!entry->value) {
            vec_push(&leaks, *site);
            entry->value = leaks.count;
        } else {
            leaks.items[entry->value - 1].left.blocks += site->left.blocks;
            leaks.items[entry->value - 1].left.bytes += site->left.bytes;
        }
    }
    vec_sort(&leaks, largest_first);

    vec_each(leak, &leaks) {
        uint64_t identity = stack_identity(catalog, leak->stack);
        struct finding *finding = finding_begin(analysis, NULL, FINDING_LEAK, identity);
        if (!finding)
            continue;
        finding->size = leak->left.bytes;
        finding->has_size = true;
        finding->blocks = leak->left.blocks;
        finding->message = must_format("%s in %" PRIu64 " block%s from %s still allocated at the end",
                                       text_bytes(finding->size).text, finding->blocks,
                                       text_plural(finding->blocks), stack_culprit(catalog, leak->stack));
        finding->hint = must_copy(
            "This memory may still be reachable. It is a leak if it grows with the length of the run.");
        finding_set_stack(finding, STACK_MAIN, leak->stack, "Allocated");
        finding_set_stack(finding, STACK_ALLOC, leak->stack, "Allocated");
        finding_publish(analysis, finding);
    }
    vec_free(&leaks);
    map_free(&index_of_identity);
}
