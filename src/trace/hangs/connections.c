#include "trace/hangs/connections.h"

#include <netinet/in.h>

#include "base/text.h"
#include "model/cluster.h"
#include "target/descriptors.h"

connection_vec connections_of(struct socket_table *table, uint32_t pid)
{
    connection_vec connections = {0};
    descriptor_vec descriptors = descriptors_list(pid);
    vec_each(descriptor, &descriptors) {
        if (descriptor->kind != DESCRIPTOR_SOCKET)
            continue;
        const struct socket_facts *socket = socket_look_up(table, pid, descriptor->inode);
        if (socket && socket->protocol == IPPROTO_TCP && socket->local && socket->peer)
            vec_push(&connections, socket);
    }
    vec_free(&descriptors);
    return connections;
}

void connections_emit(struct emitter *emitter, uint32_t pid, const connection_vec *connections)
{
    vec_each(connection, connections) {
        const char *local = (*connection)->local, *peer = (*connection)->peer;
        if (text_starts_with(peer, "127.") || text_starts_with(peer, "[::1]"))
            continue;
        char *without_port = must_format("%.*s", (int)(strrchr(peer, ':') - peer), peer);
        emit(emitter,
             (struct event){.type = EVENT_CONNECTION,
                            .pid = pid,
                            .connection = {.key = connection_key(local, peer),
                                           .other_end = connection_key(peer, local),
                                           .peer = catalog_add_text(emitter->catalog, without_port)}});
        free(without_port);
    }
}
