/* Writing a profile for pprof: profile.proto, gzipped. */
#pragma once

#include <stdio.h>

#include "model/model.h"

#define HEAP_SAMPLE_TYPES 4 /* the first of enum measure, which are in pprof's usual order */

struct pprof_writer;

struct pprof_writer *pprof_begin(FILE *out, struct catalog *catalog);
void pprof_add_type(struct pprof_writer *writer, const char *name, const char *unit);
void pprof_add_heap_types(struct pprof_writer *writer);
/* A value for each type. Each label is "name=value", and `labels` may be NULL. */
void pprof_add_sample(struct pprof_writer *writer, uint32_t stack, const uint64_t *values,
                      const string_vec *labels);
/* Frees the writer. Viewers open with `first_type`. */
void pprof_end(struct pprof_writer *writer, const char *first_type, uint64_t started_at, uint64_t duration);
