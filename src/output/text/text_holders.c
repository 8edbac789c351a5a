#include "output/text/text_holders.h"

#include "base/text.h"
#include "output/words/holder_words.h"

#define HOLDERS_SHOWN 5
/* Any interpreter has tables of nearly this size, which explain nothing unless they have grown. */
#define LEAST_HEADLINE (4 << 20)
/* Each of these is one part in so many. */
#define LEAST_SHOWN_SHARE 50    /* of the first holder */
#define LEAST_HEADLINE_SHARE 20 /* of the memory that is to be explained */

static uint64_t weight_of(const struct memory_holder *holder)
{
    return holder->grown ? holder->grown : holder->bytes;
}

bool holders_explain_footprint(const struct footprint *footprint)
{
    const struct holder_list *list = &footprint->holders;
    if (!list->holders.count)
        return false;
    struct memory_verdict verdict = footprint_verdict(footprint);
    const struct memory_holder *first = &list->holders.items[0];
    /* Whoever has watched a process asks about its growth, and not about what it had before. */
    bool was_watched_over_time = footprint->first.figures.count;
    if (!first->grown && (was_watched_over_time || first->bytes < LEAST_HEADLINE))
        return false;
    /* The pages that were copied are often the holder's own, and then the two are of about one size. */
    if (verdict.cause == MEMORY_COPY_ON_WRITE)
        return weight_of(first) > 2 * verdict.bytes;
    bool is_nobodys = verdict.cause == MEMORY_FRAGMENTATION || verdict.cause == MEMORY_STACKS;
    if (is_nobodys)
        return weight_of(first) > verdict.bytes;
    /* Only the shared files that are mapped have a holder. The others must not be hidden behind a small one.
     */
    if (verdict.cause == MEMORY_SHARED)
        return weight_of(first) >= verdict.bytes / 2;
    return weight_of(first) >= verdict.whole / LEAST_HEADLINE_SHARE;
}

static void put_contents(const struct text_report *report, const struct catalog *catalog,
                         const struct memory_holder *holder)
{
    char *contents = holder_contents(catalog, holder);
    if (contents)
        text_put_line(report, STYLE_FAINT, "                %s", contents);
    free(contents);
}

static void put_rows(const struct text_report *report, const struct catalog *catalog,
                     const struct holder_list *list, size_t first)
{
    for (size_t i = first; i < MIN(list->holders.count, HOLDERS_SHOWN); i++) {
        const struct memory_holder *holder = &list->holders.items[i];
        if (weight_of(holder) < weight_of(&list->holders.items[0]) / LEAST_SHOWN_SHARE)
            break;
        char *title = holder_title(catalog, holder);
        text_put(report, STYLE_PLAIN, "  %10s  %s", text_bytes(holder->bytes).text, title);
        if (holder->grown)
            text_put(report, STYLE_STRONG, " (+%s)", text_bytes(holder->grown).text);
        text_end_line(report);
        put_contents(report, catalog, holder);
        free(title);
    }
}

void text_put_holder_headline(const struct text_report *report, const struct catalog *catalog,
                              const struct footprint *footprint)
{
    const struct memory_holder *first = &footprint->holders.holders.items[0];
    char *sentence = holder_sentence(catalog, first);
    text_put_line(report, STYLE_STRONG, "%s", sentence);
    put_contents(report, catalog, first);
    put_rows(report, catalog, &footprint->holders, 1);
    text_put_line(report, STYLE_HINT, "%s", holder_remedy(catalog, first));
    text_end_line(report);
    free(sentence);
}

void text_put_holder_list(const struct text_report *report, const struct catalog *catalog,
                          const struct footprint *footprint)
{
    const struct holder_list *list = &footprint->holders;
    if (!list->holders.count)
        return;
    text_put_line(report, STYLE_STRONG,
                  list->holders.items[0].grown ? "The holders that grew most:" : "The largest holders:");
    put_rows(report, catalog, list, 0);
    text_end_line(report);
}
