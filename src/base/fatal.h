/* Ends the tool when it cannot go on. This allocates nothing, so it works when memory has run out. */
#pragma once

/* Sets the exit status that fatal() uses, since commands differ in which one means "the tool failed". */
void fatal_set_status(int status);
/* Prints the message as an error, and exits at once without any cleanup. */
_Noreturn void fatal(const char *message);
