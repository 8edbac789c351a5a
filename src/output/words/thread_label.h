/* How a sentence tells one thread from another. */
#pragma once

#include "model/model.h"

/* Its id, and the name that Python has for it, as in `12 "loader"`. The result belongs to the catalog. */
const char *thread_label(struct catalog *catalog, const struct thread_view *thread);
