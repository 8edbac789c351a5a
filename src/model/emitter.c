#include "model/emitter.h"

void emit(struct emitter *emitter, struct event event)
{
    emit_in_place(emitter, &event);
}

static void emit_once(struct emitter *emitter, struct blind_spot spot, const char *message)
{
    spot.text = catalog_add_text(emitter->catalog, message);
    if (map_get(&emitter->blind_spots, spot.text))
        return;
    map_put(&emitter->blind_spots, spot.text)->value = true;
    emit(emitter, blind_spot_to_event(&spot));
}

void emit_blind_spot(struct emitter *emitter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = must_vformat(format, arguments);
    va_end(arguments);
    emit_once(emitter, (struct blind_spot){.code = BLIND_SPOT_OTHER}, message);
    free(message);
}

void emit_expected_blind_spot(struct emitter *emitter, enum blind_spot_code code, const char *message)
{
    emit_once(emitter, (struct blind_spot){.code = code, .is_expected = true}, message);
}

void emitter_free(struct emitter *emitter)
{
    map_free(&emitter->blind_spots);
}
