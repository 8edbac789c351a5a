#include "binary/resolve.h"

void resolve_frame(struct catalog *catalog, uint32_t frame, source_places places)
{
    VEC(struct symbol) symbols = {0};
    vec_each(place, &places) {
        struct symbol symbol = {.line = place->line};
        symbol.function = catalog_add_text(catalog, place->function);
        symbol.file = catalog_add_text(catalog, place->file);
        vec_push(&symbols, symbol);
    }
    if (symbols.count)
        catalog_set_symbols(catalog, frame, symbols.items, symbols.count);
    vec_free(&symbols);
    source_places_free(&places);
}
