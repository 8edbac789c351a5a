/* C++ and Rust names as people write them. */
#pragma once

/* From malloc. */
char *demangle(const char *name);
