#include "examine/holders/rootless_holders.h"

#include "base/text.h"

#define NAME_SIZE 128
#define MOST_NAMES 4

/* Heads that go together. */
struct group {
    u32_vec heads;
    uint64_t total;
};

struct groups {
    struct map index_of_key; /* plus one */
    VEC(struct group) all;
};

static void add_to_group(struct groups *groups, const struct ownership *ownership, uint64_t key,
                         uint32_t head)
{
    struct map_entry *entry = map_put(&groups->index_of_key, key);
    if (!entry->value) {
        vec_push(&groups->all, (struct group){0});
        entry->value = groups->all.count;
    }
    struct group *group = &groups->all.items[entry->value - 1];
    vec_push(&group->heads, head);
    group->total += ownership->total[head];
}

static void groups_free(struct groups *groups)
{
    vec_each(group, &groups->all)
        vec_free(&group->heads);
    vec_free(&groups->all);
    map_free(&groups->index_of_key);
}

/* Takes the path and the group's heads. */
static void offer_group(struct proposals *proposals, struct group *group, enum holder_kind kind, char *path,
                        const char *type)
{
    proposals_offer(proposals,
                    (struct candidate){.kind = kind, .path = path, .type = type, .heads = group->heads});
    group->heads = (u32_vec){0};
}

/* Garbage. */

/* A few different types or code objects, in the order in which they were added. */
struct few {
    uint64_t addresses[MOST_NAMES];
    size_t count;
};

static void add_once(struct few *few, uint64_t address)
{
    for (size_t i = 0; i < few->count; i++)
        if (few->addresses[i] == address)
            return;
    if (address && few->count < MOST_NAMES)
        few->addresses[few->count++] = address;
}

static uint64_t hash_in_any_order(const struct few *few)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < few->count; i++)
        hash += hash_word(few->addresses[i]);
    return hash;
}

struct cycle {
    struct few types; /* of its members */
    struct few codes; /* of the frames in it or behind it */
};

/* In one round, the nodes of each head follow it in the order. Returns the index after the last of them. */
static uint32_t end_of_tree(const struct ownership *ownership, uint32_t first)
{
    uint32_t end = first + 1;
    while (end < ownership->ordered && ownership->round[ownership->order[end]] == ROUND_GARBAGE &&
           ownership->owner[ownership->order[end]] != NO_NODE)
        end++;
    return end;
}

static bool refers_to(const struct graph *graph, uint32_t from, uint32_t to)
{
    graph_each_edge(edge, graph, from) if (edge->target == to && edge->kind == EDGE_EXACT) return true;
    return false;
}

/* `first` is the index of a head in the order. The cycle is the way from it to a node that refers back. */
static struct cycle read_cycle(struct graph *graph, const struct ownership *ownership, uint32_t first,
                               uint32_t end)
{
    struct cycle cycle = {0};
    uint32_t head = ownership->order[first], last_member = NO_NODE;
    for (uint32_t i = first; i < end; i++) {
        uint32_t node = ownership->order[i];
        const struct python_type *type = graph_type(graph, node);
        if (last_member == NO_NODE && refers_to(graph, node, head))
            last_member = node;
        if (type && type->family >= PYTHON_FRAME && type->family <= PYTHON_ASYNC_GENERATOR) {
            uint64_t frame = python_frame_of(&graph->python, graph_object(graph, node));
            add_once(&cycle.codes, frame ? python_frame_code(&graph->python, frame) : 0);
        }
    }
    /* The dict of an instance says nothing that its class does not. */
    for (uint32_t node = last_member; node != NO_NODE; node = ownership->owner[node]) {
        const struct python_type *type = graph_type(graph, node);
        if (type && strcmp(type->name, "dict") != 0)
            add_once(&cycle.types, type->address);
    }
    if (!cycle.types.count)
        add_once(&cycle.types, graph_type(graph, head)->address);
    return cycle;
}

/* Appends them as "a, b and c", and frees them. */
static void append_names(char **text, string_vec *names)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *separator = i + 1 == names->count ? " and " : ", ";
        text_append(text, "%s%s", i ? separator : "", names->items[i]);
    }
    string_vec_free(names);
}

/* The names are sorted, since a baseline knows the cycle by this text. */
static char *describe_cycle(struct graph *graph, const struct cycle *cycle)
{
    struct python_reader *python = &graph->python;
    char *text = must_copy("cycles of ");
    string_vec names = {0};
    for (size_t i = 0; i < cycle->types.count; i++)
        vec_push(&names, must_copy(python_type_at(python, cycle->types.addresses[i])->name));
    vec_sort(&names, compare_strings);
    append_names(&text, &names);
    for (size_t i = 0; i < cycle->codes.count; i++) {
        char name[NAME_SIZE];
        if (python_string_value(python, python_code_name(python, cycle->codes.addresses[i]), name,
                                sizeof(name)))
            vec_push(&names, must_format("%s()", name));
    }
    if (names.count)
        text_append(&text, ", with the frames of ");
    vec_sort(&names, compare_strings);
    append_names(&text, &names);
    return text;
}

void propose_garbage(struct proposals *proposals)
{
    const struct ownership *ownership = proposals->ownership;
    struct groups groups = {0};
    VEC(struct cycle) cycles = {0}; /* one for each group */
    for (uint32_t i = 0; i < ownership->ordered;) {
        uint32_t head = ownership->order[i];
        if (ownership->round[head] != ROUND_GARBAGE) {
            i++;
            continue;
        }
        uint32_t end = end_of_tree(ownership, i);
        struct cycle cycle = read_cycle(proposals->graph, ownership, i, end);
        uint64_t key = hash_combine(hash_in_any_order(&cycle.types), hash_in_any_order(&cycle.codes)) | 1;
        add_to_group(&groups, ownership, key, head);
        if (groups.all.count > cycles.count)
            vec_push(&cycles, cycle);
        i = end;
    }
    for (size_t i = 0; i < cycles.count; i++)
        if (groups.all.items[i].total >= proposals->least)
            offer_group(proposals, &groups.all.items[i], HOLDER_GARBAGE,
                        describe_cycle(proposals->graph, &cycles.items[i]), "cycle");
    vec_free(&cycles);
    groups_free(&groups);
}

/* The rest. */

static uint64_t total_of_round(const struct ownership *ownership, enum round round)
{
    uint64_t total = 0;
    for (uint32_t node = 0; node < ownership->ordered; node++)
        if (ownership->round[node] == round && ownership->owner[node] == NO_NODE)
            total += ownership->total[node];
    return total;
}

static bool is_still_there(struct graph *graph, uint32_t node)
{
    uint64_t object = graph_object(graph, node);
    uint32_t count = python_reference_count(&graph->python, object);
    return count && count != PYTHON_IMMORTAL &&
           python_object_type(&graph->python, object) == graph_type(graph, node);
}

static void propose_objects_held_outside(struct proposals *proposals)
{
    struct graph *graph = proposals->graph;
    const struct ownership *ownership = proposals->ownership;
    struct groups groups = {0};
    for (uint32_t node = 0; node < ownership->ordered; node++)
        if (ownership->round[node] == ROUND_HELD_OUTSIDE && ownership->owner[node] == NO_NODE &&
            is_still_there(graph, node))
            add_to_group(&groups, ownership, graph->nodes.items[node].type, node);
    vec_each(group, &groups.all) {
        const char *type = graph_type(graph, group->heads.items[0])->name;
        offer_group(proposals, group, HOLDER_OUTSIDE_PYTHON,
                    must_format("%s objects that no Python object refers to", type), "objects");
    }
    groups_free(&groups);
}

static void propose_unreached_blocks(struct proposals *proposals)
{
    struct graph *graph = proposals->graph;
    struct block_directory now =
        block_directory_read(graph->process, graph->target, graph->reader, &graph->areas);
    struct group group = {0};
    for (uint32_t node = 0; node < graph->listed_count; node++) {
        if (proposals->ownership->round[node] != ROUND_UNREACHED)
            continue;
        const struct node *block = &graph->nodes.items[node];
        const struct directory_block *found = block_directory_find(&now, block->start);
        if (found && found->address == block->start && found->size == block->size)
            vec_push(&group.heads, node);
    }
    block_directory_free(&now);
    offer_group(proposals, &group, HOLDER_UNREACHED, must_copy("heap blocks to which no pointer was found"),
                "blocks");
}

void propose_unreached(struct proposals *proposals)
{
    page_reader_forget(proposals->graph->reader);
    propose_objects_held_outside(proposals);
    if (!proposals->graph->lacks_blocks &&
        total_of_round(proposals->ownership, ROUND_UNREACHED) >= proposals->least)
        propose_unreached_blocks(proposals);
}
