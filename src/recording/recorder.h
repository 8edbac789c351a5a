/* Writes events to a file that needs nothing else to be read. */
#pragma once

#include "binary/parser.h"
#include "model/model.h"

#define MIN_RECORD_LIMIT (1 << 20)

struct recorder_options {
    const char *path;
    uint64_t limit; /* 0 for none */
    /* May be NULL. Frames of a module with no file keep the symbols that the catalog has. */
    struct parsed_file (*find_source)(void *context, uint32_t module);
    void *context;
};

struct recorder;

/* Logs a failure. */
struct recorder *recorder_open(const struct recorder_options *options, const struct model *model);
/* After the model has applied the event. */
void recorder_take(struct recorder *recorder, const struct event *event);
/* Sends what has gathered on its way to the disk. */
void recorder_flush(struct recorder *recorder);
/* Whether that has arrived. */
bool recorder_is_idle(const struct recorder *recorder);
/* The errno that stopped the recording, or 0. */
int recorder_error(const struct recorder *recorder);
/* Returns the same. Accepts NULL. */
int recorder_close(struct recorder *recorder);
/* Until this is called, or the first events are written, the file keeps what it held. */
void recorder_begin(struct recorder *recorder);
/* Closes the recorder of a command that has failed. If it has not begun, the file stays as it was. Accepts
 * NULL. */
void recorder_abandon(struct recorder *recorder);
