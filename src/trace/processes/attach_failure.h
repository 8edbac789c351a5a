/* For the `attach` hooks: saying why a system call has failed, in words that fit "cannot attach to PID: ". */
#pragma once

#include <errno.h>
#include <string.h>

#include "trace/activity.h"

#define TOO_FEW_DESCRIPTORS                                                                                  \
    "there are too few file descriptors, of which each thread takes a few; raise `ulimit -n`"

static inline struct attach_failure attach_failure_from_errno(void)
{
    return (struct attach_failure){.reason = errno == EMFILE ? TOO_FEW_DESCRIPTORS : strerror(errno)};
}
