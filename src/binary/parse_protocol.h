/* What the tracer and the parsing helper say to each other. The helper reads hostile files, so its answers
 * are checked as a recording is. */
#pragma once

#include "base/varint.h"
#include "binary/call_sites.h"
#include "binary/source_lines.h"

enum question {
    ASK_TO_OPEN, /* comes with the descriptor; the text is the path; `is_set`: the target has a root of its
                    own */
    ASK_TO_CLOSE,
    ASK_SURVEY, /* the text has the declared pools */
    ASK_RULE,
    ASK_CALL_SITES,
    ASK_GUESSED_RULE, /* `is_set`: the address follows a call */
    ASK_CALLEE,
    ASK_IS_RETURN_ADDRESS,
    ASK_GUARDED_CALLS,
    ASK_IMPORT_SLOT, /* of the function that the text names */
    ASK_JUMP_TARGET,
    ASK_LEAD_UP, /* `is_set`: as `is_behind` in lead_up.h */
    ASK_SYMBOLS, /* `is_set`: the address is a variable's */
};

/* In the helper's requests for debug files, this stands for each directory that the user has given. */
#define GIVEN_DIRECTORY "given"

/* The text follows it. */
struct parse_request {
    uint64_t file, address;
    uint32_t question, text_size;
    uint32_t is_set, has_debug_directories;
    uint32_t elf_machine, page_size;
    struct probe_policy policy;
};

enum reply_kind {
    REPLY_ANSWER,
    /* The helper wants the debug file at the path that follows, and gets one byte, perhaps with a descriptor.
     */
    REPLY_OPEN_IN_ROOT,
    REPLY_OPEN_ON_HOST,
};

/* Its bytes follow it. */
struct parse_reply {
    uint32_t kind, size;
};

/* The get functions set the reader's is_broken for what cannot be right. */
void protocol_put_binary(byte_vec *out, const struct binary *binary);
/* Fills in the file too. */
struct binary *protocol_get_binary(struct byte_reader *in, struct elf_file *file);
void protocol_put_rule(byte_vec *out, const struct unwind_rule *rule);
struct unwind_rule protocol_get_rule(struct byte_reader *in);
void protocol_put_call_target(byte_vec *out, struct call_target target);
struct call_target protocol_get_call_target(struct byte_reader *in);
void protocol_put_call_sites(byte_vec *out, const call_sites *calls, uint64_t start);
call_sites protocol_get_call_sites(struct byte_reader *in, uint64_t start);
void protocol_put_places(byte_vec *out, const source_places *places);
source_places protocol_get_places(struct byte_reader *in);
/* NULL for an empty one. */
char *protocol_get_string(struct byte_reader *in);
