/* The process in which libelf, libdw, capstone and the demangler read a target's files. It is this program
 * again, started with PARSE_HELPER_ARGUMENT and a socket for its standard input. */
#pragma once

#define PARSE_HELPER_NAME "heapwarden-read"
#define PARSE_HELPER_ARGUMENT "--as-parser"

/* Gives up every privilege, then answers until the socket closes. Returns the exit status. */
int parse_helper_main(void);
