#include "model/block_choice.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "model/stack.h"

/* So few blocks can all be watched. That is better than an ordinal, which depends on the order of threads. */
#define FEW_BLOCKS 2
/* A fingerprint of this many frames is quick, and rules out most other stacks. */
#define QUICK_DEPTH 2

uint64_t block_choice_stack(struct catalog *catalog, uint32_t stack)
{
    return stack_fingerprint(catalog, stack, SIZE_MAX);
}

/* The stacks that a second run cannot tell from one another, because they have the same fingerprint. */
struct alike_stacks {
    struct map set;  /* by stack + 1 */
    uint64_t blocks; /* how many they have allocated in all */
};

static struct alike_stacks find_alike_stacks(struct catalog *catalog, const struct profile *profile,
                                             uint32_t stack)
{
    struct alike_stacks alike = {0};
    uint64_t quick = stack_fingerprint(catalog, stack, QUICK_DEPTH);
    uint64_t whole = block_choice_stack(catalog, stack);
    vec_each(site, &profile->sites) {
        if (stack_fingerprint(catalog, site->stack, QUICK_DEPTH) != quick ||
            block_choice_stack(catalog, site->stack) != whole)
            continue;
        map_put(&alike.set, site->stack + 1ULL)->value = true;
        alike.blocks += site->allocated.blocks;
    }
    return alike;
}

/* Counts back from the newest allocation to the chosen one. Returns 0 if the history no longer has that. */
static uint64_t find_ordinal(const struct heap_history *history, const struct alike_stacks *alike,
                             struct located_block chosen, bool is_superseded)
{
    uint32_t key = past_allocation_key(chosen.address, chosen.block);
    uint64_t kept = MIN(history->allocation_count, ALLOCATIONS_KEPT);
    uint64_t ordinal = alike->blocks;
    bool skips_next_match = is_superseded;
    for (uint64_t back = 1; back <= kept; back++) {
        const struct past_allocation *past =
            &history->allocations[(history->allocation_count - back) % ALLOCATIONS_KEPT];
        if (past->stack == chosen.block->stack && past->key == key) {
            if (!skips_next_match)
                return ordinal;
            skips_next_match = false;
        }
        if (map_get(&alike->set, past->stack + 1ULL))
            ordinal--;
    }
    return 0;
}

struct block_choice block_choice_of(struct catalog *catalog, const struct heap_history *history,
                                    struct located_block chosen, bool is_superseded, bool has_all)
{
    struct block_choice choice = {.stack = block_choice_stack(catalog, chosen.block->stack),
                                  .size = chosen.block->size};
    if (!has_all)
        return choice;
    struct alike_stacks alike = find_alike_stacks(catalog, &history->profile, chosen.block->stack);
    if (alike.blocks > FEW_BLOCKS)
        choice.ordinal = find_ordinal(history, &alike, chosen, is_superseded);
    map_free(&alike.set);
    return choice;
}

char *block_choice_format(const struct block_choice *choice)
{
    char *text = must_format("%016" PRIx64 ",size=%" PRIu64 ",offset=%" PRId64, choice->stack, choice->size,
                             choice->offset);
    if (choice->ordinal)
        text_append(&text, ",nth=%" PRIu64, choice->ordinal);
    return text;
}

bool block_choice_parse(const char *text, struct block_choice *choice)
{
    int length = 0;
    *choice = (struct block_choice){0};
    /* Each %n notes how far the text has matched: the first without the optional ordinal, the second
     * with it. */
    sscanf(text, " %" SCNx64 " , size = %" SCNu64 " , offset = %" SCNd64 " %n, nth = %" SCNu64 " %n",
           &choice->stack, &choice->size, &choice->offset, &length, &choice->ordinal, &length);
    return length > 0 && text[length] == '\0';
}
