#include "fleet/server.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_CONNECTIONS 32U
#define IDLE_SECONDS 10U

struct server {
    struct MHD_Daemon *daemon;
    const struct route *routes;
    void *context;
    char *authorization; /* the header that we expect, or NULL */
};

static bool is_loopback(const struct sockaddr *peer)
{
    if (peer->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)peer)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)peer)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* In a time that does not depend on where they differ. */
static bool is_same_secret(const char *given, const char *expected)
{
    size_t length = strlen(expected), given_length = strlen(given), difference = length ^ given_length;
    for (size_t i = 0; i < length; i++)
        difference |= (size_t)(expected[i] ^ given[MIN(i, given_length)]);
    return !difference;
}

static bool may_see_stacks(const struct server *server, struct MHD_Connection *connection)
{
    const char *given =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    return is_loopback(
               MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr) ||
           (given && server->authorization && is_same_secret(given, server->authorization));
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    const struct server *server = context;
    const struct route *route = server->routes;
    char *body;
    size_t size;
    (void)version, (void)upload, (void)upload_size, (void)request;
    FILE *out = open_memstream(&body, &size);
    if (!out)
        return MHD_NO;
    while (route->path && strcmp(route->path, url) != 0)
        route++;

    unsigned status = MHD_HTTP_OK;
    if (!route->path)
        status = MHD_HTTP_NOT_FOUND;
    else if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        status = MHD_HTTP_METHOD_NOT_ALLOWED;
    else if (route->shows_stacks && !may_see_stacks(server, connection))
        status = MHD_HTTP_UNAUTHORIZED;
    if (status == MHD_HTTP_OK)
        route->write(server->context, out);
    else
        fprintf(out, "%s%s\n", MHD_get_reason_phrase_for(status),
                status == MHD_HTTP_UNAUTHORIZED ? ": send the bearer token of --token-file" : "");
    fclose(out);

    struct MHD_Response *response = MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            status == MHD_HTTP_OK ? route->content_type : "text/plain");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static char *take_token(void *context, char *line, size_t number)
{
    (void)number;
    struct server *server = context;
    if (server->authorization)
        return must_copy("a token file has one line");
    server->authorization = must_format("Bearer %s", line);
    return NULL;
}

static struct addrinfo *parse_address(const char *address)
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    int bracket = *address == '[';
    char *host = colon && colon - address > 2 * bracket
                     ? must_format("%.*s", (int)(colon - address) - 2 * bracket, address + bracket)
                     : must_copy("127.0.0.1");
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM},
                    *found = NULL;
    long number;
    if (!text_parse_integer(port, 1, UINT16_MAX, &number) || getaddrinfo(host, port, &hints, &found))
        log_error("cannot listen on `%s`; give --listen a port, or a numeric address and a port, such as "
                  "0.0.0.0:9464",
                  address);
    free(host);
    return found;
}

static struct addrinfo *read_settings(struct server *server, const char *address, const char *token_file)
{
    if (token_file && !file_read_lines(token_file, take_token, server))
        return NULL;
    if (!token_file || server->authorization)
        return parse_address(address);
    log_error("%s has no token; write one long random line to it", token_file);
    return NULL;
}

bool server_check_settings(const char *address, const char *token_file)
{
    struct server server = {0};
    struct addrinfo *where = read_settings(&server, address, token_file);
    bool ok = where;
    if (ok)
        freeaddrinfo(where);
    free(server.authorization);
    return ok;
}

struct server *server_open(const char *address, const char *token_file, const struct route *routes,
                           void *context)
{
    struct server *server = must_alloc(sizeof(*server));
    *server = (struct server){.routes = routes, .context = context};
    struct addrinfo *where = read_settings(server, address, token_file);
    if (where) {
        server->daemon = MHD_start_daemon(MHD_USE_EPOLL | (where->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0),
                                          0, NULL, NULL, answer, server, MHD_OPTION_SOCK_ADDR, where->ai_addr,
                                          MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
                                          MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
        if (!server->daemon)
            log_error("cannot listen on %s: %s; choose another address or port", address, strerror(errno));
        freeaddrinfo(where);
    }
    if (server->daemon)
        return server;
    server_close(server);
    return NULL;
}

void server_close(struct server *server)
{
    if (!server)
        return;
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    free(server->authorization);
    free(server);
}

void server_run(struct server *server)
{
    /* A round each to accept, read and write. */
    for (int round = 0; server && round < 3; round++)
        MHD_run(server->daemon);
}
