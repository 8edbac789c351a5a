/* Names and phrases for the things that several sentences mention: variables, initializers and waits. */
#pragma once

#include "detect/facts.h"

/* The name of a variable (see detect/facts.h), or NULL if it is 0 or has no symbol. It belongs to the
 * catalog. */
const char *variable_name(struct catalog *catalog, uint32_t variable);
/* "the once routine of `ready` in load_driver". From malloc. */
char *initializer_phrase(struct catalog *catalog, const struct initializer_facts *initializer);
/* "waits for a mutex (`table_lock`) held by thread 12". `links` is the list that the thread's `first_link`
 * refers to, and `lock_variable` may be 0. From malloc. */
char *wait_phrase(struct catalog *catalog, const struct thread_view *thread, const event_vec *links,
                  uint32_t lock_variable);
