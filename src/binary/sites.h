/* Choosing the instructions to probe. A probe on one that the kernel emulates takes one trap. Any other is
 * single-stepped, which costs about ten times as much. */
#pragma once

#include "binary/wanted_probe.h"

/* Fills binary->sites. Of several names for one address the first counts. */
void binary_place_probes(struct binary *binary, const wanted_vec *wanted, struct probe_policy policy);
/* For a declared function, unless it has a probe already. */
void binary_place_pool_probe(struct binary *binary, const struct wanted_probe *probe);
