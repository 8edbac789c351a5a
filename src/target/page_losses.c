#include "target/page_losses.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

#define SAMPLE_INTERVAL (250 * MILLISECOND)

/* NULL ends the names. A counter that this kernel does not have is zero. */
static uint64_t add_counters(const char *vmstat, const char *const *names)
{
    uint64_t sum = 0;
    for (const char *const *name = names; *name; name++) {
        char *label = must_format("\n%s ", *name);
        const char *line = strstr(vmstat, label);
        if (line)
            sum += strtoull(line + strlen(label), NULL, 10);
        free(label);
    }
    return sum;
}

static struct page_counts read_counts(void)
{
    static const char *const zeroed[] = {"pglazyfreed", NULL};
    static const char *const put_away[] = {"pswpout", "zswpout", "swpout_zero", "numa_pte_updates", NULL};
    static const char *const moved[] = {"pgmigrate_success", "pgmigrate_fail", "thp_collapse_alloc",
                                        "thp_split_pmd", NULL};
    char *vmstat = file_read("/proc/vmstat", MAX_TYPED_FILE_SIZE, NULL);
    if (!vmstat)
        return (struct page_counts){0};
    struct page_counts counts = {.is_known = true,
                                 .zeroed = add_counters(vmstat, zeroed),
                                 .put_away = add_counters(vmstat, put_away),
                                 .moved = add_counters(vmstat, moved)};
    free(vmstat);
    return counts;
}

void page_losses_sample(struct page_losses *losses, uint64_t now)
{
    bool is_first = !losses->sampled_at;
    if (!is_first && now - losses->sampled_at < SAMPLE_INTERVAL)
        return;
    struct page_counts counts = read_counts();
    if (is_first)
        losses->first = counts;
    else if (!counts.is_known || counts.moved != losses->latest.moved)
        losses->last_move_seen_at = now;
    losses->latest = counts;
    losses->sampled_at = MAX(now, 1);
}

bool page_losses_may_have_zeroed_page(const struct page_losses *losses)
{
    struct page_counts counts = read_counts();
    return !losses->first.is_known || !counts.is_known || counts.zeroed != losses->first.zeroed;
}

bool page_losses_may_have_hidden_page(const struct page_losses *losses, uint64_t time)
{
    struct page_counts counts = read_counts();
    if (!losses->first.is_known || !counts.is_known || counts.put_away != losses->first.put_away)
        return true;
    /* A move is counted a little before or after it is made. */
    bool has_moved_since = losses->last_move_seen_at && losses->last_move_seen_at + SAMPLE_INTERVAL >= time;
    return has_moved_since || counts.moved != losses->latest.moved;
}
