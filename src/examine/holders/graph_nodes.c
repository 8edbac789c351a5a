#include "examine/holders/graph_nodes.h"

#include <sys/stat.h>

#include "base/files.h"
#include "base/rounding.h"
#include "base/text.h"
#include "examine/python/pymalloc.h"

/* One part in so many of the limit is kept for the objects that turn up later. Those include all that lie
 * near a root but were not listed for want of room. */
#define UNLISTED_SHARE 8
/* Blocks of this size are listed even beyond the limit. There cannot be many, and they matter most. */
#define LEAST_LARGE_BLOCK (64 << 10)
/* A larger mapping whose file cannot be looked at is probably sparse. */
#define LARGEST_FULL_MAPPING (1ULL << 30)
/* A heap type has at least so many bytes in every version. */
#define LEAST_TYPE_SIZE 800
/* The progress of the listing is a guess from this, since the number of nodes is not known beforehand. */
#define USUAL_NODE_SIZE 48

/* The three sources of nodes are each in the order of their addresses, and are merged as the areas go by. */
struct listing {
    struct graph *graph;
    struct block_directory directory;
    size_t next_block;
    uint64_t end; /* of the latest node */
    address_range_vec pools;
    size_t expected_nodes;
};

static uint32_t list_node(struct listing *listing, uint64_t start, uint64_t size, uint8_t flags)
{
    struct graph *graph = listing->graph;
    /* In a process that runs, the sources may disagree. */
    if (start < listing->end || !size)
        return NO_NODE;
    uint32_t room = graph->most_nodes - (size < LEAST_LARGE_BLOCK ? graph->most_nodes / UNLISTED_SHARE : 0);
    if (graph->nodes.count >= room) {
        graph->nodes_left_out++;
        graph->bytes_left_out += size;
        return NO_NODE;
    }
    listing->end = start + size;
    graph_tell_progress(graph, 0, 0.15, graph->nodes.count, MAX(graph->nodes.count, listing->expected_nodes));
    return graph_add_node(graph, start, size, flags);
}

static void list_blocks_below(struct listing *listing, uint64_t address)
{
    for (; listing->next_block < listing->directory.blocks.count; listing->next_block++) {
        const struct directory_block *block = &listing->directory.blocks.items[listing->next_block];
        if (block->address >= address)
            return;
        list_node(listing, block->address, block->size, 0);
    }
}

static void list_pool_block(void *context, uint64_t address, uint64_t size)
{
    list_node(context, address, size, NODE_POOLED);
}

/* Returns how many bytes from that page on need no further look. */
static uint64_t list_if_pool(struct listing *listing, uint64_t address)
{
    struct graph *graph = listing->graph;
    const uint64_t *page = page_reader_page(graph->reader, address);
    uint64_t size = page ? pymalloc_pool_size(page, address) : 0;
    if (!size)
        return HW_PAGE;
    list_blocks_below(listing, address);
    pymalloc_visit_blocks(graph->reader, address, list_pool_block, listing);
    address_range_vec *pools = &listing->pools;
    if (pools->count && pools->items[pools->count - 1].end == address)
        pools->items[pools->count - 1].end += size;
    else
        vec_push(pools, (struct address_range){address, address + size});
    return size;
}

static void list_pools(struct listing *listing, const struct memory_area *area)
{
    struct graph *graph = listing->graph;
    struct present_pages pages = present_pages_find(graph->target, area);
    vec_each(range, &pages.ranges) {
        for (uint64_t at = range->start; at < range->end;) {
            size_t heaps_below = vec_count_up_to(&graph->heaps, start, at);
            uint64_t heap_end = heaps_below ? graph->heaps.items[heaps_below - 1].end : 0;
            at = heap_end > at ? round_up(heap_end, HW_PAGE) : at + list_if_pool(listing, at);
        }
    }
    vec_free(&pages.ranges);
}

static bool is_in_memory_only(const struct memory_area *area)
{
    return text_starts_with(area->path, "/dev/shm/") || text_starts_with(area->path, "/memfd:");
}

/* Another process may have filled shared memory, as a DataLoader's workers do. The mapping then keeps pages
 * that are not resident in this one. */
static uint64_t bytes_of_mapping(struct graph *graph, const struct memory_area *area)
{
    if (!is_in_memory_only(area))
        return area->resident;
    const uint64_t block_size = 512;
    uint64_t size = area->end - area->start;
    uint64_t bytes = size <= LARGEST_FULL_MAPPING ? size : area->resident;
    struct stat status;
    int fd = target_open_area(graph->target, area);
    if (fd >= 0 && !fstat(fd, &status))
        bytes = MIN(size, (uint64_t)status.st_blocks * block_size);
    file_close(fd);
    return bytes;
}

static void list_mapping(struct listing *listing, const struct memory_area *area)
{
    list_blocks_below(listing, area->start);
    uint32_t node =
        list_node(listing, area->start, area->end - area->start, NODE_MAPPING | NODE_DATA | NODE_MEASURED);
    if (node != NO_NODE)
        graph_set_bytes(listing->graph, node, bytes_of_mapping(listing->graph, area));
}

/* Most words that are tried as a type's address point at a small block, which saves reading there. */
static const struct python_type *type_at(struct graph *graph, uint64_t address)
{
    if (!address)
        return NULL;
    if (!map_get(&graph->python.type_at, address)) {
        uint32_t node = graph_find(graph, address);
        if (node != NO_NODE && graph->nodes.items[node].size < LEAST_TYPE_SIZE)
            return NULL;
        if (node == NO_NODE && !area_list_find(&graph->areas, address))
            return NULL;
    }
    return python_type_at(&graph->python, address);
}

/* Finds out whether a block has an object. */
static void identify_block(struct graph *graph, uint32_t node)
{
    struct python_reader *python = &graph->python;
    struct node *block = &graph->nodes.items[node];
    uint64_t header = python_object_header(python->version);
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX && prefix + header <= block->size;
         prefix += PYTHON_OBJECT_ALIGNMENT) {
        uint64_t object = block->start + prefix;
        const struct python_type *type = type_at(graph, python_field(python, object, PYTHON_TYPE_FIELD));
        if (!type || type->prefix != prefix)
            continue;
        /* A str may be shorter than its type says. */
        if (type->family != PYTHON_STR && prefix + type->basic_size > block->size)
            continue;
        /* Some types keep their freed objects for reuse, and those still have their old pointers. */
        if (python_reference_count(python, object))
            block->type = type->number;
        else if (type->flags & PYTHON_IS_COLLECTED)
            graph->flags.items[node] |= NODE_DATA;
        return;
    }
}

static void find_objects(struct graph *graph)
{
    for (uint32_t node = 0; node < graph->listed_count; node++) {
        graph_tell_progress(graph, 0.15, 0.3, node, graph->listed_count);
        if (!(graph->flags.items[node] & NODE_MAPPING))
            identify_block(graph, node);
    }
}

void graph_list_nodes(struct graph *graph)
{
    struct listing listing = {
        .graph = graph,
        .directory = block_directory_read(graph->process, graph->target, graph->reader, &graph->areas)};
    vec_each(copy, &listing.directory.copies) {
        if (!copy->problem)
            continue;
        graph->lacks_blocks = true;
        emit_blind_spot(graph->process->examiner->emitter, "holders may lack some of %s's blocks: %s",
                        copy->kind->name, copy->problem);
    }
    vec_each(area, &graph->areas.areas)
        listing.expected_nodes += area->anonymous / USUAL_NODE_SIZE;
    vec_append(&graph->heaps, &listing.directory.spans);
    vec_each(area, &graph->areas.areas) {
        if (area->is_device)
            continue;
        if (area->is_shared)
            list_mapping(&listing, area);
        else if (graph->has_python && !area->inode && area->anonymous)
            list_pools(&listing, area);
    }
    list_blocks_below(&listing, UINT64_MAX);
    block_directory_free(&listing.directory);
    vec_append(&graph->heaps, &listing.pools);
    vec_sort(&graph->heaps, compare_u64);
    vec_free(&listing.pools);

    graph_index_listed_nodes(graph);
    if (graph->has_python)
        find_objects(graph);
}
