/* Findings to leave out, one `kind:pattern` to a line, as LeakSanitizer has them.
 *
 * A pattern may match the function, module or source file of any frame of a finding's stacks. One that starts
 * with
 * `=` is a signature instead: the names of the innermost functions of the main stack, such as
 * `make_node < build_tree < main`. A baseline is a file of signatures, written from the findings of a run. */
#pragma once

#include <stdio.h>

#include "detect/finding.h"

#define ANY_FINDING_KIND FINDING_KINDS

struct suppression {
    enum finding_kind kind; /* or ANY_FINDING_KIND */
    char *pattern;
    bool has_matched;
};

typedef VEC(struct suppression) suppression_vec;

/* Appends the file's lines. Logs a failure. */
bool suppressions_read(const char *path, suppression_vec *suppressions);
/* A line_reader for a suppression_vec. */
char *suppressions_take_line(void *suppressions, char *line, size_t number);
void suppressions_free(suppression_vec *suppressions);
/* Whether any of them matches. Sets `has_matched` in each that does. */
bool suppressions_match(suppression_vec *suppressions, struct catalog *catalog,
                        const struct finding *finding);
/* Writes a baseline: a signature for each finding that is not suppressed, and those of `kept` that have
 * matched. */
void suppressions_write(FILE *out, const suppression_vec *kept, struct catalog *catalog,
                        const struct finding_list *findings);
/* The lines that have matched nothing so far. The caller frees them. */
string_vec suppressions_unused(const suppression_vec *suppressions);
