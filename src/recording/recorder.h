/* Writes events to a recording: a file that needs nothing else to be read, since it has the symbols too.
 *
 *     events -> encoder -> chunk -> writer's queue -> packer -> output file
 *     '-- the caller's thread --'                     '-- a second thread --'
 *
 * With a limit, the recording is a *rolling window*: older events are dropped to keep the file below that
 * size. One thread must make all of these calls. The recorder borrows the model. */
#pragma once

#include "binary/parser.h"
#include "model/model.h"

#define MIN_RECORD_LIMIT (1 << 20)

struct recorder_options {
    const char *path;
    uint64_t limit; /* in bytes; 0 for none */
    /* Returns the file in which a module's symbols can be looked up. It may be NULL. Frames of a module with
     * no file keep the symbols that the catalog has. */
    struct parsed_file (*find_source)(void *context, uint32_t module);
    void *context;
};

struct recorder;

/* Returns NULL after logging a failure. */
struct recorder *recorder_open(const struct recorder_options *options, const struct model *model);
/* Records an event, which the model must have applied already. After an error this does nothing. */
void recorder_take(struct recorder *recorder, const struct event *event);
/* Hands the events so far to the second thread, without waiting for them to be written. */
void recorder_flush(struct recorder *recorder);
/* Whether all that was flushed has been written. */
bool recorder_is_idle(const struct recorder *recorder);
/* Returns the errno that had stopped the recording by the latest flush, or 0. */
int recorder_error(const struct recorder *recorder);
/* Writes the rest, marks the recording as whole, and frees the recorder. Returns the first errno, or 0.
 * Accepts NULL. */
int recorder_close(struct recorder *recorder);
/* Until this is called, or the first events are written, the file keeps what it held. */
void recorder_begin(struct recorder *recorder);
/* Closes the recorder of a command that has failed. If it has not begun, the file stays as it was. Accepts
 * NULL. */
void recorder_abandon(struct recorder *recorder);
