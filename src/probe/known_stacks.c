#include "probe/known_stacks.h"

#include "maps.h"

#define GROWTH 4

bool known_stacks_count(struct known_stacks *table, bool is_repeated)
{
    table->repeated += is_repeated;
    if (++table->sent < table->buckets * HW_KNOWN_STACK_WAYS)
        return false;
    uint32_t before = table->buckets;
    if (table->repeated > table->sent / 4)
        table->buckets = before < HW_KNOWN_STACK_BUCKETS / GROWTH ? GROWTH * before : HW_KNOWN_STACK_BUCKETS;
    table->sent = table->repeated = 0;
    return table->buckets != before;
}
