#include "model/grouping.h"

#include "base/text.h"

const char *const grouping_names[GROUPINGS] = {"line", "function", "module", "stack"};

#define KEY_OF_EMPTY_STACK 1

/* What a module is to native code, its source file is to Python. */
static const char *file_of(const struct stack_line *line)
{
    return line->roles & FRAME_PYTHON ? line->file : line->module;
}

/* By names without folders, so that it is the same in another run and another build. */
static uint64_t portable_key_of_line(const struct stack_line *line, enum grouping grouping)
{
    if (!line->function)
        return KEY_OF_EMPTY_STACK;
    uint64_t key = hash_string(text_basename(file_of(line)));
    if (grouping == GROUP_BY_LINE || grouping == GROUP_BY_FUNCTION)
        key = hash_combine(key, hash_string(line->function));
    if (grouping == GROUP_BY_LINE)
        key = hash_combine(key, line->line);
    return key | 1;
}

uint64_t stack_portable_key(struct catalog *catalog, enum grouping grouping, uint32_t stack)
{
    if (grouping == GROUP_BY_STACK)
        return stack_identity(catalog, stack) | 1;
    struct stack_line line = stack_origin_line(catalog, stack);
    return portable_key_of_line(&line, grouping);
}

uint64_t stack_group_key(struct catalog *catalog, enum grouping grouping, uint32_t stack)
{
    uint64_t key = stack_portable_key(catalog, grouping, stack);
    struct stack_line line = stack_origin_line(catalog, stack);
    if (!line.function)
        return key;
    const char *path = grouping == GROUP_BY_LINE ? line.file : file_of(&line);
    return hash_combine(key, hash_string(path)) | 1;
}

/* The same, but faster for many stacks. A key that goes by a line depends on one frame, and is cached by
 * that. */
static uint64_t cached_group_key(struct catalog *catalog, enum grouping grouping, uint32_t stack,
                                 struct map *keys_of_frames)
{
    if (grouping == GROUP_BY_STACK)
        return stack_group_key(catalog, grouping, stack);
    uint32_t origin = stack_from_own_code(catalog, stack);
    if (!origin)
        origin = stack_from_culprit(catalog, stack);
    struct map_entry *known = map_put(keys_of_frames, stack_frame_id(catalog, origin) + 1ULL);
    if (!known->value)
        known->value = stack_group_key(catalog, grouping, stack);
    return known->value;
}

static int largest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->value != b->value)
        return COMPARE(b->value, a->value);
    return COMPARE(a->key, b->key);
}

static void add_to_group(struct entry *group, const struct entry *entry)
{
    if (entry->value > group->largest || !group->stacks) {
        group->largest = entry->value;
        group->stack = entry->stack;
    }
    group->stacks++;
    group->value += entry->value;
    group->copied += entry->copied;
    group->first_written += entry->first_written;
    group->kept += entry->kept;
    group->in_use += entry->in_use;
    group->allocated.blocks += entry->allocated.blocks;
    group->allocated.bytes += entry->allocated.bytes;
}

void entries_group(struct catalog *catalog, enum grouping grouping, entry_vec *entries, size_t limit)
{
    struct map keys_of_frames = {0};
    struct map group_of_key = {0}; /* the group's index, plus one */
    size_t groups = 0;
    /* The groups are built at the front of the same array, over entries that have been read already. */
    for (size_t i = 0; i < entries->count; i++) {
        struct entry entry = entries->items[i];
        uint64_t key = cached_group_key(catalog, grouping, entry.stack, &keys_of_frames);
        struct map_entry *known = map_put(&group_of_key, key);
        if (!known->value) {
            entries->items[groups] = (struct entry){.key = key};
            groups++;
            known->value = groups;
        }
        add_to_group(&entries->items[known->value - 1], &entry);
    }
    entries->count = groups;
    vec_sort(entries, largest_first);
    entries->count = MIN(groups, limit);
    map_free(&keys_of_frames);
    map_free(&group_of_key);
}

entry_vec profile_entries(struct catalog *catalog, enum grouping grouping, const struct profile *profile,
                          enum measure measure, size_t limit)
{
    entry_vec entries = {0};
    vec_each(site, &profile->sites)
        vec_push(&entries, (struct entry){.value = profile_measure(profile, site, measure),
                                          .stack = site->stack,
                                          .in_use = profile_in_use(profile, site).bytes,
                                          .allocated = site->allocated});
    entries_group(catalog, grouping, &entries, limit);
    while (entries.count && !entries.items[entries.count - 1].value)
        entries.count--;
    return entries;
}

const char *entry_title(struct catalog *catalog, enum grouping grouping, uint32_t stack)
{
    struct origin origin = {.line = stack_origin_line(catalog, stack)};
    if (grouping == GROUP_BY_MODULE && origin.line.function)
        return text_basename(file_of(&origin.line));
    if (grouping == GROUP_BY_FUNCTION && origin.line.function) {
        /* Without a line number, the description is "function in file". */
        origin.line.module = file_of(&origin.line);
        origin.line.line = 0;
    }
    return origin_describe(catalog, &origin);
}
