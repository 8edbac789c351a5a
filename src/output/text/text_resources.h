/* The sections of the memory report on shared files, descriptors and threads (model/resources.h). Each is
 * shown only for a process in which they are many, or have piled up. */
#pragma once

#include "output/text/text_report.h"

/* Each section ends with an empty line. */
void text_put_resources(const struct text_report *report, const struct model *model);
