#include "allocators/google_tcmalloc/statistics.h"

#include <stdio.h>

#include "examine/memory/allocator_usage.h"

/* What a call of MallocExtension_Internal_GetNumericProperty reads and writes. It lies in the replica's
 * scratch. */
struct property_buffers {
    char name[64];
    uint64_t value;
};

static bool read_property(const struct allocator_inquiry *inquiry, const char *name, uint64_t *value)
{
    struct replica *replica = inquiry->replica;
    struct property_buffers *buffers = replica_scratch(replica);
    snprintf(buffers->name, sizeof(buffers->name), "%s", name);
    uint64_t arguments[REPLICA_ARGUMENTS] = {replica_address_of(replica, buffers->name), strlen(name),
                                             replica_address_of(replica, &buffers->value)};
    uint64_t is_known;
    if (!replica_call(replica, inquiry->function, arguments, &is_known) || !(uint8_t)is_known)
        return false;
    *value = buffers->value;
    return true;
}

bool google_tcmalloc_ask_usage(struct allocator_inquiry *inquiry, struct stated_usage *usage)
{
    uint64_t not_returned;
    if (!read_property(inquiry, "generic.current_allocated_bytes", &usage->in_use) ||
        !read_property(inquiry, "generic.heap_size", &not_returned) ||
        !read_property(inquiry, "tcmalloc.pageheap_unmapped_bytes", &usage->returned))
        return false;
    usage->kept = not_returned - MIN(not_returned, usage->in_use);
    return true;
}
