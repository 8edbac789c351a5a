/* The activity that closes the programs and libraries which no tracee uses any more.
 *
 * Some idle files are kept, because a build or a test suite keeps coming back to the same programs. One that
 * is not on our own root file system is kept only briefly, because it keeps its file system active after that
 * has been unmounted (see base/mounts.h). */
#pragma once

#include "trace/tracer.h"

void file_release_add(struct tracer *tracer);
