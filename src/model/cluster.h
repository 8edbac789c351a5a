/* What `inspect` has seen that may be matched with what it has seen on other hosts: the ranks of distributed
 * jobs, and the ends of TCP connections. Unlike a process, these stay in the model when their session ends,
 * so that the recordings of many hosts add up. */
#pragma once

#include "base/map.h"
#include "base/memory.h"
#include "model/event.h"

/* A process of some session. The host and the name are texts. */
struct located_process {
    uint32_t host, pid, name;
};

/* From an EVENT_RANK. */
struct job_rank {
    struct located_process process;
    struct event seen;
    uint64_t seen_at;                  /* by its host's wall clock */
    uint32_t worker_pid, worker_stack; /* from an EVENT_RANK_WORKER, or 0 */
};

/* From an EVENT_CONNECTION. */
struct connection_end {
    struct located_process process;
    uint64_t other_end;  /* its key */
    uint32_t peer;       /* a text: the other end's address, without the port */
    uint32_t rank_index; /* in `ranks`, plus one; or 0 if the process is no rank */
};

/* A thread that waits on a TCP connection. */
struct connection_wait {
    struct located_process process;
    uint32_t stack;
    uint32_t peer; /* a text: the other end's address and port */
    uint64_t other_end;
};

struct cluster {
    VEC(struct job_rank) ranks;
    VEC(struct connection_end) ends;
    struct map end_numbers; /* by key: an index in `ends`, plus one */
    VEC(struct connection_wait) waits;
};

/* The key of a connection's end. The addresses are as in thread_details.h. Recordings contain these. */
uint64_t connection_key(const char *local, const char *peer);
/* Returns NULL if no session has seen the end with that key. */
const struct connection_end *cluster_find_end(const struct cluster *cluster, uint64_t key);

void cluster_free(struct cluster *cluster);
