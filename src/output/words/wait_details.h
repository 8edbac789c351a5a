/* The words for a thread's details (model/thread_details.h), which follow those for its kind of wait. */
#pragma once

#include "model/thread_details.h"

/* Each appends to a phrase from malloc, and adds nothing for a thread that lacks the details. */

/* ", read, on /data/x (mount /data, nfs4, from server:/export)" */
void append_file_details(char **phrase, const struct catalog *catalog, const struct thread_view *thread,
                         const event_vec *links);
/* " (TCP from 10.0.0.1:41000 to 10.0.0.2:5432, 64 KiB unacknowledged)" */
void append_socket_details(char **phrase, const struct catalog *catalog, const struct thread_view *thread,
                           const event_vec *links);
/* ", and uses 98% of a processor; it stays at spin.py:7 in wait_for_flag" */
void append_busy_details(char **phrase, struct catalog *catalog, const struct thread_view *thread,
                         const event_vec *links);
