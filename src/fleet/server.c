#include "fleet/server.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "fleet/socket_owner.h"

#define MAX_CONNECTIONS 32U
#define IDLE_SECONDS 10U
#define DEFAULT_HOST "127.0.0.1"
/* libmicrohttpd takes a round each to accept a connection, to read the request and to write the answer. */
#define ROUNDS_PER_REQUEST 3

struct server {
    struct MHD_Daemon *daemon;
    const struct route *routes;
    void *context;
    char *authorization; /* the value of the header that has the token, or NULL if there is no token */
};

static bool is_loopback(const struct sockaddr *peer)
{
    if (peer->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)peer)->sin6_addr);
    uint32_t address = ntohl(((const struct sockaddr_in *)peer)->sin_addr.s_addr);
    return address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* The time that this takes does not depend on where the two differ. */
static bool is_same_secret(const char *given, const char *expected)
{
    size_t expected_length = strlen(expected), given_length = strlen(given);
    size_t difference = expected_length ^ given_length;
    for (size_t i = 0; i < expected_length; i++)
        difference |= (size_t)(expected[i] ^ given[MIN(i, given_length)]);
    return difference == 0;
}

static bool has_token(const struct server *server, struct MHD_Connection *connection)
{
    const char *given =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    return given && server->authorization && is_same_secret(given, server->authorization);
}

/* A client on another address may be a container engine's proxy, which runs as root on behalf of anybody. */
static bool is_trusted_local_user(struct MHD_Connection *connection)
{
    if (!is_loopback(MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr))
        return false;
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    uid_t user;
    return socket_owner_of_peer(socket, &user) && (user == 0 || user == geteuid());
}

static const struct route *find_route(const struct server *server, const char *path)
{
    for (const struct route *route = server->routes; route->path; route++)
        if (!strcmp(route->path, path))
            return route;
    return NULL;
}

static unsigned choose_status(const struct server *server, struct MHD_Connection *connection,
                              const struct route *route, const char *method)
{
    if (!route)
        return MHD_HTTP_NOT_FOUND;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    if (route->shows_stacks && !has_token(server, connection) && !is_trusted_local_user(connection))
        return MHD_HTTP_UNAUTHORIZED;
    return MHD_HTTP_OK;
}

static void put_refusal(FILE *out, unsigned status)
{
    fputs(MHD_get_reason_phrase_for(status), out);
    if (status == MHD_HTTP_UNAUTHORIZED)
        fputs(": ask as root on loopback, or send the bearer token of --token-file", out);
    fputc('\n', out);
}

/* Takes the body, which is from malloc. */
static enum MHD_Result send_response(struct MHD_Connection *connection, unsigned status,
                                     const char *content_type, char *body, size_t size)
{
    struct MHD_Response *response = MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result answer_request(void *context, struct MHD_Connection *connection, const char *url,
                                      const char *method, const char *version, const char *upload,
                                      size_t *upload_size, void **request)
{
    (void)version, (void)upload, (void)upload_size, (void)request;
    const struct server *server = context;
    const struct route *route = find_route(server, url);
    unsigned status = choose_status(server, connection, route, method);

    char *body;
    size_t size;
    FILE *out = open_memstream(&body, &size);
    if (!out)
        return MHD_NO;
    const char *content_type = "text/plain";
    if (status == MHD_HTTP_OK) {
        content_type = route->content_type;
        route->write(server->context, out);
    } else {
        put_refusal(out, status);
    }
    fclose(out);
    return send_response(connection, status, content_type, body, size);
}

static char *take_token_line(void *context, char *line, size_t number)
{
    (void)number;
    struct server *server = context;
    if (server->authorization)
        return must_copy("a token file has one line");
    server->authorization = must_format("Bearer %s", line);
    return NULL;
}

static bool read_token(struct server *server, const char *token_file)
{
    if (!file_read_lines(token_file, take_token_line, server))
        return false;
    if (!server->authorization)
        log_error("%s has no token; write one long random line to it", token_file);
    return server->authorization != NULL;
}

/* What stands before the port, without the brackets of an IPv6 address. From malloc. */
static char *host_of(const char *address)
{
    const char *start = address, *end = strrchr(address, ':');
    if (!end)
        return must_copy(DEFAULT_HOST);
    if (*address == '[') {
        start++;
        end--;
    }
    if (end <= start)
        return must_copy(DEFAULT_HOST);
    return must_format("%.*s", (int)(end - start), start);
}

/* The result is for freeaddrinfo(). Logs a failure, and then returns NULL. */
static struct addrinfo *parse_address(const char *address)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    char *host = host_of(address);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    long port_number;
    if (!text_parse_integer(port, 1, UINT16_MAX, &port_number) || getaddrinfo(host, port, &hints, &found))
        log_error("cannot listen on `%s`; give --listen a port, or a numeric address and a port, such as "
                  "0.0.0.0:9464",
                  address);
    free(host);
    return found;
}

/* Puts the token into the server, and returns the address as parse_address() does. */
static struct addrinfo *read_settings(struct server *server, const char *address, const char *token_file)
{
    if (token_file && !read_token(server, token_file))
        return NULL;
    return parse_address(address);
}

bool server_check_settings(const char *address, const char *token_file)
{
    struct server server = {0};
    struct addrinfo *where = read_settings(&server, address, token_file);
    free(server.authorization);
    if (!where)
        return false;
    freeaddrinfo(where);
    return true;
}

static struct MHD_Daemon *start_daemon(struct server *server, const struct addrinfo *where)
{
    unsigned flags = MHD_USE_EPOLL;
    if (where->ai_family == AF_INET6)
        flags |= MHD_USE_IPv6;
    return MHD_start_daemon(flags, 0, NULL, NULL, answer_request, server, MHD_OPTION_SOCK_ADDR,
                            where->ai_addr, MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
                            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
}

struct server *server_open(const char *address, const char *token_file, const struct route *routes,
                           void *context)
{
    struct server *server = must_alloc(sizeof(*server));
    *server = (struct server){.routes = routes, .context = context};
    struct addrinfo *where = read_settings(server, address, token_file);
    if (where) {
        server->daemon = start_daemon(server, where);
        if (!server->daemon)
            log_error("cannot listen on %s: %s; choose another address or port", address, strerror(errno));
        freeaddrinfo(where);
    }
    if (!server->daemon) {
        server_close(server);
        return NULL;
    }
    return server;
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
    if (!server)
        return;
    for (int round = 0; round < ROUNDS_PER_REQUEST; round++)
        MHD_run(server->daemon);
}
