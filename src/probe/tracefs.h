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
/* See removal.h. */
void tracefs_remove_unused(int tracefs, const char *group, bool on_return);
/* For `claims` below. They end with the descriptor. */
int tracefs_open_definitions(int tracefs);
/* Only the one that has claimed a group may open it to remove it. Fails if another has. */
bool tracefs_claim(int claims, const char *group);
/* Claims and lists the groups of any tracer that are neither claimed nor new. */
string_vec tracefs_claim_abandoned(int tracefs, int claims);
