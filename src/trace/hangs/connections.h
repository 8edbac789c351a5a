/* Lists a process's TCP connections, and tells the model of them: see model/cluster.h. */
#pragma once

#include "model/emitter.h"
#include "target/sockets.h"

/* The sockets belong to the table that they were looked up in. */
typedef VEC(const struct socket_facts *) connection_vec;

/* The caller frees the vector. */
connection_vec connections_of(struct socket_table *table, uint32_t pid);
/* Leaves out those over loopback, whose addresses are the same on every host. */
void connections_emit(struct emitter *emitter, uint32_t pid, const connection_vec *connections);
