/* Keeps reads of a live process away from files on a mount that does not answer (base/file_systems.h).
 *
 * To read a page that the process does not have, the kernel would ask that file system, and we would wait
 * with it. Such areas are *silent*. They are noted for the whole program whenever a process's areas are
 * listed, because targets are short-lived and most never list them. */
#pragma once

#include "target/target.h"

/* Whether the file that an area of the thread's process maps can be opened and read without waiting. */
bool area_file_answers(uint32_t tid, const struct memory_area *area);
/* Replaces what is known of the process. */
void silent_areas_note(uint32_t pid, uint32_t tid, const struct area_list *list);
/* Whether the address lies in a silent area, in a page that the process does not have. */
bool silent_areas_would_block(uint32_t pid, uint32_t tid, uint64_t address);
