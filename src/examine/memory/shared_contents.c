#include "examine/memory/shared_contents.h"

#include <errno.h>
#include <unistd.h>

#include "base/files.h"

#define READ_WORDS 8192

static bool visit_file(int fd, uint64_t start, uint64_t end, uint64_t *bytes_left,
                       struct contents_visitor visitor)
{
    uint64_t words[READ_WORDS];
    for (uint64_t at = start; at < end;) {
        off_t data = lseek(fd, (off_t)at, SEEK_DATA);
        if (data < 0)
            return errno == ENXIO; /* the rest of the file has no data */
        at = MAX(at, (uint64_t)data - (uint64_t)data % sizeof(*words));
        if (at >= end)
            return true;
        size_t size = MIN(end - at, sizeof(words));
        if (size > *bytes_left)
            return false;
        *bytes_left -= size;
        /* The file may end before the mapping does. */
        memset(words, 0, size);
        if (pread(fd, words, size, (off_t)at) < 0)
            return false;
        visitor.visit(visitor.context, words, size / sizeof(*words));
        at += size;
    }
    return true;
}

bool shared_contents_visit(const struct target *memory, const struct memory_area *area, uint64_t *bytes_left,
                           struct contents_visitor visitor)
{
    int fd = target_open_area(memory, area);
    uint64_t end = area->offset + (area->end - area->start);
    bool is_read = fd >= 0 && visit_file(fd, area->offset, end, bytes_left, visitor);
    file_close(fd);
    return is_read;
}
