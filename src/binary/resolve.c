#include "binary/resolve.h"

void resolve_frame(struct catalog *catalog, uint32_t id, source_places places)
{
    VEC(struct symbol) symbols = {0};
    vec_each(place, &places)
        vec_push(&symbols, (struct symbol){catalog_add_text(catalog, place->function),
                                           catalog_add_text(catalog, place->file), place->line});
    if (symbols.count)
        catalog_set_symbols(catalog, id, symbols.items, symbols.count);
    vec_free(&symbols);
    source_places_free(&places);
}
