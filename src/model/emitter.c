#include "model/emitter.h"

void emit(struct emitter *emitter, struct event event)
{
    emit_in_place(emitter, &event);
}

static void emit_once(struct emitter *emitter, const char *message, uint16_t flags)
{
    uint32_t text = catalog_add_text(emitter->catalog, message);
    if (!map_put(&emitter->blind_spots, text)->value++)
        emit(emitter, (struct event){.type = EVENT_BLIND_SPOT, .flags = flags, .note.text = text});
}

void emit_blind_spot(struct emitter *emitter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = must_vformat(format, arguments);
    va_end(arguments);
    emit_once(emitter, message, 0);
    free(message);
}

void emit_expected_blind_spot(struct emitter *emitter, const char *message)
{
    emit_once(emitter, message, BLIND_SPOT_EXPECTED);
}

void emitter_free(struct emitter *emitter)
{
    map_free(&emitter->blind_spots);
}
