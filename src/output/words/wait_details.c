#include "output/words/wait_details.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/busy_places.h"

#define SOCKETS_NAMED 3
#define PLACES_NAMED 3
/* A thread *stays* at a line that has so many of its samples. The rest may be samples that went wrong. */
#define STAYING_SHARE 0.85

static void append_mount(char **phrase, const struct catalog *catalog, const struct thread_view *thread,
                         const event_vec *links)
{
    const struct event *mount = thread_detail(thread, links, DETAIL_MOUNT);
    if (!mount)
        return;
    text_append(phrase, ", on the mount %s (%s from %s)", catalog_text(catalog, mount->detail.text),
                thread_detail_text(catalog, thread, links, DETAIL_FILE_SYSTEM),
                thread_detail_text(catalog, thread, links, DETAIL_MOUNT_SOURCE));
    if (mount->detail.number)
        text_append(phrase, ", which does not answer");
}

void append_file_details(char **phrase, const struct catalog *catalog, const struct thread_view *thread,
                         const event_vec *links)
{
    const char *call = thread_detail_text(catalog, thread, links, DETAIL_SYSTEM_CALL);
    const char *path = thread_detail_text(catalog, thread, links, DETAIL_PATH);
    const char *kernel_function = thread_detail_text(catalog, thread, links, DETAIL_KERNEL_FUNCTION);
    if (*call)
        text_append(phrase, ", %s", call);
    if (*path)
        text_append(phrase, " of %s", path);
    append_mount(phrase, catalog, thread, links);
    if (!(thread->flags & WAIT_UNINTERRUPTIBLE))
        return;
    text_append(phrase, "; the wait is uninterruptible (state D)");
    if (*kernel_function)
        text_append(phrase, ", in the kernel's %s", kernel_function);
}

static void append_socket(char **phrase, const struct catalog *catalog, const struct socket_view *socket)
{
    text_append(phrase, "%s", socket->protocol);
    if (socket->local)
        text_append(phrase, " %s%s", socket->is_listening ? "listening on " : "",
                    catalog_text(catalog, socket->local));
    if (socket->peer)
        text_append(phrase, " to %s", catalog_text(catalog, socket->peer));
    if (socket->is_listening) {
        if (socket->unread)
            text_append(phrase, ", %" PRIu64 " not accepted", socket->unread);
        return;
    }
    if (strcmp(socket->state, "established") != 0)
        text_append(phrase, ", %s", socket->state);
    if (socket->unread)
        text_append(phrase, ", %s unread", text_bytes(socket->unread).text);
    if (socket->unsent)
        text_append(phrase, ", %s that the peer has not taken", text_bytes(socket->unsent).text);
}

/* A pair of sockets with which an event loop wakes itself tells nothing. */
static bool is_worth_naming(const struct socket_view *socket)
{
    return socket->local || socket->peer || socket->unread || socket->unsent;
}

/* Queued bytes are the likeliest sign of the trouble. */
static int fullest_first(const void *left, const void *right)
{
    const struct socket_view *a = left, *b = right;
    uint64_t in_a = a->unread + a->unsent, in_b = b->unread + b->unsent;
    return in_a != in_b ? COMPARE(in_b, in_a) : COMPARE(a->descriptor, b->descriptor);
}

void append_socket_details(char **phrase, const struct catalog *catalog, const struct thread_view *thread,
                           const event_vec *links)
{
    socket_view_vec sockets = thread_sockets(thread, links);
    vec_sort(&sockets, fullest_first);
    size_t count = 0;
    vec_each(socket, &sockets) {
        if (!is_worth_naming(socket) || ++count > SOCKETS_NAMED)
            continue;
        text_append(phrase, "%s", count == 1 ? " (" : "; ");
        append_socket(phrase, catalog, socket);
    }
    if (count > SOCKETS_NAMED)
        text_append(phrase, "; and %zu more", count - SOCKETS_NAMED);
    if (count)
        text_append(phrase, ")");
    vec_free(&sockets);
}

static void append_places(char **phrase, struct catalog *catalog, const struct busy_places *busy)
{
    const struct busy_place *first = &busy->places.items[0];
    if (first->samples >= STAYING_SHARE * busy->samples) {
        text_append(phrase, "; it stays at %s (%u of %u samples)", origin_describe(catalog, &first->origin),
                    first->samples, busy->samples);
        return;
    }
    text_append(phrase, "; of %u samples", busy->samples);
    for (size_t i = 0; i < MIN(busy->places.count, PLACES_NAMED); i++) {
        const struct busy_place *place = &busy->places.items[i];
        text_append(phrase, ", %u at %s", place->samples, origin_describe(catalog, &place->origin));
    }
}

void append_busy_details(char **phrase, struct catalog *catalog, const struct thread_view *thread,
                         const event_vec *links)
{
    struct busy_places busy = busy_places_of(catalog, thread, links);
    if (busy.places.count) {
        text_append(phrase, ", %s uses %.0f%% of a processor", thread->wait == WAIT_NOTHING ? "and" : "but",
                    100 * busy.share);
        append_places(phrase, catalog, &busy);
    }
    vec_free(&busy.places);
}
