/* Probe definitions in tracefs. They are global to the host and outlive their maker, though they do nothing
 * unless a perf event opens them.
 *
 * A definition is a line in the file `uprobe_events`. It adds a site to an *event*, which belongs to a
 * *group*. Each of our groups has a name of its own, and at most one event of each kind. A process *claims* a
 * group to say that it will remove it. A claim ends with its process, so a group without one has been
 * *abandoned*.
 *
 * `tracefs` is always a descriptor of the mount, from tracefs_open(). */
#pragma once

#include "base/memory.h"

#define TRACEFS_GROUP_SIZE 48

enum probe_kind {
    PROBE_ENTRY,  /* a uprobe, on any instruction */
    PROBE_RETURN, /* a return probe */
    PROBE_KINDS,
};

/* Opens a mount that nobody else sees, or failing that the host's. Returns -1 if neither can be had. */
int tracefs_open(void);
/* Makes up the name for a group that is about to be defined. The name says when that was. */
void tracefs_new_group(char group[TRACEFS_GROUP_SIZE]);
/* Adds a site in the open `file` to an event, which is created with its first. On failure it sets errno. */
bool tracefs_define(int tracefs, const char *group, enum probe_kind kind, int file, uint64_t offset);
/* Returns the event's id for perf_event_open(), or -1 if there is no such event. */
int tracefs_event_id(int tracefs, const char *group, enum probe_kind kind);
/* Removes an event. That can crash the kernel if the event is in use, so only removal.c may call this. */
void tracefs_remove_unused(int tracefs, const char *group, enum probe_kind kind);

/* Opens `uprobe_events`, or returns -1. This is the `claims` below, and they last until it is closed. */
int tracefs_open_definitions(int tracefs);
/* Only the one that has claimed a group may open it to remove it. Returns false if another has. */
bool tracefs_claim(int claims, const char *group);
/* Claims the abandoned groups of any tracer, and returns their names. The caller frees them. */
string_vec tracefs_claim_abandoned(int tracefs, int claims);
