#include "cli/listings.h"

#include "base/fatal.h"
#include "output/tasks.h"
#include "output/threads.h"

void listings_add(listing_vec *listings, const struct text_report *report, struct analysis *analysis)
{
    struct listing listing = {.host = analysis->model->host};
    struct text_report into_memory = *report;
    into_memory.out = open_memstream(&listing.text, &listing.size);
    if (report->transcript)
        into_memory.transcript = &listing.transcript;
    if (!into_memory.out)
        fatal("out of memory");
    text_put_threads(&into_memory, analysis);
    text_put_tasks(&into_memory, analysis);
    fclose(into_memory.out);
    vec_push(listings, listing);
}

void listings_put(const listing_vec *listings, const struct text_report *report,
                  const struct catalog *catalog)
{
    vec_each(listing, listings) {
        if (listings->count > 1)
            text_put_line(report, STYLE_STRONG, "On %s:", catalog_text(catalog, listing->host));
        fwrite(listing->text, 1, listing->size, report->out);
        transcript_move(report->transcript, &listing->transcript);
    }
    fflush(report->out);
}

void listings_free(listing_vec *listings)
{
    vec_each(listing, listings) {
        free(listing->text);
        transcript_free(&listing->transcript);
    }
    vec_free(listings);
}
