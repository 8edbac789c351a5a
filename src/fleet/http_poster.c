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

#define REQUEST_SECONDS 10L
#define FIRST_PAUSE SECOND
#define LONGEST_PAUSE (30 * SECOND)
#define LONGEST_DELIVERY (300 * SECOND)

/* Loaded here, since linking its thirty libraries would slow the start of every command. */
// clang-format off
#define CURL_FUNCTIONS(X) \
    X(easy_init) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) X(easy_unescape) \
    X(slist_append) X(url) X(url_get) X(url_set)
// clang-format on

static struct {
#define DECLARE(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(DECLARE)
} curl;

static bool load_curl(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool ok = library;
#define LOAD(name) ok = ok && (curl.name = dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(LOAD)
    return ok;
}

static char *receive(size_t *size)
{
    int file = -1;
    char *bytes =
        channel_receive(STDIN_FILENO, size, sizeof(*size), &file, NO_DEADLINE) ? must_alloc(*size + 1) : NULL;
    if (bytes && !file_read_at(file, bytes, *size, 0))
        _exit(1);
    file_close(file);
    return bytes;
}

static bool answer(bool is_good)
{
    return channel_send(STDIN_FILENO, &is_good, sizeof(is_good), -1) && is_good;
}

static size_t discard(char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes, (void)context;
    return size * count;
}

static bool set_url(CURL *request, const char *text, bool is_otlp)
{
    CURLU *url = curl.url();
    char *scheme = NULL, *path = NULL;
    if (curl.url_set(url, CURLUPART_URL, text, 0) || curl.url_get(url, CURLUPART_SCHEME, &scheme, 0) ||
        !text_starts_with(scheme, "http") || curl.url_get(url, CURLUPART_PATH, &path, 0))
        return false;
    if (is_otlp && !strcmp(path, "/"))
        curl.url_set(url, CURLUPART_PATH, "/v1/logs", 0);
    return !curl.easy_setopt(request, CURLOPT_CURLU, url);
}

/* OpenTelemetry's own setting: name=value pairs, with commas between and percent signs for escapes. */
static struct curl_slist *otlp_headers(CURL *request)
{
    struct curl_slist *headers = curl.slist_append(NULL, "Content-Type: application/x-protobuf");
    char *pairs = getenv("OTEL_EXPORTER_OTLP_HEADERS");
    for (char *value; (value = strsep(&pairs, ","));) {
        char *name = strsep(&value, "=");
        char *header = value ? must_format("%s: %s", text_trim(name),
                                           curl.easy_unescape(request, text_trim(value), 0, NULL))
                             : NULL;
        headers = header ? curl.slist_append(headers, header) : headers;
        free(header);
    }
    return headers;
}

static CURL *prepare(const char *kind, const char *url)
{
    bool is_otlp = !strcmp(kind, "--otlp");
    CURL *request = load_curl() ? curl.easy_init() : NULL;
    if (!request) {
        log_error(
            "%s needs libcurl, which the static build cannot load; install libcurl4, and use another build",
            kind);
        return NULL;
    }
    if (!set_url(request, url, is_otlp)) {
        log_error("%s needs an http or https URL, such as http://127.0.0.1:4318", kind);
        return NULL;
    }
    struct curl_slist *headers =
        is_otlp ? otlp_headers(request) : curl.slist_append(NULL, "Content-Type: application/json");
    curl.easy_setopt(request, CURLOPT_HTTPHEADER, curl.slist_append(headers, "Expect:"));
    curl.easy_setopt(request, CURLOPT_USERAGENT, "heapwarden/" HEAPWARDEN_VERSION);
    curl.easy_setopt(request, CURLOPT_TIMEOUT, REQUEST_SECONDS);
    curl.easy_setopt(request, CURLOPT_WRITEFUNCTION, discard);
    return request;
}

/* As OTLP has it: only these answers, or none, are worth another try, after a pause that doubles and is
 * partly random. */
static bool deliver(CURL *request, const char *kind, bool *has_complained)
{
    uint64_t end = clock_now() + LONGEST_DELIVERY;
    for (uint64_t pause = FIRST_PAUSE;; pause = MIN(2 * pause, LONGEST_PAUSE)) {
        long status = 0;
        curl_off_t asked = 0;
        CURLcode result = curl.easy_perform(request);
        curl.easy_getinfo(request, CURLINFO_RESPONSE_CODE, &status);
        curl.easy_getinfo(request, CURLINFO_RETRY_AFTER, &asked);
        bool is_sent = !result && status / 100 == 2;
        if (!is_sent && !*has_complained && result)
            log_note("%s cannot send: %s", kind, curl.easy_strerror(result));
        else if (!is_sent && !*has_complained)
            log_note("%s cannot send: the receiver answers with status %ld", kind, status);
        *has_complained = !is_sent;
        uint64_t wait = asked > 0 ? MIN((uint64_t)asked, LONGEST_DELIVERY / SECOND) * SECOND
                                  : pause / 2 + hash_word(clock_now()) % pause;
        if (!(result || status == 429 || (status >= 502 && status <= 504)) || clock_now() + wait > end)
            return is_sent;
        clock_sleep(wait);
    }
}

int http_poster_main(const char *kind)
{
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    size_t size;
    bool has_complained = false;
    prctl(PR_SET_NAME, HTTP_POSTER_NAME);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(SYS_capset, &(struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3}, none);
    char *url = receive(&size);
    CURL *request = url ? prepare(kind, url) : NULL;
    free(url);
    if (!answer(request))
        return 1;
    for (char *body; (body = receive(&size)); free(body)) {
        curl.easy_setopt(request, CURLOPT_POSTFIELDSIZE, (long)size);
        curl.easy_setopt(request, CURLOPT_POSTFIELDS, body);
        answer(deliver(request, kind, &has_complained));
    }
    return 0;
}
