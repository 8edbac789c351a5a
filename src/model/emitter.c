#include "model/emitter.h"

void emit(struct emitter *emitter, struct event event)
{
    emit_in_place(emitter, &event);
}

void emit_blind_spot(struct emitter *emitter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = must_vformat(format, arguments);
    va_end(arguments);
    uint32_t text = catalog_add_text(emitter->catalog, message);
    free(message);
    if (!map_put(&emitter->blind_spots, text)->value++)
        emit(emitter, (struct event){.type = EVENT_BLIND_SPOT, .note.text = text});
}

void emitter_free(struct emitter *emitter)
{
    map_free(&emitter->blind_spots);
}
