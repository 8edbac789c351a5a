/* Each file here is a libFuzzer target for something that we parse ourselves. */
#pragma once

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

struct input_file {
    int fd;
    char path[32];
};

static inline struct input_file input_file_of(const uint8_t *bytes, size_t size)
{
    struct input_file file = {.fd = memfd_create("input", 0)};
    file_write_all(file.fd, bytes, size);
    snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
    return file;
}
