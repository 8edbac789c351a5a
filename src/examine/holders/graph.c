#include "examine/holders/graph.h"

/* A binary search of millions of nodes would miss the cache at most of its steps. So `granules` leads from
 * each aligned range of this size to the listed nodes that start in it: the first one's index in the low half
 * of its value, and their number in the high half. */
#define GRANULE (16 << 10)
/* A smaller node counts in full, without a look at its pages. */
#define LEAST_MEASURED_SIZE (16 << 10)
#define EDGES_PER_NODE 8
#define NODES_BETWEEN_PROGRESS 4096

void graph_free(struct graph *graph)
{
    vec_free(&graph->nodes);
    vec_free(&graph->flags);
    vec_free(&graph->edges);
    vec_free(&graph->roots);
    vec_free(&graph->heaps);
    map_free(&graph->granules);
    map_free(&graph->unlisted);
    map_free(&graph->measured);
    map_free(&graph->library_classes);
}

void graph_set_bytes(struct graph *graph, uint32_t node, uint64_t bytes)
{
    graph->flags.items[node] |= NODE_MEASURED;
    map_put(&graph->measured, node + 1ULL)->value = bytes;
}

/* A huge block may be mostly addresses that were never used, so the kernel is asked where its pages are. */
uint64_t graph_resident_bytes(struct graph *graph, uint64_t start, uint64_t end)
{
    const uint64_t least_sparse_size = 1ULL << 30;
    if (end - start < least_sparse_size)
        return page_reader_count(graph->reader, start, end).resident;
    uint64_t bytes = 0;
    vec_each(area, &graph->areas.areas) {
        if (area->end <= start || area->start >= end)
            continue;
        struct present_pages pages = present_pages_find(graph->target, area);
        vec_each(range, &pages.ranges)
            bytes +=
                page_reader_count(graph->reader, MAX(start, range->start), MIN(end, range->end)).resident;
        vec_free(&pages.ranges);
    }
    return bytes;
}

uint32_t graph_add_node(struct graph *graph, uint64_t start, uint64_t size, uint8_t flags)
{
    uint32_t node = (uint32_t)graph->nodes.count;
    assert(node < 1U << EDGE_TARGET_BITS);
    size = MIN(size, LARGEST_NODE);
    vec_push(&graph->nodes, (struct node){.start = start, .size = size});
    vec_push(&graph->flags, flags);
    if (flags & NODE_ROOT)
        return node;
    graph->lowest = graph->highest ? MIN(graph->lowest, start) : start;
    graph->highest = MAX(graph->highest, start + size);
    if (size >= LEAST_MEASURED_SIZE && !(flags & NODE_MEASURED))
        graph_set_bytes(graph, node, graph_resident_bytes(graph, start, start + size));
    return node;
}

uint32_t graph_add_unlisted(struct graph *graph, uint64_t address, uint64_t start, uint64_t size,
                            uint8_t flags)
{
    if (graph->nodes.count >= graph->most_nodes) {
        graph->lacks_edges = true;
        return NO_NODE;
    }
    uint32_t node = graph_add_node(graph, start, size, flags);
    map_put(&graph->unlisted, address)->value = node + 1ULL;
    return node;
}

void graph_index_listed_nodes(struct graph *graph)
{
    graph->listed_count = (uint32_t)graph->nodes.count;
    for (uint32_t first = 0, end = 0; first < graph->listed_count; first = end) {
        uint64_t granule = graph->nodes.items[first].start / GRANULE;
        while (end < graph->listed_count && graph->nodes.items[end].start / GRANULE == granule)
            end++;
        map_put(&graph->granules, granule + 1)->value = (uint64_t)(end - first) << 32 | first;
    }
}

void graph_add_edge(struct graph *graph, uint32_t from, uint32_t to, enum edge_kind kind)
{
    if (graph->edges.count >= MIN((uint64_t)graph->most_nodes * EDGES_PER_NODE, UINT32_MAX)) {
        graph->lacks_edges = true;
        return;
    }
    struct node *node = &graph->nodes.items[from];
    if (!node->edge_count)
        node->first_edge = (uint32_t)graph->edges.count;
    assert(node->first_edge + node->edge_count == graph->edges.count);
    node->edge_count++;
    vec_push(&graph->edges, (struct edge){.target = to, .kind = kind});
}

static uint32_t find_listed(const struct graph *graph, uint64_t address)
{
    uint64_t in_granule = map_get(&graph->granules, address / GRANULE + 1);
    uint32_t first = (uint32_t)in_granule;
    uint32_t count = in_granule ? (uint32_t)(in_granule >> 32) : graph->listed_count;
    if (!count)
        return NO_NODE;
    /* If all of the granule's nodes start later, this comes to the one before them, which may reach in. */
    size_t starting_below = first + count_up_to(&graph->nodes.items[first], count, sizeof(struct node),
                                                offsetof(struct node, start), address);
    if (!starting_below)
        return NO_NODE;
    const struct node *node = &graph->nodes.items[starting_below - 1];
    return address - node->start < node->size ? (uint32_t)(starting_below - 1) : NO_NODE;
}

static uint32_t find_unlisted(const struct graph *graph, uint64_t address)
{
    uint64_t node = map_get(&graph->unlisted, address);
    return node ? (uint32_t)(node - 1) : NO_NODE;
}

uint32_t graph_find(const struct graph *graph, uint64_t address)
{
    if (!address || address < graph->lowest || address >= graph->highest)
        return NO_NODE;
    uint32_t node = find_listed(graph, address);
    return node != NO_NODE ? node : find_unlisted(graph, address);
}

static bool is_object_at(const struct graph *graph, uint32_t node, uint64_t object)
{
    return node != NO_NODE && graph_type(graph, node) && graph_object(graph, node) == object;
}

uint32_t graph_find_object(const struct graph *graph, uint64_t object)
{
    uint32_t node = graph_find(graph, object);
    if (node == NO_NODE || is_object_at(graph, node, object))
        return node;
    /* The block may have been used again for this object, since it was listed. */
    node = find_unlisted(graph, object);
    return is_object_at(graph, node, object) ? node : NO_NODE;
}

bool graph_overlaps_heap(const struct graph *graph, uint64_t start, uint64_t end)
{
    size_t starting_below = vec_count_up_to(&graph->heaps, start, end - 1);
    return starting_below && graph->heaps.items[starting_below - 1].end > start;
}

void graph_tell_progress(const struct graph *graph, double first, double last, size_t done, size_t count)
{
    if (graph->progress.tell && done % NODES_BETWEEN_PROGRESS == 0 && count)
        graph->progress.tell(graph->progress.context, first + (last - first) * (double)done / (double)count);
}
