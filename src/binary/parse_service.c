#include "binary/parse_service.h"

#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "binary/binary_open.h"
#include "binary/flow.h"
#include "binary/lead_up.h"
#include "binary/pool_probes.h"
#include "binary/symbolizer.h"

/* A file is parsed only as far as the questions need. */
struct served_file {
    int fd, root;
    char *path;
    struct probe_policy policy;
    struct binary *binary;
    const char *problem;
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

static void put_symbols(const struct parse_service *service, struct served_file *file,
                        const struct parse_request *request, byte_vec *answer)
{
    static char *given[] = {GIVEN_DIRECTORY};
    static const string_vec directories = {given, 1, 1};
    const char *problem;
    if (!file->for_symbols && (file->for_symbols = elf_file_open(dup(file->fd), &problem)))
        file->symbolizer = symbolizer_open(
            file->for_symbols,
            &(struct debug_search){.path = file->path,
                                   .identity = file->for_symbols->identity,
                                   .has_build_id = file->for_symbols->has_build_id,
                                   .root = file->root,
                                   .directories = request->has_debug_directories ? &directories : NULL,
                                   .open = service->open_debug_file});
    source_places places = file->symbolizer
                               ? symbolizer_lookup(file->symbolizer, request->address, request->is_set)
                               : (source_places){0};
    protocol_put_places(answer, &places);
    source_places_free(&places);
}

static void put_rule(struct binary *binary, uint64_t offset, byte_vec *answer)
{
    struct unwind_rule rule = binary_table_rule(binary, offset - 1);
    uint64_t home = 0;
    if (rule.kind == UNWIND_END && binary->has_libc)
        binary_stub_rule(binary, offset, &rule, &home);
    if (rule.kind == UNWIND_UNKNOWN && binary_is_signal_return(binary, offset))
        rule = (struct unwind_rule){.kind = UNWIND_SIGNAL};
    protocol_put_rule(answer, &rule);
    varint_put(answer, home);
    varint_put(answer, rule.kind == UNWIND_FRAME && !home ? binary_rule_end(binary, offset - 1) : 0);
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
    varint_put(answer, address);
    varint_put(answer, slot);
    varint_put(answer, binary_callee_of(binary, slot ? 0 : address, slot) != NULL);
}

static void answer_about_code(struct binary *binary, const struct parse_request *request, const char *text,
                              byte_vec *answer)
{
    uint64_t address = request->address;
    if (request->question == ASK_SURVEY) {
        protocol_put_binary(answer, binary);
    } else if (request->question == ASK_RULE) {
        put_rule(binary, address, answer);
    } else if (request->question == ASK_CALL_SITES) {
        put_call_sites(binary, address, answer);
    } else if (request->question == ASK_GUESSED_RULE) {
        struct unwind_rule rule = binary_guess_rule(binary, address, request->is_set);
        protocol_put_rule(answer, &rule);
    } else if (request->question == ASK_CALLEE) {
        protocol_put_call_target(answer, binary_call_target(binary, address));
    } else if (request->question == ASK_IS_RETURN_ADDRESS) {
        varint_put(answer, binary_follows_call(binary, address) || binary_is_signal_return(binary, address));
    } else if (request->question == ASK_GUARDED_CALLS) {
        u64_vec calls = guarded_calls(binary, address);
        vec_each(call, &calls)
            varint_put(answer, *call);
        vec_free(&calls);
    } else if (request->question == ASK_LEAD_UP) {
        struct lead_up lead_up = binary_lead_up(binary, address, request->is_set);
        bytes_append(answer, lead_up.steps, lead_up.count * sizeof(*lead_up.steps));
    } else if (request->question == ASK_IMPORT_SLOT) {
        varint_put(answer, import_slot(binary, text));
    } else {
        put_jump_target(binary, address, answer);
    }
}

/* An answer starts with what is wrong with the file, which is mostly nothing. */
void parse_service_answer(struct parse_service *service, const struct parse_request *request,
                          const char *text, int fd, int root, byte_vec *answer)
{
    struct served_file *file = map_get_pointer(&service->files, request->file);
    if (request->question <= ASK_TO_CLOSE) {
        served_file_free(file);
        map_remove(&service->files, request->file);
        if (request->question == ASK_TO_CLOSE || fd < 0)
            return;
        file = map_put(&service->files, request->file)->pointer = must_alloc(sizeof(*file));
        *file = (struct served_file){fd, root, must_copy(text), .policy = request->policy};
    } else if (!file) {
        varint_put_string(answer, "there was no descriptor left for it");
    } else if (request->question == ASK_SYMBOLS) {
        varint_put_string(answer, "");
        put_symbols(service, file, request, answer);
    } else {
        if (!file->binary && !file->problem)
            file->binary = binary_open(dup(file->fd), file->policy, &file->problem);
        if (file->binary && request->question == ASK_SURVEY && *text)
            binary_add_pool_probes(file->binary, text);
        varint_put_string(answer, file->binary ? "" : file->problem);
        if (file->binary)
            answer_about_code(file->binary, request, text, answer);
    }
}
