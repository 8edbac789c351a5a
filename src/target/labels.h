/* Where a process belongs, as far as this host can tell: its container, pod, systemd unit and rank. */
#pragma once

#include "base/memory.h"

/* Each is "name=value". */
string_vec labels_read(uint32_t pid);
