#include "examine/holders/ownership.h"

static uint32_t node_count(const struct ownership *ownership)
{
    return (uint32_t)ownership->graph->nodes.count;
}

static bool is_object(const struct ownership *ownership, uint32_t node)
{
    return ownership->graph->nodes.items[node].type != 0;
}

static bool is_garbage(const struct ownership *ownership, uint32_t node)
{
    return is_object(ownership, node) && !ownership->is_alive[node];
}

/* Finding garbage. */

static void mark_alive(struct ownership *ownership, uint32_t node)
{
    if (ownership->is_alive[node])
        return;
    graph_tell_progress(ownership->graph, 0.75, 0.8, ownership->ordered, node_count(ownership));
    ownership->is_alive[node] = true;
    ownership->order[ownership->ordered++] = node;
}

/* This borrows `order` for its queue. */
static void find_alive_objects(struct ownership *ownership)
{
    const struct graph *graph = ownership->graph;
    vec_each(root, &graph->roots)
        mark_alive(ownership, root->node);
    for (uint32_t node = 0; node < node_count(ownership); node++)
        if (graph->flags.items[node] & NODE_HELD_OUTSIDE || !graph_bytes(graph, node))
            mark_alive(ownership, node);
    for (uint32_t i = 0; i < ownership->ordered; i++)
        graph_each_edge(edge, graph, ownership->order[i]) if (edge->kind == EDGE_EXACT)
            mark_alive(ownership, edge->target);
    ownership->ordered = 0;
}

struct visit {
    uint32_t node, next_edge;
};

/* Lists the garbage in the order in which a depth-first search leaves it. Read backwards, that has a member
 * of each cycle before all that hangs on the cycle. */
static u32_vec garbage_in_postorder(const struct ownership *ownership)
{
    const struct graph *graph = ownership->graph;
    u32_vec finished = {0};
    VEC(struct visit) path = {0};
    bool *is_seen = must_alloc(node_count(ownership) + 1ULL);
    for (uint32_t start = 0; start < node_count(ownership); start++) {
        if (is_seen[start] || !is_garbage(ownership, start))
            continue;
        is_seen[start] = true;
        vec_push(&path, (struct visit){start, 0});
        while (path.count) {
            struct visit *visit = &path.items[path.count - 1];
            if (visit->next_edge == graph->nodes.items[visit->node].edge_count) {
                vec_push(&finished, visit->node);
                path.count--;
                continue;
            }
            struct edge edge = *graph_edge_at(graph, visit->node, visit->next_edge++);
            if (edge.kind == EDGE_EXACT && !is_seen[edge.target] && is_garbage(ownership, edge.target)) {
                is_seen[edge.target] = true;
                vec_push(&path, (struct visit){edge.target, 0});
            }
        }
    }
    free(is_seen);
    vec_free(&path);
    return finished;
}

/* Growing the forest. */

static bool may_follow(const struct ownership *ownership, uint32_t from, struct edge edge)
{
    uint8_t flags = ownership->graph->flags.items[edge.target];
    if (!is_object(ownership, edge.target))
        return edge.kind == EDGE_EXACT || !(flags & NODE_BUFFER);
    /* Collecting garbage would not free an object that is alive. */
    if (is_garbage(ownership, from))
        return edge.kind == EDGE_EXACT && is_garbage(ownership, edge.target);
    return edge.kind == EDGE_EXACT || flags & NODE_HELD_OUTSIDE;
}

static enum edge_kind least_trusted_edge(enum round round)
{
    if (round == ROUND_PYTHON)
        return EDGE_EXACT;
    return round < ROUND_DOUBTFUL ? EDGE_POINTER : EDGE_DOUBTFUL;
}

static void add_to_forest(struct ownership *ownership, uint32_t node, uint32_t owner, enum round round)
{
    if (ownership->round[node] != NO_ROUND)
        return;
    graph_tell_progress(ownership->graph, 0.8, 0.9, ownership->ordered, node_count(ownership));
    ownership->round[node] = (uint8_t)round;
    ownership->owner[node] = owner;
    ownership->order[ownership->ordered++] = node;
}

/* A breadth-first search, from the nodes that are in `order` at `first` and after. */
static void spread(struct ownership *ownership, uint32_t first, enum round round)
{
    enum edge_kind least_trusted = least_trusted_edge(round);
    for (uint32_t i = first; i < ownership->ordered; i++) {
        uint32_t node = ownership->order[i];
        graph_each_edge(edge, ownership->graph, node) if (edge->kind <= least_trusted &&
                                                          ownership->round[edge->target] == NO_ROUND &&
                                                          may_follow(ownership, node, *edge))
            add_to_forest(ownership, edge->target, node, round);
    }
}

static void spread_from_roots(struct ownership *ownership, enum root_kind first_kind,
                              enum root_kind last_kind, enum round round)
{
    uint32_t first = ownership->ordered;
    for (enum root_kind kind = first_kind; kind <= last_kind; kind++)
        vec_each(root, &ownership->graph->roots)
            if (root->kind == kind)
                add_to_forest(ownership, root->node, NO_NODE, round);
    spread(ownership, first, round);
}

static void spread_from_head(struct ownership *ownership, uint32_t head, enum round round)
{
    uint32_t first = ownership->ordered;
    add_to_forest(ownership, head, NO_NODE, round);
    spread(ownership, first, round);
}

static void spread_from_garbage(struct ownership *ownership)
{
    u32_vec garbage = garbage_in_postorder(ownership);
    for (size_t i = garbage.count; i-- > 0;)
        spread_from_head(ownership, garbage.items[i], ROUND_GARBAGE);
    vec_free(&garbage);
}

static void add_up_totals(struct ownership *ownership)
{
    for (uint32_t i = ownership->ordered; i-- > 0;) {
        uint32_t node = ownership->order[i];
        ownership->total[node] += graph_bytes(ownership->graph, node);
        if (ownership->owner[node] != NO_NODE)
            ownership->total[ownership->owner[node]] += ownership->total[node];
    }
}

struct ownership ownership_find(const struct graph *graph)
{
    size_t room = graph->nodes.count + 1;
    struct ownership ownership = {.graph = graph,
                                  .owner = must_alloc(room * sizeof(uint32_t)),
                                  .total = must_alloc(room * sizeof(uint64_t)),
                                  .round = memset(must_alloc(room), NO_ROUND, room),
                                  .is_alive = must_alloc(room),
                                  .order = must_alloc(room * sizeof(uint32_t))};
    find_alive_objects(&ownership);
    spread_from_roots(&ownership, ROOT_MODULE, ROOT_PYTHON_FRAME, ROUND_PYTHON);
    spread(&ownership, 0, ROUND_EXTENSIONS);
    spread_from_roots(&ownership, ROOT_GLOBAL, ROOT_GLOBAL, ROUND_GLOBALS);
    spread_from_garbage(&ownership);
    spread_from_roots(&ownership, ROOT_THREAD_LOCAL, ROOT_STACK, ROUND_THREADS);
    spread(&ownership, 0, ROUND_DOUBTFUL);
    for (uint32_t node = 0; node < graph->nodes.count; node++)
        if (graph->flags.items[node] & NODE_HELD_OUTSIDE)
            spread_from_head(&ownership, node, ROUND_HELD_OUTSIDE);
    for (uint32_t node = 0; node < graph->nodes.count; node++)
        add_to_forest(&ownership, node, NO_NODE, ROUND_UNREACHED);
    assert(ownership.ordered == graph->nodes.count);
    add_up_totals(&ownership);
    return ownership;
}

void ownership_free(struct ownership *ownership)
{
    free(ownership->owner);
    free(ownership->total);
    free(ownership->round);
    free(ownership->is_alive);
    free(ownership->order);
    *ownership = (struct ownership){0};
}

bool ownership_is_rival(const struct ownership *ownership, uint32_t from, struct edge edge)
{
    enum round round = ownership->round[edge.target];
    /* Most doubtful edges are stale, so they prove no second holder even where they have decided the owner.
     */
    return ownership->round[from] <= round && edge.kind <= MIN(least_trusted_edge(round), EDGE_POINTER) &&
           may_follow(ownership, from, edge);
}
