#include "output/json/json_waits.h"

#include "output/busy_places.h"

static void add_file(json_object *object, const struct catalog *catalog, const struct thread_view *thread,
                     const event_vec *links)
{
    json_add_flag(object, "uninterruptible", thread->flags & WAIT_UNINTERRUPTIBLE);
    json_add_text(object, "system_call", thread_detail_text(catalog, thread, links, DETAIL_SYSTEM_CALL));
    json_add_text(object, "kernel_function",
                  thread_detail_text(catalog, thread, links, DETAIL_KERNEL_FUNCTION));
    json_add_text(object, "path", thread_detail_text(catalog, thread, links, DETAIL_PATH));
    const struct event *detail = thread_detail(thread, links, DETAIL_MOUNT);
    if (!detail)
        return;
    json_object *mount = json_add_object(object, "mount");
    json_add_text(mount, "point", catalog_text(catalog, detail->detail.text));
    json_add_text(mount, "file_system", thread_detail_text(catalog, thread, links, DETAIL_FILE_SYSTEM));
    json_add_text(mount, "source", thread_detail_text(catalog, thread, links, DETAIL_MOUNT_SOURCE));
    json_add_flag(mount, "unresponsive", detail->detail.number != 0);
}

static void add_sockets(json_object *object, const struct catalog *catalog, const struct thread_view *thread,
                        const event_vec *links)
{
    socket_view_vec sockets = thread_sockets(thread, links);
    json_object *array = sockets.count ? json_add_array(object, "sockets") : NULL;
    vec_each(socket, &sockets) {
        json_object *entry = json_append_object(array);
        json_add_number(entry, "descriptor", socket->descriptor);
        json_add_text(entry, "protocol", socket->protocol);
        json_add_text(entry, "state", socket->state);
        json_add_text(entry, "local", catalog_text(catalog, socket->local));
        json_add_text(entry, "peer", catalog_text(catalog, socket->peer));
        json_add_number(entry, "unread", socket->unread);
        json_add_number(entry, "unsent", socket->unsent);
    }
    vec_free(&sockets);
}

static void add_busy(json_object *object, struct catalog *catalog, const struct thread_view *thread,
                     const event_vec *links)
{
    struct busy_places busy = busy_places_of(catalog, thread, links);
    if (!busy.places.count)
        return;
    json_add_number(object, "processor_percent", (uint64_t)(100 * busy.share + 0.5));
    json_object *array = json_add_array(object, "places");
    vec_each(place, &busy.places) {
        json_object *entry = json_append_object(array);
        json_add_text(entry, "function", place->origin.line.function);
        json_add_text(entry, "file", place->origin.line.file);
        if (place->origin.line.line)
            json_add_number(entry, "line", place->origin.line.line);
        json_add_number(entry, "samples", place->samples);
    }
    vec_free(&busy.places);
}

void json_add_thread_details(json_object *object, struct catalog *catalog, const struct thread_view *thread,
                             const event_vec *links)
{
    add_file(object, catalog, thread, links);
    add_sockets(object, catalog, thread, links);
    add_busy(object, catalog, thread, links);
    const struct event *gil = thread_detail(thread, links, DETAIL_GIL_HELD);
    if (gil)
        json_add_seconds(object, "gil_held", gil->detail.number);
}
