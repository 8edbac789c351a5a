#include "output/json/json_holders.h"

#include "output/json/json_values.h"
#include "output/words/holder_words.h"

json_object *json_holder(const struct catalog *catalog, const struct footprint *footprint,
                         const struct memory_holder *holder)
{
    char *sentence = holder_sentence(catalog, holder);
    json_object *record = json_record("holder");
    json_add_number(record, "pid", footprint->pid);
    json_add_text(record, "path", catalog_text(catalog, holder->path));
    json_add_text(record, "kind", holder_kind_names[holder->kind]);
    json_add_text(record, "holder_type", catalog_text(catalog, holder->type));
    if (holder->length)
        json_add_number(record, "length", holder->length);
    json_add_number(record, "bytes", holder->bytes);
    json_add_number(record, "objects", holder->objects);
    if (footprint->holders.is_compared)
        json_add_number(record, "grown", holder->grown);
    if (holder->shared)
        json_add_number(record, "shared", holder->shared);
    if (holder->shared_with)
        json_add_text(record, "shared_with", catalog_text(catalog, holder->shared_with));
    json_add_text(record, "message", sentence);
    json_add_text(record, "hint", holder_remedy(catalog, holder));
    json_object *contents = json_add_array(record, "contents");
    for (size_t i = 0; i < holder->content_count; i++) {
        json_object *content = json_append_object(contents);
        json_add_text(content, "type", catalog_text(catalog, holder->contents[i].type));
        json_add_number(content, "bytes", holder->contents[i].bytes);
        json_add_number(content, "count", holder->contents[i].count);
    }
    free(sentence);
    return record;
}

void json_put_holders(FILE *out, const struct catalog *catalog, const struct footprint *footprint)
{
    vec_each(holder, &footprint->holders.holders)
        json_put_line(out, json_holder(catalog, footprint, holder));
}
