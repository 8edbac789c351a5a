/* Two environment variables override what the host can do, so that each failure and workaround can be tested.
 * HEAPWARDEN_WITHOUT=name,name turns features off, and HEAPWARDEN_WITH turns them on. A name is that of a
 * feature in features.c, or any other that some code asks about here. */
#pragma once

#include "base/memory.h"

bool feature_is_disabled(const char *name);
bool feature_is_forced(const char *name);
