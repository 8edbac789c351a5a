/* The tracer's way to ask questions about a file of code.
 *
 * The file may be hostile, so the questions go to a helper process without privileges (parse_helper.h). The
 * parser starts that helper, hands it each file when it is first asked about, and checks the answers. If the
 * helper dies or takes too long, the question fails and the next one starts another helper. A question that
 * has failed returns zeros or an empty list, and parser_problem() says why.
 *
 * Addresses are the file's own virtual addresses. A parser belongs to one thread. */
#pragma once

#include "binary/lead_up.h"
#include "binary/linked_symbols.h"
#include "binary/parse_protocol.h"
#include "binary/pool_declarations.h"

struct parser;

enum parser_place {
    PARSE_IN_HELPER,
    PARSE_HERE, /* for a program that has no privileges to lose, such as a unit test */
};

/* All that is needed to hand a file to a helper. Each question has it, because the helper may be a
 * new one. */
struct parsed_file {
    struct elf_file *file;
    const char *path;
    int root; /* the directory in which its debug files are looked for, or -1 for ours */
};

struct parser *parser_open(enum parser_place place, struct probe_policy policy);
/* Starts the helper now, so that it is ready by the first question, which would otherwise start it. */
void parser_start(struct parser *parser);
/* Debug files are looked for there first. The list stays the caller's, and must outlive the parser. */
void parser_use_debug_directories(struct parser *parser, const string_vec *directories);
/* Surveys will find probe sites for these functions too. The list stays the caller's as well. */
void parser_declare_pools(struct parser *parser, const pool_function_vec *functions);
/* Ends the helper. Accepts NULL. */
void parser_close(struct parser *parser);
/* Why the latest question failed, in a few words; NULL if it did not. */
const char *parser_problem(const struct parser *parser);
/* The processor time that its helpers have used so far. */
uint64_t parser_cpu_time(const struct parser *parser);
/* Makes the helper close the file. To be called before the file is freed. */
void parser_forget(struct parser *parser, const struct elf_file *file);

/* Reads what the file is and where to probe it. Takes the descriptor. Returns NULL on failure. */
struct binary *parser_survey(struct parser *parser, int fd, const char *path, int root);
/* The unwind rule from the file's tables. `offset` is one past an address inside the instruction, as a return
 * address is. The same rule holds for each later offset up to `last`. If the code is one of old glibc's lock
 * stubs, `home` gets the address in its function that it jumps back to, and otherwise 0. */
struct unwind_rule parser_rule(struct parser *parser, struct parsed_file file, uint64_t offset,
                               uint64_t *home, uint64_t *last);
/* The calls in the CALL_AREA_SIZE bytes from `start` on, in order, each with its unwind rule. */
call_sites parser_call_sites(struct parser *parser, struct parsed_file file, uint64_t start);
/* An unwind rule for code without tables, found by following it from `resume` to its return. */
struct unwind_rule parser_guess_rule(struct parser *parser, struct parsed_file file, uint64_t resume,
                                     bool is_after_call);
/* Which allocation function the instruction before a return address calls, if any. */
struct call_target parser_call_target(struct parser *parser, struct parsed_file file,
                                      uint64_t return_address);
/* Whether the address follows a call, or is where a signal handler returns to. */
bool parser_is_return_address(struct parser *parser, struct parsed_file file, uint64_t address);
/* Given the return address of a call to __cxa_guard_acquire, those of the calls that run the initializer. */
u64_vec parser_guarded_calls(struct parser *parser, struct parsed_file file, uint64_t after_acquire);
/* The instructions that lead to an address: see lead_up.h. The caller must check their register numbers. */
struct lead_up parser_lead_up(struct parser *parser, struct parsed_file file, uint64_t address,
                              bool is_behind);
/* The GOT slot through which the file calls a standard allocation function, or 0. */
uint64_t parser_import_slot(struct parser *parser, struct parsed_file file, const char *name);
/* These two are as in linked_symbols.h. */
char *parser_linked_call(struct parser *parser, struct parsed_file file, uint64_t return_address);
struct exported_function parser_exported_function(struct parser *parser, struct parsed_file file,
                                                  const char *name);

/* Where a chain of jumps ends. */
struct jump_target {
    uint64_t address; /* the last one reached in this file */
    uint64_t slot;    /* the GOT slot that the last jump goes through, or 0 */
    bool is_known;    /* it leads to a function that we probe or know by name */
};

struct jump_target parser_jump_target(struct parser *parser, struct parsed_file file, uint64_t address);
/* The names and source lines of an address, as symbolizer_lookup() gives them. The caller frees them. */
source_places parser_symbols(struct parser *parser, struct parsed_file file, uint64_t address, bool is_data);
/* The C++ type that has this name in a std::type_info. From malloc, or NULL. */
char *parser_type_name(struct parser *parser, struct parsed_file file, const char *mangled);
