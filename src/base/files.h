/* Reading and writing whole files. Failures leave their cause in errno. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

/* NUL-terminated, or NULL; EFBIG beyond `limit`. Works on /proc, where sizes are unknown. */
char *file_read(const char *path, size_t limit, size_t *size);
char *proc_read(uint32_t pid, const char *name, size_t *size);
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
/* A file that took the number of a closed standard stream would get that stream's text. */
void file_reserve_standard_streams(void);

/* Passes on the result of any call that makes a descriptor, and counts it if there was none left. */
int descriptor_checked(int fd);
uint64_t descriptor_shortages(void);
uint64_t descriptor_limit(void);

typedef VEC(int) fd_vec;
/* And takes them out of the list. */
void fds_close_first(fd_vec *fds, size_t count);

#define MAX_TYPED_FILE_SIZE (1 << 20)

/* Calls `take` for each line of a file that a person typed, trimmed, without blank lines and `#` comments.
 * `take` returns what is wrong with the line (from malloc) or NULL. Errors are logged. */
typedef char *line_reader(void *context, char *line, size_t number);
bool file_read_lines(const char *path, line_reader *take, void *context);
bool text_read_lines(const char *name, char *text, size_t size, line_reader *take, void *context);
