#include "examine/holders/graph_edges.h"

#include "base/rounding.h"

#define WORD_SIZE sizeof(uint64_t)
/* A pointer this near to a block's start counts as one to the start. It may be behind a count of
 * references, as with std::make_shared. */
#define LONGEST_HEADER 32

/* A block of at least this size in which less than one word in so many is a pointer holds plain data. Its
 * pointers are probably left from an earlier block. */
#define LEAST_DATA_BLOCK 1024
#define MOST_WORDS_PER_POINTER 32
/* After so many pages in a row without a pointer, only every so many are looked at, until one has some. */
#define EMPTY_PAGES_BEFORE_SAMPLING 16
#define PAGES_PER_SAMPLE 64

/* A container of this length is read afresh and checked afterwards, since much is lost if it moves its items
 * meanwhile. */
#define LEAST_CHECKED_LENGTH 32
#define MOST_READINGS 3

#define LEAST_GUESSED_BUFFER 1024
#define GUESSED_BUFFER_ALIGNMENT 64

struct guessed_buffer {
    uint64_t start;
    uint32_t node;
};

struct edge_search {
    struct graph *graph;
    uint32_t from;
    bool reads_afresh; /* the buffers of `from` */
    /* For each node: its count of references, less those that have been found. It wraps around. */
    u32_vec unexplained;
    VEC(struct guessed_buffer) guessed;
};

/* Nodes that were not listed. */

static bool is_private_data(struct graph *graph, uint64_t address)
{
    if (image_module_at(&graph->process->image, address))
        return false;
    /* An area that is not in the list may have been mapped since. */
    const struct memory_area *area = area_list_find(&graph->areas, address);
    return !area || (!area->inode && !area->is_shared && area->is_writable);
}

static const struct python_type *live_object_type(struct python_reader *python, uint64_t object)
{
    return python_reference_count(python, object) ? python_object_type(python, object) : NULL;
}

/* A size that the target gives is wrong if the memory is not there. An area may have grown since it was
 * listed, though not by much. */
static bool is_plausible_size(const struct graph *graph, uint64_t start, uint64_t size)
{
    const uint64_t small = 1 << 20;
    return size < small || (size <= LARGEST_NODE && area_list_find(&graph->areas, start + size - 1));
}

uint32_t graph_node_for_object(struct graph *graph, uint64_t object)
{
    uint32_t node = graph_find_object(graph, object);
    if (node != NO_NODE || object % WORD_SIZE != 0 || !is_private_data(graph, object))
        return node;
    struct python_reader *python = &graph->python;
    const struct python_type *type = live_object_type(python, object);
    if (!type || object < type->prefix)
        return NO_NODE;
    uint64_t size = round_up(python_object_size(python, object, type), PYTHON_OBJECT_ALIGNMENT);
    if (!is_plausible_size(graph, object, size))
        return NO_NODE;
    node = graph_add_unlisted(graph, object, object - type->prefix, size, 0);
    if (node != NO_NODE)
        graph->nodes.items[node].type = type->number;
    return node;
}

static void forget_object(struct graph *graph, uint64_t object)
{
    const uint64_t usual_fields = 64;
    page_reader_forget_range(graph->reader, object, object + usual_fields);
}

/* For a word that is known to be a reference. The object may be newer than our copy of its page. */
static uint32_t node_for_reference(struct graph *graph, uint64_t object)
{
    uint32_t node = graph_node_for_object(graph, object);
    if (node != NO_NODE || !is_private_data(graph, object) || graph->lacks_edges)
        return node;
    forget_object(graph, object);
    return graph_node_for_object(graph, object);
}

/* A library may have a pool that we cannot list, or map memory itself. It then nearly always keeps a buffer's
 * size right behind its address. */
static uint32_t guess_buffer(struct edge_search *search, uint64_t start, uint64_t size)
{
    struct graph *graph = search->graph;
    if (start % GUESSED_BUFFER_ALIGNMENT != 0 || size < LEAST_GUESSED_BUFFER)
        return NO_NODE;
    const struct memory_area *area = area_list_find(&graph->areas, start);
    if (!area || size > area->end - start || !is_private_data(graph, start) ||
        graph_overlaps_heap(graph, start, start + size))
        return NO_NODE;
    uint32_t node = graph_add_unlisted(graph, start, start, size, NODE_DATA | NODE_MEASURED);
    if (node != NO_NODE)
        vec_push(&search->guessed, (struct guessed_buffer){start, node});
    return node;
}

/* A slice of a buffer has an address and a size too, and must not count a second time. */
static void count_guessed_buffers_once(struct edge_search *search)
{
    struct graph *graph = search->graph;
    uint64_t counted_up_to = 0;
    vec_sort(&search->guessed, compare_u64);
    vec_each(buffer, &search->guessed) {
        uint64_t end = buffer->start + graph->nodes.items[buffer->node].size;
        if (end > counted_up_to)
            graph_set_bytes(graph, buffer->node,
                            graph_resident_bytes(graph, MAX(buffer->start, counted_up_to), end));
        counted_up_to = MAX(counted_up_to, end);
    }
}

/* Python's objects. */

static void add_edge(struct edge_search *search, uint32_t to, enum edge_kind kind)
{
    if (to != NO_NODE && to != search->from)
        graph_add_edge(search->graph, search->from, to, kind);
}

static void add_counted_reference(struct edge_search *search, uint32_t to)
{
    if (to == NO_NODE)
        return;
    (*u32_vec_slot(&search->unexplained, to))--;
    /* An object that refers to itself is a cycle, so this edge is kept even then. */
    graph_add_edge(search->graph, search->from, to, EDGE_EXACT);
}

static void add_buffer(struct edge_search *search, uint64_t address, uint64_t size)
{
    struct graph *graph = search->graph;
    if (search->reads_afresh && is_plausible_size(graph, address, size))
        page_reader_forget_range(graph->reader, address, address + size);
    uint32_t node = graph_find(graph, address);
    if (node == NO_NODE && is_private_data(graph, address) && is_plausible_size(graph, address, size))
        node = graph_add_unlisted(graph, address, address, size, 0);
    if (node == NO_NODE || graph_type(graph, node))
        return;
    graph->flags.items[node] |= NODE_BUFFER | NODE_DATA;
    add_edge(search, node, EDGE_EXACT);
}

enum edge_kind graph_kind_of_pointer(const struct graph *graph, uint32_t node, uint64_t pointer)
{
    bool is_at_start = graph_type(graph, node) ? pointer == graph_object(graph, node)
                                               : pointer - graph->nodes.items[node].start <= LONGEST_HEADER;
    return is_at_start ? EDGE_POINTER : EDGE_DOUBTFUL;
}

bool graph_may_be_reference(const struct graph *graph, uint32_t node, uint64_t pointer)
{
    return !graph_type(graph, node) || pointer == graph_object(graph, node);
}

static void add_field(struct edge_search *search, uint64_t word, uint64_t offset)
{
    struct graph *graph = search->graph;
    /* A type points at tables inside itself, which may look like objects. */
    uint64_t offset_in_itself = word - graph_object(graph, search->from);
    if (offset_in_itself &&
        offset_in_itself < graph->nodes.items[search->from].size - graph_type(graph, search->from)->prefix)
        return;
    uint32_t node = graph_find(graph, word);
    if (node == NO_NODE && area_list_find(&graph->areas, word)) {
        node = graph_node_for_object(graph, word);
        uint64_t next_field = graph_object(graph, search->from) + offset + WORD_SIZE;
        if (node == NO_NODE)
            node = guess_buffer(search, word, python_word(&graph->python, next_field));
    }
    if (node == NO_NODE)
        return;
    if (graph_kind_of_pointer(graph, node, word) == EDGE_DOUBTFUL)
        add_edge(search, node, EDGE_DOUBTFUL);
    else if (graph_type(graph, node))
        add_counted_reference(search, node);
    else
        add_edge(search, node, EDGE_EXACT);
}

static void add_reference(void *context, struct python_reference reference)
{
    struct edge_search *search = context;
    switch (reference.link) {
    case PYTHON_BUFFER:
        add_buffer(search, reference.target, reference.detail);
        break;
    case PYTHON_FIELD:
        add_field(search, reference.target, reference.detail);
        break;
    case PYTHON_LEFTOVER:
        add_edge(search, graph_node_for_object(search->graph, reference.target), EDGE_POINTER);
        break;
    default:
        add_counted_reference(search, node_for_reference(search->graph, reference.target));
    }
}

/* A second reading repeats some edges, which does no harm. */
static void search_long_container(struct edge_search *search, uint64_t object, const struct python_type *type)
{
    struct graph *graph = search->graph;
    search->reads_afresh = true;
    forget_object(graph, object);
    for (int reading = 0; reading < MOST_READINGS; reading++) {
        uint64_t table = python_table_of(&graph->python, object, type);
        python_visit_references(&graph->python, object, type, (struct python_visitor){add_reference, search});
        forget_object(graph, object);
        if (python_table_of(&graph->python, object, type) == table)
            break;
    }
    search->reads_afresh = false;
}

static void search_object(struct edge_search *search, uint32_t node)
{
    struct graph *graph = search->graph;
    struct python_reader *python = &graph->python;
    uint64_t object = graph_object(graph, node);
    /* Since it was listed, the object may have been freed, and another may have taken its place. */
    const struct python_type *type = live_object_type(python, object);
    if (!type || type->prefix != graph_type(graph, node)->prefix) {
        graph_set_bytes(graph, node, 0);
        return;
    }
    graph->nodes.items[node].type = type->number;
    uint32_t count = python_reference_count(python, object);
    *u32_vec_slot(&search->unexplained, node) += MIN(count, INT32_MAX);
    search->from = node;
    if (python_table_of(python, object, type) && python_length(python, object) >= LEAST_CHECKED_LENGTH)
        search_long_container(search, object, type);
    else
        python_visit_references(python, object, type, (struct python_visitor){add_reference, search});
    /* A class is better known by its own name than by way of an instance, so this edge is no exact one. */
    if (type->flags & PYTHON_IS_HEAP_TYPE)
        add_edge(search, graph_node_for_object(graph, type->address), EDGE_POINTER);
}

/* Native memory. */

/* Searches the words from `start` up to `end`, which lie in one page. Returns how many are pointers. */
static size_t search_words(struct edge_search *search, uint64_t start, uint64_t end)
{
    struct graph *graph = search->graph;
    const uint64_t *page = page_reader_page(graph->reader, start);
    if (!page)
        return 0;
    /* Adding a node may ask the reader for the states of pages, which leaves this page in its cache. */
    size_t found = 0, first = start % HW_PAGE / WORD_SIZE, last = first + (end - start) / WORD_SIZE;
    for (size_t i = first; i < last; i++) {
        uint32_t node = graph_find(graph, page[i]);
        if (node == NO_NODE && page[i] && i + 1 < last)
            node = guess_buffer(search, page[i], page[i + 1]);
        if (node == NO_NODE || node == search->from || !graph_may_be_reference(graph, node, page[i]))
            continue;
        add_edge(search, node, graph_kind_of_pointer(graph, node, page[i]));
        found++;
    }
    return found;
}

static void search_block(struct edge_search *search, uint32_t node)
{
    struct graph *graph = search->graph;
    uint64_t start = round_up(graph->nodes.items[node].start, WORD_SIZE);
    uint64_t end = round_down(graph->nodes.items[node].start + graph->nodes.items[node].size, WORD_SIZE);
    size_t pointers = 0, empty_pages = 0;
    search->from = node;
    for (uint64_t at = start; at < end;) {
        uint64_t next_page = round_down(at, HW_PAGE) + HW_PAGE;
        size_t found = search_words(search, at, MIN(next_page, end));
        pointers += found;
        empty_pages = found ? 0 : empty_pages + 1;
        at = next_page;
        if (empty_pages >= EMPTY_PAGES_BEFORE_SAMPLING)
            at += (PAGES_PER_SAMPLE - 1) * (uint64_t)HW_PAGE;
    }
    uint64_t bytes = graph_bytes(graph, node);
    if (bytes < LEAST_DATA_BLOCK || pointers * MOST_WORDS_PER_POINTER >= bytes / WORD_SIZE)
        return;
    const struct node *block = &graph->nodes.items[node];
    for (uint32_t i = 0; i < block->edge_count; i++)
        graph->edges.items[block->first_edge + i].kind = EDGE_DOUBTFUL;
}

/* The whole graph. */

static void search_frames(struct edge_search *search)
{
    struct graph *graph = search->graph;
    vec_each(root, &graph->roots) {
        if (root->kind != ROOT_PYTHON_FRAME)
            continue;
        search->from = root->node;
        python_visit_frame(&graph->python, root->address, (struct python_visitor){add_reference, search});
    }
}

void graph_add_all_edges(struct graph *graph)
{
    struct edge_search search = {.graph = graph};
    /* Frames change the fastest, so they are read right after they were found. Objects come before blocks,
     * since they say which blocks are their buffers. */
    search_frames(&search);
    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        graph_tell_progress(graph, 0.3, 0.6, node, graph->nodes.count);
        if (graph_type(graph, node))
            search_object(&search, node);
    }
    for (uint32_t node = 0; node < search.unexplained.count; node++)
        if ((int32_t)search.unexplained.items[node] > 0)
            graph->flags.items[node] |= NODE_HELD_OUTSIDE;
    vec_free(&search.unexplained);

    for (uint32_t node = 0; node < graph->listed_count; node++) {
        graph_tell_progress(graph, 0.6, 0.75, node, graph->listed_count);
        if (!graph_type(graph, node) && !(graph->flags.items[node] & NODE_DATA))
            search_block(&search, node);
    }
    count_guessed_buffers_once(&search);
    vec_free(&search.guessed);
}
