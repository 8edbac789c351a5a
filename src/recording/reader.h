/* Reads a recording back as events. */
#pragma once

#include "model/catalog.h"
#include "model/event.h"

struct reader;

/* Checks that the file is a recording that we can read. Like reader_replay(), it logs a failure. */
struct reader *reader_open(const char *path);
void reader_close(struct reader *reader);
/* A file that was cut short is read as far as it is whole, and a blind spot says so. `progress`, which may
 * be NULL, is told the fraction done, with the sink's context. */
bool reader_replay(struct reader *reader, struct catalog *catalog, struct event_sink sink,
                   void (*progress)(void *context, double done));
/* Files that were joined with `cat` hold several recordings, and each takes a reader_replay(). */
bool reader_has_more(const struct reader *reader);
