/* Turns the mangled symbols of C++ and Rust into the names that people write. */
#pragma once

#include <stdbool.h>

/* Whether it starts as C++'s mangled names do, or as Rust's of either scheme. */
bool name_is_mangled(const char *name);
/* From malloc, and cut short if it is very long. A symbol version, from the `@` on, is dropped. A name that
 * is not mangled, or wrongly, is otherwise returned as it is. */
char *demangle(const char *name);
/* The same for the name in a std::type_info, such as `St12out_of_range`. */
char *demangle_type(const char *name);
