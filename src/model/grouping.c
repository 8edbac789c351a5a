#include "model/grouping.h"

#include "base/text.h"

const char *const grouping_names[GROUPINGS] = {"line", "function", "module", "stack"};

static const char *file_of(const struct stack_line *line)
{
    return line->roles & FRAME_PYTHON ? line->file : line->module;
}

/* By names, so that it is the same in another run and another build. */
static uint64_t key_of_line(const struct stack_line *line, enum grouping grouping)
{
    if (!line->function)
        return 1;
    uint64_t key = hash_string(text_basename(file_of(line)));
    if (grouping <= GROUP_BY_FUNCTION)
        key = hash_combine(key, hash_string(line->function));
    if (grouping == GROUP_BY_LINE)
        key = hash_combine(key, line->line);
    return key | 1;
}

uint64_t stack_group_key(struct catalog *catalog, enum grouping grouping, uint32_t stack)
{
    struct stack_line line = stack_origin_line(catalog, stack);
    return grouping == GROUP_BY_STACK ? stack_identity(catalog, stack) | 1 : key_of_line(&line, grouping);
}

static uint64_t key_of(struct catalog *catalog, enum grouping grouping, uint32_t stack,
                       struct map *keys_of_frames)
{
    if (grouping == GROUP_BY_STACK)
        return stack_identity(catalog, stack) | 1;
    uint32_t own = stack_own_frame(catalog, stack);
    struct map_entry *known = map_put(
        keys_of_frames, stack_frame_id(catalog, own ? own : stack_culprit_frame(catalog, stack)) + 1ULL);
    known->value = known->value ? known->value : stack_group_key(catalog, grouping, stack);
    return known->value;
}

static int largest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->value != b->value ? COMPARE(b->value, a->value) : COMPARE(a->key, b->key);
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
    group->in_use += entry->in_use;
    group->allocated.blocks += entry->allocated.blocks;
    group->allocated.bytes += entry->allocated.bytes;
}

void entries_group(struct catalog *catalog, enum grouping grouping, entry_vec *entries, size_t limit)
{
    struct map keys_of_frames = {0}, index_of_key = {0};
    size_t count = 0;
    for (size_t i = 0; i < entries->count; i++) {
        struct entry entry = entries->items[i];
        struct map_entry *known =
            map_put(&index_of_key, key_of(catalog, grouping, entry.stack, &keys_of_frames));
        if (!known->value) {
            entries->items[count] = (struct entry){.key = known->key};
            known->value = ++count;
        }
        add_to_group(&entries->items[known->value - 1], &entry);
    }
    entries->count = count;
    vec_sort(entries, largest_first);
    entries->count = MIN(count, limit);
    map_free(&keys_of_frames);
    map_free(&index_of_key);
}

entry_vec profile_entries(struct catalog *catalog, enum grouping grouping, const struct profile *profile,
                          enum measure measure, size_t limit)
{
    entry_vec entries = {0};
    vec_each(site, &profile->sites)
        vec_push(&entries,
                 (struct entry){profile_measure(profile, site, measure), site->stack,
                                .in_use = profile_in_use(profile, site).bytes, .allocated = site->allocated});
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
        origin.line.module = file_of(&origin.line);
        origin.line.line = 0;
    }
    return origin_describe(catalog, &origin);
}
