/* The sentences of a verdict on a distributed job. Each is from malloc. */
#pragma once

#include "detect/job_verdict.h"

/* Who is where, as a clause without a full stop. NULL if there is nothing to say: the whole job was seen, and
 * none of it communicates just now. */
char *job_message(struct catalog *catalog, const struct job_verdict *verdict);
/* What follows from that, in whole sentences. */
char *job_hint(struct catalog *catalog, const struct job_verdict *verdict);
/* "rank 5, on node3," or "ranks 0-4, 6 and 7". */
char *rank_group_name(const struct catalog *catalog, const struct rank_group *group);
/* The JSON report's name for it. */
const char *job_state_name(enum job_state state);
