/* Where live events start: it stamps them with the time, and sends each blind spot once. */
#pragma once

#include "model/blind_spots.h"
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
/* For a blind spot that no code has to tell from others. Its code is BLIND_SPOT_OTHER. */
void emit_blind_spot(struct emitter *emitter, const char *format, ...) PRINTF_LIKE(2, 3);
/* For one that every run of such a program has. */
void emit_expected_blind_spot(struct emitter *emitter, enum blind_spot_code code, const char *message);
void emitter_free(struct emitter *emitter);
