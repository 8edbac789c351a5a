#include "binary/parser.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "binary/parse_helper.h"
#include "binary/parse_service.h"

/* The helper limits its own processor time. This is for one that is stopped, or waits for a disk. */
#define ANSWER_LIMIT (120 * SECOND)
#define MAX_ANSWER (256 << 20)
#define MAX_DEBUG_FILES_AN_ANSWER 64

static const char TOO_SLOW[] = "reading it took too long";

struct parser {
    enum parser_place place;
    struct probe_policy policy;
    struct parse_service service; /* for PARSE_HERE */
    int pid, socket;
    uint64_t earlier_cpu_time; /* of helpers that have ended */
    struct map opened;         /* the files that the other side has, by address */
    const string_vec *debug_directories;
    const pool_function_vec *pools;
    byte_vec answer;
    char *problem;
};

struct parser *parser_open(enum parser_place place, struct probe_policy policy)
{
    struct parser *parser = must_alloc(sizeof(*parser));
    *parser = (struct parser){place, policy, .socket = -1};
    return parser;
}

void parser_use_debug_directories(struct parser *parser, const string_vec *directories)
{
    parser->debug_directories = directories->count ? directories : NULL;
}

void parser_declare_pools(struct parser *parser, const pool_function_vec *functions)
{
    parser->pools = functions;
}

void parser_start(struct parser *parser)
{
    int ends[2];
    if (parser->place == PARSE_HERE || parser->socket >= 0 ||
        descriptor_checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)))
        return;
    /* A fresh image, because ours holds what it has read from targets. */
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    char *libraries =
        getenv("LD_LIBRARY_PATH") ? must_format("LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH")) : NULL;
    bool is_started =
        !posix_spawn(&parser->pid, "/proc/self/exe", &actions, &attributes,
                     (char *[]){"heapwarden", PARSE_HELPER_ARGUMENT, NULL}, (char *[]){libraries, NULL});
    free(libraries);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    close(ends[1]);
    if (!is_started) {
        close(ends[0]);
        return;
    }
    parser->socket = ends[0];
    setsockopt(parser->socket, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = ANSWER_LIMIT / SECOND},
               sizeof(struct timeval));
}

uint64_t parser_cpu_time(const struct parser *parser)
{
    clockid_t clock;
    bool has_helper = parser->socket >= 0 && !clock_getcpuclockid(parser->pid, &clock);
    return parser->earlier_cpu_time + (has_helper ? clock_read(clock) : 0);
}

/* Returns the signal that had ended the helper, if any. */
static int stop_helper(struct parser *parser)
{
    enum {
        REAPING_ATTEMPTS = 500
    };
    int status = 0;
    if (parser->socket < 0)
        return 0;
    parser->earlier_cpu_time = parser_cpu_time(parser);
    close(parser->socket);
    parser->socket = -1;
    map_free(&parser->opened);
    kill(parser->pid, SIGKILL);
    /* One that waits for a dead file server cannot even die. */
    for (int attempt = 0; attempt < REAPING_ATTEMPTS && !waitpid(parser->pid, &status, WNOHANG); attempt++)
        clock_sleep(200 * MICROSECOND);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

void parser_close(struct parser *parser)
{
    if (!parser)
        return;
    stop_helper(parser);
    parse_service_free(&parser->service);
    map_free(&parser->opened);
    vec_free(&parser->answer);
    free(parser->problem);
    free(parser);
}

const char *parser_problem(const struct parser *parser)
{
    return parser->problem;
}

static int open_elf_file(int root, const char *path)
{
    char magic[SELFMAG];
    int fd = file_open_regular(root, path);
    if (fd >= 0 && file_read_at(fd, magic, sizeof(magic), 0) && !memcmp(magic, ELFMAG, SELFMAG))
        return fd;
    file_close(fd);
    return -1;
}

/* The helper may have been taken over, so it gets no file but an ELF file where debug files are kept. */
static int open_debug_file(const struct parser *parser, struct parsed_file file, enum reply_kind kind,
                           const char *path)
{
    int fd = -1;
    if (kind == REPLY_OPEN_ON_HOST && parser->debug_directories &&
        text_starts_with(path, GIVEN_DIRECTORY "/") && !strstr(path, "..")) {
        vec_each(directory, parser->debug_directories) {
            char *whole = must_format("%s%s", *directory, path + strlen(GIVEN_DIRECTORY));
            fd = fd < 0 ? open_elf_file(-1, whole) : fd;
            free(whole);
        }
        return fd;
    }
    if (kind == REPLY_OPEN_IN_ROOT || file.root < 0)
        return open_elf_file(file.root, path);
    return text_starts_with(path, SYSTEM_DEBUG_DIRECTORY "/") && !strstr(path, "..") ? open_elf_file(-1, path)
                                                                                     : -1;
}

static bool receive_answer(struct parser *parser, struct parsed_file file)
{
    uint64_t deadline = clock_now() + ANSWER_LIMIT;
    for (int replies = 0; replies < MAX_DEBUG_FILES_AN_ANSWER; replies++) {
        struct parse_reply reply;
        if (!channel_receive(parser->socket, &reply, sizeof(reply), NULL, deadline) ||
            reply.size > MAX_ANSWER)
            return false;
        vec_reserve(&parser->answer, reply.size + 1UL);
        if (!channel_receive(parser->socket, parser->answer.items, reply.size, NULL, deadline))
            return false;
        parser->answer.items[parser->answer.count = reply.size] = 0;
        if (reply.kind == REPLY_ANSWER)
            return true;
        int fd = open_debug_file(parser, file, reply.kind, (const char *)parser->answer.items);
        bool is_sent = channel_send(parser->socket, "", 1, fd);
        file_close(fd);
        if (!is_sent)
            return false;
    }
    return false;
}

static bool send_request(struct parser *parser, struct parse_request request, const char *text, int fd,
                         int root)
{
    request.text_size = (uint32_t)strnlen(text, PATH_MAX - 1);
    request.policy = parser->policy;
    request.elf_machine = processor->elf_machine;
    request.page_size = (uint32_t)page_size();
    request.has_debug_directories = parser->debug_directories != NULL;
    if (parser->place == PARSE_HERE) {
        parse_service_answer(&parser->service, &request, text, fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0),
                             root, &parser->answer);
        return true;
    }
    return channel_send(parser->socket, &request, sizeof(request), fd) &&
           channel_send(parser->socket, text, request.text_size, -1);
}

void parser_forget(struct parser *parser, const struct elf_file *file)
{
    if (!map_get(&parser->opened, (uintptr_t)file))
        return;
    map_remove(&parser->opened, (uintptr_t)file);
    send_request(parser, (struct parse_request){.file = (uintptr_t)file, .question = ASK_TO_CLOSE}, "", -1,
                 -1);
}

static bool exchange(struct parser *parser, struct parsed_file file, struct parse_request request,
                     const char *text)
{
    /* The helper has the same limit as we have, and may need several descriptors for a file. */
    if (!map_get(&parser->opened, request.file) && parser->opened.count > descriptor_limit() / 6)
        stop_helper(parser);
    parser_start(parser);
    parser->answer.count = 0;
    if (parser->place == PARSE_IN_HELPER && parser->socket < 0)
        return false;
    struct parse_request opening = {.file = request.file, .question = ASK_TO_OPEN, .is_set = file.root >= 0};
    return (map_put(&parser->opened, request.file)->value++ ||
            send_request(parser, opening, file.path, file.file->fd, file.root)) &&
           send_request(parser, request, text, -1, -1) &&
           (parser->place == PARSE_HERE || receive_answer(parser, file));
}

/* A helper that was killed from outside is no fault of this file's, so a second one is asked. */
static struct byte_reader ask(struct parser *parser, struct parsed_file file, struct parse_request request,
                              const char *text)
{
    const char *failure = NULL;
    free(parser->problem);
    request.file = (uintptr_t)file.file;
    for (int attempt = 0; attempt < 2 && failure != TOO_SLOW; attempt++) {
        if (exchange(parser, file, request, text)) {
            struct byte_reader answer = {parser->answer.items, parser->answer.items + parser->answer.count,
                                         false};
            parser->problem = protocol_get_string(&answer);
            return answer;
        }
        bool is_late = errno == ETIMEDOUT, has_started = parser->socket >= 0;
        failure = stop_helper(parser) == SIGPROF || is_late ? TOO_SLOW
                  : has_started                             ? "the process that read it died"
                                                            : "no process could be started to read it";
    }
    parser->problem = must_copy(failure);
    return (struct byte_reader){.is_broken = true};
}

static struct byte_reader ask_at(struct parser *parser, struct parsed_file file, enum question question,
                                 uint64_t address, bool is_set)
{
    return ask(parser, file,
               (struct parse_request){.address = address, .question = question, .is_set = is_set}, "");
}

struct binary *parser_survey(struct parser *parser, int fd, const char *path, int root)
{
    struct elf_file *file = must_alloc(sizeof(*file));
    file->fd = fd;
    char *pools = pool_declarations_for(parser->pools, path);
    struct byte_reader answer = ask(parser, (struct parsed_file){file, path, root},
                                    (struct parse_request){.question = ASK_SURVEY}, pools ? pools : "");
    free(pools);
    struct binary *binary = protocol_get_binary(&answer, file);
    if (!parser->problem && answer.is_broken)
        parser->problem = must_copy("what was read from it makes no sense");
    if (!parser->problem)
        return binary;
    parser_forget(parser, file);
    binary_close(binary);
    return NULL;
}

struct unwind_rule parser_rule(struct parser *parser, struct parsed_file file, uint64_t offset,
                               uint64_t *home, uint64_t *last)
{
    struct byte_reader answer = ask_at(parser, file, ASK_RULE, offset, false);
    struct unwind_rule rule = protocol_get_rule(&answer);
    *home = varint_get(&answer);
    *last = varint_get(&answer);
    return rule;
}

call_sites parser_call_sites(struct parser *parser, struct parsed_file file, uint64_t start)
{
    struct byte_reader answer = ask_at(parser, file, ASK_CALL_SITES, start, false);
    return protocol_get_call_sites(&answer, start);
}

struct unwind_rule parser_guess_rule(struct parser *parser, struct parsed_file file, uint64_t resume,
                                     bool is_after_call)
{
    struct byte_reader answer = ask_at(parser, file, ASK_GUESSED_RULE, resume, is_after_call);
    return protocol_get_rule(&answer);
}

struct call_target parser_call_target(struct parser *parser, struct parsed_file file, uint64_t return_address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_CALLEE, return_address, false);
    return protocol_get_call_target(&answer);
}

bool parser_is_return_address(struct parser *parser, struct parsed_file file, uint64_t address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_IS_RETURN_ADDRESS, address, false);
    return varint_get(&answer);
}

u64_vec parser_guarded_calls(struct parser *parser, struct parsed_file file, uint64_t after_acquire)
{
    struct byte_reader answer = ask_at(parser, file, ASK_GUARDED_CALLS, after_acquire, false);
    u64_vec calls = {0};
    while (answer.at < answer.end)
        vec_push(&calls, varint_get(&answer));
    return calls;
}

struct lead_up parser_lead_up(struct parser *parser, struct parsed_file file, uint64_t address,
                              bool is_behind)
{
    struct byte_reader answer = ask_at(parser, file, ASK_LEAD_UP, address, is_behind);
    struct lead_up lead_up = {
        .count = (uint32_t)MIN(LEAD_UP_STEPS, (size_t)(answer.end - answer.at) / sizeof(*lead_up.steps))};
    if (lead_up.count)
        memcpy(lead_up.steps, answer.at, lead_up.count * sizeof(*lead_up.steps));
    return lead_up;
}

uint64_t parser_import_slot(struct parser *parser, struct parsed_file file, const char *name)
{
    struct byte_reader answer = ask(parser, file, (struct parse_request){.question = ASK_IMPORT_SLOT}, name);
    return varint_get(&answer);
}

struct jump_target parser_jump_target(struct parser *parser, struct parsed_file file, uint64_t address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_JUMP_TARGET, address, false);
    struct jump_target target = {.address = varint_get(&answer)};
    target.slot = varint_get(&answer);
    target.is_known = varint_get(&answer);
    return target;
}

source_places parser_symbols(struct parser *parser, struct parsed_file file, uint64_t address, bool is_data)
{
    struct byte_reader answer = ask_at(parser, file, ASK_SYMBOLS, address, is_data);
    return protocol_get_places(&answer);
}
