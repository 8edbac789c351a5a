#include "binary/parse_service.h"

#include <assert.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "binary/binary_open.h"
#include "binary/demangle.h"
#include "binary/flow.h"
#include "binary/guessed_rule.h"
#include "binary/lead_up.h"
#include "binary/linked_symbols.h"
#include "binary/pool_probes.h"
#include "binary/symbolizer.h"

#define NO_PROBLEM ""

/* A file is parsed only as far as the questions need: the recorder asks for nothing but symbols. */
struct served_file {
    int fd, root;
    char *path;
    struct probe_policy policy;
    /* From the first question about code on, one of these two is set. */
    struct binary *binary;
    const char *problem;
    /* From the first question about symbols on, if the file can be read. */
    struct elf_file *for_symbols;
    struct symbolizer *symbolizer;
};

static void served_file_free(struct served_file *file)
{
    if (!file)
        return;
    symbolizer_close(file->symbolizer);
    elf_file_close(file->for_symbols);
    binary_close(file->binary);
    file_close(file->fd);
    free(file->path);
    free(file);
}

void parse_service_free(struct parse_service *service)
{
    map_each(entry, &service->files)
        served_file_free(entry->pointer);
    map_free(&service->files);
}

static void close_file(struct parse_service *service, uint64_t number)
{
    served_file_free(map_get_pointer(&service->files, number));
    map_remove(&service->files, number);
}

static void open_file(struct parse_service *service, const struct parse_request *request, const char *path,
                      int fd, int root)
{
    close_file(service, request->file);
    if (fd < 0)
        return;
    struct served_file *file = must_alloc(sizeof(*file));
    *file = (struct served_file){.fd = fd, .root = root, .path = must_copy(path), .policy = request->policy};
    map_put(&service->files, request->file)->pointer = file;
}

static void open_symbolizer(const struct parse_service *service, struct served_file *file,
                            bool has_debug_directories)
{
    /* Only the tracer knows the real directories. */
    static char *placeholder[] = {GIVEN_DIRECTORY};
    static const string_vec given_directories = {.items = placeholder, .count = COUNT_OF(placeholder)};
    const char *problem;
    file->for_symbols = elf_file_open(dup(file->fd), &problem);
    if (!file->for_symbols)
        return;
    struct debug_search search = {.path = file->path,
                                  .identity = file->for_symbols->identity,
                                  .has_build_id = file->for_symbols->has_build_id,
                                  .root = file->root,
                                  .directories = has_debug_directories ? &given_directories : NULL,
                                  .open = service->open_debug_file};
    file->symbolizer = symbolizer_open(file->for_symbols, &search);
}

static void answer_about_symbols(const struct parse_service *service, struct served_file *file,
                                 const struct parse_request *request, byte_vec *answer)
{
    source_places places = {0};
    if (!file->symbolizer)
        open_symbolizer(service, file, request->has_debug_directories);
    if (file->symbolizer)
        places = symbolizer_lookup(file->symbolizer, request->address, request->is_data);
    varint_put_string(answer, NO_PROBLEM);
    protocol_put_places(answer, &places);
    source_places_free(&places);
}

static void answer_about_type(const char *mangled, byte_vec *answer)
{
    char *name = demangle_type(mangled);
    varint_put_string(answer, NO_PROBLEM);
    varint_put_string(answer, name);
    free(name);
}

/* The rule, `home` and `last`, as parser_rule() describes them. */
static void put_rule(struct binary *binary, uint64_t offset, byte_vec *answer)
{
    uint64_t inside_instruction = offset - 1, home = 0, last = 0;
    struct unwind_rule rule = binary_table_rule(binary, inside_instruction);
    /* The tables describe old glibc's lock stubs as having no caller. */
    if (rule.kind == UNWIND_END && binary->has_libc)
        binary_stub_rule(binary, offset, &rule, &home);
    if (rule.kind == UNWIND_UNKNOWN && binary_is_signal_return(binary, offset))
        rule = (struct unwind_rule){.kind = UNWIND_SIGNAL};
    if (rule.kind == UNWIND_FRAME && !home)
        last = binary_rule_end(binary, inside_instruction);
    protocol_put_rule(answer, &rule);
    varint_put(answer, home);
    varint_put(answer, last);
}

static void put_guessed_rule(struct binary *binary, uint64_t resume, bool is_after_call, byte_vec *answer)
{
    struct unwind_rule rule = binary_guess_rule(binary, resume, is_after_call);
    protocol_put_rule(answer, &rule);
}

static void put_guarded_calls(struct binary *binary, uint64_t after_acquire, byte_vec *answer)
{
    u64_vec calls = guarded_calls(binary, after_acquire);
    vec_each(call, &calls)
        varint_put(answer, *call);
    vec_free(&calls);
}

static void put_lead_up(struct binary *binary, uint64_t address, bool is_behind, byte_vec *answer)
{
    struct lead_up lead_up = binary_lead_up(binary, address, is_behind);
    bytes_append(answer, lead_up.steps, lead_up.count * sizeof(*lead_up.steps));
}

static void put_call_sites(struct binary *binary, uint64_t start, byte_vec *answer)
{
    call_sites calls = binary_call_sites(binary, start);
    protocol_put_call_sites(answer, &calls, start);
    vec_free(&calls);
}

static uint64_t import_slot(struct binary *binary, const char *name)
{
    binary_read_slots(binary);
    vec_each(import, &binary->imports)
        if (!strcmp(import->name, name))
            return import->slot;
    return 0;
}

static void put_jump_target(struct binary *binary, uint64_t address, byte_vec *answer)
{
    uint64_t slot = binary_follow_jumps(binary, &address);
    const struct callee *callee = binary_callee_of(binary, slot ? 0 : address, slot);
    varint_put(answer, address);
    varint_put(answer, slot);
    varint_put(answer, callee != NULL);
}

static void put_linked_call(const struct binary *binary, uint64_t return_address, byte_vec *answer)
{
    char *name = binary_linked_call(binary, return_address);
    varint_put_string(answer, name ? name : "");
    free(name);
}

static void put_exported_function(const struct binary *binary, const char *name, byte_vec *answer)
{
    struct exported_function function = binary_exported_function(binary, name);
    varint_put(answer, function.address);
    varint_put(answer, function.code);
}

static void put_facts_of_code(struct binary *binary, const struct parse_request *request, const char *text,
                              byte_vec *answer)
{
    uint64_t address = request->address;
    switch (request->question) {
    case ASK_SURVEY:
        if (*text)
            binary_add_pool_probes(binary, text);
        protocol_put_binary(answer, binary);
        break;
    case ASK_RULE:
        put_rule(binary, address, answer);
        break;
    case ASK_CALL_SITES:
        put_call_sites(binary, address, answer);
        break;
    case ASK_GUESSED_RULE:
        put_guessed_rule(binary, address, request->is_after_call, answer);
        break;
    case ASK_CALLEE:
        protocol_put_call_target(answer, binary_call_target(binary, address));
        break;
    case ASK_IS_RETURN_ADDRESS:
        varint_put(answer, binary_follows_call(binary, address) || binary_is_signal_return(binary, address));
        break;
    case ASK_GUARDED_CALLS:
        put_guarded_calls(binary, address, answer);
        break;
    case ASK_LEAD_UP:
        put_lead_up(binary, address, request->is_behind, answer);
        break;
    case ASK_LINKED_CALL:
        put_linked_call(binary, address, answer);
        break;
    case ASK_EXPORTED_FUNCTION:
        put_exported_function(binary, text, answer);
        break;
    case ASK_IMPORT_SLOT:
        varint_put(answer, import_slot(binary, text));
        break;
    default:
        assert(request->question == ASK_JUMP_TARGET);
        put_jump_target(binary, address, answer);
    }
}

static void answer_about_code(struct served_file *file, const struct parse_request *request, const char *text,
                              byte_vec *answer)
{
    if (!file->binary && !file->problem)
        file->binary = binary_open(dup(file->fd), file->policy, &file->problem);
    if (!file->binary) {
        varint_put_string(answer, file->problem);
        return;
    }
    varint_put_string(answer, NO_PROBLEM);
    put_facts_of_code(file->binary, request, text, answer);
}

void parse_service_answer(struct parse_service *service, const struct parse_request *request,
                          const char *text, int fd, int root, byte_vec *answer)
{
    struct served_file *file = map_get_pointer(&service->files, request->file);
    if (request->question == ASK_TO_OPEN)
        open_file(service, request, text, fd, root);
    else if (request->question == ASK_TO_CLOSE)
        close_file(service, request->file);
    else if (request->question == ASK_TYPE_NAME)
        answer_about_type(text, answer);
    else if (!file)
        varint_put_string(answer, "there was no descriptor left for it");
    else if (request->question == ASK_SYMBOLS)
        answer_about_symbols(service, file, request, answer);
    else
        answer_about_code(file, request, text, answer);
}
