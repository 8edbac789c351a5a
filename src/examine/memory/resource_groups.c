#include "examine/memory/resource_groups.h"

#include <ctype.h>

#include "base/text.h"

#define GROUPS_PER_KIND 20
/* Files from no known stack are alike if they share a directory and so many letters of their names. */
#define LETTERS_COMPARED 3

static uint64_t key_of(const struct resource *resource)
{
    uint64_t key = hash_combine(resource->kind, resource->stack);
    if (resource->stack || !resource->name)
        return key | 1;
    const char *base = text_basename(resource->name);
    size_t letters = 0;
    while (letters < LETTERS_COMPARED && isalpha((unsigned char)base[letters]))
        letters++;
    /* Such as "anon_inode:[eventfd]", which is all about the kind. */
    if (base == resource->name)
        letters = strlen(base);
    return hash_bytes(resource->name, (size_t)(base - resource->name) + letters, key) | 1;
}

static void keep_common_prefix(struct resource_group *group, const char *name)
{
    size_t common = 0;
    while (group->name[common] && group->name[common] == name[common])
        common++;
    if (!group->name[common] && !name[common])
        return;
    group->names_differ = true;
    /* A part of a number says nothing. */
    while (common && isdigit((unsigned char)group->name[common - 1]))
        common--;
    group->name[common] = '\0';
}

static void add_amounts(struct event *sum, const struct event *part)
{
    sum->resource.bytes += part->resource.bytes;
    sum->resource.grown += part->resource.grown;
    sum->resource.resident += part->resource.resident;
    sum->resource.number.all += part->resource.number.all;
    sum->resource.number.added += part->resource.number.added;
}

void resource_groups_add(struct resource_groups *groups, const struct resource *resource)
{
    struct event event = {.type = EVENT_RESOURCE,
                          .stack = resource->stack,
                          .resource = {.bytes = resource->bytes,
                                       .grown = resource->grown,
                                       .resident = resource->resident,
                                       .number = {.all = 1, .added = resource->is_added},
                                       .kind = resource->kind}};
    struct map_entry *number = map_put(&groups->index_of_key, key_of(resource));
    if (!number->value) {
        char *name = resource->name ? must_copy(resource->name) : NULL;
        vec_push(&groups->groups, (struct resource_group){.event = event, .name = name});
        number->value = groups->groups.count;
        return;
    }
    struct resource_group *group = &groups->groups.items[number->value - 1];
    add_amounts(&group->event, &event);
    if (group->name && resource->name)
        keep_common_prefix(group, resource->name);
}

static bool is_of_files(const struct resource_group *group)
{
    return resource_class_of(group->event.resource.kind) == CLASS_SHARED_FILES;
}

void resource_groups_lessen_growth(struct resource_groups *groups, uint64_t released)
{
    uint64_t grown = 0;
    vec_each(group, &groups->groups)
        if (is_of_files(group))
            grown += group->event.resource.grown;
    if (!grown || !released)
        return;
    double share_left = (double)(grown - MIN(grown, released)) / (double)grown;
    vec_each(group, &groups->groups)
        if (is_of_files(group))
            group->event.resource.grown = (uint64_t)((double)group->event.resource.grown * share_left);
}

uint64_t resource_groups_hash(const struct resource_groups *groups)
{
    uint64_t hash = 0;
    vec_each(group, &groups->groups) {
        const struct event *event = &group->event;
        uint64_t values[] = {event->stack,
                             event->resource.kind,
                             event->resource.bytes,
                             event->resource.grown,
                             event->resource.resident,
                             event->resource.number.all,
                             event->resource.number.added};
        hash = hash_bytes(values, sizeof(values), hash);
    }
    return hash | 1;
}

static int largest_first(const void *left, const void *right)
{
    const struct event *a = &((const struct resource_group *)left)->event;
    const struct event *b = &((const struct resource_group *)right)->event;
    if (a->resource.grown != b->resource.grown)
        return COMPARE(b->resource.grown, a->resource.grown);
    if (a->resource.bytes != b->resource.bytes)
        return COMPARE(b->resource.bytes, a->resource.bytes);
    if (a->resource.number.added != b->resource.number.added)
        return COMPARE(b->resource.number.added, a->resource.number.added);
    return COMPARE(b->resource.number.all, a->resource.number.all);
}

static uint32_t add_name(struct catalog *catalog, const struct resource_group *group)
{
    if (!group->name || !*group->name)
        return 0;
    char *pattern = must_format("%s%s", group->name, group->names_differ ? "*" : "");
    uint32_t text = catalog_add_text(catalog, pattern);
    free(pattern);
    return text;
}

void resource_groups_emit(struct resource_groups *groups, struct emitter *emitter, uint32_t pid)
{
    size_t sent[RESOURCE_KINDS] = {0};
    struct event others[RESOURCE_KINDS] = {0};
    vec_sort(&groups->groups, largest_first);
    vec_each(group, &groups->groups) {
        struct event event = group->event;
        if (sent[event.resource.kind]++ >= GROUPS_PER_KIND) {
            add_amounts(&others[event.resource.kind], &event);
            continue;
        }
        event.pid = event.tid = pid;
        event.resource.name = add_name(emitter->catalog, group);
        emit(emitter, event);
    }
    for (enum resource_kind kind = 0; kind < RESOURCE_KINDS; kind++) {
        struct event event = {.type = EVENT_RESOURCE, .pid = pid, .tid = pid, .resource.kind = kind};
        add_amounts(&event, &others[kind]);
        if (event.resource.number.all)
            emit(emitter, event);
    }
}

void resource_groups_free(struct resource_groups *groups)
{
    vec_each(group, &groups->groups)
        free(group->name);
    vec_free(&groups->groups);
    map_free(&groups->index_of_key);
}
