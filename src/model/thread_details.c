#include "model/thread_details.h"

/* Recordings have the kernel's numbers for protocols and for TCP's states. */
#define PROTOCOL_TCP 6
#define PROTOCOL_UDP 17
#define STATE_LISTENING 10

const struct event *thread_detail(const struct thread_view *thread, const event_vec *links,
                                  enum detail_kind kind)
{
    for (uint32_t i = 0; i < thread->details; i++)
        if (thread_detail_at(thread, links, i)->detail.kind == kind)
            return thread_detail_at(thread, links, i);
    return NULL;
}

const char *thread_detail_text(const struct catalog *catalog, const struct thread_view *thread,
                               const event_vec *links, enum detail_kind kind)
{
    const struct event *detail = thread_detail(thread, links, kind);
    return detail ? catalog_text(catalog, detail->detail.text) : "";
}

static const char *protocol_name(uint64_t protocol)
{
    if (protocol == PROTOCOL_TCP)
        return "tcp";
    return protocol == PROTOCOL_UDP ? "udp" : "unix";
}

/* The kernel uses TCP's states for the other protocols too. */
static const char *state_name(uint64_t state)
{
    static const char *const names[] = {"unknown",    "established", "syn-sent",  "syn-recv",
                                        "fin-wait-1", "fin-wait-2",  "time-wait", "unconnected",
                                        "close-wait", "last-ack",    "listening", "closing"};
    return names[state < COUNT_OF(names) ? state : 0];
}

socket_view_vec thread_sockets(const struct thread_view *thread, const event_vec *links)
{
    socket_view_vec sockets = {0};
    for (uint32_t i = 0; i + 1 < thread->details; i++) {
        const struct event *near = thread_detail_at(thread, links, i);
        const struct event *far = near + 1;
        if (near->detail.kind != DETAIL_SOCKET || far->detail.kind != DETAIL_PEER)
            continue;
        vec_push(&sockets, (struct socket_view){.descriptor = near->detail.number,
                                                .protocol = protocol_name(near->detail.second),
                                                .state = state_name(far->flags),
                                                .local = near->detail.text,
                                                .peer = far->detail.text,
                                                .is_listening = far->flags == STATE_LISTENING,
                                                .unread = far->detail.number,
                                                .unsent = far->detail.second});
    }
    return sockets;
}
