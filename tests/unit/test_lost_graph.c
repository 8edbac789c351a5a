#include "examine/memory/lost_graph.h"
#include "support.h"

enum {
    NODES = 24
};

/* Returns a random graph, and fills in which nodes lead to which. */
static struct lost_graph random_graph(bool leads[NODES][NODES], uint64_t *seed)
{
    struct lost_graph graph = {0};
    for (uint32_t from = 0; from < NODES; from++) {
        lost_graph_add_node(&graph);
        leads[from][from] = true;
        for (uint64_t edges = random_below(seed, 3); edges; edges--) {
            uint32_t to = (uint32_t)random_below(seed, NODES);
            lost_graph_add_edge(&graph, to);
            leads[from][to] = true;
        }
    }
    for (int via = 0; via < NODES; via++)
        for (int from = 0; from < NODES; from++)
            for (int to = 0; to < NODES; to++)
                leads[from][to] |= leads[from][via] && leads[via][to];
    return graph;
}

TEST(each_source_of_lost_blocks_has_one_root_and_all_its_members)
{
    uint64_t seed = 7;
    for (int round = 0; round < 300; round++) {
        bool leads[NODES][NODES] = {0};
        struct lost_graph graph = random_graph(leads, &seed);
        struct node_place *places = lost_graph_group(&graph);
        for (int node = 0; node < NODES; node++) {
            bool is_in_source = true;
            for (int other = 0; other < NODES; other++)
                is_in_source &= !leads[other][node] || leads[node][other];
            assert_int_equal(places[node].is_in_source, is_in_source);
            assert_true(leads[places[node].root][node] && places[places[node].root].is_in_source);
            for (int other = 0; is_in_source && other < NODES; other++)
                if (leads[other][node])
                    assert_int_equal(places[other].root, places[node].root);
        }
        free(places);
        lost_graph_free(&graph);
    }
}
