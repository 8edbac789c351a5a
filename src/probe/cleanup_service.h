/* What runs in the cleanup helper's own process. See cleanup_helper.h. */
#pragma once

/* For the child of a fork. It closes every other descriptor, serves requests until the socket closes, removes
 * all that it was given, and exits. */
_Noreturn void cleanup_serve(int socket, int tracefs);
