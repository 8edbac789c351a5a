/* The courier's child. On stdin it gets a size with a file, first for the URL and then for each body, and it
 * answers each with a bool. */
#pragma once

#define HTTP_POSTER_NAME "heapwarden-http"
#define HTTP_POSTER_ARGUMENT "--as-http-poster"

/* `kind` is the agent's option. */
int http_poster_main(const char *kind);
