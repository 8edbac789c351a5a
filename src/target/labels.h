/* Where a process belongs, as far as this host can tell: its container, its pod, its systemd unit and its
 * rank in a parallel job.
 *
 * A *label* is a string "name=value". The names are container, container_name, pod, pod_name, namespace, unit
 * and rank. A process can choose some of the values, so they are not to be trusted. The caller frees each
 * vector that is returned, and its strings. */
#pragma once

#include "base/memory.h"

string_vec labels_read(uint32_t pid);
/* The same from the text of /proc/PID/cgroup, which this overwrites, and the `size` bytes of
 * /proc/PID/environ. Either may be NULL. */
string_vec labels_parse(char *cgroups, const char *environment, size_t size);
/* Returns the value of a label, or "" if there is none. */
const char *labels_find(const string_vec *labels, const char *name);
/* Lists a container's first processes: those whose parent is outside it. `id` may be just the start of its
 * id, so `count` gets the number of containers that match. */
u32_vec processes_of_container(const char *id, size_t *count);
