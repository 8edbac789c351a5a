#include "output/words/blind_spot_words.h"

#include "detect/analysis.h"

const char *blind_spot_words(struct catalog *catalog, const struct blind_spot *spot)
{
    const char *text = catalog_text(catalog, spot->text);
    char *words;
    switch (spot->code) {
    case BLIND_SPOT_MORE:
        return "and more";
    case BLIND_SPOT_FINDINGS_DROPPED:
        words = must_format("findings beyond the first %d were dropped", MAX_DISTINCT_FINDINGS);
        break;
    case BLIND_SPOT_STATIC_DATA_FREED:
        words =
            must_format("%s was given static data of %s, which it may have handed out before tracing began; "
                        "`run` can tell",
                        text, catalog_module_name(catalog, spot->module));
        break;
    case BLIND_SPOT_NOT_SEARCHED_FOR_LEAKS:
        words = must_format("%s was not searched for lost blocks: that needs --leaks while tracing, and a "
                            "process that exits or runs on",
                            text);
        break;
    default:
        /* It came as an event, with its words. */
        return text;
    }
    return catalog_keep_text(catalog, words);
}
