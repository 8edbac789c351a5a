/* Ending the tool when it cannot go on. This allocates nothing. */
#pragma once

void fatal_set_status(int status);
_Noreturn void fatal(const char *message);
