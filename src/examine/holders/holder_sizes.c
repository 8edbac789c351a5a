#include "examine/holders/holder_sizes.h"

#include "base/text.h"
#include "examine/memory/survey_tally.h"

/* A node's *mark* has the number of its candidate, from 1, and these flags. */
#define MARK_NUMBER 0x3f
#define MARK_HEAD 0x40
#define MARK_SHARED 0x80
_Static_assert(MAX_MEASURED_HOLDERS <= MARK_NUMBER, "a mark has room for each number");

/* The key of a content is a Python type's number, or one of these. A block's size is added to the first. */
#define KEY_OF_BLOCKS (1ULL << 62)
#define KEY_OF_MAPPINGS (1ULL << 63)

struct sums {
    uint64_t bytes, nodes;
};

struct tally {
    struct sums alone, all;
    uint64_t in_objects; /* the bytes of Python's objects and of what those own */
    uint64_t heaviest_shared;
    bool counts_shared;
    struct ranked_sums contents;
};

struct measuring {
    struct graph *graph;
    const struct ownership *ownership;
    uint8_t *marks;
    struct tally tallies[MAX_MEASURED_HOLDERS];
    struct measured_holder *results;
};

static void mark_candidates(struct measuring *measuring, const struct proposals *proposals)
{
    const struct ownership *ownership = measuring->ownership;
    for (size_t i = 0; i < proposals->candidates.count; i++)
        vec_each(head, &proposals->candidates.items[i].heads)
            measuring->marks[*head] = (uint8_t)((i + 1) | MARK_HEAD);
    for (uint32_t i = 0; i < ownership->ordered; i++) {
        uint32_t node = ownership->order[i];
        if (!measuring->marks[node] && ownership->owner[node] != NO_NODE)
            measuring->marks[node] = measuring->marks[ownership->owner[node]] & MARK_NUMBER;
    }
}

static void mark_as_shared(struct measuring *measuring, uint32_t node, u32_vec *pending)
{
    if (measuring->marks[node] & (MARK_HEAD | MARK_SHARED))
        return;
    measuring->marks[node] |= MARK_SHARED;
    vec_push(pending, node);
}

static void spread_sharing(struct measuring *measuring, u32_vec *pending)
{
    while (pending->count) {
        uint32_t from = pending->items[--pending->count];
        graph_each_edge(edge, measuring->graph, from)
        {
            bool is_in_same = !((measuring->marks[from] ^ measuring->marks[edge->target]) & MARK_NUMBER);
            bool is_kept = measuring->ownership->owner[edge->target] == from ||
                           ownership_is_rival(measuring->ownership, from, *edge);
            if (is_in_same && is_kept)
                mark_as_shared(measuring, edge->target, pending);
        }
    }
}

static void mark_shared_nodes(struct measuring *measuring)
{
    const struct ownership *ownership = measuring->ownership;
    u32_vec pending = {0};
    for (uint32_t from = 0; from < ownership->ordered; from++) {
        graph_tell_progress(measuring->graph, 0.9, 0.95, from, ownership->ordered);
        graph_each_edge(edge, measuring->graph, from)
        {
            uint8_t mark = measuring->marks[edge->target];
            uint8_t number = mark & MARK_NUMBER;
            bool enters_candidate = number && number != (measuring->marks[from] & MARK_NUMBER);
            if (!enters_candidate || mark & MARK_HEAD || !ownership_is_rival(ownership, from, *edge))
                continue;
            struct tally *tally = &measuring->tallies[number - 1];
            if (ownership->total[edge->target] >= tally->heaviest_shared) {
                tally->heaviest_shared = ownership->total[edge->target];
                measuring->results[number - 1].rival = from;
            }
            mark_as_shared(measuring, edge->target, &pending);
            spread_sharing(measuring, &pending);
        }
    }
    vec_free(&pending);
}

static void add_up_bytes(struct measuring *measuring)
{
    for (uint32_t node = 0; node < measuring->ownership->ordered; node++) {
        uint8_t mark = measuring->marks[node];
        if (!mark || measuring->graph->flags.items[node] & NODE_ROOT)
            continue;
        struct tally *tally = &measuring->tallies[(mark & MARK_NUMBER) - 1];
        uint64_t bytes = graph_bytes(measuring->graph, node);
        tally->all.bytes += bytes;
        tally->all.nodes++;
        if (!(mark & MARK_SHARED)) {
            tally->alone.bytes += bytes;
            tally->alone.nodes++;
        }
    }
}

/* Without its shared bytes, memory that two lists keep would be in no holder at all. But a large library's
 * tables all refer to each other, and whichever is nearest to a root would be named for the whole library. */
static bool counts_shared_bytes(const struct proposals *proposals, const struct candidate *candidate,
                                const struct tally *tally)
{
    if (candidate->is_in_library && candidate->weight < proposals->whole_weight / 3)
        return false;
    return tally->alone.bytes < tally->all.bytes / 2;
}

/* Blocks are told apart by size. Large ones of nearly one size go together. */
static uint64_t key_of_block(const struct graph *graph, uint32_t node)
{
    const int significant_bits = 6;
    if (graph->flags.items[node] & NODE_MAPPING)
        return KEY_OF_MAPPINGS;
    uint64_t size = graph->nodes.items[node].size | 1ULL;
    int dropped_bits = MAX(64 - __builtin_clzll(size) - significant_bits, 1);
    return KEY_OF_BLOCKS + (size >> dropped_bits << dropped_bits);
}

static void add_up_contents(struct measuring *measuring, const struct proposals *proposals)
{
    const struct graph *graph = measuring->graph;
    const struct ownership *ownership = measuring->ownership;
    /* For each node, the nearest object at or above it in its candidate, plus one. */
    uint32_t *object_of = must_alloc((ownership->ordered + 1ULL) * sizeof(*object_of));
    for (uint32_t i = 0; i < ownership->ordered; i++) {
        graph_tell_progress(graph, 0.95, 1, i, ownership->ordered);
        uint32_t node = ownership->order[i];
        uint8_t mark = measuring->marks[node];
        if (!mark || graph->flags.items[node] & NODE_ROOT)
            continue;
        bool is_object = graph_type(graph, node);
        if (is_object)
            object_of[node] = node + 1;
        else if (!(mark & MARK_HEAD))
            object_of[node] = object_of[ownership->owner[node]];

        size_t index = (mark & MARK_NUMBER) - 1U;
        struct tally *tally = &measuring->tallies[index];
        if (mark & MARK_SHARED && !tally->counts_shared)
            continue;
        struct amount amount = {.bytes = graph_bytes(graph, node), .blocks = is_object || !object_of[node]};
        if (!object_of[node]) {
            ranked_sums_add(&tally->contents, key_of_block(graph, node), amount);
            continue;
        }
        tally->in_objects += amount.bytes;
        /* An object is not among its own contents. */
        uint32_t object = object_of[node] - 1;
        if (proposals->candidates.items[index].type || !(measuring->marks[object] & MARK_HEAD))
            ranked_sums_add(&tally->contents, graph->nodes.items[object].type, amount);
    }
    free(object_of);
}

static uint32_t name_of_content(const struct graph *graph, uint64_t key)
{
    struct catalog *catalog = graph->process->examiner->catalog;
    if (key == KEY_OF_MAPPINGS)
        return catalog_add_text(catalog, "shared mapping");
    if (key < KEY_OF_BLOCKS)
        return catalog_add_text(catalog, graph->python.types.items[key - 1]->name);
    char *name = must_format("block of %s", text_bytes(key - KEY_OF_BLOCKS).text);
    uint32_t text = catalog_add_text(catalog, name);
    free(name);
    return text;
}

struct item_survey {
    struct python_reader *python;
    enum python_link link; /* by which the container has its items */
    const struct python_type *type;
    size_t seen;
    bool is_mixed;
};

static void survey_item(void *context, struct python_reference reference)
{
    /* Each look at an item may be a read from the process, so a long container is sampled. */
    const size_t all_up_to = 1000, one_in = 997;
    struct item_survey *survey = context;
    if (reference.link != survey->link || survey->is_mixed)
        return;
    if (survey->seen++ >= all_up_to && survey->seen % one_in != 0)
        return;
    const struct python_type *type = python_object_type(survey->python, reference.target);
    survey->is_mixed = survey->type && type != survey->type;
    survey->type = type;
}

/* Returns the name of the type that a container's items have in common, as a text; or 0. */
static uint32_t common_item_type(struct graph *graph, uint32_t node)
{
    const struct python_type *type = graph_type(graph, node);
    struct item_survey survey = {.python = &graph->python, .link = PYTHON_ITEM};
    if (type->family == PYTHON_DICT)
        survey.link = PYTHON_VALUE;
    else if (type->family == PYTHON_SET)
        survey.link = PYTHON_KEY;
    python_visit_references(&graph->python, graph_object(graph, node), type,
                            (struct python_visitor){survey_item, &survey});
    if (!survey.type || survey.is_mixed)
        return 0;
    return catalog_add_text(graph->process->examiner->catalog, survey.type->name);
}

static struct memory_holder describe(struct graph *graph, const struct candidate *candidate,
                                     struct tally *tally)
{
    struct catalog *catalog = graph->process->examiner->catalog;
    struct sums sums = tally->counts_shared ? tally->all : tally->alone;
    struct memory_holder holder = {.kind = candidate->kind,
                                   .path = catalog_add_text(catalog, candidate->path),
                                   .bytes = sums.bytes,
                                   .objects = sums.nodes,
                                   .shared = sums.bytes - tally->alone.bytes};
    if (holder.kind == HOLDER_NATIVE && tally->in_objects > sums.bytes / 2)
        holder.kind = HOLDER_OUTSIDE_PYTHON;
    if (candidate->type) {
        holder.type = catalog_add_text(catalog, candidate->type);
    } else {
        holder.type = catalog_add_text(catalog, graph_type(graph, candidate->heads.items[0])->name);
        holder.item_type = common_item_type(graph, candidate->heads.items[0]);
        vec_each(head, &candidate->heads)
            holder.length += python_length(&graph->python, graph_object(graph, *head));
    }
    if (holder.kind == HOLDER_GARBAGE)
        holder.length = candidate->heads.count;
    ranked_sums_keep_top(&tally->contents, MAX_HOLDER_CONTENTS);
    vec_each(sum, &tally->contents.sums)
        holder.contents[holder.content_count++] =
            (struct holder_content){name_of_content(graph, sum->key), sum->amount.bytes, sum->amount.blocks};
    return holder;
}

void measure_candidates(const struct proposals *proposals, struct measured_holder *results)
{
    assert(proposals->candidates.count <= MAX_MEASURED_HOLDERS);
    struct measuring measuring = {.graph = proposals->graph,
                                  .ownership = proposals->ownership,
                                  .marks = must_alloc(proposals->graph->nodes.count + 1),
                                  .results = results};
    for (size_t i = 0; i < proposals->candidates.count; i++)
        results[i].rival = NO_NODE;
    mark_candidates(&measuring, proposals);
    mark_shared_nodes(&measuring);
    add_up_bytes(&measuring);
    for (size_t i = 0; i < proposals->candidates.count; i++)
        measuring.tallies[i].counts_shared =
            counts_shared_bytes(proposals, &proposals->candidates.items[i], &measuring.tallies[i]);
    add_up_contents(&measuring, proposals);
    for (size_t i = 0; i < proposals->candidates.count; i++) {
        results[i].holder = describe(measuring.graph, &proposals->candidates.items[i], &measuring.tallies[i]);
        ranked_sums_free(&measuring.tallies[i].contents);
    }
    free(measuring.marks);
}
