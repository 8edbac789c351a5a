/* Each file here is a libFuzzer target for something that we parse ourselves. */
#pragma once

#include "base/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
