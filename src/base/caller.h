/* The files of the caller: the user who has started heapwarden.
 *
 * Under sudo the caller is not root. Outputs then usually lie in the caller's own directories, where any
 * program of theirs, the target included, can plant a symbolic link. So these files are opened with the
 * caller's rights, and new ones belong to the caller. Without sudo, the caller's rights are our own. */
#pragma once

#include "base/credentials.h"
#include "base/files.h"

/* Takes the caller from SUDO_UID and SUDO_GID. To be called once, before there is a second thread. */
void caller_learn_from_environment(void);
/* For credentials_assume(). NULL if the caller's rights are our own. */
const struct credentials *caller_credentials(void);

/* Notes that something was refused which root may do, so that the caller can be told how to use sudo. */
void caller_note_refusal(void);
/* Whether there has been such a refusal, and we are not root. */
bool caller_needs_root(void);

/* The rights with which to open a path that a recording or a core file names. Either may be forged, so these
 * are never root's unless caller_choose_reader() says so: they are the caller's, or nobody's if the caller is
 * root. */
const struct credentials *caller_reader(void);
/* Takes a user's name or number. Logs a failure. */
bool caller_choose_reader(const char *user);

/* As open() with O_CREAT. It never empties the file: see file_empty(). */
int caller_open_output(const char *path, int flags, mode_t mode);
/* As rename() and unlink(). They return whether that has worked. */
bool caller_rename(const char *from, const char *to);
bool caller_remove(const char *path);
/* A sentence's end that explains why root was refused with this errno, or an empty string. */
const char *caller_explain_refusal(int error);
/* As file_read_lines(). */
bool caller_read_lines(const char *path, line_reader *take, void *context);
