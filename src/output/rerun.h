/* A second run: what to add to a command so that it catches the write behind a finding.
 *
 * A finding says only which block to watch. This adds the name of the function that allocates it, and
 * converts the two to and from the forms in which they travel: a hint, the JSON report, and a worker's
 * command line. */
#pragma once

#include <json.h>

#include "detect/finding.h"

/* Zeroed, no second run is wanted. */
struct rerun {
    char *guard;               /* the value of --guard, which this owns; NULL if no second run is wanted */
    struct block_choice block; /* the value of --guard-block */
};

struct rerun rerun_of_finding(struct catalog *catalog, const struct finding *finding);
/* The reverse of rerun_add_to_json(). A record without a valid `rerun` gives a zeroed struct. */
struct rerun rerun_of_json(json_object *finding);
/* Leaves it zeroed. */
void rerun_free(struct rerun *rerun);

/* Adds the field `rerun` to a finding's record, if a second run is wanted. */
void rerun_add_to_json(const struct rerun *rerun, json_object *finding);
/* Appends the options, if any, for exec. Each is joined to its value, so that no text from a target can be
 * taken for an option. */
void rerun_append_arguments(const struct rerun *rerun, string_vec *arguments);
/* The options as a user would type them. A second run must be wanted. From malloc. */
char *rerun_for_shell(const struct rerun *rerun);
