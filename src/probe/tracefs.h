/* Probe definitions in tracefs. They are global to the host and outlive their maker, though they do nothing
 * unless a perf event opens them. */
#pragma once

#include "base/memory.h"

#define TRACEFS_GROUP_SIZE 48

/* A mount that nobody else sees, or failing that the host's; -1 if neither can be had. */
int tracefs_open(void);
/* A name for definitions that are about to be made. It says when that was. */
void tracefs_new_group(char group[TRACEFS_GROUP_SIZE]);
/* Adds a site to an event, which is created with its first. */
bool tracefs_define(int tracefs, const char *group, bool on_return, int file, uint64_t offset);
/* For perf_event_open; -1 if there is no such event. */
int tracefs_event_id(int tracefs, const char *group, bool on_return);
/* Returns false while an event of the group is still open. */
bool tracefs_remove(int tracefs, const char *group);
/* Removes what tracers that were killed have left behind. */
void tracefs_sweep(int tracefs);
