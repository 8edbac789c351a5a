#include "model/mappings.h"

#include "model/initializers.h"

/* The kernel's default limit on mappings allows a quarter as many libraries. */
#define MAX_MAPPINGS 65536
#define UNLOADED_KEPT 32

static void remove_mapping(struct space *space, uint64_t start)
{
    size_t count = vec_count_up_to(&space->mappings, start, start);
    if (count && space->mappings.items[count - 1].start == start)
        vec_remove_at(&space->mappings, count - 1);
}

void mapping_unload(struct space *space, const struct event *event)
{
    const struct mapping *mapping = space_find_mapping(space, event->map.start);
    if (mapping) {
        struct mapping unloaded = *mapping;
        unloaded.unload_stack = event->stack;
        if (space->unloaded.count == UNLOADED_KEPT)
            vec_remove_at(&space->unloaded, 0);
        vec_push(&space->unloaded, unloaded);
    }
    remove_mapping(space, event->map.start);
}

/* One dlopen can load several modules. The first is the one that it asked for, and the rest
 * are dependencies. */
static void attribute_to_dlopen(struct mapping *mapping, struct initializer *dlopen_call)
{
    if (!dlopen_call->module)
        dlopen_call->module = mapping->module;
    mapping->first_of_load = dlopen_call->module;
    mapping->load_stack = dlopen_call->stack;
}

void mapping_load(const struct catalog *catalog, struct process *process, const struct event *event)
{
    struct space *space = process->space;
    struct mapping mapping = {.start = event->map.start,
                              .end = event->map.start + event->map.size,
                              .bias = event->map.bias,
                              .module = event->map.module,
                              .allocator = event->map.allocator,
                              .load_stack = event->stack,
                              .first_of_load = event->map.module,
                              .order = space->loads,
                              .is_later_part = event->flags & MAP_LATER_PART};
    space->loads++;
    /* An event without a stack tells of a module that was found loaded, by no call that we saw. */
    struct initializer *dlopen_call = initializers_innermost_dlopen(process, event->tid);
    if (dlopen_call && event->stack)
        attribute_to_dlopen(&mapping, dlopen_call);

    remove_mapping(space, mapping.start);
    if (space->mappings.count < MAX_MAPPINGS)
        vec_insert(&space->mappings, vec_count_up_to(&space->mappings, start, mapping.start), mapping);
    space->module_flags |= catalog_module(catalog, mapping.module)->flags;
}
