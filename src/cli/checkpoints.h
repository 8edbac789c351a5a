/* `attach --checkpoints`: the tracer's side of the pytest plugin, which is in python/.
 *
 * The tracer runs behind its target. So to learn what a test has done, the plugin asks for a *checkpoint*,
 * which is answered once everything from before the question has been analysed. Questions are lines on stdin:
 *
 *   check PID   only catch up
 *   leaks PID   also search every process for lost blocks, now and not at its exit
 *
 * The session ends with stdin. stdout has JSON Lines of these types:
 *
 *   occurrence  at once, for each finding and process, once between two checkpoints. It has the `finding`,
 * its `text` as lines, the `cause` stack, whether it was `found_by_chance`, and in `family` the process and
 * its ancestors. checkpoint  whether that PID is `traced`, and whether it has been `searched` for leaks
 *   summary     the last line, as in --json
 *
 * Checkpoints have the summary's `lost` and `blind_spots` too. The plugin and the program are released
 * together, so none of this is an interface for others. */
#pragma once

#include "cli/session.h"

/* Serves until stdin ends or a signal comes, and finishes the session. Returns the exit status. */
int checkpoints_serve(struct session *session);
