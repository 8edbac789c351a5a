/* Findings to leave out, one `kind:pattern` to a line, as LeakSanitizer has them. */
#pragma once

#include <stdio.h>

#include "detect/finding.h"

struct suppression {
    enum finding_kind kind; /* FINDING_KINDS for any */
    char *pattern;
    bool has_matched;
};

typedef VEC(struct suppression) suppression_vec;

/* Logs a failure. */
bool suppressions_read(const char *path, suppression_vec *suppressions);
/* A line_reader for a suppression_vec. */
char *suppressions_take_line(void *suppressions, char *line, size_t number);
void suppressions_free(suppression_vec *suppressions);
/* Against the function, module and source file of every frame of the finding's stacks. */
bool suppressions_match(suppression_vec *suppressions, struct catalog *catalog,
                        const struct finding *finding);
/* A line for each finding, and those of `kept` that have matched one. */
void suppressions_write(FILE *out, const suppression_vec *kept, struct catalog *catalog,
                        const struct finding_list *findings);
/* The lines that have matched nothing so far. */
string_vec suppressions_unused(const suppression_vec *suppressions);
