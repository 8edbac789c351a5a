#include "probe/known_stacks.h"

#include "base/memory.h"
#include "maps.h"

#define GROWTH_FACTOR 4

bool known_stacks_count(struct known_stacks *table, bool is_repeated)
{
    table->sent++;
    if (is_repeated)
        table->repeated++;
    if (table->sent < table->buckets * HW_KNOWN_STACK_WAYS)
        return false;

    uint32_t before = table->buckets;
    if (table->repeated > table->sent / 4)
        table->buckets = MIN(GROWTH_FACTOR * before, HW_KNOWN_STACK_BUCKETS);
    table->sent = 0;
    table->repeated = 0;
    return table->buckets != before;
}
