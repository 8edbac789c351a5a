#include "binary/resolve.h"

void resolve_frame(struct catalog *catalog, uint32_t id, struct symbolizer *symbolizer)
{
    const struct frame *frame = catalog_frame(catalog, id);
    source_places places = symbolizer_lookup(symbolizer, frame->offset - 1, frame->roles & FRAME_DATA);
    VEC(struct symbol) symbols = {0};
    vec_each(place, &places)
        vec_push(&symbols, (struct symbol){catalog_add_text(catalog, place->function),
                                           catalog_add_text(catalog, place->file), place->line});
    if (symbols.count)
        catalog_set_symbols(catalog, id, symbols.items, symbols.count);
    vec_free(&symbols);
    source_places_free(&places);
}
