#include "output/json/json_resources.h"

#define STACKS_PER_PROCESS 100

static void add_groups(json_object *list, struct catalog *catalog, const struct inventory *inventory,
                       enum resource_class wanted)
{
    bool is_watched = inventory_is_watched(inventory);
    vec_each(group, &inventory->groups) {
        if (resource_class_of(group->resource.kind) != wanted)
            continue;
        json_object *entry = json_append_object(list);
        json_add_text(entry, "kind", resource_kind_names[group->resource.kind]);
        json_add_text(entry, "name", catalog_text(catalog, group->resource.name));
        json_add_number(entry, "count", group->resource.number.all);
        if (is_watched)
            json_add_number(entry, "new", group->resource.number.added);
        if (wanted == CLASS_SHARED_FILES || group->resource.bytes)
            json_add_number(entry, "bytes", group->resource.bytes);
        if (wanted == CLASS_SHARED_FILES)
            json_add_number(entry, "resident", group->resource.resident);
        if (wanted == CLASS_SHARED_FILES && is_watched)
            json_add_number(entry, "grown", group->resource.grown);
        if (group->stack)
            json_add_stack(entry, catalog, group->stack);
    }
}

static json_object *add_counted(json_object *record, const char *key, struct catalog *catalog,
                                const struct inventory *inventory, enum resource_class wanted)
{
    json_object *object = json_add_object(record, key);
    json_add_number(object, "count", inventory_total(inventory, wanted).count);
    if (inventory_is_watched(inventory))
        json_add_number(object, "grown", inventory_rise(inventory, wanted));
    add_groups(json_add_array(object, "groups"), catalog, inventory, wanted);
    return object;
}

void json_add_resources(json_object *record, struct catalog *catalog, const struct inventory *inventory)
{
    if (inventory->closing.type != EVENT_INVENTORY)
        return;
    add_groups(json_add_array(record, "shared_files"), catalog, inventory, CLASS_SHARED_FILES);
    json_object *descriptors = add_counted(record, "descriptors", catalog, inventory, CLASS_DESCRIPTORS);
    json_add_number(descriptors, "limit", inventory->closing.inventory.descriptor_limit);
    add_counted(record, "threads", catalog, inventory, CLASS_THREADS);
}

void json_put_shared_growth(FILE *out, struct catalog *catalog, const struct footprint *footprint,
                            enum grouping grouping)
{
    entry_vec entries = {0};
    vec_each(group, &footprint->inventory.groups) {
        /* The pages that the process has touched have a record already, by the stack that did so. */
        uint64_t bytes = group->resource.grown - MIN(group->resource.grown, group->resource.resident);
        if (bytes && group->stack)
            vec_push(&entries, (struct entry){.value = bytes, .stack = group->stack});
    }
    entries_group(catalog, grouping, &entries, STACKS_PER_PROCESS);
    vec_each(entry, &entries) {
        json_object *record = json_record("growth");
        json_add_number(record, "pid", footprint->pid);
        json_add_number(record, "bytes", entry->value);
        json_add_number(record, "copied", 0);
        json_add_number(record, "first_written", 0);
        json_add_number(record, "kept", 0);
        json_add_flag(record, "shared", true);
        json_add_stack(record, catalog, entry->stack);
        json_put_line(out, record);
    }
    vec_free(&entries);
}
