/* The words about what holds a process's memory, for the text and the JSON reports. The caller frees each
 * result that is not a constant. */
#pragma once

#include "model/catalog.h"
#include "model/holder_list.h"

/* Names a holder and says what it is, such as "`__main__.history`, a list of 512 Tensor objects". */
char *holder_title(const struct catalog *catalog, const struct memory_holder *holder);
/* The same as a sentence, with what it keeps and by how much that has grown. */
char *holder_sentence(const struct catalog *catalog, const struct memory_holder *holder);
/* Such as "290 MiB in 512 Tensor, 2 MiB in 512 dict". Returns NULL if no content is worth a mention. */
char *holder_contents(const struct catalog *catalog, const struct memory_holder *holder);
/* Returns a constant. */
const char *holder_remedy(const struct catalog *catalog, const struct memory_holder *holder);
