#include "model/locals.h"

void locals_add(struct map *locals, const struct event *event)
{
    if (!event->local.owner || !event->stack)
        return; /* only a damaged recording says so */
    struct map_entry *entry = map_put(locals, event->local.owner);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(local_vec));
    local_vec *variables = entry->pointer;
    vec_push(variables, (struct local_variable){event->stack, event->local.depth, event->local.text});
}

const local_vec *locals_of(const struct map *locals, uint64_t owner)
{
    return map_get_pointer(locals, owner);
}

void locals_clear(struct map *locals)
{
    map_each(entry, locals) {
        local_vec *variables = entry->pointer;
        vec_free(variables);
    }
    map_free_with_values(locals);
}
