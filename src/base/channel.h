/* Messages between our own processes, over a Unix stream socket. A message is a number of bytes that both
 * sides know, and may carry one descriptor. Both functions return false and set errno on failure. */
#pragma once

#include "base/memory.h"

#define NO_DEADLINE UINT64_MAX

/* Sends all of the bytes, and with them a copy of `fd` unless that is -1. The caller keeps `fd`. */
bool channel_send(int socket, const void *bytes, size_t size, int fd);
/* Waits for exactly `size` bytes. It fails with ETIMEDOUT at the deadline, which goes by clock_now(), and
 * with EPIPE if the other side has closed. `*fd` gets the descriptor that came, which the caller closes, or
 * -1. If `fd` is NULL, a descriptor is dropped. */
bool channel_receive(int socket, void *bytes, size_t size, int *fd, uint64_t deadline);
