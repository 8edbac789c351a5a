/* Writing a profile for pprof: profile.proto, gzipped.
 *
 * A profile is a list of samples. Each has a stack and one value for each sample type, such as bytes in use.
 * So after pprof_begin() come the types, then the samples, then pprof_end(). */
#pragma once

#include <stdio.h>

#include "model/model.h"

#define HEAP_SAMPLE_TYPES 4 /* the first of enum measure, which are in pprof's usual order */

struct pprof_writer;

/* The catalog gains texts, and must have all the modules that the samples will refer to. */
struct pprof_writer *pprof_begin(FILE *out, struct catalog *catalog);
void pprof_add_type(struct pprof_writer *writer, const char *name, const char *unit);
/* Adds the HEAP_SAMPLE_TYPES. */
void pprof_add_heap_types(struct pprof_writer *writer);
/* A value for each type. Each label is "name=value", and `labels` may be NULL. */
void pprof_add_sample(struct pprof_writer *writer, uint32_t stack, const uint64_t *values,
                      const string_vec *labels);
/* Frees the writer. Viewers open with the sample type named `first_type`. `started_at` is by the
 * wall clock. */
void pprof_end(struct pprof_writer *writer, const char *first_type, uint64_t started_at, uint64_t duration);
