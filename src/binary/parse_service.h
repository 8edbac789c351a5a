/* The side of parser.h that does the parsing. It turns a request of parse_protocol.h into its answer, and
 * keeps each file open from ASK_TO_OPEN to ASK_TO_CLOSE. It runs in the parsing helper, or for a unit test in
 * the process that asks. */
#pragma once

#include "binary/parse_protocol.h"

/* A zeroed one has no file open. */
struct parse_service {
    struct map files;                   /* by the number that requests give */
    debug_file_opener *open_debug_file; /* may be NULL, as in struct debug_search */
};

/* Appends the answer, if the question has one. `fd` and `root` are for ASK_TO_OPEN: the service takes the
 * file's descriptor, and only borrows that of the target's root directory. */
void parse_service_answer(struct parse_service *service, const struct parse_request *request,
                          const char *text, int fd, int root, byte_vec *answer);
void parse_service_free(struct parse_service *service);
