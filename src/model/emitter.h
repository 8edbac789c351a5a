/* The emitter is where a live session's events start. It stamps each with the session's time and hands it to
 * the sink at once. It also sees to it that each blind spot is sent only once.
 *
 * Its owner fills in the catalog and the sink, which are borrowed, and keeps `time` up to date. */
#pragma once

#include "model/blind_spots.h"
#include "model/catalog.h"
#include "model/event.h"

struct emitter {
    struct catalog *catalog;
    struct event_sink sink;
    uint64_t time;
    struct map blind_spots; /* the set of texts that have been sent */
};

/* Like emit(), for the hot path. Copying an event that has just been filled in stalls the processor. */
static inline void emit_in_place(struct emitter *emitter, struct event *event)
{
    event->time = emitter->time;
    emitter->sink.take(emitter->sink.context, event);
}

void emit(struct emitter *emitter, struct event event);
/* Sends a blind spot that no decision depends on, with the code BLIND_SPOT_OTHER. */
void emit_blind_spot(struct emitter *emitter, const char *format, ...) PRINTF_LIKE(2, 3);
/* Sends one that every run of such a program has. */
void emit_expected_blind_spot(struct emitter *emitter, enum blind_spot_code code, const char *message);
/* Frees what the emitter holds, but not the struct itself. */
void emitter_free(struct emitter *emitter);
