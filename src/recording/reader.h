/* Reads a recording back as events. The reader finds and checks the chunks, and decoder.h makes sense of what
 * is in them. The file may be cut short, corrupt or forged. */
#pragma once

#include "model/catalog.h"
#include "model/event.h"

struct reader;

/* Opens the file, and checks that it is a recording that we can read. Returns NULL after logging a failure.
 * The path must outlive the reader. */
struct reader *reader_open(const char *path);
/* Accepts NULL. */
void reader_close(struct reader *reader);
/* Sends the events of one recording to the sink, and adds what they refer to to the catalog. A file that was
 * cut short is read as far as it is whole, and a blind spot says so. For one that is corrupt, this logs an
 * error and returns false. `progress` may be NULL. It gets the sink's context and the fraction that
 * is done. */
bool reader_replay(struct reader *reader, struct catalog *catalog, struct event_sink sink,
                   void (*progress)(void *context, double done));
/* Whether another recording follows, as in files that were joined with `cat`. Each takes
 * a reader_replay(). */
bool reader_has_more(const struct reader *reader);
