#include "examine/holders/python_holders.h"

#include "base/text.h"
#include "examine/holders/python_paths.h"

#define NAME_SIZE 128
#define MAX_DEPTH 24
#define MAX_RECORDED (1 << 18)
/* An item is named in place of its container if it has so much of the weight, in percent. */
#define LEAST_ITEM_SHARE 80
/* An object is divided among its attributes if those that are worth naming have so much. */
#define LEAST_ATTRIBUTES_SHARE 66
/* python_path_to() names no item of a longer container. */
#define LONGEST_SMALL_CONTAINER 8

/* An object starts a linked list if its own type comes up so often along the heaviest way down from it.
 * Containers and tracebacks are often nested a few times without being one. */
#define CHAIN_LOOKAHEAD 16
#define LINKS_OF_CHAIN 3
#define LINKS_OF_NESTED_CHAIN 7

/* An object, and the way to it. A frame's variable has its function behind the path. */
struct place {
    uint32_t node;
    const char *path, *suffix;
    unsigned depth;
    bool is_in_library;
};

struct least_total {
    const struct ownership *ownership;
    uint64_t least;
};

static bool has_least_total(const void *context, uint32_t node)
{
    const struct least_total *filter = context;
    return filter->ownership->total[node] >= filter->least;
}

/* Returns the object that has more than half of a node's total, or NO_NODE. */
static uint32_t main_child(const struct ownership *ownership, uint32_t node)
{
    graph_each_edge(edge, ownership->graph, node) if (ownership->owner[edge->target] == node &&
                                                      ownership->total[edge->target] >
                                                          ownership->total[node] / 2) return edge->target;
    return NO_NODE;
}

static bool starts_chain(const struct ownership *ownership, uint32_t first)
{
    const struct python_type *type = graph_type(ownership->graph, first);
    unsigned links = 0;
    uint32_t node = main_child(ownership, first);
    for (int i = 0; node != NO_NODE && i < CHAIN_LOOKAHEAD; i++, node = main_child(ownership, node))
        if (graph_type(ownership->graph, node) == type)
            links++;
    return links >= (type->family == PYTHON_OTHER ? LINKS_OF_CHAIN : LINKS_OF_NESTED_CHAIN);
}

static void propose(struct proposals *proposals, struct place place, const char *type, uint64_t weight)
{
    struct candidate candidate = {.kind = HOLDER_PYTHON,
                                  .path = must_format("%s%s", place.path, place.suffix),
                                  .type = type,
                                  .weight = weight,
                                  .is_in_library = place.is_in_library};
    vec_push(&candidate.heads, place.node);
    proposals_add(proposals, candidate);
}

static uint64_t weigh(struct proposals *proposals, struct place place, bool *is_new)
{
    char *whole_path = must_format("%s%s", place.path, place.suffix);
    uint64_t weight =
        proposals_weigh(proposals, whole_path, place.node, proposals->ownership->total[place.node], is_new);
    free(whole_path);
    return weight;
}

/* One step further than another place. */
struct branch {
    struct place place;
    char *path; /* the place borrows it */
    uint64_t weight;
};

typedef VEC(struct branch) branch_vec;

/* Takes the steps. Returns those that are worth naming, given the weight of the place that they start from.
 */
static branch_vec weigh_steps(struct proposals *proposals, struct place from, uint64_t weight, step_vec steps)
{
    branch_vec branches = {0};
    vec_each(step, &steps) {
        char *path = must_format("%s%s", from.path, step->text);
        struct branch branch = {.place = {step->node, path, from.suffix, from.depth + 1, from.is_in_library},
                                .path = path};
        bool is_new;
        branch.weight = weigh(proposals, branch.place, &is_new);
        /* A new item is how its container has grown. */
        bool is_minor_item = step->is_item && (is_new || branch.weight < weight / 100 * LEAST_ITEM_SHARE);
        if (proposals->recorded || (branch.weight >= proposals->least && !is_minor_item))
            vec_push(&branches, branch);
        else
            free(path);
    }
    step_vec_free(&steps);
    return branches;
}

static void branches_free(branch_vec *branches)
{
    vec_each(branch, branches)
        free(branch->path);
    vec_free(branches);
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void descend(struct proposals *proposals, struct place place, uint64_t weight)
{
    if (proposals->recorded && proposals->recorded->totals.count > MAX_RECORDED)
        return;
    struct least_total filter = {proposals->ownership, proposals->least};
    step_vec steps = {0};
    if (place.depth < MAX_DEPTH && !starts_chain(proposals->ownership, place.node))
        steps = steps_from_object(proposals->graph, proposals->ownership, place.node,
                                  (struct node_filter){has_least_total, &filter});
    branch_vec branches = weigh_steps(proposals, place, weight, steps);
    uint64_t named = 0;
    vec_each(branch, &branches)
        named += branch->weight;
    if (proposals->recorded || (named && named >= weight / 100 * LEAST_ATTRIBUTES_SHARE)) {
        vec_each(branch, &branches)
            descend(proposals, branch->place, branch->weight);
    } else {
        propose(proposals, place, NULL, weight);
    }
    branches_free(&branches);
}

/* The two ends of every path from a root. The caller frees both. */
struct root_words {
    char *start, *suffix;
};

static struct root_words words_for(struct graph *graph, const struct root *root)
{
    char name[NAME_SIZE];
    if (root->kind == ROOT_MODULE) {
        python_string_value(&graph->python, root->address, name, sizeof(name));
        return (struct root_words){must_copy(name), must_copy("")};
    }
    const char *function = catalog_text(graph->process->examiner->catalog, root->name);
    return (struct root_words){must_copy(""), must_format(" in %s() of thread %u", function, root->tid)};
}

#define UNNAMED_IN_FRAME "a temporary"

static void propose_from_root(struct proposals *proposals, const struct root *root)
{
    struct root_words words = words_for(proposals->graph, root);
    struct place place = {.node = root->node, .path = words.start, .suffix = words.suffix};
    place.is_in_library = root->kind == ROOT_MODULE &&
                          is_library_module(proposals->graph, graph_object(proposals->graph, root->node));
    struct least_total filter = {proposals->ownership, proposals->least};
    uint64_t weight = weigh(proposals, place, NULL);
    step_vec steps = steps_from_root(proposals->graph, proposals->ownership, root,
                                     (struct node_filter){has_least_total, &filter});
    branch_vec branches = weigh_steps(proposals, place, weight, steps);
    vec_each(branch, &branches)
        descend(proposals, branch->place, branch->weight);
    if (!branches.count && weight >= proposals->least) {
        if (root->kind == ROOT_PYTHON_FRAME)
            place.path = UNNAMED_IN_FRAME;
        propose(proposals, place, root->kind == ROOT_MODULE ? "module" : "frame", weight);
    }
    branches_free(&branches);
    free(words.start);
    free(words.suffix);
}

void propose_python_holders(struct proposals *proposals)
{
    /* A module may be in sys.modules under several names. */
    struct map done = {0};
    vec_each(root, &proposals->graph->roots) {
        if (root->kind > ROOT_PYTHON_FRAME || proposals->ownership->total[root->node] < proposals->least)
            continue;
        if (!map_put(&done, root->node + 1ULL)->value++)
            propose_from_root(proposals, root);
    }
    map_free(&done);
}

/* The path to one node. */

static bool is_on_the_way(const void *context, uint32_t node)
{
    return map_get(context, node + 1ULL);
}

char *python_path_to(struct graph *graph, const struct ownership *ownership, const struct root *root,
                     uint32_t node)
{
    struct map way = {0};
    for (; node != NO_NODE; node = ownership->owner[node])
        if (graph_type(graph, node))
            map_put(&way, node + 1ULL)->value = true;
    struct node_filter filter = {is_on_the_way, &way};
    struct root_words words = words_for(graph, root);
    char *path = words.start;
    step_vec steps = steps_from_root(graph, ownership, root, filter);
    for (int depth = 0; steps.count && depth < MAX_DEPTH; depth++) {
        text_append(&path, "%s", steps.items[0].text);
        node = steps.items[0].node;
        step_vec_free(&steps);
        bool is_large = python_length(&graph->python, graph_object(graph, node)) > LONGEST_SMALL_CONTAINER;
        if (!is_large && !starts_chain(ownership, node))
            steps = steps_from_object(graph, ownership, node, filter);
    }
    text_append(&path, "%s%s", *path ? "" : UNNAMED_IN_FRAME, words.suffix);
    step_vec_free(&steps);
    free(words.suffix);
    map_free(&way);
    return path;
}
