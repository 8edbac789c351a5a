/* What the page draws of findings and of distributed jobs, beside their text. findings.js reads it. */
#pragma once

#include "detect/analysis.h"
#include "output/page/page_stacks.h"

/* Adds `findings`, in the order in which the text has them, and `jobs`. Each stack is a node. */
void page_add_findings(json_object *data, struct page_stacks *stacks, const struct analysis *analysis);
