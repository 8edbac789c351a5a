/* The agent's read-only HTTP routes. It has no thread: requests are served in server_run(). */
#pragma once

#include <stdio.h>

#include "base/memory.h"

struct route {
    const char *path;
    const char *content_type;
    bool shows_stacks; /* so that beyond loopback it needs the token */
    void (*write)(void *context, FILE *out);
};

struct server;

/* `address` is PORT, IPV4:PORT or [IPV6]:PORT. `token_file` may be NULL. `routes` ends with a NULL path and
 * must outlive the server. Logs a failure. */
struct server *server_open(const char *address, const char *token_file, const struct route *routes,
                           void *context);
/* All of that but the port being free. */
bool server_check_settings(const char *address, const char *token_file);
void server_close(struct server *server);
void server_run(struct server *server);
