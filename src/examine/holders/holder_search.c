#include "examine/holders/holder_search.h"

#include <inttypes.h>

#include "base/progress.h"
#include "base/text.h"
#include "examine/holders/graph_edges.h"
#include "examine/holders/graph_nodes.h"
#include "examine/holders/graph_roots.h"
#include "examine/holders/holder_progress.h"
#include "examine/holders/holder_sizes.h"
#include "examine/holders/native_holders.h"
#include "examine/holders/python_holders.h"
#include "examine/holders/rootless_holders.h"
#include "examine/python/python_runtime.h"

/* Each node takes about 65 bytes of our own memory, with its edges. */
#define DEFAULT_MOST_NODES 50000000
#define LIMIT_VARIABLE "HEAPWARDEN_MAX_OBJECTS"
#define LOWEST_LIMIT 1000
#define HIGHEST_LIMIT 1000000000
/* No real object needs so many words to be read, on average. It bounds the work on memory that is made up. */
#define WORDS_PER_NODE 256

/* A holder has at least so many bytes, and one part in so many of the whole or of its growth. */
#define LEAST_HOLDER (512 << 10)
#define LEAST_HOLDER_SHARE 200
/* The same for a baseline, where whatever is missing counts as having been empty. */
#define LEAST_RECORDED (64 << 10)
#define LEAST_RECORDED_SHARE 100000
#define SUSPECT_UNREACHED_SHARE 4 /* one part in so many of the whole */
/* With more than this in swap, many pointers have not been seen. */
#define MOST_SWAPPED (1 << 20)

struct holder_search {
    struct graph graph;
    struct present_memory *present;
    struct ownership ownership;
    uint64_t whole, garbage, unreached; /* bytes; the last is what neither a root nor garbage leads to */
    bool is_complete;
};

static uint32_t choose_most_nodes(struct emitter *emitter)
{
    const char *text = getenv(LIMIT_VARIABLE);
    long limit = DEFAULT_MOST_NODES;
    if (!text || text_parse_integer(text, LOWEST_LIMIT, HIGHEST_LIMIT, &limit))
        return (uint32_t)limit;
    emit_blind_spot(emitter, LIMIT_VARIABLE " is ignored: set it to a number from %d to %d", LOWEST_LIMIT,
                    HIGHEST_LIMIT);
    return DEFAULT_MOST_NODES;
}

static void read_graph(struct graph *graph, const u64_vec *foreign_blocks)
{
    graph->has_python = hw_python_slot(python_find(graph->process, graph->memory)) != 0;
    graph->python = python_reader_of(graph->memory, python_version(&graph->process->python));
    graph->python.words_left = (uint64_t)MAX(graph->most_nodes, DEFAULT_MOST_NODES) * WORDS_PER_NODE;
    graph_list_nodes(graph);
    for (size_t i = 0; foreign_blocks && i < foreign_blocks->count; i++)
        if (foreign_blocks->items[i])
            graph_add_unlisted(graph, foreign_blocks->items[i], foreign_blocks->items[i], 1, NODE_DATA);

    /* The stacks must be read as they are now, and not as the cache has them. */
    page_reader_forget(graph->reader);
    hw_thread_vec threads = target_threads(graph->target);
    if (!threads.count)
        emit_blind_spot(graph->process->examiner->emitter,
                        "the threads of process %u cannot be listed, so its holders are only its globals",
                        graph->target->pid);
    graph_add_roots(graph, &threads);
    vec_free(&threads);
    graph_add_all_edges(graph);
}

/* Emits a blind spot for each reason why the graph lacks references. Returns whether there is none. */
static bool check_completeness(const struct graph *graph)
{
    struct emitter *emitter = graph->process->examiner->emitter;
    uint32_t pid = graph->target->pid;
    uint64_t swapped = 0;
    vec_each(area, &graph->areas.areas)
        swapped += area->swapped;
    if (swapped > MOST_SWAPPED)
        emit_blind_spot(emitter,
                        "%s of process %u are in swap and were not read, so its holders may keep more",
                        text_bytes(swapped).text, pid);
    bool is_cut_short = graph->lacks_edges || !graph->python.words_left;
    if (graph->nodes_left_out)
        emit_blind_spot(
            emitter,
            "process %u has more than %u objects and blocks, so its holders leave out up to %" PRIu64
            " of them with %s; raise " LIMIT_VARIABLE " to include them",
            pid, graph->most_nodes, graph->nodes_left_out, text_bytes(graph->bytes_left_out).text);
    else if (is_cut_short)
        emit_blind_spot(
            emitter,
            "process %u has too many references for a limit of %u objects, so its holders may keep "
            "more; raise " LIMIT_VARIABLE,
            pid, graph->most_nodes);
    return swapped <= MOST_SWAPPED && !graph->nodes_left_out && !is_cut_short;
}

static struct holder_search *search_once(struct examined_process *process, struct target *memory,
                                         struct holder_search_options options)
{
    struct holder_search *search = must_alloc(sizeof(*search));
    struct graph *graph = &search->graph;
    *graph = (struct graph){.process = process,
                            .target = memory,
                            .reader = page_reader_open(memory, /*reads_swap=*/false),
                            .areas = target_measure_areas(memory),
                            .most_nodes = choose_most_nodes(process->examiner->emitter),
                            .progress = options.progress};
    search->present = present_memory_open(memory, graph->reader, &graph->areas, &process->image);
    graph->memory = present_memory_target(search->present);
    read_graph(graph, options.foreign_blocks);
    if (!target_has_memory(memory)) {
        holder_search_close(search);
        return NULL;
    }
    search->is_complete = check_completeness(graph);
    search->ownership = ownership_find(graph);
    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        if (search->ownership.owner[node] != NO_NODE)
            continue;
        search->whole += search->ownership.total[node];
        if (search->ownership.round[node] == ROUND_GARBAGE)
            search->garbage += search->ownership.total[node];
        if (search->ownership.round[node] >= ROUND_HELD_OUTSIDE)
            search->unreached += search->ownership.total[node];
    }
    return search;
}

/* If a process moves a reference while we read it, all that hangs on that seems to have no holder. That is
 * unlikely to happen twice. */
struct holder_search *holder_search_open(struct examined_process *process, struct target *memory,
                                         struct holder_search_options options)
{
    struct holder_search *search = search_once(process, memory, options);
    bool is_live = memory->page_map;
    if (!search || !is_live || !search->is_complete ||
        search->unreached < search->whole / SUSPECT_UNREACHED_SHARE)
        return search;
    holder_search_close(search);
    return search_once(process, memory, options);
}

void holder_search_close(struct holder_search *search)
{
    if (!search)
        return;
    ownership_free(&search->ownership);
    python_reader_free(&search->graph.python);
    present_memory_close(search->present);
    page_reader_close(search->graph.reader);
    area_list_free(&search->graph.areas);
    graph_free(&search->graph);
    free(search);
}

static char *path_of_node(struct holder_search *search, uint32_t node)
{
    uint32_t head = node;
    while (search->ownership.owner[head] != NO_NODE)
        head = search->ownership.owner[head];
    vec_each(root, &search->graph.roots) {
        if (root->node != head)
            continue;
        if (root->kind <= ROOT_PYTHON_FRAME)
            return python_path_to(&search->graph, &search->ownership, root, node);
        return native_path_of(&search->graph, root);
    }
    return NULL;
}

char *holder_search_path(struct holder_search *search, uint64_t address)
{
    uint32_t node = graph_find(&search->graph, address);
    return node == NO_NODE ? NULL : path_of_node(search, node);
}

static void propose_all(struct holder_search *search, struct proposals *proposals)
{
    proposals->graph = &search->graph;
    proposals->ownership = &search->ownership;
    propose_python_holders(proposals);
    propose_native_holders(proposals);
    propose_garbage(proposals);
    if (search->is_complete)
        propose_unreached(proposals);
}

struct holder_baseline holder_search_baseline(struct holder_search *search)
{
    struct holder_baseline baseline = {.is_taken = true, .whole = search->whole, .garbage = search->garbage};
    struct proposals proposals = {.recorded = &baseline,
                                  .least = MAX(LEAST_RECORDED, search->whole / LEAST_RECORDED_SHARE)};
    propose_all(search, &proposals);
    proposals_free(&proposals);
    return baseline;
}

void holder_baseline_free(struct holder_baseline *baseline)
{
    map_free(&baseline->totals);
    *baseline = (struct holder_baseline){0};
}

static int most_grown_then_largest(const void *left, const void *right)
{
    const struct memory_holder *a = left, *b = right;
    if (a->grown != b->grown)
        return COMPARE(b->grown, a->grown);
    return a->bytes != b->bytes ? COMPARE(b->bytes, a->bytes) : COMPARE(a->path, b->path);
}

/* Appends the heaviest holders: by their growth since the baseline or, if that is NULL, by their size. */
static void list_holders(struct holder_search *search, const struct holder_baseline *baseline,
                         struct holder_list *list)
{
    uint64_t weight = search->whole - (baseline ? MIN(baseline->whole, search->whole) : 0);
    struct proposals proposals = {.baseline = baseline,
                                  .whole_weight = weight,
                                  .least = MAX(LEAST_HOLDER, weight / LEAST_HOLDER_SHARE)};
    struct measured_holder measured[MAX_MEASURED_HOLDERS];
    propose_all(search, &proposals);
    proposals_keep_top(&proposals, MAX_MEASURED_HOLDERS);
    measure_candidates(&proposals, measured);
    for (size_t i = 0; i < proposals.candidates.count; i++) {
        struct memory_holder holder = measured[i].holder;
        if (holder.bytes < proposals.least)
            continue;
        char *rival = holder.shared ? path_of_node(search, measured[i].rival) : NULL;
        if (rival)
            holder.shared_with = catalog_add_text(search->graph.process->examiner->catalog, rival);
        free(rival);
        if (baseline)
            holder.grown = MIN(proposals.candidates.items[i].weight, holder.bytes);
        vec_push(&list->holders, holder);
    }
    vec_sort(&list->holders, most_grown_then_largest);
    proposals_free(&proposals);
}

static void emit_event(void *emitter, const struct event *event)
{
    emit(emitter, *event);
}

void holder_search_emit(struct holder_search *search, const struct holder_baseline *baseline)
{
    struct holder_list list = {.is_compared = baseline && baseline->is_taken, .garbage = search->garbage};
    if (list.is_compared) {
        list.garbage_grown = search->garbage - MIN(baseline->garbage, search->garbage);
        list_holders(search, baseline, &list);
    }
    if (!list.holders.count)
        list_holders(search, NULL, &list);
    holder_list_to_events(&list, search->graph.target->pid,
                          (struct event_sink){emit_event, search->graph.process->examiner->emitter});
    vec_free(&list.holders);
}

void holders_examine(struct examined_process *process, struct target *memory, const event_vec *figures)
{
    struct holder_progress progress = {.pid = memory->pid, .figures = figures};
    struct holder_search *search = holder_search_open(
        process, memory, (struct holder_search_options){.progress = holder_progress_listener(&progress)});
    if (search)
        holder_search_emit(search, NULL);
    holder_search_close(search);
    progress_clear();
}
