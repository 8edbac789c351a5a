/* HEAPWARDEN_WITHOUT=name,name turns features off and HEAPWARDEN_WITH on, so that each failure and workaround
 * can be tested. */
#pragma once

#include "base/memory.h"

bool feature_is_disabled(const char *name);
bool feature_is_forced(const char *name);
