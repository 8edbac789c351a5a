#include "fleet/http_poster.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"

#define REQUEST_TIMEOUT_SECONDS 10L
#define FIRST_BACKOFF SECOND
#define LONGEST_BACKOFF (30 * SECOND)
/* After this a body is given up on. */
#define LONGEST_DELIVERY (300 * SECOND)

enum http_status {
    HTTP_FIRST_SUCCESS = 200,
    HTTP_LAST_SUCCESS = 299,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_BAD_GATEWAY = 502,
    HTTP_SERVICE_UNAVAILABLE = 503,
    HTTP_GATEWAY_TIMEOUT = 504,
};

/* libcurl is loaded only here, since linking its thirty libraries would slow the start of every command. The
 * struct has a pointer for each function in this list, so curl.easy_init() calls curl_easy_init(). */
// clang-format off
#define CURL_FUNCTIONS(X) \
    X(easy_init) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) X(easy_unescape) \
    X(slist_append) X(url) X(url_get) X(url_set)
// clang-format on

static struct {
#define DECLARE(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(DECLARE)
} curl;

struct poster {
    const char *option;
    CURL *request;
    bool is_failing; /* the last attempt has failed, so the log has said why already */
};

/* How one HTTP request went. */
struct attempt {
    CURLcode error; /* CURLE_OK if the receiver has answered */
    long status;
    curl_off_t retry_after_seconds; /* 0 without that header */
};

static bool load_curl(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    if (!library)
        return false;
#define LOAD(name)                                                                                           \
    curl.name = dlsym(library, "curl_" #name);                                                               \
    if (!curl.name)                                                                                          \
        return false;
    CURL_FUNCTIONS(LOAD)
    return true;
}

/* Returns the bytes, from malloc and with a NUL behind them, or NULL once the agent has closed the socket. */
static char *receive_message(size_t *size)
{
    int file = -1;
    char *bytes = NULL;
    if (channel_receive(STDIN_FILENO, size, sizeof(*size), &file, NO_DEADLINE)) {
        bytes = must_alloc(*size + 1);
        if (!file_read_at(file, bytes, *size, 0))
            _exit(1);
    }
    file_close(file);
    return bytes;
}

static bool send_answer(bool answer)
{
    return channel_send(STDIN_FILENO, &answer, sizeof(answer), -1);
}

/* Without this, libcurl would write each response to stdout. */
static size_t discard_response(char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes, (void)context;
    return size * count;
}

/* Returns false unless it is an http or https URL. What libcurl allocates here lasts as long as
 * the process. */
static bool set_url(CURL *request, const char *text, bool is_otlp)
{
    CURLU *url = curl.url();
    char *scheme = NULL, *path = NULL;
    if (curl.url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK)
        return false;
    if (curl.url_get(url, CURLUPART_SCHEME, &scheme, 0) != CURLUE_OK || !text_starts_with(scheme, "http"))
        return false;
    if (curl.url_get(url, CURLUPART_PATH, &path, 0) != CURLUE_OK)
        return false;
    if (is_otlp && !strcmp(path, "/"))
        curl.url_set(url, CURLUPART_PATH, "/v1/logs", 0);
    return curl.easy_setopt(request, CURLOPT_CURLU, url) == CURLE_OK;
}

/* OpenTelemetry's own variable has name=value pairs, with commas between them and percent signs
 * for escapes. */
static struct curl_slist *add_otlp_headers(CURL *request, struct curl_slist *headers)
{
    char *pairs = getenv("OTEL_EXPORTER_OTLP_HEADERS");
    for (char *pair; (pair = strsep(&pairs, ","));) {
        char *equals = strchr(pair, '=');
        if (!equals)
            continue;
        *equals = '\0';
        const char *value = curl.easy_unescape(request, text_trim(equals + 1), 0, NULL);
        char *header = must_format("%s: %s", text_trim(pair), value);
        headers = curl.slist_append(headers, header);
        free(header);
    }
    return headers;
}

static struct curl_slist *list_headers(CURL *request, bool is_otlp)
{
    struct curl_slist *headers;
    if (is_otlp)
        headers = add_otlp_headers(request, curl.slist_append(NULL, "Content-Type: application/x-protobuf"));
    else
        headers = curl.slist_append(NULL, "Content-Type: application/json");
    /* An empty value keeps libcurl from waiting for "100 Continue" before a large body. */
    return curl.slist_append(headers, "Expect:");
}

/* All of the request but its body. Logs a failure, and then returns NULL. */
static CURL *prepare_request(const char *option, const char *url)
{
    bool is_otlp = !strcmp(option, HTTP_POSTER_OTLP);
    CURL *request = load_curl() ? curl.easy_init() : NULL;
    if (!request) {
        log_error(
            "%s needs libcurl, which the static build cannot load; install libcurl4, and use another build",
            option);
        return NULL;
    }
    if (!set_url(request, url, is_otlp)) {
        log_error("%s needs an http or https URL, such as http://127.0.0.1:4318", option);
        return NULL;
    }
    curl.easy_setopt(request, CURLOPT_HTTPHEADER, list_headers(request, is_otlp));
    curl.easy_setopt(request, CURLOPT_USERAGENT, "heapwarden/" HEAPWARDEN_VERSION);
    curl.easy_setopt(request, CURLOPT_TIMEOUT, REQUEST_TIMEOUT_SECONDS);
    curl.easy_setopt(request, CURLOPT_WRITEFUNCTION, discard_response);
    return request;
}

static struct attempt post_once(CURL *request)
{
    struct attempt attempt = {.error = curl.easy_perform(request)};
    curl.easy_getinfo(request, CURLINFO_RESPONSE_CODE, &attempt.status);
    curl.easy_getinfo(request, CURLINFO_RETRY_AFTER, &attempt.retry_after_seconds);
    return attempt;
}

static bool is_success(const struct attempt *attempt)
{
    return attempt->error == CURLE_OK && attempt->status >= HTTP_FIRST_SUCCESS &&
           attempt->status <= HTTP_LAST_SUCCESS;
}

/* The OTLP specification names these. */
static bool is_worth_retrying(const struct attempt *attempt)
{
    if (attempt->error != CURLE_OK)
        return true;
    switch (attempt->status) {
    case HTTP_TOO_MANY_REQUESTS:
    case HTTP_BAD_GATEWAY:
    case HTTP_SERVICE_UNAVAILABLE:
    case HTTP_GATEWAY_TIMEOUT:
        return true;
    default:
        return false;
    }
}

/* What the receiver asks for, or else a random time around the backoff, so that many agents do not retry in
 * step. */
static uint64_t time_until_retry(const struct attempt *attempt, uint64_t backoff)
{
    if (attempt->retry_after_seconds > 0)
        return MIN((uint64_t)attempt->retry_after_seconds, LONGEST_DELIVERY / SECOND) * SECOND;
    uint64_t jitter = hash_word(clock_now()) % backoff;
    return backoff / 2 + jitter;
}

/* Of failures in a row, only the first is logged. */
static void note_failure(struct poster *poster, const struct attempt *attempt)
{
    if (poster->is_failing)
        return;
    poster->is_failing = true;
    if (attempt->error != CURLE_OK)
        log_note("%s cannot send: %s", poster->option, curl.easy_strerror(attempt->error));
    else
        log_note("%s cannot send: the receiver answers with status %ld", poster->option, attempt->status);
}

/* Posts with exponential backoff. Returns whether the receiver has taken the body. */
static bool deliver(struct poster *poster, const char *body, size_t size)
{
    curl.easy_setopt(poster->request, CURLOPT_POSTFIELDSIZE, (long)size);
    curl.easy_setopt(poster->request, CURLOPT_POSTFIELDS, body);
    uint64_t deadline = clock_now() + LONGEST_DELIVERY;
    for (uint64_t backoff = FIRST_BACKOFF;; backoff = MIN(2 * backoff, LONGEST_BACKOFF)) {
        struct attempt attempt = post_once(poster->request);
        if (is_success(&attempt)) {
            poster->is_failing = false;
            return true;
        }
        note_failure(poster, &attempt);
        uint64_t wait = time_until_retry(&attempt, backoff);
        if (!is_worth_retrying(&attempt) || clock_now() + wait > deadline)
            return false;
        clock_sleep(wait);
    }
}

/* This process parses what comes from the network, and needs none of the agent's privileges. */
static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(SYS_capset, &header, none);
}

int http_poster_main(const char *option)
{
    prctl(PR_SET_NAME, HTTP_POSTER_NAME);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    drop_capabilities();

    size_t size;
    char *url = receive_message(&size);
    struct poster poster = {.option = option, .request = url ? prepare_request(option, url) : NULL};
    free(url);
    bool is_ready = poster.request != NULL;
    if (!send_answer(is_ready) || !is_ready)
        return 1;

    for (char *body; (body = receive_message(&size));) {
        send_answer(deliver(&poster, body, size));
        free(body);
    }
    return 0;
}
