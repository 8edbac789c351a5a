/* Where live events start: it stamps them with the time, and sends each blind spot once. */
#pragma once

#include "model/catalog.h"
#include "model/event.h"

struct emitter {
    struct catalog *catalog;
    struct event_sink sink;
    uint64_t time;
    struct map blind_spots; /* texts already sent */
};

/* For the hot path: copying an event that has just been filled in stalls the processor. */
static inline void emit_in_place(struct emitter *emitter, struct event *event)
{
    event->time = emitter->time;
    emitter->sink.take(emitter->sink.context, event);
}

void emit(struct emitter *emitter, struct event event);
void emit_blind_spot(struct emitter *emitter, const char *format, ...) PRINTF_LIKE(2, 3);
void emit_expected_blind_spot(struct emitter *emitter, const char *message);
void emitter_free(struct emitter *emitter);
