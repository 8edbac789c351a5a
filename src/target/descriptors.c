#include "target/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

struct descriptor descriptor_look_up(uint32_t pid, uint64_t number)
{
    /* What the link in /proc/PID/fd reads as. A pipe or a socket has its inode between the brackets. */
    static const struct {
        const char *prefix;
        enum descriptor_kind kind;
    } kinds[] = {{"/", DESCRIPTOR_FILE},
                 {"pipe:[", DESCRIPTOR_PIPE},
                 {"socket:[", DESCRIPTOR_SOCKET},
                 {"anon_inode:[eventpoll]", DESCRIPTOR_EPOLL},
                 {"anon_inode:[pidfd]", DESCRIPTOR_PIDFD},
                 {"pidfd:", DESCRIPTOR_PIDFD},
                 {"anon_inode:[eventfd]", DESCRIPTOR_EVENTFD}};
    char path[64];
    char name[64] = "";
    struct descriptor descriptor = {.number = number};
    snprintf(path, sizeof(path), "/proc/%u/fd/%" PRIu64, pid, number);
    if (readlink(path, name, sizeof(name) - 1) < 0)
        return descriptor;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_starts_with(name, kinds[i].prefix))
            descriptor.kind = kinds[i].kind;
    if (descriptor.kind == DESCRIPTOR_PIPE || descriptor.kind == DESCRIPTOR_SOCKET)
        descriptor.inode = strtoull(strchr(name, '[') + 1, NULL, 10);
    return descriptor;
}

descriptor_vec descriptors_list(uint32_t pid)
{
    char path[40];
    descriptor_vec descriptors = {0};
    snprintf(path, sizeof(path), "/proc/%u/fd", pid);
    DIR *directory = opendir(path);
    if (!directory) {
        /* This counts a shortage if errno says that we have run out of descriptors. */
        descriptor_checked(-1);
        return descriptors;
    }
    for (struct dirent *entry = readdir(directory); entry; entry = readdir(directory))
        if (entry->d_name[0] != '.')
            vec_push(&descriptors, descriptor_look_up(pid, strtoull(entry->d_name, NULL, 10)));
    closedir(directory);
    errno = 0;
    return descriptors;
}

char *descriptor_read_info(uint32_t pid, uint64_t number)
{
    char name[40];
    snprintf(name, sizeof(name), "fdinfo/%" PRIu64, number);
    return proc_read(pid, name, NULL);
}

uint64_t descriptor_info_number(uint32_t pid, uint64_t number, const char *label, int base)
{
    char *info = descriptor_read_info(pid, number);
    if (!info)
        return 0;
    const char *line = strstr(info, label);
    uint64_t value = line ? strtoull(line + strlen(label), NULL, base) : 0;
    free(info);
    return value;
}
