/* A process's open files, as /proc names them. None is opened, or even looked up in its file system. */
#pragma once

#include "base/memory.h"

enum descriptor_kind {
    DESCRIPTOR_OTHER,
    DESCRIPTOR_FILE,
    DESCRIPTOR_PIPE,
    DESCRIPTOR_SOCKET,
    DESCRIPTOR_EPOLL,
    DESCRIPTOR_PIDFD,
    DESCRIPTOR_EVENTFD,
};

struct descriptor {
    uint64_t number;
    uint64_t inode; /* of a pipe or a socket */
    enum descriptor_kind kind;
};

typedef VEC(struct descriptor) descriptor_vec;

/* Its kind is DESCRIPTOR_OTHER if it is not open. */
struct descriptor descriptor_look_up(uint32_t pid, uint64_t number);
/* In the order of their numbers. errno is 0 if they could be listed. */
descriptor_vec descriptors_list(uint32_t pid);
/* Its fdinfo, from malloc; or NULL. */
char *descriptor_read_info(uint32_t pid, uint64_t number);
/* The number behind a label such as "\nflags:" in that, or 0. */
uint64_t descriptor_info_number(uint32_t pid, uint64_t number, const char *label, int base);
