#include "model/cluster.h"

uint64_t connection_key(const char *local, const char *peer)
{
    return hash_combine(hash_string(local), hash_string(peer)) | 1;
}

const struct connection_end *cluster_find_end(const struct cluster *cluster, uint64_t key)
{
    uint64_t number = key ? map_get(&cluster->end_numbers, key) : 0;
    return number ? &cluster->ends.items[number - 1] : NULL;
}

void cluster_free(struct cluster *cluster)
{
    vec_free(&cluster->ranks);
    vec_free(&cluster->ends);
    map_free(&cluster->end_numbers);
    vec_free(&cluster->waits);
}
