/* Bytes, and now and then a descriptor, over a Unix stream socket. */
#pragma once

#include "base/memory.h"

#define NO_DEADLINE UINT64_MAX

/* `fd` may be -1. */
bool channel_send(int socket, const void *bytes, size_t size, int fd);
/* Fails with ETIMEDOUT at the deadline, by clock_now(). `fd` may be NULL, and gets -1 if none came. */
bool channel_receive(int socket, void *bytes, size_t size, int *fd, uint64_t deadline);
