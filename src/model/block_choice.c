#include "model/block_choice.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "model/stack.h"

/* So few can all be watched, whichever thread comes first. */
#define FEW_BLOCKS 2

uint64_t block_choice_stack(struct catalog *catalog, uint32_t stack)
{
    return stack_fingerprint(catalog, stack, SIZE_MAX);
}

struct block_choice block_choice_of(struct catalog *catalog, const struct heap_history *history,
                                    struct located_block chosen, bool is_superseded, bool has_all)
{
    struct block_choice choice = {.stack = block_choice_stack(catalog, chosen.block->stack),
                                  .size = chosen.block->size};
    uint64_t innermost = stack_fingerprint(catalog, chosen.block->stack, 2), count = 0;
    struct map alike = {0};
    vec_each(site, &history->profile.sites) {
        if (has_all && stack_fingerprint(catalog, site->stack, 2) == innermost &&
            block_choice_stack(catalog, site->stack) == choice.stack) {
            map_put(&alike, site->stack + 1ULL)->value = true;
            count += site->allocated.blocks;
        }
    }
    for (uint64_t back = 1, ordinal = count;
         count > FEW_BLOCKS && !choice.ordinal && back <= MIN(history->allocation_count, ALLOCATIONS_KEPT);
         back++) {
        const struct past_allocation *past =
            &history->allocations[(history->allocation_count - back) % ALLOCATIONS_KEPT];
        if (past->stack == chosen.block->stack &&
            past->key == past_allocation_key(chosen.address, chosen.block)) {
            choice.ordinal = is_superseded ? 0 : ordinal;
            is_superseded = false;
        }
        ordinal -= map_get(&alike, past->stack + 1ULL);
    }
    map_free(&alike);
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
    sscanf(text, " %" SCNx64 " , size = %" SCNu64 " , offset = %" SCNd64 " %n, nth = %" SCNu64 " %n",
           &choice->stack, &choice->size, &choice->offset, &length, &choice->ordinal, &length);
    return length && !text[length];
}
