/* Finds out whether a file can ask an allocator for its size classes, with a function such as nallocx. A
 * program that knows a size class may use all the room of any block in it. These functions get no probes:
 * allocators call them too, and the program may have done so before an attach.
 *
 * Both functions add to the binary's `size_class_imports`. */
#pragma once

#include "binary/survey.h"

/* To be called for each symbol that the file imports. */
void size_class_users_note_import(struct survey *survey, const char *name);
/* To be called after that, and once the file's own allocators are known. It looks for the names that the file
 * may pass to dlsym. */
void size_class_users_search_constants(struct survey *survey);
