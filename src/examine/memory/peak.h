/* The kernel's record of the largest resident size that a live process has had. */
#pragma once

#include "model/footprint.h"

/* Appends a FIGURE_PEAK to a survey's figures, unless there are none or the process has gone. */
void peak_add_figure(event_vec *figures, uint32_t pid);
