/* Files and descriptors. Unless it says otherwise, a function that fails returns NULL, false or -1 and leaves
 * the cause in errno. The caller frees each text and closes each descriptor that it gets. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

/* Returns all of a file with a terminator added, and its length in `*size` unless that is NULL. Fails with
 * EFBIG beyond `limit` bytes. It works on /proc too, where sizes are not known beforehand. */
char *file_read(const char *path, size_t limit, size_t *size);
/* The same for /proc/PID/NAME. */
char *proc_read(uint32_t pid, const char *name, size_t *size);
/* Reads exactly `size` bytes. If the file ends before that, it fails without setting errno. */
bool file_read_at(int fd, void *to, size_t size, uint64_t offset);
bool file_write_all(int fd, const void *bytes, size_t size);

/* Opens a regular file read-only, never anything whose opening has an effect, such as a device or a FIFO.
 * With a `root` descriptor, the path and its symbolic links stay inside that directory; -1 for none. */
int file_open_regular(int root, const char *path);
/* The same, but fails if any part of the path is a symbolic link. */
int file_open_regular_without_links(int root, const char *path);
/* Accepts -1, and leaves errno as it is. */
void file_close(int fd);
/* Does what O_TRUNC would have done: empties a regular file, and leaves anything else alone. */
bool file_empty(int fd);
/* Opens /dev/null in place of each standard stream that is closed. Otherwise some file would take its number,
 * and get that stream's text. */
void file_reserve_standard_streams(void);

/* Returns its argument, which is the result of any call that makes a descriptor. If the call has failed
 * because none was left, this counts a *shortage*, so that a report can admit that something was missed. */
int descriptor_checked(int fd);
uint64_t descriptor_shortages(void);
/* Returns how many descriptors this process may have, or 0 if that is unknown. */
uint64_t descriptor_limit(void);

typedef VEC(int) fd_vec;
/* Closes up to `count` descriptors at the start of the list, and takes them out of it. */
void fds_close_first(fd_vec *fds, size_t count);

/* The rest is for files that a person has typed, such as settings and suppressions. */

#define MAX_TYPED_FILE_SIZE (1 << 20)

/* Takes one line, which it may overwrite, and the line's number. Returns NULL, or says what is wrong with the
 * line in a text from malloc. */
typedef char *line_reader(void *context, char *line, size_t number);
/* Calls `take` for each line, trimmed, except for blank lines and `#` comments. At the first failure it logs
 * an error and returns false. */
bool file_read_lines(const char *path, line_reader *take, void *context);
/* The same for a terminated text that has been read already, and that this overwrites. `name` is
 * for errors. */
bool text_read_lines(const char *name, char *text, size_t size, line_reader *take, void *context);
