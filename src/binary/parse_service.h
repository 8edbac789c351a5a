/* The side of parser.h that does the parsing, in whichever process it runs. */
#pragma once

#include "binary/parse_protocol.h"

/* Zeroed, it has no file open. */
struct parse_service {
    struct map files;
    int (*open_debug_file)(int root, const char *path); /* as in struct debug_search */
};

/* Takes `fd`. `root` is for ASK_TO_OPEN. */
void parse_service_answer(struct parse_service *service, const struct parse_request *request,
                          const char *text, int fd, int root, byte_vec *answer);
void parse_service_free(struct parse_service *service);
