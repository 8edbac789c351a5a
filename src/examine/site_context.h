/* Recognizing probed code by its bytes, wherever it lies.
 *
 * The *context* of a probe site is the few bytes of the file that start at the site. Memory holds that code
 * if it has the same bytes, except that any instruction among them may have a breakpoint on it. */
#pragma once

#include "binary/modules.h"
#include "target/target.h"

#define SITE_CONTEXT_SIZE 16

bool site_context_matches(const struct module_file *file, const struct probe_site *site,
                          const uint8_t code[SITE_CONTEXT_SIZE]);
/* Whether `code` is the site's context with a breakpoint on the site itself. */
bool site_context_has_breakpoint(const struct module_file *file, const struct probe_site *site,
                                 const uint8_t code[SITE_CONTEXT_SIZE]);
/* Whether the address holds one of our breakpoints, or a copy of one. */
bool site_context_is_breakpoint(const struct modules *modules, struct target *target, uint64_t address);

/* Searches the process's own data for copies of the site with its breakpoint, and returns their addresses.
 * It reads only pages that are in memory, and calls `keep_waiting` often. The target must be open for reading
 * much of it: see live_target_open(). */
u64_vec site_context_find_copies(const struct module_file *file, const struct probe_site *site,
                                 struct target *target, void (*keep_waiting)(void *context), void *context);
