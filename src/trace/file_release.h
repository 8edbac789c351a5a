/* Which files to let go of. An open file costs a descriptor, and keeps a deleted one on the disk. */
#pragma once

#include "trace/tracer.h"

/* Closes files that no process uses any more, if that is due. */
void tracer_release_files(struct tracer *tracer);
