/* The text report in the form that the page's text.js reads. */
#pragma once

#include "output/page/page_stacks.h"
#include "output/text/transcript.h"

/* Adds `text`, a list of passages. Each has its `section` and its `lines`. A line has `spans`: in pairs, the
 * name of a style and a text. One that tells of a stack has that as the node `stack`, and one that lists
 * frames of it is marked `is_frame`. */
void page_add_text(json_object *data, struct page_stacks *stacks, const struct transcript *transcript);
