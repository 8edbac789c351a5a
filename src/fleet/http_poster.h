/* The child process that does the HTTP for a sender (fleet/sender.h). It is this program again, started with
 * HTTP_POSTER_ARGUMENT and an option's name, and with a socket for its standard input.
 *
 * Each message to it is a size together with the descriptor of a file that has so many bytes. The first has
 * the URL, and each later one a body to post. It answers each with a bool: whether the URL is good, or
 * whether the receiver has taken the body. */
#pragma once

#define HTTP_POSTER_NAME "heapwarden-http"
#define HTTP_POSTER_ARGUMENT "--as-http-poster"

/* The agent's options that have a poster. */
#define HTTP_POSTER_OTLP "--otlp"
#define HTTP_POSTER_WEBHOOK "--webhook"

/* Gives up its capabilities, then posts until the socket closes. Returns the exit status. */
int http_poster_main(const char *option);
