#include "model/holder_list.h"

#define MAX_HOLDERS 1024 /* since a damaged recording might have no end of them */

const char *const holder_kind_names[HOLDER_KINDS] = {
    [HOLDER_PYTHON] = "python",       [HOLDER_NATIVE] = "native",
    [HOLDER_GARBAGE] = "garbage",     [HOLDER_OUTSIDE_PYTHON] = "held-by-native-code",
    [HOLDER_UNREACHED] = "unreached",
};

static void apply_detail(struct memory_holder *holder, const struct event *event)
{
    if (event->holder.part == HOLDER_TYPE) {
        holder->type = event->holder.text;
        holder->length = event->holder.count;
    } else if (event->holder.part == HOLDER_ITEMS) {
        holder->item_type = event->holder.text;
    } else if (event->holder.part == HOLDER_SHARED) {
        holder->shared_with = event->holder.text;
        holder->shared = event->holder.bytes;
    } else if (holder->content_count < MAX_HOLDER_CONTENTS) {
        holder->contents[holder->content_count++] =
            (struct holder_content){event->holder.text, event->holder.bytes, event->holder.count};
    }
}

void holder_list_apply(struct holder_list *list, const struct event *event)
{
    if (event->holder.part == HOLDERS_BEGIN) {
        vec_free(&list->holders);
        *list = (struct holder_list){.is_searched = true,
                                     .is_compared = event->flags & HOLDERS_COMPARED,
                                     .garbage = event->holder.bytes,
                                     .garbage_grown = event->holder.grown};
    } else if (event->holder.part != HOLDER_PATH) {
        if (list->holders.count)
            apply_detail(&list->holders.items[list->holders.count - 1], event);
    } else if (list->holders.count < MAX_HOLDERS) {
        vec_push(&list->holders, (struct memory_holder){.kind = event->holder.kind % HOLDER_KINDS,
                                                        .path = event->holder.text,
                                                        .bytes = event->holder.bytes,
                                                        .objects = event->holder.count,
                                                        .grown = event->holder.grown});
    }
}

static void send_part(struct event_sink sink, uint32_t pid, struct event event)
{
    event.type = EVENT_HOLDER;
    event.pid = event.tid = pid;
    sink.take(sink.context, &event);
}

static void send_holder(struct event_sink sink, uint32_t pid, const struct memory_holder *holder)
{
    send_part(sink, pid,
              (struct event){.holder = {.part = HOLDER_PATH,
                                        .kind = (uint8_t)holder->kind,
                                        .text = holder->path,
                                        .bytes = holder->bytes,
                                        .count = holder->objects,
                                        .grown = holder->grown}});
    send_part(sink, pid,
              (struct event){.holder = {.part = HOLDER_TYPE, .text = holder->type, .count = holder->length}});
    if (holder->item_type)
        send_part(sink, pid, (struct event){.holder = {.part = HOLDER_ITEMS, .text = holder->item_type}});
    if (holder->shared)
        send_part(
            sink, pid,
            (struct event){
                .holder = {.part = HOLDER_SHARED, .text = holder->shared_with, .bytes = holder->shared}});
    for (size_t i = 0; i < holder->content_count; i++)
        send_part(sink, pid,
                  (struct event){.holder = {.part = HOLDER_CONTENT,
                                            .text = holder->contents[i].type,
                                            .bytes = holder->contents[i].bytes,
                                            .count = holder->contents[i].count}});
}

void holder_list_to_events(const struct holder_list *list, uint32_t pid, struct event_sink sink)
{
    send_part(sink, pid,
              (struct event){
                  .flags = list->is_compared ? HOLDERS_COMPARED : 0,
                  .holder = {.part = HOLDERS_BEGIN, .bytes = list->garbage, .grown = list->garbage_grown}});
    vec_each(holder, &list->holders)
        send_holder(sink, pid, holder);
}
