/* Whether a running process may have memory on a device, as far as its libraries show. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool process_may_use_device(uint32_t pid);
