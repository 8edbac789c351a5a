/* Where a process belongs, as far as this host can tell: its container, pod, systemd unit and rank. */
#pragma once

#include "base/memory.h"

/* Each is "name=value". */
string_vec labels_read(uint32_t pid);
/* From the text of /proc/PID/cgroup, which it cuts up, and that of /proc/PID/environ. */
string_vec labels_parse(char *cgroups, const char *environment, size_t size);
/* "" if there is none. */
const char *labels_find(const string_vec *labels, const char *name);
/* The value of a variable in the text of /proc/PID/environ, or NULL. */
const char *environment_find(const char *environment, size_t size, const char *name);
/* The container's first processes: those whose parent is outside it. `count` is how many containers have an
 * id that starts so. */
u32_vec processes_of_container(const char *id, size_t *count);
