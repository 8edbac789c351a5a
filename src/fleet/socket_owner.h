/* Which user is at the other end of a TCP connection within this host. TCP has no SO_PEERCRED, so the kernel
 * is asked through sock_diag. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Gives the user who created the socket at the far end of `connection`. Returns false if no process in our
 * network namespace has that socket open. */
bool socket_owner_of_peer(int connection, uid_t *owner);
