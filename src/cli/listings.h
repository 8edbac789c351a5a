/* Holds back the *listings* of `inspect`, the text with every thread's stack, so that the verdict can come
 * before them. There is one for each session. */
#pragma once

#include "output/text/text_report.h"

struct listing {
    uint32_t host; /* a text */
    char *text;
    size_t size;
    struct transcript transcript; /* of that text, if the report has one */
};

typedef VEC(struct listing) listing_vec;

/* To be called with an EVENT_FAMILY, before the analysis takes it. */
void listings_add(listing_vec *listings, const struct text_report *report, struct analysis *analysis);
/* Prints them, each under its host's name if there are several. */
void listings_put(const listing_vec *listings, const struct text_report *report,
                  const struct catalog *catalog);
/* Leaves the vector empty, and fit for use. */
void listings_free(listing_vec *listings);
