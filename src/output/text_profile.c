/* The heap profile, for people. */
#include <inttypes.h>

#include "base/text.h"
#include "model/stack.h"
#include "output/text_report.h"

#define TOP_STACKS 5
#define STACK_LINES 6

static void put_ranking(const struct text_report *report, const struct model *model, const char *title,
                        const ranking *ranks, bool in_bytes)
{
    if (!ranks->count)
        return;
    text_end_line(report);
    text_put(report, STYLE_STRONG, "%s:", title);
    text_end_line(report);
    vec_each(rank, ranks) {
        uint32_t stack = rank->site->stack, own = stack_skip_runtime(model->catalog, stack);
        if (in_bytes)
            text_put(report, STYLE_STRONG, "  %s", text_bytes(rank->value).text);
        else
            text_put(report, STYLE_STRONG, "  %" PRIu64, rank->value);
        text_put(report, STYLE_PLAIN, " from %s (%s in use, of %s in %" PRIu64 " allocation%s)",
                 stack_culprit(model->catalog, stack), text_bytes(profile_in_use(rank->site).bytes).text,
                 text_bytes(rank->site->allocated.bytes).text, rank->site->allocated.blocks,
                 text_plural(rank->site->allocated.blocks));
        text_end_line(report);
        text_put_stack(report, model->catalog, own ? own : stack, STACK_LINES);
    }
}

void text_put_profile(const struct text_report *report, const struct model *model)
{
    static const struct {
        const char *title;
        enum measure measure;
        bool in_bytes;
    } sections[] = {
        {"At the peak", MEASURE_PEAK_BYTES, true},
        {"Still allocated at the end", MEASURE_BYTES_IN_USE, true},
        {"Most allocations", MEASURE_ALLOCATIONS, false},
        {"Most blocks freed within a millisecond", MEASURE_SHORT_LIVED, false},
    };
    const struct profile *profile = &model->history.profile;
    if (!profile->allocated.blocks)
        return;
    text_put(report, STYLE_STRONG, "Heap profile:");
    text_put(report, STYLE_PLAIN,
             " %" PRIu64 " allocations of %s in all; peak %s at %.2f s; %s left at the end; %" PRIu64
             " short-lived",
             profile->allocated.blocks, text_bytes(profile->allocated.bytes).text,
             text_bytes(profile->peak_bytes).text, (double)profile->peak_time / SECOND,
             text_bytes(profile->left.bytes).text, profile->short_lived);
    text_end_line(report);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        ranking ranks = profile_rank(profile, sections[i].measure, TOP_STACKS);
        put_ranking(report, model, sections[i].title, &ranks, sections[i].in_bytes);
        vec_free(&ranks);
    }
    text_end_line(report);
}

void text_put_growth(const struct text_report *report, const struct model *model, u64_vec *before)
{
    const struct profile *profile = &model->history.profile;
    ranking ranks = {0};
    for (size_t i = 0; i < profile->sites.count; i++) {
        const struct profile_site *site = &profile->sites.items[i];
        if (i == before->count)
            vec_push(before, 0);
        if (site->live.bytes > before->items[i])
            vec_push(&ranks, (struct rank){site, site->live.bytes - before->items[i]});
        before->items[i] = site->live.bytes;
    }
    ranking_keep_top(&ranks, TOP_STACKS);
    text_end_line(report);
    text_put(report, STYLE_STRONG, "[%.1f s] %s live in %" PRIu64 " blocks allocated since the attach",
             (double)model->time / SECOND, text_bytes(profile->live.bytes).text, profile->live.blocks);
    text_end_line(report);
    put_ranking(report, model, "Growing", &ranks, true);
    vec_free(&ranks);
    fflush(report->out);
}
