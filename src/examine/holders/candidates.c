#include "examine/holders/candidates.h"

static void candidate_free(struct candidate *candidate)
{
    free(candidate->path);
    vec_free(&candidate->heads);
}

/* An object is known by its path and by its identity, since either may change: a variable may get a longer
 * copy of its list, and a list may come to have a shorter path. */
uint64_t proposals_weigh(struct proposals *proposals, const char *path, uint32_t node, uint64_t total,
                         bool *is_new)
{
    uint64_t keys[2] = {hash_string(path) | 1};
    size_t key_count = 1;
    const struct python_type *type = node == NO_NODE ? NULL : graph_type(proposals->graph, node);
    if (type)
        keys[key_count++] = hash_combine(graph_object(proposals->graph, node), type->address) | 1;

    uint64_t earlier = 0;
    for (size_t i = 0; i < key_count; i++) {
        if (proposals->recorded) {
            struct map_entry *entry = map_put(&proposals->recorded->totals, keys[i]);
            entry->value = MAX(entry->value, total);
        }
        uint64_t known = proposals->baseline ? map_get(&proposals->baseline->totals, keys[i]) : 0;
        earlier = MAX(earlier, known);
    }
    if (is_new)
        *is_new = proposals->baseline && !earlier;
    return total - MIN(earlier, total);
}

void proposals_add(struct proposals *proposals, struct candidate candidate)
{
    if (proposals->recorded) {
        candidate_free(&candidate);
        return;
    }
    vec_each(other, &proposals->candidates) {
        if (other->kind == candidate.kind && !strcmp(other->path, candidate.path)) {
            vec_append(&other->heads, &candidate.heads);
            other->weight += candidate.weight;
            candidate_free(&candidate);
            return;
        }
    }
    vec_push(&proposals->candidates, candidate);
}

void proposals_offer(struct proposals *proposals, struct candidate candidate)
{
    uint64_t total = 0;
    vec_each(head, &candidate.heads)
        total += proposals->ownership->total[*head];
    candidate.weight = proposals_weigh(proposals, candidate.path, NO_NODE, total, NULL);
    if (candidate.weight >= proposals->least)
        proposals_add(proposals, candidate);
    else
        candidate_free(&candidate);
}

static int heaviest_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return a->weight != b->weight ? COMPARE(b->weight, a->weight) : strcmp(a->path, b->path);
}

void proposals_keep_top(struct proposals *proposals, size_t limit)
{
    vec_sort(&proposals->candidates, heaviest_first);
    while (proposals->candidates.count > limit)
        candidate_free(&proposals->candidates.items[--proposals->candidates.count]);
}

void proposals_free(struct proposals *proposals)
{
    proposals_keep_top(proposals, 0);
    vec_free(&proposals->candidates);
}
