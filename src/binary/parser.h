/* Questions about a file of code, put to a helper process that has no privileges (parse_helper.h). If the
 * helper dies or overruns, the question fails and the next one starts another. A parser belongs to one
 * thread. */
#pragma once

#include "binary/lead_up.h"
#include "binary/parse_protocol.h"
#include "binary/pool_declarations.h"

struct parser;

enum parser_place {
    PARSE_IN_HELPER,
    PARSE_HERE, /* for a program that has no privileges to lose, such as a unit test */
};

/* What the helper needs to open a file, also after a restart. */
struct parsed_file {
    struct elf_file *file;
    const char *path;
    int root; /* where its debug files are looked for, or -1 for ours */
};

/* The helper starts at the first question, or at parser_start(). */
struct parser *parser_open(enum parser_place place, struct probe_policy policy);
void parser_start(struct parser *parser);
/* The helper looks there first for debug files. They stay the caller's. */
void parser_use_debug_directories(struct parser *parser, const string_vec *directories);
/* They stay the caller's. */
void parser_declare_pools(struct parser *parser, const pool_function_vec *functions);
void parser_close(struct parser *parser);
/* Why the latest question failed, in a few words; NULL if it did not. A failed one is answered with zeros. */
const char *parser_problem(const struct parser *parser);
/* What its helpers have used so far. */
uint64_t parser_cpu_time(const struct parser *parser);
void parser_forget(struct parser *parser, const struct elf_file *file);

/* Takes the descriptor. NULL on failure. */
struct binary *parser_survey(struct parser *parser, int fd, const char *path, int root);
/* `offset` is one past an address inside the instruction. `home` is as for binary_stub_rule(), or 0. The same
 * rule holds for each later offset up to `last`. */
struct unwind_rule parser_rule(struct parser *parser, struct parsed_file file, uint64_t offset,
                               uint64_t *home, uint64_t *last);
call_sites parser_call_sites(struct parser *parser, struct parsed_file file, uint64_t start);
struct unwind_rule parser_guess_rule(struct parser *parser, struct parsed_file file, uint64_t resume,
                                     bool is_after_call);
struct call_target parser_call_target(struct parser *parser, struct parsed_file file,
                                      uint64_t return_address);
bool parser_is_return_address(struct parser *parser, struct parsed_file file, uint64_t address);
u64_vec parser_guarded_calls(struct parser *parser, struct parsed_file file, uint64_t after_acquire);
/* Its register numbers may be any. */
struct lead_up parser_lead_up(struct parser *parser, struct parsed_file file, uint64_t address,
                              bool is_behind);
/* The GOT slot of a function of the standard API, or 0. */
uint64_t parser_import_slot(struct parser *parser, struct parsed_file file, const char *name);

/* Where code that only jumps on leads. */
struct jump_target {
    uint64_t address, slot; /* the slot if it ends up jumping through one */
    bool is_known;          /* as a function of ours */
};

struct jump_target parser_jump_target(struct parser *parser, struct parsed_file file, uint64_t address);
source_places parser_symbols(struct parser *parser, struct parsed_file file, uint64_t address, bool is_data);
