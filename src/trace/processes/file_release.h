/* Letting go of programs and libraries that no traced process uses any more.
 *
 * Some idle files are kept, because a build or a test suite keeps coming back to the same programs. One that
 * is not on our own root file system is kept only briefly, because it keeps its file system active after that
 * has been unmounted (see base/mounts.h). */
#pragma once

#include "trace/tracer.h"

/* Cheap unless it is time to look. To be called often. */
void tracer_release_files(struct tracer *tracer);
