/* What the tracer and the parsing helper say to each other over their socket.
 *
 *   tracer                                        helper
 *   parse_request, its text, perhaps a file  -->
 *                                            <--  parse_reply that asks for a debug file  } any number
 *   one byte, perhaps with that file         -->                                          } of times
 *                                            <--  parse_reply with the answer
 *
 * An answer starts with a string that says what is wrong with the file, and is empty if nothing is. The rest
 * is varints and strings, as the functions below write them. The helper reads hostile files and may have been
 * taken over by one, so the tracer checks every value that it gets. */
#pragma once

#include "base/clock.h"
#include "base/varint.h"
#include "binary/call_sites.h"
#include "binary/source_lines.h"

/* parser.h says what each one means. */
enum question {
    ASK_TO_OPEN,  /* comes with the descriptor, and the text is the path; it gets no answer */
    ASK_TO_CLOSE, /* gets no answer either */
    ASK_SURVEY,   /* the text has the declared pools */
    ASK_RULE,
    ASK_CALL_SITES,
    ASK_GUESSED_RULE,
    ASK_CALLEE,
    ASK_IS_RETURN_ADDRESS,
    ASK_GUARDED_CALLS,
    ASK_IMPORT_SLOT, /* the text is the function's name */
    ASK_JUMP_TARGET,
    ASK_LEAD_UP,
    ASK_LINKED_CALL,
    ASK_EXPORTED_FUNCTION, /* the text is its name */
    ASK_SYMBOLS,
    ASK_TYPE_NAME, /* the text is the mangled name */
};

static inline bool question_has_answer(enum question question)
{
    return question != ASK_TO_OPEN && question != ASK_TO_CLOSE;
}

/* The processor time after which the helper ends itself. The first symbol of a file reads all its DWARF. */
static inline uint64_t question_time_limit(enum question question)
{
    return question == ASK_SYMBOLS ? 60 * SECOND : 8 * SECOND;
}

/* In the helper's requests for debug files, this stands for each directory that the user has given. */
#define GIVEN_DIRECTORY "given"

/* `text_size` bytes of text follow it. */
struct parse_request {
    uint64_t file;     /* a number that the tracer has chosen for the file */
    uint64_t address;  /* in the file's own virtual addresses */
    uint32_t question; /* enum question */
    uint32_t text_size;
    union {
        uint32_t has_own_root;  /* ASK_TO_OPEN: the target's root directory may not be ours */
        uint32_t is_after_call; /* ASK_GUESSED_RULE */
        uint32_t is_behind;     /* ASK_LEAD_UP */
        uint32_t is_data;       /* ASK_SYMBOLS */
    };
    /* The tracer's settings come with each request, so that a new helper needs no introduction. */
    uint32_t has_debug_directories;
    uint32_t elf_machine, page_size;
    struct probe_policy policy;
};

enum reply_kind {
    REPLY_ANSWER,
    /* With these two the bytes are the path of a debug file. debug_access.h says which are granted. */
    REPLY_OPEN_IN_ROOT,
    REPLY_OPEN_ON_HOST,
};

/* `size` bytes follow it. */
struct parse_reply {
    uint32_t kind; /* enum reply_kind */
    uint32_t size;
};

/* The helper calls the put functions, and the tracer the get functions. These always return something that is
 * safe to use and to free. They set the reader's `is_broken` if the bytes cannot be right. */
void protocol_put_binary(byte_vec *out, const struct binary *binary);
/* Fills in `file` too, which then belongs to the binary. */
struct binary *protocol_get_binary(struct byte_reader *in, struct elf_file *file);
void protocol_put_rule(byte_vec *out, const struct unwind_rule *rule);
struct unwind_rule protocol_get_rule(struct byte_reader *in);
void protocol_put_call_target(byte_vec *out, struct call_target target);
struct call_target protocol_get_call_target(struct byte_reader *in);
/* `start` is that of the area in which the calls lie. */
void protocol_put_call_sites(byte_vec *out, const call_sites *calls, uint64_t start);
call_sites protocol_get_call_sites(struct byte_reader *in, uint64_t start);
void protocol_put_places(byte_vec *out, const source_places *places);
source_places protocol_get_places(struct byte_reader *in);
/* From malloc, or NULL for an empty string. */
char *protocol_get_string(struct byte_reader *in);
