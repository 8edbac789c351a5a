#include "binary/parser.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/sandbox.h"
#include "binary/debug_access.h"
#include "binary/parse_helper.h"
#include "binary/parse_service.h"

/* The helper limits its own processor time. This is for one that is stopped, or waits for a disk. */
#define ANSWER_TIMEOUT (120 * SECOND)
#define MAX_ANSWER_SIZE (256 << 20)
#define MAX_REPLIES_PER_QUESTION 64
/* The helper has the same limit on descriptors as we have, and may need this many for one file. */
#define HELPER_DESCRIPTORS_PER_FILE 6
/* A helper that was killed from outside is no fault of the file's, so a second one is asked. */
#define ATTEMPTS_PER_QUESTION 2
#define REAPING_ATTEMPTS 500
#define REAPING_INTERVAL (200 * MICROSECOND)

enum outcome {
    ANSWERED,
    NO_HELPER,
    HELPER_DIED,
    TOO_SLOW,
};

static const char *const problem_of_outcome[] = {
    [NO_HELPER] = "no process could be started to read it",
    [HELPER_DIED] = "the process that read it died",
    [TOO_SLOW] = "reading it took too long",
};

struct parser {
    enum parser_place place;
    struct probe_policy policy;
    struct parse_service service; /* for PARSE_HERE */
    int pid, socket;              /* the socket is -1 while there is no helper */
    uint64_t earlier_cpu_time;    /* of helpers that have ended */
    struct map opened;            /* the files that the other side has, by file_number() */
    const string_vec *debug_directories;
    const pool_function_vec *pools;
    byte_vec answer; /* to the latest question */
    char *problem;   /* the same */
};

static uint64_t file_number(const struct elf_file *file)
{
    return (uintptr_t)file;
}

static bool has_helper(const struct parser *parser)
{
    return parser->socket >= 0;
}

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
    if (parser->place == PARSE_HERE || has_helper(parser))
        return;
    parser->socket = sandbox_start(PARSE_HELPER_ARGUMENT, &parser->pid);
    if (!has_helper(parser))
        return;
    struct timeval timeout = {.tv_sec = ANSWER_TIMEOUT / SECOND};
    setsockopt(parser->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
}

uint64_t parser_cpu_time(const struct parser *parser)
{
    clockid_t clock;
    if (!has_helper(parser) || clock_getcpuclockid(parser->pid, &clock))
        return parser->earlier_cpu_time;
    return parser->earlier_cpu_time + clock_read(clock);
}

static void stop_helper(struct parser *parser)
{
    if (!has_helper(parser))
        return;
    assert(parser->pid > 0);
    parser->earlier_cpu_time = parser_cpu_time(parser);
    close(parser->socket);
    parser->socket = -1;
    map_free(&parser->opened);
    kill(parser->pid, SIGKILL);
    /* We wait only briefly, because a process that is reading from a dead file server cannot even
     * be killed. */
    for (int attempt = 0; attempt < REAPING_ATTEMPTS && !waitpid(parser->pid, NULL, WNOHANG); attempt++)
        clock_sleep(REAPING_INTERVAL);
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

/* Puts the reply's bytes into `parser->answer`, with a NUL behind them. */
static bool receive_reply(struct parser *parser, struct parse_reply *reply, uint64_t deadline)
{
    if (!channel_receive(parser->socket, reply, sizeof(*reply), NULL, deadline) ||
        reply->size > MAX_ANSWER_SIZE)
        return false;
    vec_reserve(&parser->answer, reply->size + 1UL);
    parser->answer.count = reply->size;
    parser->answer.items[reply->size] = 0;
    return channel_receive(parser->socket, parser->answer.items, reply->size, NULL, deadline);
}

/* The helper waits for one byte, which comes without a descriptor if the file is missing or refused. */
static bool send_debug_file(const struct parser *parser, struct parsed_file file, enum reply_kind kind,
                            const char *path)
{
    struct debug_access access = {file.file->fd, file.path, file.root, parser->debug_directories};
    int fd = kind == REPLY_OPEN_IN_ROOT ? debug_access_open_in_root(&access, path)
                                        : debug_access_open_on_host(&access, path);
    bool is_sent = channel_send(parser->socket, "", 1, fd);
    file_close(fd);
    return is_sent;
}

static bool receive_answer(struct parser *parser, struct parsed_file file)
{
    uint64_t deadline = clock_now() + ANSWER_TIMEOUT;
    for (int replies = 0; replies < MAX_REPLIES_PER_QUESTION; replies++) {
        struct parse_reply reply;
        if (!receive_reply(parser, &reply, deadline))
            return false;
        if (reply.kind == REPLY_ANSWER)
            return true;
        if (!send_debug_file(parser, file, reply.kind, (const char *)parser->answer.items))
            return false;
    }
    return false;
}

/* `fd` and `root` are for ASK_TO_OPEN, and otherwise -1. With PARSE_HERE the answer is there on return. */
static bool send_request(struct parser *parser, struct parse_request request, const char *text, int fd,
                         int root)
{
    request.text_size = (uint32_t)strnlen(text, PATH_MAX - 1);
    request.policy = parser->policy;
    request.elf_machine = processor->elf_machine;
    request.page_size = (uint32_t)page_size();
    request.has_debug_directories = parser->debug_directories != NULL;
    if (parser->place == PARSE_HERE) {
        int own_copy = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
        parse_service_answer(&parser->service, &request, text, own_copy, root, &parser->answer);
        return true;
    }
    return channel_send(parser->socket, &request, sizeof(request), fd) &&
           channel_send(parser->socket, text, request.text_size, -1);
}

static bool is_handed_over(const struct parser *parser, const struct elf_file *file)
{
    return map_get(&parser->opened, file_number(file));
}

static bool hand_over(struct parser *parser, struct parsed_file file)
{
    struct parse_request request = {
        .file = file_number(file.file), .question = ASK_TO_OPEN, .has_own_root = file.root >= 0};
    map_put(&parser->opened, request.file)->value = true;
    return send_request(parser, request, file.path, file.file->fd, file.root);
}

void parser_forget(struct parser *parser, const struct elf_file *file)
{
    if (!is_handed_over(parser, file))
        return;
    struct parse_request request = {.file = file_number(file), .question = ASK_TO_CLOSE};
    map_remove(&parser->opened, request.file);
    send_request(parser, request, "", -1, -1);
}

static bool exchange(struct parser *parser, struct parsed_file file, struct parse_request request,
                     const char *text)
{
    parser->answer.count = 0;
    if (!is_handed_over(parser, file.file) && !hand_over(parser, file))
        return false;
    if (!send_request(parser, request, text, -1, -1))
        return false;
    return parser->place == PARSE_HERE || receive_answer(parser, file);
}

static bool is_helper_full(const struct parser *parser)
{
    return parser->opened.count > descriptor_limit() / HELPER_DESCRIPTORS_PER_FILE;
}

/* Leaves no helper behind unless the outcome is ANSWERED. */
static enum outcome ask_once(struct parser *parser, struct parsed_file file, struct parse_request request,
                             const char *text)
{
    if (!is_handed_over(parser, file.file) && is_helper_full(parser))
        stop_helper(parser);
    parser_start(parser);
    if (parser->place == PARSE_IN_HELPER && !has_helper(parser))
        return NO_HELPER;
    uint64_t asked_at = clock_now();
    if (exchange(parser, file, request, text))
        return ANSWERED;
    stop_helper(parser);
    /* The helper's own timer ends it with SIGKILL, which only the time tells from any other SIGKILL. */
    return clock_now() - asked_at >= question_time_limit(request.question) ? TOO_SLOW : HELPER_DIED;
}

/* Sets `parser->problem`. The answer is good until the next question, and after a failure reads as zeros. */
static struct byte_reader ask_with_text(struct parser *parser, struct parsed_file file,
                                        struct parse_request request, const char *text)
{
    assert(question_has_answer(request.question));
    request.file = file_number(file.file);
    enum outcome outcome = NO_HELPER;
    for (int attempt = 0; attempt < ATTEMPTS_PER_QUESTION; attempt++) {
        outcome = ask_once(parser, file, request, text);
        if (outcome == ANSWERED || outcome == TOO_SLOW)
            break;
    }
    free(parser->problem);
    if (outcome != ANSWERED) {
        parser->problem = must_copy(problem_of_outcome[outcome]);
        return (struct byte_reader){.is_broken = true};
    }
    struct byte_reader answer = {.at = parser->answer.items,
                                 .end = parser->answer.items + parser->answer.count};
    parser->problem = protocol_get_string(&answer);
    return answer;
}

static struct byte_reader ask(struct parser *parser, struct parsed_file file, struct parse_request request)
{
    return ask_with_text(parser, file, request, "");
}

static struct byte_reader ask_at(struct parser *parser, struct parsed_file file, enum question question,
                                 uint64_t address)
{
    return ask(parser, file, (struct parse_request){.question = question, .address = address});
}

struct binary *parser_survey(struct parser *parser, int fd, const char *path, int root)
{
    struct elf_file *file = must_alloc(sizeof(*file));
    file->fd = fd;
    char *pools = pool_declarations_for(parser->pools, path);
    struct parse_request request = {.question = ASK_SURVEY};
    struct byte_reader answer =
        ask_with_text(parser, (struct parsed_file){file, path, root}, request, pools ? pools : "");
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
    struct byte_reader answer = ask_at(parser, file, ASK_RULE, offset);
    struct unwind_rule rule = protocol_get_rule(&answer);
    *home = varint_get(&answer);
    *last = varint_get(&answer);
    return rule;
}

call_sites parser_call_sites(struct parser *parser, struct parsed_file file, uint64_t start)
{
    struct byte_reader answer = ask_at(parser, file, ASK_CALL_SITES, start);
    return protocol_get_call_sites(&answer, start);
}

struct unwind_rule parser_guess_rule(struct parser *parser, struct parsed_file file, uint64_t resume,
                                     bool is_after_call)
{
    struct parse_request request = {
        .question = ASK_GUESSED_RULE, .address = resume, .is_after_call = is_after_call};
    struct byte_reader answer = ask(parser, file, request);
    return protocol_get_rule(&answer);
}

struct call_target parser_call_target(struct parser *parser, struct parsed_file file, uint64_t return_address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_CALLEE, return_address);
    return protocol_get_call_target(&answer);
}

bool parser_is_return_address(struct parser *parser, struct parsed_file file, uint64_t address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_IS_RETURN_ADDRESS, address);
    return varint_get(&answer);
}

u64_vec parser_guarded_calls(struct parser *parser, struct parsed_file file, uint64_t after_acquire)
{
    struct byte_reader answer = ask_at(parser, file, ASK_GUARDED_CALLS, after_acquire);
    u64_vec calls = {0};
    while (answer.at < answer.end)
        vec_push(&calls, varint_get(&answer));
    return calls;
}

struct lead_up parser_lead_up(struct parser *parser, struct parsed_file file, uint64_t address,
                              bool is_behind)
{
    struct parse_request request = {.question = ASK_LEAD_UP, .address = address, .is_behind = is_behind};
    struct byte_reader answer = ask(parser, file, request);
    struct lead_up lead_up = {0};
    size_t steps_sent = (size_t)(answer.end - answer.at) / sizeof(*lead_up.steps);
    lead_up.count = (uint32_t)MIN(steps_sent, COUNT_OF(lead_up.steps));
    if (lead_up.count)
        memcpy(lead_up.steps, answer.at, lead_up.count * sizeof(*lead_up.steps));
    return lead_up;
}

uint64_t parser_import_slot(struct parser *parser, struct parsed_file file, const char *name)
{
    struct parse_request request = {.question = ASK_IMPORT_SLOT};
    struct byte_reader answer = ask_with_text(parser, file, request, name);
    return varint_get(&answer);
}

char *parser_linked_call(struct parser *parser, struct parsed_file file, uint64_t return_address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_LINKED_CALL, return_address);
    return protocol_get_string(&answer);
}

struct exported_function parser_exported_function(struct parser *parser, struct parsed_file file,
                                                  const char *name)
{
    struct parse_request request = {.question = ASK_EXPORTED_FUNCTION};
    struct byte_reader answer = ask_with_text(parser, file, request, name);
    struct exported_function function = {.address = varint_get(&answer)};
    function.code = varint_get(&answer);
    return function;
}

struct jump_target parser_jump_target(struct parser *parser, struct parsed_file file, uint64_t address)
{
    struct byte_reader answer = ask_at(parser, file, ASK_JUMP_TARGET, address);
    struct jump_target target = {.address = varint_get(&answer)};
    target.slot = varint_get(&answer);
    target.is_known = varint_get(&answer);
    return target;
}

source_places parser_symbols(struct parser *parser, struct parsed_file file, uint64_t address, bool is_data)
{
    struct parse_request request = {.question = ASK_SYMBOLS, .address = address, .is_data = is_data};
    struct byte_reader answer = ask(parser, file, request);
    return protocol_get_places(&answer);
}

char *parser_type_name(struct parser *parser, struct parsed_file file, const char *mangled)
{
    struct parse_request request = {.question = ASK_TYPE_NAME};
    struct byte_reader answer = ask_with_text(parser, file, request, mangled);
    return protocol_get_string(&answer);
}
