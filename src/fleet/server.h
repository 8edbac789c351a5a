/* The agent's HTTP server, whose routes are all read-only. It has no thread: requests are served in
 * server_run().
 *
 * Stacks, and the damaged bytes in a finding, can show any user's data. So a route that has them answers only
 * a client that sends the bearer token, or one on loopback that runs as root or as the agent's own user. */
#pragma once

#include <stdio.h>

#include "base/memory.h"

struct route {
    const char *path;
    const char *content_type;
    bool shows_stacks;
    /* Writes the body of the answer. `context` is that of server_open(). */
    void (*write)(void *context, FILE *out);
};

struct server;

/* `address` is PORT, IPV4:PORT or [IPV6]:PORT. `token_file` may be NULL. `routes` ends with a NULL path and
 * must outlive the server. Logs a failure, and then returns NULL. */
struct server *server_open(const char *address, const char *token_file, const struct route *routes,
                           void *context);
/* Checks what server_open() would, except that the port is free. Logs what is wrong. */
bool server_check_settings(const char *address, const char *token_file);
/* Accepts NULL. */
void server_close(struct server *server);
/* Serves the requests that have arrived, and never waits. Accepts NULL. */
void server_run(struct server *server);
