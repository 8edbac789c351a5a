#include "examine/memory/lost_graph.h"

#include <assert.h>

#define UNMARKED 0

void lost_graph_add_node(struct lost_graph *graph)
{
    vec_push(&graph->first_edge, (uint32_t)graph->targets.count);
}

void lost_graph_add_edge(struct lost_graph *graph, uint32_t target)
{
    assert(graph->first_edge.count > 0);
    vec_push(&graph->targets, target);
}

void lost_graph_free(struct lost_graph *graph)
{
    vec_free(&graph->first_edge);
    vec_free(&graph->targets);
}

static size_t end_of_edges(const struct lost_graph *graph, uint32_t node)
{
    return node + 1 < graph->first_edge.count ? graph->first_edge.items[node + 1] : graph->targets.count;
}

/* One more than the nodes, so that the size is never 0. */
static uint32_t *new_marks(const struct lost_graph *graph)
{
    return must_alloc((graph->first_edge.count + 1) * sizeof(uint32_t));
}

/* Unless `start` has a mark, gives its number plus one to it and to all unmarked nodes that it leads to.
 * Returns whether it did. */
static bool mark_from(const struct lost_graph *graph, uint32_t *marks, uint32_t start)
{
    if (marks[start] != UNMARKED)
        return false;
    u32_vec to_visit = {0};
    marks[start] = start + 1;
    vec_push(&to_visit, start);
    while (to_visit.count) {
        uint32_t node = to_visit.items[--to_visit.count];
        for (size_t edge = graph->first_edge.items[node]; edge < end_of_edges(graph, node); edge++) {
            uint32_t target = graph->targets.items[edge];
            assert(target < graph->first_edge.count);
            if (marks[target] == UNMARKED) {
                marks[target] = start + 1;
                vec_push(&to_visit, target);
            }
        }
    }
    vec_free(&to_visit);
    return true;
}

/* Returns a mark for each node: its root plus one.
 *
 * The first pass starts a group at each node that is still unmarked. Such a candidate cannot be reached from
 * an earlier one, or it would have been marked. It may be reached from a later one, though. So the second
 * pass marks again, from the last candidate to the first, and those that are unmarked at their turn are the
 * roots. */
static uint32_t *mark_groups(const struct lost_graph *graph)
{
    uint32_t *marks = new_marks(graph);
    u32_vec candidates = {0};
    for (uint32_t node = 0; node < graph->first_edge.count; node++)
        if (mark_from(graph, marks, node))
            vec_push(&candidates, node);
    memset(marks, UNMARKED, graph->first_edge.count * sizeof(*marks));
    while (candidates.count)
        mark_from(graph, marks, candidates.items[--candidates.count]);
    vec_free(&candidates);
    return marks;
}

/* Returns the graph with each edge turned around. */
static struct lost_graph reversed(const struct lost_graph *graph)
{
    struct lost_graph reverse = {0};
    vec_append(&reverse.first_edge, &graph->first_edge);
    vec_append(&reverse.targets, &graph->targets);
    /* At first this counts each node's edges, and then it has the place for its next one. */
    uint32_t *next = new_marks(graph);
    vec_each(target, &graph->targets)
        next[*target]++;
    uint32_t edges = 0;
    for (uint32_t node = 0; node < graph->first_edge.count; node++) {
        reverse.first_edge.items[node] = edges;
        edges += next[node];
        next[node] = reverse.first_edge.items[node];
    }
    for (uint32_t node = 0; node < graph->first_edge.count; node++)
        for (size_t edge = graph->first_edge.items[node]; edge < end_of_edges(graph, node); edge++)
            reverse.targets.items[next[graph->targets.items[edge]]++] = node;
    free(next);
    return reverse;
}

struct node_place *lost_graph_group(const struct lost_graph *graph)
{
    size_t count = graph->first_edge.count;
    uint32_t *groups = mark_groups(graph);
    /* Nothing outside a source leads to it, so its nodes are all those that lead to its root. */
    struct lost_graph reverse = reversed(graph);
    uint32_t *sources = new_marks(graph);
    for (uint32_t node = 0; node < count; node++)
        if (groups[node] == node + 1)
            mark_from(&reverse, sources, node);

    struct node_place *places = must_alloc((count + 1) * sizeof(*places));
    for (uint32_t node = 0; node < count; node++) {
        assert(sources[node] == UNMARKED || sources[node] == groups[node]);
        places[node] =
            (struct node_place){.root = groups[node] - 1, .is_in_source = sources[node] != UNMARKED};
    }
    lost_graph_free(&reverse);
    free(groups);
    free(sources);
    return places;
}

void lost_graph_spread(const struct lost_graph *graph, bool *flags)
{
    uint32_t *marks = new_marks(graph);
    for (uint32_t node = 0; node < graph->first_edge.count; node++)
        if (flags[node])
            mark_from(graph, marks, node);
    for (uint32_t node = 0; node < graph->first_edge.count; node++)
        flags[node] = marks[node] != UNMARKED;
    free(marks);
}
