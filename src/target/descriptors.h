/* A process's open files, as /proc names them. None is opened, or even looked up in its file system, so this
 * has no effect on them and cannot hang on a dead mount. */
#pragma once

#include "base/memory.h"

enum descriptor_kind {
    DESCRIPTOR_OTHER,
    DESCRIPTOR_FILE, /* anything that has a path */
    DESCRIPTOR_PIPE,
    DESCRIPTOR_SOCKET,
    DESCRIPTOR_EPOLL,
    DESCRIPTOR_PIDFD,
    DESCRIPTOR_EVENTFD,
};

struct descriptor {
    uint64_t number;
    uint64_t inode; /* of a pipe or a socket; otherwise 0 */
    enum descriptor_kind kind;
};

typedef VEC(struct descriptor) descriptor_vec;

/* The kind is DESCRIPTOR_OTHER if the process has no such descriptor. */
struct descriptor descriptor_look_up(uint32_t pid, uint64_t number);
/* Lists them in the order of their numbers, in a vector that the caller frees. errno says why they could not
 * be listed, and is 0 if they could. */
descriptor_vec descriptors_list(uint32_t pid);
/* Returns the text of /proc/PID/fdinfo/NUMBER, which the caller frees, or NULL. */
char *descriptor_read_info(uint32_t pid, uint64_t number);
/* Returns the number that follows a label such as "\nflags:" in that text, or 0. `base` is strtoull()'s. */
uint64_t descriptor_info_number(uint32_t pid, uint64_t number, const char *label, int base);
