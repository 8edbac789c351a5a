/* Reads the *details* of a thread in a snapshot: what is known beyond the kind of its wait and its owner.
 *
 * Each is an EVENT_THREAD_DETAIL. They are kept in the same list as the snapshot's links, where those of a
 * thread follow its links. `links` is always that list, and no result outlives it. */
#pragma once

#include "model/model.h"

/* Returns the thread's detail at an index below its `details`. */
static inline const struct event *thread_detail_at(const struct thread_view *thread, const event_vec *links,
                                                   uint32_t index)
{
    assert(index < thread->details);
    return &links->items[thread->first_link + thread->links + index];
}

/* Returns its first detail of that kind, or NULL. */
const struct event *thread_detail(const struct thread_view *thread, const event_vec *links,
                                  enum detail_kind kind);
/* Returns the text of the same, or "". */
const char *thread_detail_text(const struct catalog *catalog, const struct thread_view *thread,
                               const event_vec *links, enum detail_kind kind);

/* A socket that a thread waits on, alone or among other descriptors.
 *
 * An address is "10.0.0.5:29500", "[fd00::5]:29500", a path, or "@name" for an abstract Unix socket. An IPv4
 * address is written as one even in an IPv6 socket. So the two ends of a connection have each other's texts,
 * unless an address is translated on the way. */
struct socket_view {
    uint64_t descriptor;
    const char *protocol; /* "tcp", "udp" or "unix" */
    const char *state;    /* such as "established" or "syn-sent" */
    uint32_t local, peer; /* texts; 0 for an end that has no address */
    bool is_listening;
    uint64_t unread; /* bytes that have arrived; for a listening socket, connections */
    uint64_t unsent; /* bytes that the peer has not acknowledged, or for a Unix socket not read */
};

typedef VEC(struct socket_view) socket_view_vec;

/* The caller frees the vector. */
socket_view_vec thread_sockets(const struct thread_view *thread, const event_vec *links);
