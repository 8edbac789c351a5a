#include "model/resources.h"

#include <assert.h>

#define MAX_GROUPS 4096 /* per inventory, since a damaged recording might never close one */

const char *const resource_kind_names[RESOURCE_KINDS] = {
    [RESOURCE_NAMELESS_MEMORY] = "nameless",
    [RESOURCE_NAMED_MEMORY] = "named",
    [RESOURCE_LEFT_MEMORY] = "left",
    [RESOURCE_FILE] = "file",
    [RESOURCE_SOCKET] = "socket",
    [RESOURCE_PIPE] = "pipe",
    [RESOURCE_OTHER_DESCRIPTOR] = "other",
    [RESOURCE_THREAD] = "running",
    [RESOURCE_UNJOINED_THREAD] = "unjoined",
};

enum resource_class resource_class_of(enum resource_kind kind)
{
    if (kind <= RESOURCE_LEFT_MEMORY)
        return CLASS_SHARED_FILES;
    return kind <= RESOURCE_OTHER_DESCRIPTOR ? CLASS_DESCRIPTORS : CLASS_THREADS;
}

void inventory_apply(struct inventory *inventory, const struct event *event)
{
    if (event->type == EVENT_RESOURCE) {
        if (inventory->open_groups.count < MAX_GROUPS)
            vec_push(&inventory->open_groups, *event);
        return;
    }
    assert(event->type == EVENT_INVENTORY);
    inventory->closing = *event;
    inventory->groups.count = 0;
    vec_append(&inventory->groups, &inventory->open_groups);
    inventory->open_groups.count = 0;
}

void inventory_free(struct inventory *inventory)
{
    vec_free(&inventory->groups);
    vec_free(&inventory->open_groups);
}

bool inventory_is_watched(const struct inventory *inventory)
{
    return inventory->closing.flags & INVENTORY_WATCHED;
}

static void add_group(struct resource_total *total, const struct event *group)
{
    total->count += group->resource.number.all;
    total->added += group->resource.number.added;
    total->bytes += group->resource.bytes;
    total->grown += group->resource.grown;
    total->resident += group->resource.resident;
}

struct resource_total inventory_total(const struct inventory *inventory, enum resource_class wanted)
{
    struct resource_total total = {0};
    vec_each(group, &inventory->groups)
        if (resource_class_of(group->resource.kind) == wanted)
            add_group(&total, group);
    return total;
}

uint64_t inventory_rise(const struct inventory *inventory, enum resource_class wanted)
{
    assert(wanted != CLASS_SHARED_FILES);
    const struct event *closing = &inventory->closing;
    uint64_t before =
        wanted == CLASS_THREADS ? closing->inventory.threads_before : closing->inventory.descriptors_before;
    uint64_t now = inventory_total(inventory, wanted).count;
    return inventory_is_watched(inventory) && now > before ? now - before : 0;
}

struct resource_total inventory_nameless_files(const struct inventory *inventory)
{
    struct resource_total total = {0};
    vec_each(group, &inventory->groups)
        if (group->resource.kind == RESOURCE_NAMELESS_MEMORY)
            add_group(&total, group);
    return total;
}
